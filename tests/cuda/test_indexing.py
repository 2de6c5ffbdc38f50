"""Gathers, scatters, scans and sorts."""

import numpy as np
import pytest

from glowpy import RunError, Status, ops
from glowpy.graph import Symbol
from glowpy.ops.indexing import ArgSort, Scatter
from tests.c_programs import needs
from tests.compiling import function_of, random_arrays
from tests.cuda.running import M, N, assert_agrees, emulated, kernels_of

pytestmark = needs("g++")


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_indexing_and_sorting(order):
    indices = ops.as_value(np.array([2, -1, 0, 2]))

    def build(x, updates):
        with_ties_and_nan = ops.sqrt(ops.rint(x))
        return (
            ops.take(x.transpose(), indices.reshape(2, 2), 1),
            Scatter()(x, indices, updates),
            Scatter(ops.add)(x, indices, updates),
            ops.cumulate(ops.add, x, 1),
            ArgSort()(with_ties_and_nan),
            ArgSort(descending=True)(with_ties_and_nan),
            ops.arange(M.dim),
        )

    function = function_of(build, (5, M.dim), (4, M.dim))
    assert_agrees(emulated(function, order), function, {M: 1}, {M: 67})


@pytest.mark.parametrize(("dtype", "order"), [("f4", "forward"), ("i8", "reverse")])
def test_long_rows_are_sorted_in_runs_and_merged(dtype, order):
    length = Symbol("length", 0, 9000)

    def build(x):
        keys = ops.sqrt(ops.rint(3 * x)) if dtype == "f4" else x
        return ArgSort()(keys), ArgSort(descending=True)(keys[:, ::-1])

    function = function_of(build, (2, length.dim), dtype=dtype)
    assert_agrees(emulated(function, order), function, *({length: n} for n in (0, 2049, 8500)))


@pytest.mark.parametrize(("dtype", "order"), [("f4", "reverse"), ("i2", "forward")])
def test_long_lines_are_scanned_by_blocks(dtype, order):
    length = Symbol("length", 0, 20_000)

    def build(x):
        sums = ops.cumulate(ops.add, x, 1), ops.cumulate(ops.add, x[:, ::-1].transpose(), 0)
        return *sums, ops.cumulate(ops.maximum, x, 1), ops.cumulate(ops.minimum, x[:, :300], 1)

    function = function_of(build, (2, length.dim), dtype=dtype)
    run = emulated(function, order)
    assert b"queue.launch(totals_" in run.engine.code.files[".cu"]
    assert_agrees(run, function, *({length: n} for n in (0, 1, 5001, 20_000)))


def test_a_scan_keeps_negative_zeros_and_a_product_its_zero():
    def build(x, y):
        return ops.cumulate(ops.add, x, 0), ops.cumulate(ops.multiply, y, 0)

    factors = np.where(np.arange(300) == 0, 0, 1e30).astype(np.float32)
    sums, products = emulated(function_of(build, (300,), (300,)))(
        [np.full(300, -0.0, "f4"), factors]
    )
    assert np.signbit(sums).all() and not sums.any() and not products.any()


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_a_scatter_of_many_rows_keeps_their_order_and_refuses_a_wild_one(order):
    entries = Symbol("entries", 0, 3000)

    def build(x, indices, updates):
        x, updates = x.astype(np.float32), updates.astype(np.float32) * 0.1
        return Scatter()(x, indices, updates), Scatter(ops.add)(x, indices, updates)

    function = function_of(build, (N.dim, 3), (entries.dim,), (entries.dim, 3), dtype=np.int64)
    run = emulated(function, order)
    assert "Sorting" in kernels_of(function)
    assert_agrees(run, function, {N: 30, entries: 0}, {N: 10, entries: 2500}, tolerance=0)
    for rows, wild in (10, 10), (10, -11), (10, -(2**63)), (0, 0):
        sizes = {N: rows, entries: 50}
        arrays = random_arrays(function, sizes)
        arrays[1][17] = wild
        with pytest.raises(RunError) as error:
            run(arrays, sizes)
        assert error.value.status is Status.BAD_INDEX
