"""If, Loop and Scan, compiled for both backends, against ONNX Runtime."""

import numpy as np
import pytest

from glowpy.errors import ShapeError, UnboundSizeError, UnsupportedError
from glowpy.ops.control import If, Loop
from tests.onnx_loader.models import (
    assert_run_fails,
    assert_runs_agree,
    convert,
    floats,
    parse,
    run,
)

X = floats(4, 3)
BOTH_WAYS = [{"c": np.array(c), "x": X} for c in (True, False)]


def count(function, op):
    return sum(isinstance(node.op, op) for node in function.nodes)


def branches(if_true, if_false, after="y = Identity(r)"):
    return parse(f"""g (bool c, float[N, 3] x) => (y) {{
        outer = Tanh(x)
        r = If(c) <then_branch = t () => (a) {{ {if_true} }},
                   else_branch = e () => (b) {{ {if_false} }}>
        {after}
    }}""")


def test_branches_read_outer_names_and_fold_shapes():
    model = branches(
        "s = Shape(outer) flat = Flatten<axis = 0>(x) a = Reshape(flat, s)",
        """m = ReduceSum<keepdims = 0>(x) zero = Constant<value_float = 0.0>() up = Less(zero, m)
        b = If(up) <then_branch = t () => (p) { p = Add(outer, x) },
                    else_branch = e () => (q) { q = Neg(outer) }>""",
    )
    runs = [*BOTH_WAYS, {"c": np.array(False), "x": -X}]
    assert count(assert_runs_agree(model, *runs), If) == 1


@pytest.mark.parametrize("shape", [(4, 3), (("N", 1, 4), 3)])
def test_branches_may_give_different_sizes(shape):
    model = branches("a = Concat<axis = 0>(x, outer)", "b = Transpose(x)", "y = Softmax(r)")
    shorter = [{**feeds, "x": X[:2]} for feeds in BOTH_WAYS if shape != X.shape]
    assert_runs_agree(model, *BOTH_WAYS, *shorter, x=shape)


def test_a_size_measured_in_a_branch_leaves_it():
    model = branches(
        "p = Relu(x) a = NonZero(p)", "p = Floor(outer) b = NonZero(p)", "y = Transpose(r)"
    )
    assert_runs_agree(model, *BOTH_WAYS)


@pytest.mark.parametrize("valid", [True, False])
def test_a_branch_that_the_shapes_do_not_suit_is_an_error_return(valid):
    bodies = ("a = Neg(x)", "b = MatMul(x, x)") if valid else ("a = MatMul(x, x)", "b = Neg(x)")
    function = assert_runs_agree(branches(*bodies), {"c": np.array(valid), "x": X})
    assert_run_fails(function, {"c": np.array(not valid), "x": X})


def test_branches_that_cannot_be_joined_are_refused():
    with pytest.raises(ShapeError, match=r"node 'b' \(MatMul\)"):
        convert(branches("a = MatMul(x, x)", "b = MatMul(x, x)"), BOTH_WAYS[0])
    with pytest.raises(UnsupportedError, match="a sequence, must have a fixed length"):
        convert(branches("a = SequenceConstruct(x)", "b = SequenceConstruct(x, x)"), BOTH_WAYS[0])


def test_a_sequence_passes_through_a_branch():
    model = branches(
        "a = SequenceConstruct(x, outer)",
        "b = SequenceConstruct(outer, outer)",
        "y = ConcatFromSequence<axis = 1>(r)",
    )
    assert count(assert_runs_agree(model, *BOTH_WAYS), If) == 1


def looping(body, outputs="y", operands="m, c, x"):
    """`body` makes `again` and `next` of `i`, `going` and `h`, and perhaps `row`."""
    rows = ", row" if "," in outputs else ""
    return parse(f"""g (int64 m, bool c, float[4, 3] x) => ({outputs}) {{
        limit = Constant<value_float = 40.0>()
        four = Constant<value_int = 4>()
        {outputs} = Loop({operands}) <
            body = b (int64 i, bool going, float[A, B] h) => (again, next{rows}) {{ {body} }}
        >
    }}""")


def trips(*counts, going=True):
    return [{"m": np.array(m), "c": np.array(going), "x": X} for m in counts]


UNTIL_LARGE = """next = Add(h, h) top = ReduceMax<keepdims = 0>(next) again = Less(top, limit)
    row = Neg(next)"""


@pytest.mark.parametrize("operands", ["m, c, x", '"", c, x', "four, c, x"])
def test_a_loop_without_rows_needs_no_bound(operands):
    model = looping(UNTIL_LARGE, operands=operands)
    function = assert_runs_agree(model, *trips(-1, 0, 2, 2**62), *trips(3, going=False))
    assert count(function, Loop) == 1


def test_rows_need_a_bound_on_the_trips():
    model = looping(UNTIL_LARGE, "y, rows")
    with pytest.raises(UnboundSizeError, match=r"dims=\{'y'"):
        convert(model, *trips(1))
    assert_runs_agree(model, *trips(1, 3, 100), bounds={"y": 9})
    function = assert_runs_agree(model, *trips(2), bounds={"y": 2})
    assert_run_fails(function, *trips(3))


def test_a_counted_loop_has_fixed_sizes():
    body = "again = Identity(going) row = Gather(x, i) next = Mul(h, row)"
    function = assert_runs_agree(looping(body, "y, rows", 'four, "", x'), *trips(0))
    assert not function.measures
    assert function.outputs["rows"].shape == (4, 3)


GROWING = """again = Identity(going) t = Tanh(h) mean = ReduceMean<axes = [0]>(t)
    next = Concat<axis = 0>(h, mean)"""


def test_steady_growth_over_bounded_trips_needs_no_bound():
    function = assert_runs_agree(
        looping(GROWING, operands="four, c, x"), *trips(0), *trips(0, going=False)
    )
    assert function.outputs["y"].type.max_bytes == 8 * 3 * 4


def test_other_growth_takes_the_users_bound():
    model = looping(GROWING)
    with pytest.raises(UnboundSizeError, match=r"dims=\{'y_output0_axis0'"):
        convert(model, *trips(1))
    function = assert_runs_agree(model, *trips(0, 1, 3), bounds={"y_output0_axis0": 7})
    assert_run_fails(function, *trips(4))
    assert_run_fails(function, *trips(50))


SLICING = """again = Identity(going) next = Identity(h) one = Constant<value_ints = [1]>()
    start = Mul(i, one) end = Add(start, one) row = Slice(x, start, end)"""


def test_rows_must_keep_one_size():
    model = looping(SLICING, "y, rows")
    function = assert_runs_agree(model, *trips(1, 4), bounds={"y": 6})
    assert_run_fails(function, *trips(5))


def test_only_a_sequence_that_changes_unrolls_a_loop():
    def model(body):
        return parse(f"""g (float[4, 3] x) => (y) {{
            three = Constant<value_int = 3>() zero = Constant<value_int = 0>()
            parts = SequenceConstruct(x)
            s = Loop(three, "", parts) <
                body = b (int64 i, bool going, seq(float[4, 3]) h) => (again, next) {{
                    again = Identity(going) {body}
                }}
            >
            y = ConcatFromSequence<axis = 0>(s)
        }}""")

    growing = model("a = SequenceAt(h, i) t = Sin(a) next = SequenceInsert(h, t)")
    steady = model("a = SequenceAt(h, zero) t = Sin(a) next = SequenceConstruct(t)")
    assert count(assert_runs_agree(growing, {"x": X}), Loop) == 0
    assert count(assert_runs_agree(steady, {"x": X}), Loop) == 1


def test_a_loop_with_only_a_trip_count_heeds_its_bodys_condition():
    body = "again = Not(going) next = Add(h, h)"
    (y,) = run(looping(body, operands='m, "", x'), *trips(3))
    np.testing.assert_array_equal(y, 2 * X)


def test_scan_along_any_axes_in_any_directions():
    model = parse("""g (float[3] h, float[T, 3] x, float[3, T] z) => (last, ys, zs) {
        last, ys, zs = Scan(h, x, z) <
            num_scan_inputs = 2, scan_input_axes = [0, -1], scan_input_directions = [0, 1],
            scan_output_axes = [1, 0], scan_output_directions = [0, 1],
            body = b (float[3] s, float[3] p, float[3] q) => (float[3] n, float[3] u, float[3] v) {
                m = Mul(s, p) n = Add(m, q) u = Tanh(n) v = Add(h, m)
            }
        >
    }""")
    runs = [{"h": floats(3), "x": floats(t, 3), "z": floats(3, t, seed=1)} for t in (1, 2, 5)]
    assert_runs_agree(model, *runs, x=(("T", 1, 5), 3), z=(3, ("T", 1, 5)))
