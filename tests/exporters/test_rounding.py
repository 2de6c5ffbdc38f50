"""What is folded into weights, and what keeps float32 between 16-bit nodes."""

import numpy as np
import pytest

import glowpy
from glowpy import ops
from tests.compiling import plan
from tests.exporters.runs import BACKENDS, assert_runs, f32, parse
from tests.onnx_loader.models import expected_of, floats

MULTIPLES = np.arange(1, 65, dtype=np.float32).reshape(-1, 1) * 41


def after_product(nodes, weight=1, scale=41, bias=0):
    return parse(f"""g (float[?,1] x) => (y) <float[1,1] w = {{{weight}}}, float s = {{{scale}}},
        float b = {{{bias}}}, float one = {{1}}, int64[1] all = {{-1}}>
        {{ m = MatMul(x, w) {nodes} }}""")


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (after_product("d = Div(m, s) y = Ceil(d)", scale=49), MULTIPLES / 41 * 49),
        (after_product("d = Div(m, s) y = Cast<to = 7>(d)"), MULTIPLES),
        (after_product("d = Div(m, s) y = Less(d, one)"), MULTIPLES),
        (after_product("d = Div(m, s) y = Mod<fmod = 1>(d, one)"), MULTIPLES),
        (after_product("d = Div(m, s) r = Relu(d) t = Reshape(r, all) y = Floor(t)"), MULTIPLES),
        (after_product("d = Div(m, s) r = ReduceMin(d) y = Floor(r)"), MULTIPLES),
        (after_product("y = Mul(m, s)", weight=1e-30, scale=1e-30), f32([1e30])),
        (after_product("y = Div(m, s)", weight=1e30, scale=1e-30), f32([1e-30])),
        (after_product("a = Sub(m, b) y = Mul(a, s)", scale=0.1, bias=1e6), f32([1000001])),
        (after_product("a = Add(m, b) y = Sub(a, b)", bias=12582912.0), f32([1.3], [2.6])),
    ],
)
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_constant_is_not_folded_where_that_would_show(model, x, backend):
    (expected,) = expected_of(model, {"x": x})
    actual = glowpy.compile(model, backend=backend).run({"x": x})["y"]
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_step_behind_another_product_stops_no_folding():
    model = after_product("d = Div(m, s) e = MatMul(d, w) y = Floor(e)")
    _, stages = plan(glowpy.load(model, shapes={"x": (4, 1)}).main)
    assert ops.divide not in [node.op for node in stages["absorb"].nodes]


@pytest.mark.parametrize(
    "nodes",
    [
        "q = Mul(x, x) v = ReduceMean<axes = [-1]>(q) r = Sqrt(v) y = Div(x, r)",
        "q = Mul(x, x) v = ReduceSum<keepdims = 0>(q, last) u = Unsqueeze(v, last) r = Sqrt(u) "
        "i = Reciprocal(r) y = Mul(x, i)",
        "q = Mul(x, x) f = Cast<to = 1>(q) y = ReduceMean(f)",
    ],
)
def test_a_norm_of_halves_does_not_overflow(nodes):
    model = parse(f"g (float16[3,8] x) => (y) <int64[1] last = {{-1}}> {{ {nodes} }}")
    x = (floats(3, 8) * 900).astype(np.float16)
    (expected,) = expected_of(model, {"x": x})
    assert np.isfinite(expected).all()
    for backend in BACKENDS:
        actual = glowpy.compile(model, backend=backend).run({"x": x})["y"]
        np.testing.assert_allclose(actual, expected, 1e-3, strict=True)


def test_a_cast_that_the_model_asks_for_still_rounds():
    graph = "g (float[4] x) => (y) { h = Cast<to = 10>(x) f = Cast<to = 1>(h) y = Sub(f, x) }"
    x = floats(4)
    found = glowpy.compile(parse(graph)).run({"x": x})["y"]
    np.testing.assert_array_equal(found, x.astype(np.float16).astype(np.float32) - x)


@pytest.mark.parametrize("is_aligned", [0, 1])
@pytest.mark.parametrize("size", [(1, 1, 1, 3), (2, 1, 3, 1), (2, 3, 2, 4), (1, 1, 2, 1, 3)])
def test_affine_grid_with_axes_of_one(size, is_aligned):
    rank = len(size) - 2
    graph = f"""g (float[{size[0]},{rank},{rank + 1}] t) => (y)
        <int64[{len(size)}] s = {{{str(size)[1:-1]}}}>
        {{ y = AffineGrid<align_corners = {is_aligned}>(t, s) }}"""
    assert_runs(parse(graph, 20), [{"t": floats(size[0], rank, rank + 1)}])
