"""The kernels that are chosen only for large shapes: that each is chosen, and is right."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.backends.cpu.kernels.chains import Chain
from glowpy.backends.cpu.kernels.products import Gemm
from glowpy.backends.cpu.kernels.widening import WidenedGemm
from glowpy.backends.cpu.kernels.winograd import Winograd
from glowpy.graph import Symbol
from glowpy.graph.types import BFLOAT16, FLOAT16
from glowpy.ir import Call, Region
from glowpy.ops.arrays.shaping import broadcast_to
from glowpy.ops.linalg import MatMul
from glowpy.ops.windows import Convolution, Window
from tests.compiling import CPUS, Runner, assert_close, function_of, plan, random_arrays


def weight(*shape):
    values = np.random.default_rng(shape).standard_normal(shape) / np.prod(shape[:-1]) ** 0.5
    return ops.as_value(values.astype(np.float32))


def kernels_of(program):
    return [step.kernel for step in program.steps if isinstance(step, Call)]


def checked(function, cpu, all_sizes=({},), tolerance=2e-5):
    """The program, once it has proved right, and the same to the bit on any number of threads."""
    run = Runner(function, cpu=cpu, threads=3)
    for sizes in all_sizes:
        arrays = random_arrays(function, sizes)
        alone = run(arrays, sizes)
        assert_close(alone, function.evaluate(arrays, sizes), tolerance)
        for threads in (2, 3):
            assert [y.tobytes() for y in run(arrays, sizes, threads)] == [
                y.tobytes() for y in alone
            ]
    return run.program


@pytest.mark.parametrize("seed", range(15))
def test_winograd(seed):
    rng = np.random.default_rng(seed)
    size = [(3, 3), (1, 7), (5, 5), (3,), (3, 1, 3)][seed % 5]
    window = Window.of(size, pads=[tuple(rng.integers(0, 3, 2).tolist()) for _ in size])
    depth, width = int(rng.integers(90, 140)), int(rng.integers(90, 140))
    extents = rng.integers(*[(300, 400), (20, 30), (9, 13)][len(size) - 1], len(size)).tolist()
    first = Symbol("first", 7, extents[0])

    def build(x):
        y = Convolution(window)(x, weight(*size, depth, width)) + weight(width)
        return ops.concatenate([ops.tanh(y), y[..., :1]], -1) if seed % 2 else ops.maximum(y, 0)

    is_bounded = seed % 4 == 0
    function = function_of(build, (2, first.dim if is_bounded else extents[0], *extents[1:], depth))
    program = checked(function, CPUS[seed % len(CPUS)], [{first: 7}, {first: extents[0]}])
    assert isinstance(kernels_of(program)[0], Winograd)


@pytest.mark.parametrize(("cpu", "size"), list(zip(CPUS, [(3, 3), (2, 2), (1, 7)], strict=False)))
def test_winograd_takes_weights_at_run_time_where_enough_pixels_repay_that(cpu, size):
    def convolving(*pixels):
        op = Convolution(Window.of(size, pads=[(1, 0)] * 2))
        return function_of(lambda x, w: op(x, w[::-1, ::-1]), (*pixels, 120), (*size, 120, 90))

    assert isinstance(kernels_of(checked(convolving(4, 21, 30), cpu))[-1], Winograd)
    assert isinstance(kernels_of(plan(convolving(1, 4, 9), "cpu", cpu=cpu)[0])[-1], Gemm)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("length", [7, 100])
def test_short_rows_in_blocks_keep_their_own_values(cpu, length):
    rows = Symbol("rows", 1, 50)

    def build(x, scale):
        centred = x - x.mean(2, keepdims=True) * scale
        spread = (centred * centred).mean(2, keepdims=True)
        return ops.where(spread > 1, centred / ops.sqrt(spread), x)

    function = function_of(build, (3, rows.dim, length), (rows.dim, 1))
    checked(function, cpu, [{rows: n} for n in (1, 12, 37, 50)])


def _strided(shape, size, strides, pads, width=64):
    op = Convolution(Window.of(size, strides=strides, pads=pads))
    return function_of(lambda x: op(x, weight(*size, shape[-1], width)), shape)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    "convolution",
    [
        ((1, 91, 80, 4), (7, 7), (2, 2), [(3, 3), (3, 2)]),
        ((2, 103, 96, 3), (11, 11), (4, 4), [(2, 2), (0, 0)]),
        ((1, 42, 61, 16), (5, 6), (1, 2), [(0, 4), (2, 0)]),
        ((1, 1003, 32), (9,), (3,), [(1, 0)]),
    ],
)
def test_a_large_strided_window_is_folded_for_winograd(cpu, convolution):
    assert isinstance(kernels_of(checked(_strided(*convolution), cpu))[-1], Winograd)


@pytest.mark.parametrize(
    ("convolution", "options"),
    [
        (((1, 91, 80, 4), (7, 7), (2, 2), [(3, 3)] * 2), {"plain_arithmetic": True}),
        (((1, 91, 80, 4), (7, 7), (2, 2), [(3, 3)] * 2), {"optimize": "size"}),
        (((1, 160000, 1), (512,), (128,), [(0, 0)], 514), {}),
    ],
)
def test_a_spectrogram_and_plain_arithmetic_keep_their_strides(convolution, options):
    kernel = kernels_of(plan(_strided(*convolution), "cpu", **options)[0])[-1]
    assert kernel.anchor.op.window.strides == convolution[2]


@pytest.mark.parametrize(
    ("cpu", "window", "depth", "is_read_twice", "is_product"),
    [
        (CPUS[0], Window.of([10], strides=[5]), 1, False, True),
        (CPUS[-1], Window.of([3, 2], [1, 2], [2, 1], [(2, 0), (1, 1)]), 3, False, True),
        (CPUS[0], Window.of([3, 3]), 9, False, False),
        (CPUS[0], Window.of([10], strides=[5]), 1, True, False),
    ],
)
def test_a_shallow_convolution_writes_planes(cpu, window, depth, is_read_twice, is_product):
    def build(x):
        y = Convolution(window)(ops.moveaxis(x, 1, -1), weight(*window.size, depth, 60))
        y = ops.maximum(y + weight(60), 0)
        return [ops.moveaxis(y, -1, 1), *[-y] * is_read_twice]

    last = Symbol("last", 30, 2000 if window.rank == 1 else 50)
    function = function_of(build, (2, depth, *[19] * (window.rank - 1), last.dim))
    program = checked(function, cpu, [{last: 30}, {last: 49}])
    anchors = [x.group.anchor.op for x in kernels_of(program) if isinstance(x, Gemm)]
    assert any(isinstance(op, MatMul) for op in anchors) == is_product


def test_code_for_many_threads_has_many_pieces_and_the_same_results():
    def build(x):
        y = Convolution(Window.of((3, 3), pads=[(1, 1)] * 2))(x, weight(3, 3, 256, 256))
        return Convolution(Window.of((1, 1)))(y, weight(1, 1, 256, 512))

    function = function_of(build, (1, 28, 28, 256))
    one, many = (Runner(function, threads=threads) for threads in (1, 64))
    assert all(kernel.workers >= 48 for kernel in kernels_of(many.program))
    arrays = random_arrays(function)
    assert many(arrays, threads=5)[0].tobytes() == one(arrays)[0].tobytes()


@pytest.mark.parametrize(
    ("window", "options"),
    [
        (Window.of((3, 3)), {"optimize": "size"}),
        (Window.of((3, 3), strides=(2, 2)), {}),
        (Window.of((3, 3), dilations=(2, 1)), {}),
    ],
)
def test_winograd_is_not_chosen_where_it_does_not_apply(window, options):
    function = function_of(lambda x: Convolution(window)(x, weight(3, 3, 64, 64)), (1, 30, 30, 64))
    assert isinstance(kernels_of(plan(function, "cpu", **options)[0])[0], Gemm)


@pytest.mark.parametrize("cpu", CPUS)
def test_a_deep_product_is_summed_in_parts(cpu):
    rows, depth = Symbol("rows", 1, 300), Symbol("depth", 0, 2500)
    window = Window.of((3, 3), (2, 2), pads=[(1, 1)] * 2)

    def build(a, b, x):
        return a @ b + 1, Convolution(window)(x, weight(3, 3, 150, 70))

    function = function_of(build, (rows.dim, depth.dim), (depth.dim, 70), (1, 13, 11, 150))
    sizes = [{rows: 300, depth: 2500}, {rows: 7, depth: 1}, {rows: 20, depth: 0}]
    assert [kernel.parts for kernel in kernels_of(checked(function, cpu, sizes))] == [10, 3]


def attention(q, k, v, mask, merges_heads):
    batch, length, heads, _ = q.shape
    scores = q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1) / 5 + mask
    v = v.transpose(0, 2, 1, 3)
    weights = ops.exp(scores - scores.max(-1, keepdims=True))
    weights = weights / weights.sum(-1, keepdims=True)
    if merges_heads:
        weights, v = weights.reshape(batch * heads, length, length), v.reshape(-1, *v.shape[2:])
    return weights @ v


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("merges_heads", [False, True])
@pytest.mark.parametrize("is_bounded", [False, True])
def test_attention_keeps_no_square_buffer(cpu, merges_heads, is_bounded):
    symbol = Symbol("length", 1, 401)
    length = symbol.dim if is_bounded else 401
    shapes = [(2, length, 3, 20)] * 3 + [(2, 1, length if merges_heads else 1, length)]
    function = function_of(lambda *inputs: attention(*inputs, merges_heads), *shapes)
    program = checked(function, cpu, [{symbol: 401}, {symbol: 1}, {symbol: 50}])
    (chain,) = kernels_of(program)
    assert isinstance(chain, Chain) and len(chain.stages) == 3
    assert program.region_sizes[Region.ARENA] < 401 * 401 * 4 * 2


@pytest.mark.parametrize("seed", range(4))
def test_halves_are_widened_once(seed):
    rng, dtype = np.random.default_rng(seed), [BFLOAT16, FLOAT16][seed % 2]
    rows, depth = Symbol("rows", 1, 300), Symbol("depth", 0, 700)
    window = Window.of((3, 2), (2, 1), (1, 2), [tuple(rng.integers(0, 3, 2).tolist())] * 2)
    channels = int(rng.integers(3, 60))

    def build(a, b, x):
        return a @ b, Convolution(window)(x, weight(3, 2, channels, 300).astype(dtype))

    shapes = (2, rows.dim, depth.dim), (2, depth.dim, 150), (1, 25, 23, channels)
    sizes = [{rows: 300, depth: 699}, {rows: 1, depth: 1}, {rows: 20, depth: 0}]
    cpu = ",".join(CPUS) if seed == 3 and len(CPUS) > 1 else CPUS[-1 - seed // 2 % len(CPUS)]
    program = checked(function_of(build, *shapes, dtype=dtype), cpu, sizes, tolerance=1e-2)
    assert sum(isinstance(kernel, WidenedGemm) for kernel in kernels_of(program)) == 2


@pytest.mark.parametrize("cpu", CPUS)
def test_a_normalisation_runs_ahead_of_a_pointwise_convolution(cpu):
    def build(x):
        y = ops.maximum(x[..., :90] * weight(90) + weight(90), 0)
        return Convolution(Window.of((1, 1)))(y, weight(1, 1, 90, 40))

    (chain,) = kernels_of(checked(function_of(build, (2, 37, 41, 100)), cpu))
    assert isinstance(chain, Chain)


def test_a_reduction_across_rows_joins_no_chain():
    function = function_of(lambda x: (x - x.max(0, keepdims=True)) @ weight(300, 8), (900, 300))
    assert not any(isinstance(k, Chain) for k in kernels_of(checked(function, CPUS[-1])))


@pytest.mark.parametrize("seed", range(9))
def test_transposing_copies(seed):
    rng = np.random.default_rng(seed)
    shape, last = rng.integers(2, 30, 3).tolist(), Symbol("last", 1, 30)
    dtype = ["float32", "int8", "float64"][seed // 3]
    sizes = (*shape[:2], last.dim if seed % 2 else shape[2])
    function = function_of(
        lambda x: (x.transpose(2, 0, 1), x.transpose(0, 2, 1)), sizes, dtype=dtype
    )
    checked(function, CPUS[seed % len(CPUS)], [{last: shape[2]}])


@pytest.mark.parametrize("cpu", CPUS)
def test_optimising_for_size_stores_each_weight_once_and_barely_padded(cpu):
    table, other = weight(1000, 72), weight(72, 72)

    def build(x):
        rows = ops.take(table, abs(x).astype(np.int64)) @ other
        return rows @ table.transpose()

    function = function_of(build, (2, 30))
    run, arrays = Runner(function, cpu=cpu, optimize="size"), random_arrays(function)
    assert_close(run(arrays), function.evaluate(arrays))
    assert len(run.weights) < 1.01 * (table.array.nbytes + other.array.nbytes)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("extreme", [-65, -64, 64, 65])
def test_small_weights_never_saturate(cpu, extreme):
    w = np.random.default_rng(0).integers(-64, 65, (70, 40)).astype(np.int8)
    w[:, ::3] = extreme
    function = function_of(lambda x: MatMul()(x, ops.as_value(w)), (9, 70), dtype=np.uint8)
    x = np.full((9, 70), 255, np.uint8)
    np.testing.assert_array_equal(Runner(function, cpu=cpu)([x])[0], x.astype(np.int32) @ w)


@pytest.mark.parametrize("rows", [1, 3, 130])
@pytest.mark.parametrize("is_tiled", [False, True])
def test_heads_that_share_a_key_do_not_copy_it(rows, is_tiled):
    def repeated(x):
        spread = x[:, None] if is_tiled else x[:, :, None]
        return broadcast_to(spread, (2, 4, 4, 300, 24)).reshape(2, 16, 300, 24)

    def build(q, k, v):
        scores = q @ (repeated(k).transpose(0, 1, 3, 2) * 0.2)
        powers = ops.exp(scores - scores.max(3, keepdims=True))
        return powers / powers.sum(3, keepdims=True) @ repeated(v)

    program = checked(function_of(build, (2, 16, rows, 24), *[(2, 4, 300, 24)] * 2), CPUS[-1])
    assert (program.region_sizes[Region.ARENA] < 2 * 16 * 300 * 24 * 4) != is_tiled
