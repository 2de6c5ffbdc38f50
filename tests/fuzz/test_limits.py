"""Small files that describe endless work. Each runs under the fuzzer's caps on time and memory."""

import re

import numpy as np
import pytest
from onnx import helper, numpy_helper

import glowpy
from glowpy.graph import Symbol, dims
from glowpy.support import limits
from glowpy.support.limits import LimitError
from tests.caffe2.nets import op, save
from tests.onnx_loader.models import parse
from tests.sample_models import ROOT
from tools.fuzz.sandbox import outcomes

FUNCTION = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'


def outcome_of(source, **options):
    def trial(_):
        glowpy.compile(source, threads=1, **options)

    (outcome,) = outcomes(trial, [0])
    return outcome


def assert_refused(source, message, **options):
    outcome = outcome_of(source, **options)
    assert outcome.kind == "refusal", outcome
    assert re.search(message, outcome.detail), outcome.detail


def graph(nodes, x="float[2]", constants="", opset=17):
    return parse(
        f"g ({x} x) => (float[] y) <{constants or 'int64 unused = {0}'}> {{ {nodes} }}", opset
    )


def chain(line, count):
    """`line` turns {a} into {b}, from t0 to the tensor `last`."""
    lines = [line.format(a=f"t{i}", b=f"t{i + 1}") for i in range(count)]
    return " ".join([*lines, f"last = Identity(t{count})"])


def calling_functions(levels, calls):
    bodies = [chain(f"{{b}} = local.F{n + 1}({{a}})", calls) for n in range(levels)]
    functions = [f"{FUNCTION} F{n} (t0) => (last) {{ {body} }}" for n, body in enumerate(bodies)]
    last = f"{FUNCTION} F{levels} (a) => (b) {{ b = Neg(a) }}"
    return parse(" ".join(["g (float[2] x) => (float[2] y) { y = local.F0(x) }", *functions, last]))


def test_functions_that_multiply_are_refused_before_any_is_inlined():
    assert_refused(calling_functions(20, 4), "^the model has more than 200,000 nodes")


def test_functions_nest_up_to_the_limit():
    assert outcome_of(calling_functions(limits.NESTING.most - 1, 1)).kind == "result"
    assert_refused(calling_functions(limits.NESTING.most, 1), "more than 32 levels")


def test_graphs_in_memory_may_be_deeper_than_any_file():
    model = graph("y = Neg(x)")
    inner = model.graph
    for _ in range(600):
        inner = inner.node.add(op_type="If").attribute.add(name="then_branch").g
    assert_refused(model, "more than 32 levels")


def nested_loops(levels, trips, step):
    for n in range(levels):
        step = f"""u = Loop<body = b (int64 i, bool go, seq(float) s) => (on, t{n}) {{
            on = Identity(go) {step} t{n} = Identity(u) }}>(trips, "", s)"""
    nodes = f"s = SequenceConstruct(x) {step} y = ConcatFromSequence<axis = 0>(u)"
    return graph(nodes, constants=f"int64 trips = {{{trips}}}")


def test_a_long_loop_is_not_unrolled():
    two_ranks = "u = SequenceInsert(s, trips)"
    assert outcome_of(nested_loops(1, 10**4, "u = SequenceInsert(s, x)")).kind == "result"
    assert_refused(nested_loops(1, 10**9, two_ranks), "more than 4,096 trips")


def test_loops_nest_up_to_the_limit():
    assert outcome_of(nested_loops(8, 2, "u = Identity(s)")).kind == "result"
    assert_refused(nested_loops(9, 2, "u = Identity(s)"), "more than 8 levels of loops")


def test_unrolled_loops_in_loops_share_one_limit(monkeypatch):
    monkeypatch.setattr(limits, "SUBGRAPHS", limits.Limit(300, "subgraphs"))
    assert_refused(nested_loops(5, 50, "u = SequenceInsert(s, x)"), "more than 300 subgraphs")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (graph("y = Neg(x)", f"float[{','.join('1' * 70)}]"), "input 'x' has more than 16 axes"),
        (graph("y = Neg(x)", f"float[0, {2**62}, 4]"), "input 'x' has more than .* elements"),
        (
            graph(
                f"t0 = Neg(x) {chain('{b} = Gather(i, i)', 1)} y = Gather(last, i)",
                constants="int64[1,1,1,1,1,1,1,1] i = {0}",
            ),
            "Gather.*more than 16 axes",
        ),
        (graph("y = Tile(x, n)", constants=f"int64[1] n = {{{2**61}}}"), "Tile.*elements"),
        (graph("y = MaxPool<kernel_shape = [1]>(x)", f"float[1, {2**31}, 1]"), "216 channels"),
        (
            graph(
                f"y = MaxPool<kernel_shape = [1], strides = [{2**62}], pads = [{2**62}, 0]>(x)",
                "float[1, 1, 1]",
            ),
            "a padding has more than",
        ),
        (
            graph(f"z, y = MaxPool<kernel_shape = [{2**31}]>(x)", f"float[1, 1, {2**31}]"),
            "its window has more than 8,192",
        ),
        (graph("y = DFT(x, n)", "float[1, 4, 1]", f"int64 n = {{{2**61 - 1}}}"), "its transform"),
        (graph("y = SplitToSequence(x)", "float[100000000]"), "8,192 entries"),
        (
            graph(
                "s = Expand(one, n) y = Reshape(x, s)",
                constants="int64 one = {1}, int64[1] n = {10000000}",
            ),
            "its shape has more than 8,192 entries",
        ),
    ],
    ids=[
        "rank",
        "empty",
        "growing rank",
        "elements",
        "channels",
        "padding",
        "window",
        "DFT",
        "sequence",
        "shape",
    ],
)
def test_a_tensor_that_is_too_large(model, message):
    assert_refused(model, message)


@pytest.mark.parametrize(
    "model",
    [
        graph("y = Det(x)", "float[100000, 100000]"),
        graph("z, y = MaxPool<kernel_shape = [90, 90]>(x)", "float[1, 1, 999, 999]"),
        graph("y = ConvTranspose<strides = [1000000000]>(x, x)", "float[1, 1, 2]"),
    ],
    ids=["Det", "MaxPool", "ConvTranspose"],
)
def test_one_node_cannot_become_endless_operations(model, monkeypatch):
    monkeypatch.setattr(limits, "OPERATIONS_OF_A_NODE", limits.Limit(2000, "operations"))
    assert_refused(model, "node .* more than 2,000 operations")


def test_each_use_of_a_large_definition_counts(monkeypatch):
    monkeypatch.setattr(limits, "OPERATIONS", limits.Limit(2000, "operations"))
    uses = chain("d{b} = Det({a}) {b} = Add({a}, d{b})", 100)
    model = graph(f"t0 = Neg(x) {uses} y = Neg(last)", "float[8, 8]")
    assert_refused(model, "the model has more than 2,000 operations")


COSTLY = {
    "sum": (f"{2**18}, {2**18}", "big = Identity(ones)"),
    "product": ("6000, 6000", "big = MatMul(ones, ones)"),
    "padding": (
        "1, 1, 1",
        f"big = MaxPool<kernel_shape = [{2**30}], pads = [{2**30 - 1}, 0]>(ones)",
    ),
}


def costly(kind, use):
    shape, node = COSTLY[kind]
    nodes = f"ones = Expand(one, shape) {node} most = ReduceMax<keepdims = 0>(big) {use}"
    constants = f"int64 one = {{1}}, int64[{shape.count(',') + 1}] shape = {{{shape}}}"
    return graph(nodes, constants=constants)


@pytest.mark.parametrize("kind", COSTLY)
def test_a_costly_constant_cannot_decide_a_shape(kind):
    assert_refused(costly(kind, "y = CumSum(x, most)"), "passes the limit of 67,108,864 elements")


@pytest.mark.parametrize("kind", COSTLY)
def test_a_costly_constant_is_left_for_run_time(kind):
    assert outcome_of(costly(kind, "y = Cast<to = 1>(most)")).kind == "result"


def test_constants_cannot_double_for_ever():
    doubling = chain("n{b} = Not({a}) {b} = Concat<axis = 0>({a}, n{b})", 35)
    model = graph(f"{doubling} y = Gather(last, x)", "int64[1]", "bool[1] t0 = {1}")
    assert outcome_of(model).kind == "result"


def test_a_sparse_tensor_is_not_filled_in_at_any_size():
    model = graph("y = Gather(w, x)", "int64[1]")
    parts = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.arange(1))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**36]))
    assert_refused(model, "sparse tensor 'w' has more than")


def test_a_size_cannot_grow_without_end():
    squares = chain("{b} = Mul({a}, {a})", 60)
    model = graph(f"t0 = Shape(x) {squares} y = Reshape(x, last)", "float[n]")
    assert_refused(model, "a size has more than 10,000 factors", dims={"n": (0, 1)})
    n, m = Symbol("n", 1, 10**6).dim, Symbol("m", 1, 10**6).dim
    with pytest.raises(LimitError, match="64 levels"):
        for _ in range(500):
            n = dims.floordiv(10**6, n + m)


def test_each_size_with_no_bound_costs_a_conversion(monkeypatch):
    monkeypatch.setattr(limits, "UNBOUND_SIZES", limits.Limit(5, "sizes"))
    sizes = chain(
        "p{b} = Mul({a}, x) m{b} = Abs(p{b}) r{b} = Range(zero, m{b}, one) {b} = Size(r{b})", 9
    )
    model = graph(
        f"t0 = Neg(x) {sizes} y = Neg(last)", "int64", "int64 zero = {0}, int64 one = {1}"
    )
    assert_refused(model, "more than 5 sizes")


def test_caffe2_has_the_same_limits(tmp_path):
    net = save(tmp_path, [op("ConstantFill", "", "y", shape=[2**40, 2**40])], inputs="")
    assert_refused(net, r"node 'y' \(ConstantFill\): its result has more than .* elements")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<ir_version: 8> g (" + "seq(" * 100_000, "200 levels of brackets"),
        ("ir_version: 8 graph " + "< node < attribute < g " * 5000, "not valid ONNX text"),
        ('{"irVersion": 8, "graph": ' + "[" * 100_000, "200 levels of brackets"),
        ("#" * 100 + "\nir_version: x", "not valid ONNX text"),
        (f"<ir_version: {10**30}> g () => () {{}}", "not valid ONNX text"),
    ],
    ids=["syntax", "protobuf", "json", "comment", "number"],
)
def test_text_that_would_trap_a_parser(text, message):
    assert_refused(text.encode(), message)


def test_the_documented_limits_are_the_real_ones():
    page = (ROOT / "docs" / "testing.md").read_text()
    stated = dict(re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", page, re.MULTILINE))
    real = {name: f"{x.most:,}" for name, x in vars(limits).items() if isinstance(x, limits.Limit)}
    assert stated == real
