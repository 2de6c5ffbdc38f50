"""Layers that are split by rows give what they gave whole. GLOWPY_RANDOM_GRAPHS=N runs more."""

import os

import numpy as np
import pytest

import glowpy
from glowpy import ops
from glowpy.compiler.strip_mining.limit import arena_bytes
from glowpy.compiler.strip_mining.loops import in_strips, longest_run
from glowpy.graph import Constant, dims
from glowpy.ops.arrays.tiling import repeat
from glowpy.ops.layers.convolution import Conv
from glowpy.ops.layers.pooling import AveragePool, MaxPool
from glowpy.ops.layers.quantization import Dequantize, Quantize
from glowpy.ops.layers.transposed_convolution import ConvTranspose
from glowpy.ops.windows import Window
from glowpy.passes import Fused, fuse
from glowpy.passes.fusion import FusionRules
from tests.compiling import CPUS, Runner, assert_close, bounded, function_of, plan, random_arrays
from tests.differential.graphs import BOUNDS, RandomGraph
from tests.differential.test_random_graphs import oracle, treat_as_large
from tests.ir.limits import least_arena, loops, unlimited_arena, weights

COUNT = int(os.environ.get("GLOWPY_RANDOM_GRAPHS", "12"))


def coded(x, scale, zero):
    parameters = Constant(np.float32(scale)), Constant(np.int8(zero))
    return Dequantize()(Quantize(np.dtype(np.int8))(x, *parameters), *parameters)


class RandomLayers:
    """Builds on [batch, channels, spatial...], with windows of any geometry."""

    def __init__(self, seed, is_quantised=False):
        self.rng, self.is_quantised = np.random.default_rng(seed), is_quantised

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def function(self, is_bounded):
        height = self.pick(23, 32, 41, 48)
        others = self.pick((), (7,), (10,), (5,), (4, 5))
        shape = self.pick(1, 1, 2), self.pick(3, 4, 8), height, *others
        if is_bounded:
            shape = *shape[:2], bounded("height", 16, height), *others
        return function_of(self.network, shape)

    def network(self, x):
        x = self.convolved(x, Window.of([1] * (x.rank - 2)), 16)
        layers = self.convolution, self.pool, self.residual, self.branches, self.upsampling
        for _ in range(self.pick(1, 2, 3, 4)):
            x = self.pick(self.convolution, *layers, self.border, self.transposed)(x)
        return self.convolved(x, Window.of([1] * (x.rank - 2)), 1)

    def window(self, x, pads=(0, 0, 1, 1, 2, 3, -1)):
        axes = []
        for extent in x.shape[2:]:
            size, stride, dilation = (
                self.pick(1, 2, 3, 3, 5),
                self.pick(1, 1, 2, 3),
                self.pick(1, 2),
            )
            pad = self.pick(*pads), self.pick(*pads)
            fits = dims.lower_bound(extent) + sum(min(p, 0) for p in pad) > size * dilation
            axes.append((size, stride, dilation, pad) if fits else (3, 1, 1, (1, 1)))
        return Window.of(*zip(*axes, strict=True))

    def same_size(self, x):
        size, dilation, rank = self.pick(2, 3, 3), self.pick(1, 1, 2), x.rank - 2
        before = self.pick(*range((size - 1) * dilation + 1))
        pads = [(before, (size - 1) * dilation - before)] * rank
        return Window.of([size] * rank, None, [dilation] * rank, pads)

    def convolved(self, x, window, outputs, groups=1):
        filters = weights(outputs, x.shape[1] // groups, *window.size, seed=self.pick(*range(99)))
        if not self.is_quantised:
            return ops.maximum(Conv(window, groups)(x, filters, weights(outputs)), -0.5)
        x, filters = coded(x, 0.03, self.pick(0, -7, 20)), coded(filters, 0.02, 0)
        return coded(Conv(window, groups)(x, filters, weights(outputs)), 0.03, -7)

    def convolution(self, x):
        return self.convolved(x, self.window(x), x.shape[1], self.pick(1, 2, x.shape[1]))

    def pool(self, x):
        window = self.window(x, pads=[0]) if self.pick(True, False) else self.same_size(x)
        if set(window.dilations) == {1}:
            return AveragePool(window)(x)
        return ops.maximum(MaxPool(window)(x), -2)  # A window may see nothing but padding.

    def residual(self, x):
        return x + self.convolved(
            self.convolved(x, self.same_size(x), 24), self.same_size(x), x.shape[1]
        )

    def branches(self, x):
        parts = [self.convolved(x, self.same_size(x), 8), x]
        return ops.concatenate(parts, self.pick(1, 1, 2) if x.shape[1] == 8 else 1)

    def upsampling(self, x):
        return repeat(x, [1, 1, self.pick(2, 3), *[self.pick(1, 2)] * (x.rank - 3)])

    def border(self, x):
        pads = [(0, 0), (0, 0), *[(self.pick(0, 1, 4), self.pick(0, 2))] * (x.rank - 2)]
        return ops.pad(x, pads, 0.25)[:, :, self.pick(0, 1) :: self.pick(1, 2)]

    def transposed(self, x):
        size, rank = self.pick(2, 3), x.rank - 2
        window = Window.of([size] * rank, [2] * rank)
        return ConvTranspose(window)(x, weights(x.shape[1], 8, *window.size) / 2)


def sizes_to_try(function):
    symbols = function.symbols
    picks = (lambda s: s.low, lambda s: s.high, lambda s: (s.low + s.high) // 2)
    return [{s: pick(s) for s in symbols} for pick in picks] if symbols else [{}]


@pytest.mark.parametrize("is_bounded", [False, True], ids=["fixed", "bounded"])
@pytest.mark.parametrize("seed", range(COUNT))
def test_any_run_in_strips_of_any_height_means_the_same(seed, is_bounded):
    layers = RandomLayers([seed, 1])
    function = layers.function(is_bounded)
    fused = fuse(plan(function)[1]["prepare for backend"], FusionRules())
    nodes = fused.nodes[::-1]
    nodes = nodes[next(at for at, node in enumerate(nodes) if isinstance(node.op, Fused)) :]
    tried = 0
    for axis, extent in enumerate(nodes[0].result.shape[:-1]):
        run = longest_run(nodes, axis, fused.users)
        if run and dims.upper_bound(extent) > 1:
            height = layers.pick(*range(1, min(dims.upper_bound(extent), 9)))
            result = in_strips(run, height, lambda value: value, 0)
            split = fused.substitute({nodes[0].result: result})
            tried += 1
            for sizes in sizes_to_try(function):
                arrays = random_arrays(function, sizes)
                assert_close(split.evaluate(arrays, sizes), function.evaluate(arrays, sizes))
    assert tried or dims.upper_bound(nodes[0].result.size) == 1


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize("is_bounded", [False, True], ids=["fixed", "bounded"])
@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_random_windows_under_tight_limits(seed, is_bounded, backend, monkeypatch):
    if seed % 2:
        treat_as_large(monkeypatch)
    function = RandomLayers([seed, 2]).function(is_bounded)
    options = {"cpu": CPUS[seed % len(CPUS)], "threads": 3} if backend == "cpu" else {}
    least, most = (size(function, backend, **options) for size in (least_arena, unlimited_arena))
    assert least < most
    limit = least + (most - least) * (seed % 3) // 4
    runner = Runner(function, backend, memory_limit=limit, **options)
    assert arena_bytes(runner.program) <= limit
    for sizes in sizes_to_try(function):
        arrays = random_arrays(function, sizes)
        assert_close(runner(arrays, sizes, threads=3), function.evaluate(arrays, sizes), 1e-4)


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_quantised_layers_give_the_same_bits(seed, backend):
    function = RandomLayers([seed, 3], is_quantised=True).function(is_bounded=seed % 3 == 2)
    options = {"cpu": [*CPUS, None][seed % (len(CPUS) + 1)]} if backend == "cpu" else {}
    limit = least_arena(function, backend, **options)
    whole = Runner(function, backend, **options)
    split = Runner(function, backend, memory_limit=limit, **options)
    assert loops(split.program)
    for sizes in sizes_to_try(function):
        arrays = random_arrays(function, sizes)
        assert_close(split(arrays, sizes), whole(arrays, sizes), tolerance=0)


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize("is_bounded", [False, True], ids=["fixed", "bounded"])
@pytest.mark.parametrize("seed", range(COUNT))
def test_random_graphs_in_their_least_arena_agree_with_onnx_runtime(seed, is_bounded, backend):
    graph = RandomGraph([seed, is_bounded], is_bounded)
    model = graph.model()
    function = glowpy.load(model, dims=BOUNDS if is_bounded else None).main
    limit = least_arena(function, backend)
    runner = Runner(function, backend, memory_limit=limit)
    assert arena_bytes(runner.program) <= limit
    for _ in range(3 if is_bounded else 1):
        inputs = graph.random_inputs()
        arrays = list(inputs.values())
        axes = zip(function.inputs[0].shape, arrays[0].shape, strict=True)
        sizes = {dims.as_symbol(dim): size for dim, size in axes if not isinstance(dim, int)}
        assert_close(runner(arrays, sizes), oracle(model).run(None, inputs), 1e-4)
