"""Pools as models spell them: on [batch, channels, spatial...]."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from glowpy.graph import Composite, Dim, Value
from glowpy.ops.arrays.shaping import moveaxis, narrow
from glowpy.ops.arrays.statistics import matches
from glowpy.ops.elementwise import Map, Operand, add, full, maximum, minimum, where
from glowpy.ops.joining import pad
from glowpy.ops.precision import widening
from glowpy.ops.sources import arange
from glowpy.ops.windows import Window, WindowReduce
from glowpy.support import limits


def pool(combine: Map, x: Value, window: Window) -> Value:
    """`combine` over each window of `x`, which is [batch, channels, spatial...]."""
    return moveaxis(WindowReduce(combine, window)(moveaxis(x, 1, -1)), -1, 1)


@dataclass(frozen=True)
class MaxPool(Composite):
    """The greatest element of each window."""

    window: Window

    def lower(self, x: Value) -> Value:
        return pool(maximum, x, self.window)


@dataclass(frozen=True)
class AveragePool(Composite):
    """The mean of each window."""

    window: Window
    counted_pads: tuple[tuple[Dim, Dim], ...] | None = None
    """The part of the window's padding that counts as zeros. The rest takes no part."""

    @widening
    def lower(self, x: Value) -> Value:
        total = WindowReduce(add, self.window)(moveaxis(x, 1, -1))
        return moveaxis(total / self._count(x), -1, 1)

    def _count(self, x: Value) -> Operand:
        counted = self.counted_pads or ((0, 0),) * self.window.rank
        rest = tuple(
            (a - c, b - d) for (a, b), (c, d) in zip(self.window.pads, counted, strict=True)
        )
        window = replace(self.window, pads=rest)
        if not window.is_padded:
            return math.prod(window.size)
        extents = [n + sum(pads) for n, pads in zip(x.shape[2:], counted, strict=True)]
        return WindowReduce(add, window)(full((1, *extents, 1), 1, x.dtype))


def max_pool_indices(x: Value, pooled: Value, window: Window) -> Value:
    """Where each maximum in `pooled` first occurs in its window, as an index into all of `x`."""
    positions = arange(x.size).reshape(x.shape)
    seen = zip(taps(x, window, 0), taps(positions, window, x.size), strict=True)
    return functools.reduce(minimum, (where(matches(tap, pooled), at, x.size) for tap, at in seen))


def taps(x: Value, window: Window, fill: Operand) -> Iterator[Value]:
    """For each place in the window, in row-major order, what it sees of `x` at every position."""
    limits.LIST.check(math.prod(window.size), "its window")
    counts = window.positions(moveaxis(x, 1, -1).type)
    padded = pad(x, [(0, 0), (0, 0), *window.pads], fill)
    for tap in itertools.product(*map(range, window.size)):
        seen = padded
        for axis, count in enumerate(counts):
            start = tap[axis] * window.dilations[axis]
            seen = narrow(seen, axis + 2, start, count, window.strides[axis])
        yield seen
