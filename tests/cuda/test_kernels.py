"""Each family of kernels against its operators' meaning, run on the host in both thread orders.

Building takes longer than running, so each test puts many cases into one function.
"""

import itertools

import numpy as np
import pytest

from glowpy import ops
from glowpy.backends.cuda import source
from glowpy.graph import Symbol
from glowpy.graph.types import BFLOAT16, ELEMENT_TYPES, FLOATS, NUMBERS
from glowpy.ops import elementwise
from glowpy.ops.indexing import ArgSort
from glowpy.ops.windows import Convolution, Window, WindowReduce
from tests.c_programs import needs
from tests.compiling import function_of
from tests.cuda.running import M, N, assert_agrees, attention, emulated

pytestmark = needs("g++")

MAPS = [op for op in vars(elementwise).values() if isinstance(op, elementwise.Map)]


def edge_values(dtype):
    if dtype in FLOATS:
        values = [0, -0.0, 1, -1, 0.5, 2.5, -3.5, 300.7, 1e-7, 1e19, -1e19, np.inf, -np.inf, np.nan]
        with np.errstate(over="ignore"):
            return np.array(values).astype(dtype)
    limits = [] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.append(
        np.array([0, 1, -1, 2, -3, 7, 8, 63, 64]).astype(dtype), np.array(limits, dtype)
    )


def every_elementwise_primitive(a, b):
    divisor = b if b.dtype in FLOATS else ops.where(ops.equal(b, 0), np.ones((), b.dtype), b)
    for op in MAPS:
        if a.dtype in op.domain:
            arity = getattr(op.meaning, "nin", None) or op.meaning.__code__.co_argcount
            yield op(*(a, divisor if op in (ops.divide, ops.fmod) else b)[:arity])
    yield from map(a.astype, ELEMENT_TYPES)
    yield ops.where(a < b, a, b)
    if a.dtype in NUMBERS:
        yield ops.bitcast(a, f"i{a.dtype.itemsize}")


@pytest.mark.parametrize("dtype", ["f4", "f2", BFLOAT16, "i1", "i8", "u8", "?"], ids=str)
def test_elementwise_primitives_on_edge_values(dtype):
    dtype = np.dtype(dtype)
    pairs = itertools.product(edge_values(dtype), repeat=2)
    arrays = [np.array(column, dtype) for column in zip(*pairs, strict=True)]
    shapes = [array.shape for array in arrays]
    function = function_of(lambda *x: [*every_elementwise_primitive(*x)], *shapes, dtype=dtype)
    for got, wanted in zip(emulated(function)(arrays), function.evaluate(arrays), strict=True):
        if got.dtype in FLOATS:
            tolerance = 1e-6 if got.dtype.itemsize > 2 else 1e-3
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


def test_a_cast_to_16_bits_rounds_once():
    def build(x):
        return x.astype(BFLOAT16), (x.astype(np.float64) * 2.0**-24).astype(np.float16)

    function = function_of(build, (4,), dtype=np.int64)
    near_ties = np.array([2**24 + 2**16, 2**60 + 2**52, -(2**60 + 2**52) - 2, 2**30 + 2**19]) + 1
    brain, half = emulated(function)([near_ties])
    assert brain[:3].astype(float).tolist() == [2**24 + 2**17, 2**60 + 2**53, -(2**60 + 2**53)]
    assert half[3] == 64 + 2**-4


def test_indices_of_64_bits(monkeypatch):
    huge = function_of(lambda x, y: (x + y).sum(), (2**16, 1), (2**16,))
    assert b"Index = int64_t" in emulated(huge).engine.code.files[".cu"]
    monkeypatch.setattr(source, "_SMALL_TENSOR", 0)
    function = function_of(lambda x: (attention(x, x, x, 1), ArgSort()(x[:, ::-1])), (2, M.dim, 4))
    assert_agrees(emulated(function), function, {M: 18})


def test_wide_loads_are_used_only_where_they_are_aligned():
    def build(x, row):
        shifted, turned = x[:, 1:9] * x[:, 4:12], x[:, ::-1] - x[:, :1]
        return x + row, shifted, turned, ops.concatenate([row[:3], -row]), x.transpose()

    function = function_of(build, (N.dim, 12), (12,))
    run = emulated(function)
    assert b"load<4>" in run.engine.code.files[".cu"]
    assert_agrees(run, function, {N: 0}, {N: 37})


@pytest.mark.parametrize("seed", range(2))
def test_random_views_of_rows_and_windows(seed):
    """The emulation fails any access that is wider than its address allows."""
    rng, window = np.random.default_rng(seed), Window.of((2,), pads=[(1, 0)])

    def view(x, length):
        start = int(rng.choice([0, 0, 1, 2, 4, 8]))
        x = x[..., start : start + length].astype(rng.choice(["f4", "f4", "i2"]))
        return (x[..., ::-1] if rng.random() < 0.2 else x).astype(np.float32)

    def build(x):
        for length in map(int, rng.choice([2, 4, 6, 8, 12, 24], 3)):
            a, b, c, d = (view(x, length) for _ in range(4))
            filters = ops.as_value(rng.standard_normal((2, 1, length), np.float32))
            parts = [
                x[..., : int(rng.choice([1, 2, 4]))],
                a - (a * b[:, :1]).sum(2, keepdims=True),
                WindowReduce(ops.add, window)(c) + a,
                Convolution(window, groups=length)(d, filters) * b,
            ]
            yield ops.concatenate(parts, 2)

    function = function_of(lambda x: [*build(x)], (2, M.dim, 32))
    assert_agrees(emulated(function, ["forward", "reverse"][seed % 2]), function, {M: 7})


@pytest.mark.parametrize(("dtype", "order", "width"), [("f4", "forward", 4), ("f2", "reverse", 8)])
def test_rows_and_windows_load_wide_only_where_aligned(dtype, order, width):
    window = Window.of((3,), (2,), pads=[(1, 2)])
    filters = ops.as_value(np.random.default_rng(0).standard_normal((3, 1, 16)).astype(dtype))
    builds = [
        lambda x: x - x.max(2, keepdims=True) * x[:, :, ::-1],
        lambda x: (x * x[:1, :1]).sum(2) + x[:, :, 0],
        lambda x: WindowReduce(ops.maximum, window)(x) + x[:, :1, ::-1],
        lambda x: Convolution(window, groups=16)(x, filters) * x[:, :1],
        lambda x: ops.take(x, ops.as_value(np.array([1, 0])), 0),
    ]
    for build, (start, is_wide) in itertools.product(builds, [(8, True), (3, False)]):
        function = function_of(lambda x: build(x[..., start : start + 16]), (2, 9, 24), dtype=dtype)  # noqa: B023
        kernels = emulated(function).engine.code.files[".cu"].partition(b"model's kernels")[2]
        assert (b"load<%d>(&in0[" % width in kernels) == is_wide

    def every(x):
        return [build(x[..., start : start + 16]) for build in builds for start in (8, 3)]

    function = function_of(every, (2, M.dim, 24), dtype=dtype)
    tolerance = 1e-5 if dtype == "f4" else 2e-3
    assert_agrees(emulated(function, order), function, {M: 1}, {M: 21}, tolerance=tolerance)


def test_pools_narrow_groups_and_products_of_nothing():
    window = Window.of((3,), (2,), (2,), [(2, 3)])
    filters = ops.as_value(np.random.default_rng(0).standard_normal((3, 2, 9), np.float32))

    def build(x, rows):
        pools = [WindowReduce(combine, window)(x) * 2 for combine in (ops.add, ops.maximum)]
        return abs(Convolution(window, groups=3)(x, filters)), *pools, rows.transpose() @ rows

    function = function_of(build, (2, M.dim, 6), (N.dim, 3))
    assert_agrees(emulated(function), function, {M: 1, N: 0}, {M: 30, N: 19})


@pytest.mark.parametrize(("dtype", "order"), [("f4", "forward"), ("i2", "reverse")])
def test_row_programs_with_each_team(dtype, order):
    def build(x, long):
        for terms, axes in (x, [2]), (x, [1]), (x, [0]), (x, [0, 2]), (long, [1]):
            centred = terms - terms.max(axes, keepdims=True)
            yield centred + centred.min(axes, keepdims=True)
            yield terms.sum(axes)

    function = function_of(lambda *x: [*build(*x)], (3, M.dim, 5), (2, 1500), dtype=dtype)
    assert_agrees(emulated(function, order), function, {M: 1}, {M: 45})


def test_a_long_sum_stays_accurate_and_nan_survives_a_maximum():
    def build(x, y):
        return x.sum(), x[:50_000] @ x[50_000:100_000], y.max(1)

    run = emulated(function_of(build, (1_000_000,), (2, 50)))
    y = np.ones((2, 50), np.float32)
    y[1, 37] = np.nan
    total, dot, largest = run([np.full(1_000_000, 0.1, np.float32), y])
    np.testing.assert_allclose([total, *largest], [100_000, 1, np.nan], rtol=1e-6)
    np.testing.assert_allclose(dot, 500, rtol=1e-5)


@pytest.mark.parametrize(("dtype", "order"), [("f4", "reverse"), ("i4", "forward")])
def test_a_few_long_rows_are_split_between_blocks(dtype, order):
    length = Symbol("length", 1, 40_000)

    def build(x, tall):
        centred = x - x.max(1, keepdims=True)
        return x.sum(1), centred + centred.min(1, keepdims=True), tall.sum(0)

    function = function_of(build, (2, length.dim), (1500, 36), dtype=dtype)
    run = emulated(function, order)
    assert [step.kernel.parts > 1 for step in run.program.steps] == [True] * 3
    assert_agrees(run, function, {length: 1}, {length: 33_333})
