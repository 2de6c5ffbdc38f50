"""ONNX Runtime's quantised operators, each as Dequantize, the float operator and Quantize."""

from collections.abc import Callable
from functools import partial

from glowpy import ops
from glowpy.graph import Value, require
from glowpy.loader.broadcasting import stretched
from glowpy.loader.shapes import as_matrix
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.onnx_runtime.declaring import (
    CONVOLUTION,
    INT,
    INTS,
    WINDOW,
    contributed,
)
from glowpy.loaders.onnx.converters.quantization import dequantize, quantize, quantized_conv
from glowpy.loaders.onnx.converters.windows import (
    global_average_pool,
    max_pool,
    rounded_up,
    window_over,
)
from glowpy.ops.arrays.tiling import along

contributed("QuantizeLinear", "x y_scale y_zero_point?", axis=1)(quantize)
contributed("DequantizeLinear", "x x_scale x_zero_point?", axis=1)(dequantize)


def _scalars(*parameters: Value | None) -> list[Value]:
    given = [parameter for parameter in parameters if parameter is not None]
    require(all(x.size == 1 for x in given), "each scale and zero point must be one number")
    return [x.reshape(()) for x in given]


def _real(integers: Value, scale: Value, zero: Value | None) -> Value:
    return ops.Dequantize()(integers, *_scalars(scale, zero))


def _quantized(y: Value, like: Value, scale: Value, zero: Value | None = None) -> Value:
    return ops.Quantize((like if zero is None else zero).dtype)(y, *_scalars(scale, zero))


def _unary(operator: str, function: Callable[[Call, Value], Value], **attributes: object) -> None:
    @contributed(operator, "X x_scale x_zero_point? y_scale y_zero_point?", **attributes)
    def convert(node: Call, x: Value, scale: Value, zero: Value | None, *output: Value) -> Value:
        return _quantized(function(node, _real(x, scale, zero)), x, *output)


def _binary(operator: str, function: Callable[[Value, Value], Value]) -> None:
    @contributed(operator, "A a_scale a_zero_point? B b_scale b_zero_point? y_scale y_zero_point?")
    def convert(node: Call, *inputs: Value) -> Value:
        return _quantized(
            function(*stretched(_real(*inputs[:3]), _real(*inputs[3:6]))), inputs[0], *inputs[6:]
        )


def _in_layout(function: Callable[[Call, Value], Value], node: Call, x: Value) -> Value:
    if node["channels_last"]:
        return ops.moveaxis(function(node, ops.moveaxis(x, -1, 1)), 1, -1)
    return function(node, x)


def _average_pool(node: Call, x: Value) -> Value:
    """Unlike AveragePool, it counts what `ceil_mode` adds as padding too."""
    window = rounded_up(node, x, window_over(node, x, node["kernel_shape"]))
    return ops.AveragePool(window, window.pads if node["count_include_pad"] else None)(x)


def _softmax(node: Call, x: Value) -> Value:
    """`opset` is that of the Softmax that this node replaced."""
    if node["opset"] >= 13:
        return ops.Softmax(node["axis"])(x)
    return ops.Softmax(-1)(as_matrix(x, node["axis"])).reshape(x.shape)


_binary("QLinearAdd", ops.add)
_binary("QLinearMul", ops.multiply)
_unary(
    "QLinearAveragePool",
    partial(_in_layout, _average_pool),
    **WINDOW,
    ceil_mode=0,
    channels_last=0,
    count_include_pad=0,
)
_unary("QLinearGlobalAveragePool", partial(_in_layout, global_average_pool), channels_last=0)
_unary("QLinearLeakyRelu", lambda node, x: ops.LeakyRelu(node["alpha"])(x), alpha=0.01)
_unary("QLinearSigmoid", lambda node, x: ops.Sigmoid()(x))
_unary("QLinearSoftmax", _softmax, axis=-1, opset=INT)


@contributed(
    "QLinearConv",
    "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?",
    **CONVOLUTION,
    channels_last=0,
)
def conv(node: Call, x: Value, *others: Value) -> Value:
    return _in_layout(lambda node, x: quantized_conv(node, x, *others), node, x)


@contributed("NhwcMaxPool", "x", **WINDOW, ceil_mode=0, dilations=INTS)
def channels_last_max_pool(node: Call, x: Value) -> Value:
    return ops.moveaxis(max_pool(node, ops.moveaxis(x, -1, 1))[0], 1, -1)


@contributed("QLinearConcat", "y_scale y_zero_point inputs*", axis=INT)
def concat(node: Call, scale: Value, zero: Value, *inputs: Value) -> Value:
    require(len(inputs) % 3 == 0, "each of its tensors needs a scale and a zero point")
    parts = [_real(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return _quantized(ops.concatenate(parts, node["axis"]), inputs[0], scale, zero)


@contributed(
    "QLinearWhere", "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point"
)
def where(node: Call, condition: Value, *inputs: Value) -> Value:
    chosen = ops.where(*stretched(condition, _real(*inputs[:3]), _real(*inputs[3:6])))
    return _quantized(chosen, inputs[0], *inputs[6:])


@contributed(
    "QGemm",
    "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?",
    alpha=1.0,
    transA=0,
    transB=0,
)
def gemm(
    node: Call,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
) -> Value:
    """With no scale for its result, it gives floats. The bias counts steps of the product."""
    require(a.rank == b.rank == 2, "its operands must be matrices")
    (a_scale,), b_scale = _scalars(a_scale), b_scale * node["alpha"]
    columns = (x.reshape(()) if x.size == 1 else along(x, 1, 2) for x in (b_scale, b_zero))
    left = _real(a.transpose() if node["transA"] else a, a_scale, a_zero)
    y = left @ ops.Dequantize()(b.transpose() if node["transB"] else b, *columns)
    if bias is not None:
        y = y + ops.broadcast_to(bias.astype(y.dtype) * (a_scale * b_scale), y.shape)
    return y if scale is None else _quantized(y, a, scale, zero)
