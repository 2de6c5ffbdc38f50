"""Sequences whose length a run decides."""

import numpy as np
import pytest

import glowpy
from glowpy.ops.control import Loop
from tests.exporters.runs import assert_static, parse
from tests.onnx_loader.models import floats

RUNS = [{"x": floats(n, 3)} for n in (1, 2, 5, 6)]
SIZES = {"n": (1, 6)}
CONSTANTS = """int64 zero = {0}, int64 last = {-1}, int64 two = {2}, int64[1] first = {0},
    int64[1] one = {1}, float half = {0.5}, float[3] start = {1, 2, 3}"""
STACK, JOIN = (
    "y = ConcatFromSequence<axis = 1, new_axis = 1>(s)",
    "y = ConcatFromSequence<axis = 0>(s)",
)


def looping(body, after=STACK, before="e = SequenceConstruct(start)", rows="n"):
    """`body` makes the sequence `z` of `a`, `i` and `row`."""
    return f"""g (float[{rows},3] x) => (y) <{CONSTANTS}> {{
        shape = Shape(x) n = Gather(shape, zero) {before}
        s = Loop(n, , e) <body = b (int64 i, bool c, seq(float[]) a) => (bool d, seq(float[]) z) {{
            d = Identity(c) row = Gather(x, i) {body} }}> {after} }}"""


PREFIX = "k = Add(i, one) part = Slice(row, first, k) z = SequenceInsert(a, part)"
SOMETIMES = """top = ReduceMax<keepdims = 0>(row) big = Greater(top, half) z = If(big) <
    then_branch = p () => (seq(float[]) u) { u = SequenceInsert(a, row) },
    else_branch = q () => (seq(float[]) v) { v = Identity(a) }>"""
BODIES = {
    "append": "z = SequenceInsert(a, row)",
    "append two": "m = Neg(row) t = SequenceInsert(a, row) z = SequenceInsert(t, m)",
    "prepend": "z = SequenceInsert(a, row, zero)",
    "insert before the last": "z = SequenceInsert(a, row, last)",
    "read the last": "p = SequenceAt(a, last) t = Add(p, row) z = SequenceInsert(a, t)",
    "read by index": "h = Div(i, two) p = SequenceAt(a, h) z = SequenceInsert(a, p)",
    "read the length": "l = SequenceLength(a) f = Cast<to = 1>(l) t = Mul(row, f) "
    "z = SequenceInsert(a, t)",
    "queue": "t = SequenceInsert(a, row) u = SequenceInsert(t, row) z = SequenceErase(u, zero)",
    "sometimes": SOMETIMES,
}


@pytest.mark.parametrize("after", [STACK, JOIN, "y = SequenceAt(s, last)", "y = SequenceLength(s)"])
@pytest.mark.parametrize("body", BODIES)
def test_a_loop_builds_a_sequence(body, after):
    assert_static(looping(BODIES[body], after), RUNS, dims=SIZES)


@pytest.mark.parametrize("after", [JOIN, "y = SequenceAt(s, last)"])
@pytest.mark.parametrize("body", [PREFIX, PREFIX.replace("part)", "part, zero)")])
def test_tensors_of_different_sizes(body, after):
    assert_static(looping(body, after, "e = SequenceEmpty()"), RUNS, dims=SIZES)


def test_tensors_of_different_sizes_cannot_be_stacked():
    assert_static(looping(PREFIX, STACK, "e = SequenceEmpty()"), RUNS[:1], RUNS[1:], dims=SIZES)


def test_an_empty_sequence_cannot_be_joined():
    model = looping(BODIES["append"], STACK, "e = SequenceEmpty()")
    assert_static(model, RUNS, [{"x": floats(0, 3)}], dims={"n": (0, 6)})


def test_a_position_out_of_range_is_an_error():
    model = looping(BODIES["append"], "y = SequenceAt(s, two)")
    assert_static(model, RUNS[1:], RUNS[:1], dims=SIZES)


def test_appending_alone_carries_nothing_from_one_iteration_to_the_next():
    function = assert_static(looping(BODIES["append"], rows=500), [{"x": floats(500, 3)}])
    assert [node.op.carried for node in function.nodes if isinstance(node.op, Loop)] == [0]


@pytest.mark.parametrize(
    "split", ["SplitToSequence(x)", "SplitToSequence<keepdims = 0>(x)", "SplitToSequence(x, two)"]
)
@pytest.mark.parametrize("after", [JOIN, "y = SequenceAt(s, last)"])
def test_splitting_a_bounded_axis(split, after):
    assert_static(
        f"g (float[n,3] x) => (y) <{CONSTANTS}> {{ s = {split} {after} }}", RUNS, dims=SIZES
    )


def test_a_position_from_an_input():
    model = """g (float[2] x, float[3] z, int64 at) => (y) {
        s = SequenceConstruct(x, z, x) y = SequenceAt(s, at) }"""
    runs = [{"x": floats(2), "z": floats(3), "at": np.array(at)} for at in (0, 1, -2, 3)]
    assert_static(model, runs[:3], runs[3:])


def test_a_sequence_as_an_output_needs_a_fixed_length():
    model = parse(looping(BODIES["append"], "y = Identity(s)"))
    with pytest.raises(glowpy.UnsupportedError, match=r"fixed length.*dims"):
        glowpy.compile(model, dims=SIZES)
    assert list(glowpy.compile(model).run(RUNS[1])) == ["y[0]", "y[1]", "y[2]"]


@pytest.mark.parametrize(
    "node",
    [
        """If(c) <then_branch = p (float[1] k) => (float[1] u) <float[1] k = {2}> { u = Mul(x, k) },
            else_branch = q () => (float[1] v) { v = Neg(x) }>""",
        """Loop(three, c, x) <body = b (int64 i, bool on, float[1] h, float[1] k)
            => (bool d, float[1] z) <float[1] k = {2}> { d = Identity(on) z = Mul(h, k) }>""",
    ],
)
def test_a_body_may_list_its_initialisers_among_its_inputs(node):
    text = f"""g (float[1] x, bool c) => (float[1] y) {{
        three = Constant<value = int64 {{3}}>() y = {node} }}"""
    assert_static(
        parse(text, 9, ir_version=3), [{"x": floats(1), "c": np.array(c)} for c in (True, False)]
    )


def test_nested_loops_append_to_one_sequence():
    inner = """z = Loop(i, , a) <body = inner (int64 j, bool on, seq(float[]) p)
        => (bool more, seq(float[]) q) { more = Identity(on) q = SequenceInsert(p, row) }>"""
    assert_static(looping(inner), RUNS, dims=SIZES)


def test_an_output_that_nothing_reads_is_not_computed():
    graph = "g (float[1,1,4] x) => (y) { y, at = MaxPool<kernel_shape = [2]>(x) }"
    assert len(assert_static(graph, [{"x": floats(1, 1, 4)}]).nodes) == 1
