"""Random shapes, element types and vector widths for a kernel's tests."""

import numpy as np

from glowpy import ops
from glowpy.graph import Symbol
from glowpy.graph.types import BFLOAT16
from glowpy.ops.windows import Window
from tests.compiling import CPUS, assert_backend_agrees, function_of

TYPES = ["float32", "float32", "float32", "float64", "int32", "float16", "int64", BFLOAT16, "int8"]


class Case:
    """Random choices, of which some sizes are bounded and not fixed."""

    def __init__(self, seed):
        self.rng, self.sizes = np.random.default_rng(seed), {}
        self.cpu, self.dtype = CPUS[seed % len(CPUS)], np.dtype(TYPES[seed // 3 % len(TYPES)])

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def size(self, low, high):
        size = self.number(low, high)
        if self.rng.random() < 0.75:
            return size
        symbol = Symbol(f"n{len(self.sizes)}", low, high)
        self.sizes[symbol] = size
        return symbol.dim

    def window(self, rank):
        size, strides = ([self.number(1, top) for _ in range(rank)] for top in (4, 3))
        pads = [(self.number(-1, 3), self.number(0, 3)) for _ in range(rank)]
        return Window.of(size, strides, [self.number(1, 2) for _ in range(rank)], pads)

    def weight(self, *shape):
        return ops.as_value(self.rng.integers(-3, 4, shape).astype(self.dtype))

    def check(self, build, *shapes):
        function = function_of(build, *shapes, dtype=self.dtype)
        tolerance = 2e-2 if self.dtype.itemsize == 2 else 1e-5
        assert_backend_agrees(function, self.sizes, tolerance, cpu=self.cpu, threads=3)
