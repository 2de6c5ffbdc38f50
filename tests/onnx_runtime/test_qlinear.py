"""The operators that ONNX Runtime's quantiser writes in its own domain."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization

from glowpy.errors import ModelError
from glowpy.loaders.onnx.converters.onnx_runtime.declaring import DOMAIN
from tests.onnx_loader.models import compiled, convert, expected_of, floats, node_model, parse
from tests.onnx_runtime.nodes import codes
from tests.passes.test_integers import product_types

BYTES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def coding(dtype, scale, zero):
    return [np.float32(scale), dtype(zero + 128 * (dtype == np.uint8))]


def contributed(operator, inputs, constants, **attributes):
    model = node_model(operator, inputs, constants, **attributes)
    model.graph.node[0].domain = DOMAIN
    model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return model


def assert_within_a_step(model, feeds, step=1.0):
    """ONNX Runtime's kernels may round a near tie the other way."""
    (expected,), function = expected_of(model, feeds), convert(model, feeds)
    assert len(np.unique(expected)) > 3
    for run in compiled(function):
        (actual,) = run(feeds)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        steps = np.abs(actual.astype(float) - expected) / step
        assert steps.max() < 1.01
        assert steps.mean() < 0.1
    return function


@BYTES
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {}),
        ("QLinearLeakyRelu", {"alpha": 0.3}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [2, 3], "pads": [1] * 4, "channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
        (
            "QLinearAveragePool",
            {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
        ),
        (
            "QLinearAveragePool",
            {
                "kernel_shape": [3, 3],
                "strides": [3, 3],
                "pads": [1] * 4,
                "ceil_mode": 1,
                "count_include_pad": 1,
            },
        ),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "auto_pad": "SAME_UPPER"}),
    ],
)
def test_one_operand(operator, attributes, dtype):
    feeds = {"x": codes(dtype, 2, 6, 5, 7)}
    constants = [*coding(dtype, 0.0213, 5), *coding(dtype, 0.0117, -9)]
    assert_within_a_step(contributed(operator, feeds, constants, **attributes), feeds)


@BYTES
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_keeps_the_meaning_of_its_opset(opset, dtype):
    feeds = {"x": codes(dtype, 6, 4, 3)}
    constants = [*coding(dtype, 0.0213, 5), *coding(dtype, 1 / 256, -128)]
    model = contributed("QLinearSoftmax", feeds, constants, axis=1)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_within_a_step(model, feeds)


@BYTES
@pytest.mark.parametrize("operator", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("has_zero", [True, False])
def test_two_operands_broadcast(operator, has_zero, dtype):
    feeds = {"a": codes(dtype, 2, 6, 5)}
    a, b, y = (coding(dtype, *way) for way in ((0.0213, 5), (0.0171, -20), (0.0537, 3)))
    y = y if has_zero else y[:1]
    assert_within_a_step(contributed(operator, feeds, [*a, codes(dtype, 6, 1), *b, *y]), feeds)


@BYTES
def test_concat_and_where(dtype):
    a, b, y = (coding(dtype, *way) for way in ((0.0213, 5), (0.0171, -20), (0.0237, 3)))
    parts = [codes(dtype, 4, 9), *a, codes(dtype, 4, 9, seed=1), *b]
    assert_within_a_step(contributed("QLinearConcat", {}, [*y, *parts], axis=-1), {})
    feeds = {"condition": floats(4, 9) > 0}
    assert_within_a_step(contributed("QLinearWhere", feeds, [*parts, *y]), feeds)
    with pytest.raises(ModelError, match=r"'it'.*needs a scale and a zero point"):
        convert(contributed("QLinearConcat", {}, [*y, *parts[:-1]], axis=0), {})


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("scales", [(), (9,)])
@pytest.mark.parametrize("gives_floats", [False, True])
def test_gemm_reaches_the_integer_kernels(transposed, scales, gives_floats):
    order = slice(None, None, -1 if transposed else 1)
    feeds = {"a": codes(np.uint8, *(5, 12)[order])}
    weights = [codes(np.uint8, *(12, 9)[order]), abs(floats(*scales)) / 200 + np.float32(0.002)]
    constants = [*coding(np.uint8, 0.0213, 5), *weights, np.full(scales, 125, np.uint8)]
    constants += [codes(np.int16, 9).astype(np.int32)]
    constants += [] if gives_floats else coding(np.uint8, 0.0537, 3)
    model = contributed("QGemm", feeds, constants, alpha=0.7, transA=transposed, transB=transposed)
    function = assert_within_a_step(model, feeds, 1e-4 if gives_floats else 1)
    assert product_types(function) == {"int8"}


def test_sixteen_bit_codes():
    feeds = {"x": floats(4, 3)}
    parameters = [np.float32([0.001, 0.002, 0.003]), np.int16([5, -7, 900])]
    assert_within_a_step(contributed("QuantizeLinear", feeds, parameters), feeds)
    feeds = {"x": codes(np.int16, 4, 3)}
    assert_within_a_step(contributed("DequantizeLinear", feeds, parameters), feeds, 1e-4)


def test_what_the_quantiser_writes(tmp_path):
    model = parse("""net (float[8, 4, 6, 6] x) => (float[8, 5] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)
        b = LeakyRelu(a)
        c = Add(b, x)
        gate = Sigmoid(c)
        d = Mul(c, gate)
        e = Concat<axis = 1>(d, b)
        f = AveragePool<kernel_shape = [2, 2]>(e)
        g = GlobalAveragePool(f)
        h = Flatten(g)
        logits = Gemm<transB = 1>(h, v, bias)
        y = Softmax(logits)
    }""")
    weights = {"w": floats(4, 4, 3, 3) / 4, "v": floats(5, 8), "bias": floats(5)}
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    model.opset_import.pop()
    feeds = {"x": floats(8, 4, 6, 6)}

    class Samples(quantization.CalibrationDataReader):
        rest = iter([feeds])

        def get_next(self):
            return next(self.rest, None)

    path, form = tmp_path / "int8.onnx", quantization.QuantFormat.QOperator
    unsigned = dict.fromkeys(["activation_type", "weight_type"], quantization.QuantType.QUInt8)
    quantization.quantize_static(model, path, Samples(), form, **unsigned)
    written = onnx.load(path)
    assert len({node.op_type for node in written.graph.node if node.domain == DOMAIN}) == 9
    assert product_types(assert_within_a_step(written, feeds, 1 / 255)) == {"int8"}
