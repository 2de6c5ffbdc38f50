"""Matrix products and convolutions, with every kind of tile."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.backends.cuda.kernels import cost, products
from glowpy.backends.cuda.kernels.cost import Problem, Variant, best_variant
from glowpy.backends.cuda.kernels.tiles import SHARED_BYTES, fastest_kind, tiles_of
from glowpy.backends.cuda.target import resolve_target
from glowpy.graph import Symbol
from glowpy.graph.types import BFLOAT16
from glowpy.ops.linalg import MatMul
from glowpy.ops.windows import Convolution, Window
from tests.c_programs import needs
from tests.compiling import assert_close, function_of
from tests.cuda.emulating import ON_GPU
from tests.cuda.running import M, assert_agrees, emulated, kernels_of
from tests.passes.test_integers import Coding

pytestmark = needs("g++")


def force(monkeypatch, choose):
    monkeypatch.setattr(products, "best_variant", lambda problem, _: choose(problem))


def problem_tiles(problem):
    return tiles_of(fastest_kind(problem.left, problem.right, problem.target), problem.left)


TYPES = [("f4", None), ("f2", None), (BFLOAT16, None), ("i1", None), ("f4", "sm_80+tf32")]


@pytest.mark.parametrize("seed", range(12 if ON_GPU else 2))
@pytest.mark.parametrize(("dtype", "cpu"), [*TYPES, ("f8", None), ("i4", None)], ids=str)
def test_random_tiles_on_every_layout(monkeypatch, dtype, cpu, seed):
    """Each product draws its own tile and split. On a GPU, the sweep tries many more."""
    rng = np.random.default_rng([seed, np.dtype(dtype).num])
    force(
        monkeypatch, lambda p: Variant(rng.choice(problem_tiles(p)), int(rng.choice([1, 1, 2, 3])))
    )
    window = Window.of((3, 2), (2, 1), (1, 2), [(2, 1), (-1, 2)])
    filters = ops.as_value(rng.integers(-3, 4, (3, 2, 16, 48)).astype(dtype))

    def build(a, b, image, odd):
        turned = b.transpose(0, 2, 1) @ a.transpose(0, 2, 1)
        crossed = b[:, :48].transpose(0, 2, 1) @ b[:, 48:96]
        grouped = Convolution(window, groups=2)(image, filters).astype(dtype) + image[0, 0, 0, :1]
        return ops.maximum(a @ b[0], b[1, 0]), turned, crossed, grouped, odd @ odd.transpose()

    shapes = (2, M.dim, 592), (2, 592, 48), (1, 9, M.dim, 32), (19, 149)
    function = function_of(build, *shapes, dtype=dtype)
    run = emulated(function, ["forward", "reverse"][seed % 2], cpu=cpu)
    is_coarse = bool(cpu) or np.dtype(dtype).itemsize == 2
    uses_tensor_cores = b"TensorCoreWarp<" in run.engine.code.files[".cu"]
    assert uses_tensor_cores == (is_coarse or dtype == "i1")
    assert_agrees(run, function, {M: 19}, tolerance=1e-2 if is_coarse else 1e-5)


@pytest.mark.parametrize(
    ("dtype", "order"), [("f4", "forward"), ("f2", "reverse"), ("i1", "forward"), ("f8", "reverse")]
)
def test_products_of_a_few_rows(monkeypatch, dtype, order):
    rng = np.random.default_rng(0)
    force(monkeypatch, lambda p: rng.choice([*p.variants(2**30)]))

    def weights(*shape):
        return ops.as_value(rng.integers(-3, 4, shape).astype(dtype))

    def build(x, cache, long, image):
        convolve = Convolution(Window.of((3,), pads=[(1, 1)]))
        return (
            abs(x @ weights(64, 50)) + weights(50),
            x[:, :1] @ cache.transpose(0, 2, 1),
            x[:, :, :33] @ cache[:, :33],
            x[0, :, :1] @ weights(1, 16),
            x[:, :, :2].transpose(0, 2, 1) @ x,
            long @ weights(9000, 6),
            convolve(image, weights(3, 16, 9)),
        )

    shapes = (2, 2, 64), (2, 70, 64), (1, 9000), (1, 3, 16)
    function = function_of(build, *shapes, dtype=dtype)
    run = emulated(function, order)
    kinds = {
        step.kernel.variant.tile.kind
        for step in run.program.steps
        if isinstance(getattr(step, "kernel", None), products.Gemm)
    }
    assert kinds == {"dot"}
    assert_agrees(run, function, tolerance=2e-3 if dtype == "f2" else 1e-5)


def test_a_split_with_more_tiles_than_the_run_has_counters(monkeypatch):
    monkeypatch.setattr(cost, "ARRIVAL_COUNTERS", 1)
    force(monkeypatch, lambda problem: Variant(problem_tiles(problem)[0], 2))
    function = function_of(lambda a, b: a @ b, (70, 200), (200, 70))
    run = emulated(function)
    assert b"queue.launch(clear_" in run.engine.code.files[".cu"]
    assert_agrees(run, function, None, None)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1"])
def test_every_tile_fits_every_gpu(dtype):
    for kind in ("simple", "dot", "fma" if dtype == "f4" else "tensor"):
        tiles = tiles_of(kind, np.dtype(dtype))
        assert max(tile.shared_bytes(10**6) for tile in tiles) <= SHARED_BYTES


def test_tiles_and_splits_follow_the_number_of_multiprocessors():
    def choice(cpu, *sizes, most_scratch=2**40):
        problem = Problem(1, *sizes, np.dtype("f4"), np.dtype("f4"), resolve_target(None, cpu))
        variant = best_variant(problem, most_scratch)
        return variant.tile, variant.parts, problem.tiles(variant.tile) * variant.parts

    tile, parts, _ = choice("sm_80", 4096, 4096, 1024)
    assert parts == 1 and tile.warp_rows * tile.warp_columns >= 32 * 56
    assert choice("sm_80", 1, 1000, 2048)[0].kind == "dot"
    late_layer = 49, 512, 4608
    assert choice("sm_80+2sm", *late_layer)[1] == 1
    assert choice("sm_80", *late_layer, most_scratch=0)[1] == 1
    assert choice("sm_80", *late_layer)[2] >= 0.8 * 108
    assert choice("sm_90+400sm", *late_layer)[2] >= 0.6 * 400


def projections(x, epilogues, widths=(32, 16, 48)):
    rng = np.random.default_rng(0)
    for epilogue, width in zip(epilogues, widths, strict=True):
        weights, bias = (rng.standard_normal(shape, "f4") for shape in [(24, width), (width,)])
        yield ops.Softmax(2)(epilogue(x @ weights, bias))


def biased(y, bias):
    return y + bias


@pytest.mark.parametrize(
    ("epilogues", "widths", "count"),
    [
        ([biased] * 3, (32, 16, 48), 1),
        ([lambda y, b: ops.tanh(y + b) * 2] * 3, (32, 16, 48), 1),
        ([biased, lambda y, _: y, biased], (32, 16, 48), 2),
        ([lambda y, _, n=n: ops.maximum(y, n) for n in (0, 1, 0)], (32, 16, 48), 2),
        ([lambda y, b: ops.tanh(y) - b, lambda y, b: b - ops.tanh(y)], (16, 16), 2),
        ([biased] * 3, (32, 10, 48), 2),
        ([lambda y, b: (y + b) * 0.25, lambda y, b: (y + b) * 3, biased], (32, 16, 48), 1),
    ],
    ids=["alike", "longer", "no bias", "other scalar", "other order", "unaligned", "scaled"],
)
def test_products_of_one_tensor_merge_if_their_epilogues_are_alike(epilogues, widths, count):
    function = function_of(lambda x: [*projections(x, epilogues, widths)], (2, M.dim, 24))
    assert kernels_of(function).count("Gemm") == count
    if count == 1:
        assert_agrees(emulated(function), function, {M: 9})


@pytest.mark.parametrize(
    ("dtype", "order"), [("f4", "reverse"), ("f2", "forward"), ("i2", "forward")]
)
def test_long_sums_are_split_between_blocks(monkeypatch, dtype, order):
    depth, window = Symbol("depth", 0, 800), Window.of((3,), pads=[(1, 1)])

    def build(a, b, x, filters):
        return abs(a @ b).transpose(0, 2, 1), Convolution(window, groups=2)(x, filters) + x[
            0, 0, :16
        ]

    shapes = (2, 19, depth.dim), (2, depth.dim, 5), (1, 7, 400), (3, 200, 16)
    function = function_of(build, *shapes, dtype=dtype)
    force(monkeypatch, lambda problem: Variant(problem_tiles(problem)[0], 3))
    run = emulated(function, order)
    assert [step.kernel.variant.parts > 1 for step in run.program.steps] == [True, True]
    all_sizes = ({depth: size} for size in (0, 290, 799))
    assert_agrees(run, function, *all_sizes, tolerance=2e-3 if dtype == "f2" else 1e-5)


@pytest.mark.parametrize(("dtype", "order"), [("u1", "forward"), ("i1", "reverse")])
def test_bytes_have_exact_sums_and_padding_of_their_zero_point(dtype, order):
    rng, window = np.random.default_rng(0), Window.of((3,), pads=[(2, 1)])
    fill = 200 if dtype == "u1" else -100

    def weights(*shape):
        return ops.as_value(rng.integers(-128, 128, shape, np.int8))

    def build(x):
        for groups, depth in (1, 16), (16, 1), (8, 2):
            yield Convolution(window, groups, fill)(x, weights(3, depth, 16))
        scores = MatMul()(x, weights(2, 16, 600))
        codes = ((scores - scores.min(2, keepdims=True)) / 999).astype(dtype)
        yield MatMul()(codes, weights(2, 600, 8))

    function = function_of(lambda x: [*build(x)], (2, 19, 16), dtype=dtype)
    assert sorted(kernels_of(function)) == ["Attention", "Channelwise", "Channelwise", "Gemm"]
    arrays = [rng.integers(0, 256, (2, 19, 16)).astype(dtype)]
    assert_close(emulated(function, order)(arrays), function.evaluate(arrays))


@pytest.mark.parametrize("seed", [1, 2])
def test_a_quantised_network_is_exact(seed):
    function = function_of(Coding(seed).network, (2, 3, 9, 10))
    assert_agrees(emulated(function), function, tolerance=0)
