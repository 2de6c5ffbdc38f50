"""Each family of kernels against its operators' meaning, over random shapes and vector widths."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.errors import RunError, Status
from glowpy.ops.indexing import ArgSort, Scatter
from glowpy.ops.windows import Convolution, Window, WindowReduce
from tests.compiling import Runner, assert_backend_agrees, bounded, function_of


def test_matrix_products(case):
    batch, rows, depth, columns = (case.size(1, top) for top in (3, 40, 70, 150))

    def build(a, b, c):
        turned = (b.transpose(0, 2, 1) @ a.transpose(0, 2, 1)).transpose(0, 2, 1)
        return a @ b[0] + c, ops.maximum(a @ b, c), turned

    case.check(build, (batch, rows, depth), (batch, depth, columns), (rows, columns))


def test_convolutions(case):
    rank, groups, depth, width = (case.number(1, top) for top in (3, 3, 20, 70))
    window = case.window(rank)
    filters, bias = case.weight(*window.size, depth, groups * width), case.weight(groups * width)
    shape = (case.size(1, 2), *(case.size(8, 12) for _ in range(rank)), groups * depth)
    case.check(lambda x: Convolution(window, groups)(x, filters).astype(x.dtype) + bias, shape)


def test_narrow_groups_and_pools(case):
    rank, groups, depth = case.number(1, 2), case.number(1, 20), 2 ** case.number(0, 3)
    channels = groups * depth
    window = case.window(rank)
    filters = case.weight(*window.size, depth, channels)

    def build(x):
        pools = [WindowReduce(combine, window)(x) for combine in (ops.add, ops.maximum)]
        return abs(Convolution(window, groups)(x, filters)), *pools

    case.check(build, (case.size(1, 2), *(case.size(8, 30) for _ in range(rank)), channels))


def test_row_programs(case):
    shape = [case.size(1, 37) for _ in range(3)]
    axes = [axis for axis in range(3) if case.rng.random() < 0.5] or [2]
    order = case.rng.permutation(3).tolist()

    def build(x):
        x = x.transpose(order)[:, ::-1]
        centred = x - x.max(axes, keepdims=True)
        return centred + centred.min(axes, keepdims=True), x.sum(axes)

    case.check(build, shape)


def test_indexing(case):
    rows, columns = case.size(3, 9), case.size(1, 40)
    indices = ops.as_value(np.array([2, -1, 0, 2]))

    def build(x, updates):
        return (
            ops.take(x.transpose(), indices.reshape(2, 2), 1),
            Scatter()(x, indices, updates),
            Scatter(ops.add)(x, indices, updates),
            ops.cumulate(ops.add, x, 0),
            ArgSort()(x),
            ArgSort(descending=True)(x.transpose()),
            ops.arange(columns),
        )

    case.check(build, (rows, columns), (4, columns))


def test_sorting_puts_nan_last_and_keeps_ties_in_order():
    run = Runner(function_of(lambda x: (ArgSort()(x), ArgSort(True)(x)), (6,)))
    rising, falling = run([np.float32([1, np.nan, 0, 1, -np.inf, np.nan])])
    assert (rising.tolist(), falling.tolist()) == ([4, 2, 0, 3, 1, 5], [1, 5, 0, 3, 2, 4])


def test_a_softmax_whose_sum_is_subnormal():
    run = Runner(function_of(lambda x: ops.exp(x) / ops.exp(x).sum(0, keepdims=True), (4,)))
    np.testing.assert_allclose(run([np.full(4, -95, np.float32)])[0], 0.25, rtol=1e-6)


def test_a_long_sum_stays_accurate():
    run = Runner(function_of(lambda x: (x.sum(), x.reshape(-1, 2).sum(0)), (4_000_000,)))
    total, halves = run([np.full(4_000_000, 0.1, np.float32)])
    np.testing.assert_allclose([total, *halves], [400_000, 200_000, 200_000], rtol=1e-6)


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize(
    ("build", "wild", "status"),
    [
        (lambda i: ops.take(i, i), 5, Status.BAD_INDEX),
        (lambda i: ops.take(i, i), -(2**63), Status.BAD_INDEX),
        (lambda i: Scatter()(i, i, i), -6, Status.BAD_INDEX),
        (lambda i: 7 / i, 0, Status.DIVISION_BY_ZERO),
        (lambda i: 7 % i, 0, Status.DIVISION_BY_ZERO),
    ],
)
def test_a_wild_value_is_an_error_and_not_a_crash(backend, build, wild, status):
    function = function_of(build, (5,), dtype=np.int64)
    run, tame = Runner(function, backend), np.array([1, 2, 3, 4, -1])
    assert run([tame])[0].tolist() == function.evaluate([tame])[0].tolist()
    with pytest.raises(RunError) as error:
        run([np.array([1, 2, 3, 4, wild])])
    assert error.value.status is status


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_a_bounded_size_may_be_zero_but_not_out_of_range(backend):
    w = np.ones((3, 5), np.float32)
    function = function_of(lambda x: (x @ w, x.sum(0), x.transpose() @ x), (bounded("n", 0, 9), 3))
    (n,) = function.symbols
    assert_backend_agrees(function, {n: 0}, backend=backend)
    with pytest.raises(RunError, match="dimension"):
        Runner(function, backend)([np.ones((10, 3), np.float32)], {n: 10})


def test_products_with_few_columns_or_few_rows(case):
    rows, depth, columns = case.size(17, 40), case.size(8, 300), case.number(1, 4)
    window, channels = case.window(2), case.number(1, 20)
    filters = case.weight(*window.size, channels, columns)

    def build(a, b, image):
        return a @ b.transpose(), b @ a.transpose() + 1, Convolution(window)(image, filters)

    case.check(build, (rows, depth), (columns, depth), (1, case.size(9, 12), 11, channels))


def test_large_windows_and_few_channels(case):
    size = [case.number(1, 7), case.number(2, 14)]
    pads = [(case.number(-1, n // 2), case.number(0, n // 2)) for n in size]
    window = Window.of(size, [case.number(1, 3) for _ in size], None, pads)
    channels, multiplier = case.number(1, 12), 2 ** case.number(0, 2)
    filters = case.weight(*size, 1, channels * multiplier)

    def build(x, planes):
        pools = [WindowReduce(ops.maximum, window)(y) for y in (x, planes.transpose(0, 2, 3, 1))]
        return *pools, WindowReduce(ops.add, window)(x), Convolution(window, channels)(x, filters)

    height, width = case.size(8, 12), case.size(15, 70)
    case.check(build, (2, height, width, channels), (2, channels, height, width))


def test_short_rows_and_short_strides(case):
    rows, length = case.size(1, 70), case.number(2, 4)

    def build(x):
        columns = [x[::step, 0] + x[::step, -1] for step in (1, -1)]
        return x.sum(1), x - x.max(1, keepdims=True), x.min(0), x.transpose(), *columns

    case.check(build, (rows, length))
