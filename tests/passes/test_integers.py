"""Quantised graphs reach integer products, and keep their meaning.

Scales are powers of two, so no way of rounding them differs and results must be exactly equal.
"""

import numpy as np
import pytest

from glowpy import ops
from glowpy.compiler.pipeline import LOWERED
from glowpy.graph import Constant
from glowpy.graph.types import BYTES
from glowpy.ir import Call, Region
from glowpy.ops.linalg import MatMul
from glowpy.ops.windows import Convolution, Window
from glowpy.passes import rewrite
from glowpy.passes.integers.products import LONGEST_SUM, widen_product
from tests.compiling import Runner, assert_close, bounded, function_of, plan, random_arrays
from tests.onnx_loader.models import assert_runs_agree, convert, floats, node_model, parse
from tests.targets.machines import on_each

SAME = Window.of((3, 3), pads=[(1, 1)] * 2)
HALVING = Window.of((3, 3), (2, 2), pads=[(1, 1)] * 2)


class Coding:
    """Seeded choices of types, zero points and weights."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.dtype, self.weight_type = BYTES[seed % 2], BYTES[seed // 2 % 2]
        self.has_weight_zeros = seed % 3 == 2

    def codes(self, shape, dtype, spread=128):
        middle = 0 if dtype == np.int8 else 128
        return Constant(self.rng.integers(middle - spread, middle + spread, shape).astype(dtype))

    def parameters(self, exponent=-4):
        return Constant(np.float32(2.0**exponent)), self.codes((), self.dtype, 90)

    def rounded(self, x, parameters=None):
        parameters = parameters or self.parameters()
        return ops.Dequantize()(ops.Quantize(self.dtype)(x, *parameters), *parameters)

    def weights(self, *shape, axis=0):
        channels = [n if at == axis else 1 for at, n in enumerate(shape)]
        scales = Constant(2 ** self.rng.integers(-10, -7, channels).astype(np.float32))
        zeros = self.codes(channels, self.weight_type, 40)
        if not self.has_weight_zeros:
            zeros = Constant(np.array(0 if self.weight_type == np.int8 else 128, self.weight_type))
        return ops.Dequantize()(self.codes(shape, self.weight_type), scales, zeros)

    def conv(self, x, outputs, window=SAME, groups=1):
        bias = Constant(self.rng.integers(-999, 999, outputs).astype(np.int32))
        filters = self.weights(outputs, x.shape[1] // groups, *window.size)
        bias = ops.Dequantize()(bias, Constant(np.float32(2**-12)))
        return ops.Conv(window, groups)(x, filters, bias)

    def network(self, image):
        x = self.rounded(ops.maximum(self.conv(self.rounded(image), 8), 0))
        x = self.rounded(ops.MaxPool(HALVING)(x))
        depthwise = self.rounded(ops.clip(self.conv(x, 8, groups=8), 0, 6))
        shortcut = self.rounded(self.conv(x, 20, Window.of((1, 1))))
        x = self.rounded(self.rounded(self.conv(depthwise, 20, groups=2)) + shortcut)
        x = self.rounded(ops.concatenate([x, depthwise], 1), self.parameters(-3))
        x = self.rounded(ops.AveragePool(Window.of((2, 2)))(x))
        x = self.rounded(x.mean((2, 3)))
        return x @ self.weights(28, 5, axis=1)


def lowered(function):
    return plan(function)[1][LOWERED]


def product_types(function):
    products = [n for n in lowered(function).nodes if isinstance(n.op, MatMul | Convolution)]
    return {node.operands[1].dtype.name for node in products}


def assert_exact(function, sizes=None, backends=("interpreter", "cpu")):
    arrays = random_arrays(function, sizes)
    expected = function.evaluate(arrays, sizes)
    assert all(np.unique(array).size > 1 for array in expected)
    for backend in backends:
        assert_close(Runner(function, backend)(arrays, sizes), expected, tolerance=0)


@pytest.mark.parametrize("seed", range(6))
def test_a_network_keeps_its_meaning(seed):
    function = function_of(Coding(seed).network, (2, 3, 9, 10))
    assert product_types(function) == {"int8"}
    assert_exact(function)


@pytest.mark.parametrize("seed", [0, 1])
def test_weights_and_the_tensors_between_layers_are_bytes(seed):
    program, _ = plan(function_of(Coding(seed).network, (2, 3, 9, 10)), "cpu")
    *inner, _ = (step for step in program.steps if isinstance(step, Call))
    assert {step.output.dtype.itemsize for step in inner} == {1}
    assert not any("divide" in str(step.kernel) for step in inner)
    constants = [view.buffer for step in program.steps for view in step.inputs]
    wide = [
        b.type for b in constants if b.type.dtype.itemsize > 1 and b not in program.inputs.values()
    ]
    assert max(type.size for type in wide) <= 28


def test_codes_with_several_readers_stay_bytes():
    coding = Coding(1)

    def build(image):
        x = coding.rounded(coding.conv(coding.rounded(image), 8))
        return x * coding.rounded(x.mean((2, 3), keepdims=True)), x + 1

    function = function_of(build, (1, 8, 4, 4))
    program, _ = plan(function, "cpu")
    inner = [step.output for step in program.steps if step.output.buffer.region is Region.ARENA]
    assert {view.dtype.itemsize for view in inner} == {1}
    assert_exact(function)


@on_each(["aarch64", "dotprod", "neon", "cortex-m4", "cortex-m55", "wasm"])
def test_a_network_keeps_its_meaning_on_other_machines(machine):
    function = function_of(Coding(2).network, (2, 3, 9, 10))
    arrays = random_arrays(function)
    assert_close(machine.runner(function)(arrays), function.evaluate(arrays), tolerance=0)


def test_a_backend_without_byte_products_gets_the_same_sums():
    function = lowered(function_of(Coding(2).network, (2, 3, 9, 10)))
    widened, arrays = rewrite(function, [widen_product]), random_arrays(function)
    assert product_types(widened) == {"int32"}
    assert_close(widened.evaluate(arrays), function.evaluate(arrays), tolerance=0)


@pytest.mark.parametrize("seed", range(2))
def test_two_activations_are_multiplied_at_any_length(seed):
    coding, length = Coding(seed), bounded("length", 1, 30)

    def build(a, b):
        return coding.rounded(a).transpose(0, 2, 1) @ coding.rounded(b)

    function = function_of(build, (2, length, 5), (2, length, 7))
    assert product_types(function) == {"int8"}
    assert_exact(function, {function.symbols[0]: 13})


def test_each_row_may_have_a_scale_and_a_zero_point():
    coding = Coding(2)
    parameters = Constant(np.float32([[1], [2], [4]]) / 64), coding.codes((3, 1), coding.dtype, 50)
    weights = coding.weights(10, 4, axis=1)
    function = function_of(lambda x: coding.rounded(x, parameters) @ weights, (2, 3, 10))
    assert product_types(function) == {"int8"}
    assert_exact(function)


def test_weights_that_the_graph_quantises_and_a_border_of_zeros():
    coding = Coding(1)

    def build(x):
        scale = Constant(np.float32(2**-6))
        codes = ops.Quantize(np.dtype(np.int8))(Constant(floats(4, 9, 3, 3)), scale)
        x = ops.pad(coding.rounded(x), [(0, 0), (0, 0), (0, 1), (2, 1)])
        return ops.Conv(SAME)(x, ops.Dequantize()(codes, scale))

    function = function_of(build, (1, 9, 5, 5))
    assert product_types(function) == {"int8"}
    assert_exact(function)


@pytest.mark.parametrize("axis", [0, 1])
def test_an_embedding_table_stays_bytes(axis):
    table = Coding(2).weights(20, 6, axis=axis)
    function = function_of(lambda rows: ops.take(table, rows), (2, 5), dtype=np.int64)
    assert {x.dtype.itemsize for x in lowered(function).constants if x.size > 20} == {1}
    assert_exact(function)


def test_a_table_that_is_also_a_weight():
    coding = Coding(1)
    table = coding.weights(20, 6)

    def build(rows):
        return coding.rounded(ops.take(table, rows)) @ table.transpose()

    function = function_of(build, (5,), dtype=np.int64)
    arrays = random_arrays(function)
    assert product_types(function) == {"int8"}
    assert_close(Runner(function, optimize="size")(arrays), function.evaluate(arrays), tolerance=0)


def test_batch_norm_joins_the_scales():
    coding = Coding()

    def build(x):
        factor, shift = (Constant(np.float32([[[a]], [[b]]])) for a, b in ((2, -4), (1, 0.5)))
        return coding.rounded(coding.conv(coding.rounded(x), 2) * factor + shift)

    function = function_of(build, (1, 8, 4, 4))
    names = [node.op.name for node in lowered(function).nodes]
    following = names[names.index("Convolution") :]
    assert (following.count("Dequantize"), following.count("multiply")) == (2, 0)
    assert_exact(function)


@pytest.mark.parametrize(
    "build",
    [
        lambda c, x: c.rounded(x)[0, 0] @ c.weights(4, 3, axis=0),
        lambda c, x: ops.Conv(SAME)(c.rounded(x), c.weights(2, 4, 3, 3, axis=1)),
        lambda c, x: c.conv(c.rounded(x, [Constant(np.float32([[[1]], [[2]]] * 2) / 8)]), 2),
        lambda c, x: c.conv(x, 2) > 0,
    ],
    ids=["scales along the depth", "scales by input channel", "activations by channel", "floats"],
)
def test_other_products_stay_float(build):
    function = function_of(lambda x: build(Coding(), x), (1, 4, 4, 4))
    assert product_types(function) == {"float32"}
    assert_exact(function)


def test_a_sum_that_might_not_fit_in_int32_stays_float():
    def build(x):
        coding = Coding()
        return coding.rounded(x) @ coding.weights(x.shape[1], 1, axis=1)

    assert product_types(function_of(build, (1, LONGEST_SUM))) == {"int8"}
    assert product_types(function_of(build, (1, LONGEST_SUM + 1))) == {"float32"}


@pytest.mark.parametrize(
    "build",
    [
        lambda c, x: ops.MaxPool(SAME)(c.rounded(x, _negative(c))),
        lambda c, x: c.rounded(ops.MaxPool(SAME)(x), _negative(c)),
        lambda c, x: ops.MaxPool(Window.of((2, 2), pads=[(2, 0)] * 2))(c.rounded(x)),
        lambda c, x: c.rounded(c.rounded(x)),
        lambda c, x: ops.concatenate([c.rounded(x), c.rounded(x + 1)], 1),
        lambda c, x: ops.pad(c.rounded(x), [(0, 0)] * 3 + [(1, 1)], 0.3),
        lambda c, x: c.weights(4, 6, axis=1).reshape(6, 4) + x[0, 0, 0],
    ],
    ids=[
        *("a falling scale before", "a falling scale after", "a window of padding"),
        *("other zero points", "parts coded apart", "a border off the grid", "scales reshaped"),
    ],
)
def test_codes_do_not_move_where_that_would_change_them(build):
    assert_exact(function_of(lambda x: build(Coding(), x), (1, 2, 4, 4)))


def _negative(coding):
    return Constant(np.float32(-1 / 8)), coding.parameters()[1]


@pytest.mark.parametrize("dtype", BYTES)
def test_quantize_rounds_ties_to_even_and_saturates(dtype):
    x = np.float32([-np.inf, -1e30, -300, -1.5, -0.5, 0.5, 1.5, 2.5, 300, 1e30, np.inf])
    model = node_model("QuantizeLinear", {"x": x}, [np.float32(1), np.array(7, dtype)])
    assert_runs_agree(model, {"x": x})


@pytest.mark.parametrize("seed", [0, 3, 5])
def test_qlinear_operators_agree_with_onnx_runtime(seed):
    coding = Coding(seed)
    dtype = coding.dtype
    weight_type = coding.weight_type if dtype == np.uint8 else dtype

    def parameters(exponent, dtype):
        return np.float32(2.0**exponent), coding.codes((), dtype, 20).array

    def constants(*shape):
        # With more than seven bits, ONNX Runtime saturates on a CPU that has no VNNI.
        weights = coding.codes(shape, weight_type, 64).array
        return [
            *parameters(-4, dtype),
            weights,
            *parameters(-7, weight_type),
            *parameters(-1, dtype),
        ]

    feeds = {"x": coding.codes((2, 10, 6, 7), dtype).array}
    bias = np.arange(-300, 300, 100, np.int32)
    for model in (
        node_model("QLinearConv", feeds, [*constants(6, 5, 3, 3), bias], pads=[1] * 4, group=2),
        node_model("QLinearMatMul", feeds, constants(7, 9)),
    ):
        assert product_types(assert_runs_agree(model, feeds)) == {"int8"}


@pytest.mark.parametrize(
    ("product", "shape"),
    [("MatMulInteger", (7, 9)), ("ConvInteger<pads=[1,2,1,0]>", (4, 10, 3, 3))],
)
def test_dynamic_int8_agrees_with_onnx_runtime(product, shape):
    model = parse(f"""
        dynamic (float[2,10,6,7] x, uint8[{",".join(map(str, shape))}] w) => (int32[] y)
        <uint8 w_zero = {{100}}> {{
            codes, scale, zero = DynamicQuantizeLinear(x)
            y = {product}(codes, w, zero, w_zero)
        }}""")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    feeds = {"x": floats(2, 10, 6, 7), "w": Coding().codes(shape, np.uint8).array}
    assert product_types(convert(model, feeds)) == {"int8"}
    assert_runs_agree(model, feeds)
