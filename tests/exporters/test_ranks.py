"""Ranks that a run decides."""

import itertools

import numpy as np
import pytest

import glowpy
from glowpy.ops.control import If
from glowpy.ops.linalg import MatMul
from tests.exporters.runs import assert_static, bundled, f32, iota, parse
from tests.onnx_loader.models import floats

RANGES = {"b": (1, 3), "n": (1, 3)}
RUNS = [{"x": floats(b, n, 4)} for b, n in itertools.product([1, 3], repeat=2)]


def squeezed(name, axis, source="x"):
    """PyTorch's `squeeze(axis)`, as its older exporter writes it."""
    return f"""s{name} = Shape({source}) k{name} = Constant<value_ints = [{axis}]>()
        n{name} = Gather(s{name}, k{name}) c{name} = Equal(n{name}, one)
        {name} = If(c{name}) <
            then_branch = p () => (u{name}) {{ u{name} = Squeeze({source}, k{name}) }},
            else_branch = q () => (v{name}) {{ v{name} = Identity({source}) }}>"""


def graph(nodes, outputs="y"):
    constants = "int64[1] one = {1}, int64[2] rows = {-1, 4}, float[4,2] w = {1,2,3,4,5,6,7,8}"
    return f"g (float[b,n,4] x) => ({outputs}) <{constants}> {{ {nodes} }}"


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Squeeze(x)",
        "t = Squeeze(x) y = Softmax<axis = 0>(t)",
        "t = Squeeze(x) y = Shape(t)",
        "t = Squeeze(x) s = Shape(t) e = Exp(x) y = Reshape(e, s)",
        "t = Squeeze(x) e = Exp(x) u = Squeeze(e) y = Add(t, u)",
        f"{squeezed('t', 1)} {squeezed('y', 0, 't')}",
        f"{squeezed('t', 1)} {squeezed('r', 0)} a = ReduceMax(t) b = ReduceMin(r) y = Add(a, b)",
    ],
)
def test_an_outputs_rank_follows_the_sizes(nodes):
    assert_static(graph(nodes), RUNS, dims=RANGES)


def test_several_outputs_of_which_one_varies():
    assert_static(
        graph("y = Squeeze(x) z = ReduceSum<keepdims = 0>(y) e = Exp(x)", "e, y, z"),
        RUNS,
        dims=RANGES,
    )


def test_the_cases_join_once_their_ranks_agree():
    nodes = f"{squeezed('t', 1)} r = Reshape(t, rows) y = MatMul(r, w)"
    function = assert_static(graph(nodes), RUNS, dims=RANGES)
    assert [type(n.op) for n in function.nodes if isinstance(n.op, If | MatMul)] == [If, MatMul]
    assert not function.measures


def test_a_squeeze_inside_a_branch():
    nodes = """zero = Constant<value_float = 0.0>() total = ReduceSum<keepdims = 0>(x)
        c = Less(total, zero) t = If(c) <then_branch = p () => (u) { u = Squeeze(x) },
        else_branch = q () => (v) { e = Exp(x) v = Squeeze(e) }> y = Softmax<axis = 0>(t)"""
    assert_static(graph(nodes), RUNS + [{"x": -run["x"]} for run in RUNS], dims=RANGES)


def test_data_chooses_the_rank():
    model = """g (float[2,3] x, bool c) => (y) { t = If(c) <
        then_branch = p () => (u) { u = ReduceMax<axes = [0], keepdims = 0>(x) },
        else_branch = q () => (v) { v = Neg(x) }> y = Softmax<axis = 0>(t) }"""
    assert_static(model, [{"x": floats(2, 3), "c": np.array(c)} for c in (True, False)])


def test_a_count_from_data_is_squeezed():
    model = "g (float[3] x) => (y) { at = NonZero(x) i = Squeeze(at) y = Gather(x, i) }"
    assert_static(model, [{"x": f32(*x)} for x in [(0, 0, 0), (0, 5, 0), (1, 0, 2)]])


def test_a_batch_of_one_stays_if_the_model_needs_it():
    """ONNX Runtime fails there."""
    model = parse("""g (float[b,2,1] x) => (y) <float[2,1] w = {1, 2}> {
        t = Squeeze(x) y = Gemm(t, w) }""")
    assert bundled(model, dims={"b": (1, 3)}).run({"x": iota(1, 2, 1)})["y"].tolist() == [[2]]


def test_the_header_says_which_axes_are_absent(tmp_path):
    glowpy.compile(parse(graph("y = Squeeze(x)")), dims=RANGES).save(tmp_path)
    assert 'it lacks axis k if "y_absent_axes" has bit k set' in (tmp_path / "g.h").read_text()


def test_a_loop_cannot_change_a_rank():
    model = parse("""g (float[2] x, int64 n) => (y) <int64[1] zero = {0}> { y = Loop(n, , x) <
        body = b (int64 i, bool c, h) => (d, k) { d = Identity(c) k = Unsqueeze(h, zero) }> }""")
    with pytest.raises(glowpy.UnsupportedError, match="a rank cannot vary"):
        glowpy.compile(model)


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "float16"},
        {"devices": ["cpu", "interpreter"], "placement": {"m": "interpreter"}},
    ],
)
def test_other_ways_of_compiling_keep_the_rank(options):
    executable = glowpy.compile(
        parse(graph("m = MatMul(x, w) y = Squeeze(m)")), dims=RANGES, **options
    )
    assert [executable.run(run)["y"].shape for run in RUNS] == [(2,), (3, 2), (3, 2), (3, 3, 2)]
