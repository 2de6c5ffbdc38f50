"""Attention as one kernel."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.graph import Symbol
from tests.c_programs import needs
from tests.compiling import assert_close, function_of, random_arrays
from tests.cuda.running import M, assert_agrees, attention, emulated, kernels_of

pytestmark = needs("g++")


@pytest.mark.parametrize(("dtype", "order"), [("f4", "reverse"), ("f2", "forward")])
def test_attention_is_one_kernel(dtype, order):
    shapes = (2, 19, 24), (2, M.dim, 24), (2, M.dim, 72), (M.dim,)
    function = function_of(attention, *shapes, dtype=dtype)
    assert kernels_of(function) == ["Attention"]
    tolerance = 1e-5 if dtype == "f4" else 5e-3
    assert_agrees(emulated(function, order), function, {M: 3}, {M: 70}, tolerance=tolerance)


@pytest.mark.parametrize(("dtype", "order"), [("f4", "forward"), ("f2", "reverse")])
def test_attention_over_long_rows_is_one_kernel_with_an_online_softmax(dtype, order):
    keys = Symbol("keys", 0, 100_000)
    shapes = (2, 19, 8), (2, keys.dim, 8), (2, keys.dim, 72), (19, keys.dim)
    function = function_of(attention, *shapes, dtype=dtype)
    run, tolerance = emulated(function, order), 1e-5 if dtype == "f4" else 5e-3
    assert kernels_of(function) == ["Attention"]
    assert run.engine.code.files[".cu"].count(b"for (Index first_key") == 1
    assert_agrees(run, function, {keys: 0}, {keys: 256}, tolerance=tolerance)

    *_, mask = arrays = random_arrays(function, {keys: 601})
    mask[0, :-1] = mask[1, 1:] = mask[2, ::2] = mask[3] = -np.inf
    mask[4, 300], mask[5, 300], mask[6] = np.inf, np.nan, np.arange(601)
    (expected,) = function.evaluate(arrays, {keys: 601})
    assert np.isnan(expected[0, :, 0]).nonzero()[0].tolist() == [3, 4, 5]
    assert_close(run(arrays, {keys: 601}), [expected], tolerance)


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_long_attention_takes_any_row_program(order):
    def build(q, k, v, other):
        def not_quite_a_softmax(scores):
            weights = ops.exp(scores - (scores * other).max(2, keepdims=True))
            return weights / weights.sum(2, keepdims=True) + other.min(2, keepdims=True) / 999

        def without_nan(weights):
            return ops.where(ops.equal(weights, weights), weights, 0)

        masked = -q @ k + ops.log(other.max(2, keepdims=True) - 3)
        return abs(not_quite_a_softmax(q @ k) @ v), without_nan(ops.Softmax(2)(masked)) @ v

    function = function_of(build, (1, 17, 4), (1, 4, 640), (1, 640, 5), (1, 17, 640))
    assert kernels_of(function).count("Attention") == 2
    assert_agrees(emulated(function, order), function)


@pytest.mark.parametrize(
    ("keys", "build"),
    [
        (4000, lambda scores, v: ops.Softmax(2)(scores) @ v),
        (8, lambda scores, v: ops.Softmax(1)(scores) @ v),
        (8, lambda scores, v: (ops.Softmax(2)(scores) @ v, scores)),
        (8, lambda scores, v: ((weights := ops.Softmax(2)(scores)) @ v, weights)),
        (8, lambda scores, v: ops.Softmax(2)(scores).transpose(0, 2, 1) @ v),
    ],
    ids=["decoding", "other axis", "scores needed", "weights needed", "transposed"],
)
def test_what_is_nearly_attention_stays_apart(keys, build):
    function = function_of(lambda q, k, v: build(q @ k, v), (2, 8, 4), (2, 4, keys), (2, keys, 4))
    assert kernels_of(function) == ["Gemm", "Rows", "Gemm"]
