"""How whole graphs are read: names, order, functions, branches and mistakes."""

import pickle

import numpy as np
import pytest
from onnx import helper, numpy_helper

from glowpy.errors import GlowError, ModelError, UnsupportedError, UsageError, VariesWithInputError
from glowpy.graph import Module
from glowpy.loaders.onnx import OnnxLoader
from tests.onnx_loader.models import assert_agrees, convert, floats, ints, node_model, parse, run

X = {"x": np.float32([1, -2])}


def graph(nodes, opset=17, functions=""):
    return parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }} {functions}", opset)


def function(signature, nodes):
    return f'<domain: "local", opset_import: ["" : 17, "local" : 1]> {signature} {{ {nodes} }}'


def test_sizes_that_mean_anything_are_unnamed():
    model = graph("y = Relu(x)")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, ["n", "?", -1, None, 3, 0]))
    model.graph.input.append(helper.make_tensor_value_info("unranked", 7, None))
    inputs = OnnxLoader().open(model).inputs
    assert inputs["x"].shape == ("n", None, None, None, 3, 0)
    assert (inputs["unranked"].dtype, inputs["unranked"].shape) == (np.int64, None)


def test_an_initialiser_that_is_an_input_is_a_default():
    model = parse("g (float[2] x, float[2] w = {10, 20}) => (float[2] y) { y = Add(x, w) }")
    assert list(OnnxLoader().open(model).inputs) == ["x"]
    assert run(model, X)[0].tolist() == [11, 18]
    assert run(model, {**X, "w": np.float32([0, 5])})[0].tolist() == [1, 3]


def test_a_sparse_initialiser():
    model = graph("y = Add(x, w)")
    values, indices = (
        numpy_helper.from_array(np.float32([7]), "w"),
        numpy_helper.from_array(ints(1)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    assert run(model, X)[0].tolist() == [1, 5]


def test_nodes_may_be_out_of_order():
    assert run(graph("y = Add(a, b) b = Neg(a) a = Relu(x)"), X)[0].tolist() == [0, 0]


def test_values_keep_their_names_and_nodes_their_origins():
    converted = convert(graph("[first] a = Reciprocal(x) b = Identity(a) y = Neg(b)"), X)
    assert {node.origin for node in converted.nodes} == {"first", "y"}
    assert [node.result.name for node in converted.nodes][-2:] == ["a", "y"]


def test_any_tensor_can_be_an_output():
    model = graph("a = Relu(x) y = StringSplit(a)")
    assert [y.tolist() for y in run(model, X, ["a", "x"])] == [[1, 0], [1, -2]]
    with pytest.raises(UsageError, match=r"no tensor 'aa'.*'a'"):
        run(model, X, ["aa"])


def test_unsupported_operators_are_listed_at_once():
    model = graph(
        "a = StringSplit(x) b = StringSplit(a) c = acme.Magic(b) d = local.F(c) y = Gelu(d) "
        "z = ImageDecoder(x)",
        functions=function("F (p) => (q)", "q = ai.onnx.ml.CastMap(p)"),
    )
    with pytest.raises(UnsupportedError) as caught:
        run(model, X)
    assert [line.split(":")[0].strip() for line in str(caught.value).splitlines()[1:]] == [
        "Gelu (1 node, 'y')",
        "StringSplit (2 nodes, the first 'a')",
        "acme.Magic (1 node, 'c')",
        "ai.onnx.ml.CastMap (1 node, 'q')",
    ]


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(UnsupportedError, match="opset 999 is newer"):
        run(graph("y = Relu(x)", opset=999), X)


def test_an_error_in_a_standard_function_names_the_models_node():
    nodes = "s = Constant<value_floats = [1.0, 2.0, 3.0]>() [n] y = SwiGLU(x, s)"
    with pytest.raises(ModelError, match=r"^node 'n' \(SwiGLU\): cannot broadcast"):
        run(graph(nodes, opset=28), X)


def test_strings_are_refused_by_name():
    with pytest.raises(UnsupportedError, match="input 'text': string tensors"):
        OnnxLoader().open(parse("g (string[1] text) => (string[1] y) { y = Identity(text) }"))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[n] y = Relu(ghost)", "'n'.*'ghost', which nothing defines"),
        ("z = Relu(x)", "nothing defines the output 'y'"),
        ("[n] y = Add(x, z) z = Relu(y)", "'n' depends on its own output"),
        ("y = Relu(x) [n] y = Neg(x)", "'n' defines 'y', which already exists"),
        ("[n] y = Add(x)", r"'n' \(Add\).*cannot have 1 inputs"),
        ("[n] y = Where(x, , x)", "'n'.*input 'X' is missing"),
        ("[n] y, z = Relu(x)", "'n'.*cannot have 2 outputs"),
        ("[n] y = Concat(x, x)", "'n'.*lacks the attribute 'axis'"),
        ("[n] y = Concat<axis = 3>(x, x)", "'n'.*axis 3 is out of range"),
        ('[n] y = Softmax<axis = "last">(x)', "'n'.*'axis' must have the type INT"),
        ("[n] y = Squeeze<axes = [0]>(x)", "'n'.*cannot have the attribute 'axes' at opset 17"),
        ("[n] y = Cast<to = 999>(x)", "'n'.*999 is not an ONNX element type"),
        ("s = Shape(x) [n] y = Add(x, s)", "'n'.*float32 and int64"),
        ("s = Constant<value_ints = [3]>() [n] y = Reshape(x, s)", "'n'.*needs 2 == 3"),
        ("s = SequenceConstruct(x) [n] y = Relu(s)", "'n'.*wrong kind of value"),
        ("[n] y = DepthToSpace<blocksize = 0>(x)", "'n'.*not a batch of images"),
    ],
)
def test_a_malformed_node_is_named(nodes, message):
    with pytest.raises(ModelError, match=message):
        run(graph(nodes), X)


def test_a_damaged_model_never_gives_a_traceback():
    feeds = {"x": floats(1, 2, 4, 4)}
    intact = parse("""
        g (float[1, 2, 4, 4] x) => (float[1, 4] y) <float[2, 2, 1, 1] w = {1, 2, 3, 4}> {
            a = Conv<strides = [1, 1], pads = [0, 0, 0, 0], group = 1>(x, w)
            b = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
            s = Constant<value = int64[2] {2, -1}>()
            c = Reshape(b, s)
            d = Softmax<axis = 1>(c)
            y = ReduceMean<axes = [0]>(d)
        }""").SerializeToString()
    generator, refused = np.random.default_rng(0), 0
    for _ in range(1500):
        damaged = bytearray(intact)
        damaged[generator.integers(len(damaged))] = generator.choice([0, 1, 2, 7, 65, 127, 255])
        try:
            convert(bytes(damaged), feeds)
        except GlowError:
            refused += 1
    assert 500 < refused < 1500


def test_local_functions_take_attributes_defaults_and_missing_inputs():
    leak = function(
        "Leak <slope: float = 0.5> (p) => (q)", "q = LeakyRelu<alpha: float = @slope>(p)"
    )
    outer = function(
        "Outer <s> (p, top) => (q)", "[in] t = local.Leak<slope: float = @s>(p) q = Clip(t, , top)"
    )
    model = graph("[a] a = local.Outer<s = 3.0>(x) y = local.Outer(a)", functions=leak + outer)
    assert run(model, X)[0].tolist() == [1, -3]
    assert convert(model, X).nodes[0].origin == "a/in/q"


def test_a_function_that_calls_itself_is_an_error():
    with pytest.raises(ModelError, match="calls itself") as caught:
        run(graph("y = local.F(x)", functions=function("F (p) => (q)", "q = local.F(p)")), X)
    assert len(str(caught.value)) < 300


BRANCHES = """
    y = If(c) <
        then_branch = t () => (float[2] r) { r = Mul(x, later) },
        else_branch = e () => (float[2] r) { r = StringSplit(x) }
    >
    later = Neg(x)"""


def test_a_known_condition_picks_its_branch():
    model = graph(f"n = Size(x) two = Constant<value_int = 2>() c = Equal(n, two) {BRANCHES}")
    assert run(model, X)[0].tolist() == [-1, -4]


def test_an_input_that_must_be_constant_is_reported_so_that_it_can_be_bound():
    model = OnnxLoader().open(parse("g (float[2] x, int64 c) => (y) { y = CumSum(x, c) }"))
    module = Module()
    x = module.input("x", [2])
    with pytest.raises(VariesWithInputError, match=r"node 'y' \(CumSum\).*'c'") as caught:
        model.convert({"x": x, "c": module.input("c", [], "i8")})
    assert pickle.loads(pickle.dumps(caught.value)).inputs == ("c",)
    assert model.convert({"x": x, "c": module.constant(0)})["y"].shape == (2,)


def test_sequences_leave_no_trace():
    model = parse("""
        g (float[3, 2] x) => (float[2, 3] y, int64 n) {
            rows = SplitToSequence<keepdims = 0>(x)
            first = Constant<value_int = -3>()
            head = SequenceAt(rows, first)
            rest = SequenceErase(rows, first)
            rotated = SequenceInsert(rest, head)
            n = SequenceLength(rest)
            y = ConcatFromSequence<axis = 1, new_axis = 1>(rotated)
        }""")
    assert_agrees(model, {"x": floats(3, 2)})
    assert list(convert(model, {"x": floats(3, 2)}, ["rest"]).outputs) == ["rest[0]", "rest[1]"]


def test_a_long_chain_meets_no_recursion_limit():
    model = node_model("Reshape", X, [ints(1, 2)])
    length = 5000
    chain = [helper.make_node("Neg", [f"c{i}"], [f"c{i + 1}"]) for i in range(length)]
    model.graph.node[0].input[1] = f"c{length}"
    model.graph.node.extend(reversed(chain))
    assert run(model, X)[0].shape == (1, 2)
