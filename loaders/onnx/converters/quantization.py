"""Quantised operators."""

from typing import Any

from glowpy import ops
from glowpy.graph import Value, require
from glowpy.graph.types import FLOAT32, FLOATS, INT32, INTEGERS, UINT8
from glowpy.loader.broadcasting import stretched
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.loaders.onnx.converters.windows import conv
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.arrays.storage import convert, decode
from glowpy.ops.arrays.tiling import along
from glowpy.ops.axes import normalize_axis
from glowpy.ops.layers.quantization import nearest_value
from glowpy.ops.precision import widen


@converter("QuantizeLinear")
def quantize(node: Call, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype = node.dtype("output_dtype", UINT8 if zero is None else zero.dtype)
    precision = node.dtype("precision", scale.dtype if scale.dtype in FLOATS else FLOAT32)
    layer = ops.Quantize(dtype, bool(node.get("saturate", 1)), **_blocks(node, x, scale))
    return layer(x, *_parameters(node, x, convert(scale, precision), zero))


@converter("DequantizeLinear")
def dequantize(node: Call, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype = node.dtype("output_dtype", decode(scale).dtype)
    layer = ops.Dequantize(**_blocks(node, x, scale))
    return layer(x, *_parameters(node, x, convert(scale, dtype), zero))


def _blocks(node: Call, x: Value, scale: Value) -> dict[str, Any]:
    if scale.size == 1 or not (block := node.get("block_size")):
        return {}
    require(block > 0, f"its block_size is {block}")
    return {"block": block, "axis": normalize_axis(node.get("axis", 1), x.rank)}


def _parameters(node: Call, x: Value, *parameters: Value | None) -> list[Value]:
    """Per-tensor, per-axis or per-block parameters, shaped as the operators take them."""

    def shaped(parameter: Value) -> Value:
        if parameter.size == 1:
            return parameter.reshape(())
        if node.get("block_size"):
            return parameter
        axis = normalize_axis(node.get("axis", 1), x.rank)
        return along(expect(parameter, (x.shape[axis],)), axis, x.rank)

    return [shaped(parameter) for parameter in parameters if parameter is not None]


@converter("DynamicQuantizeLinear")
def dynamic_quantize(node: Call, x: Value) -> list[Value]:
    low, high = ops.minimum(x.min(), 0), ops.maximum(x.max(), 0)
    # ONNX's function body divides zero by zero when all of `x` is zero.
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero = nearest_value(-low / scale, UINT8, None)
    return [ops.Quantize(UINT8)(x, scale, zero), scale, zero]


@converter("MatMulInteger")
def matmul_integer(
    node: Call, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    left = _centred(a, None if a_zero is None else _per_row(a_zero))
    right = _centred(b, None if b_zero is None else simple(b_zero))
    return ops.matmul(*stretched(left, right, spare=2))


@converter("QLinearMatMul")
def quantized_matmul(
    node: Call,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    left, right = _centred(a, _per_row(a_zero)), _centred(b, simple(b_zero))
    if left.dtype != right.dtype:  # one holds integers, and the other small floats
        left, right = left.astype(FLOAT32), right.astype(FLOAT32)
    factor = widen(_per_row(a_scale)) * widen(b_scale) / widen(_per_row(scale))
    return _requantize(left @ right, factor, _per_row(zero))


@converter("ConvInteger")
def conv_integer(
    node: Call, x: Value, filters: Value, x_zero: Value | None = None, zeros: Value | None = None
) -> Value:
    per_filter = None if zeros is None else along(zeros, 0, filters.rank)
    return conv(node, _centred(x, x_zero), _centred(filters, per_filter))


@converter("QLinearConv")
def quantized_conv(
    node: Call,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    filters: Value,
    scales: Value,
    zeros: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
) -> Value:
    require(x_scale.size == scale.size == 1, "only its filters may have several scales")
    total = conv_integer(node, x, filters, x_zero, zeros)
    if bias is not None:
        total = total + along(expect(bias, total.shape[1:2]), 1, x.rank)
    return _requantize(total, along(x_scale * scales / scale, 1, x.rank), zero)


def _centred(x: Value, zero: Value | None) -> Value:
    """`x - zero` without rounding, in the form from which products take their integers."""
    one = ops.full((), 1, INT32 if decode(x).dtype in INTEGERS else FLOAT32)
    return ops.Dequantize()(x, one) if zero is None else ops.Dequantize()(x, one, zero)


def _requantize(total: Value, factor: Value, zero: Value) -> Value:
    steps = total.astype(factor.dtype) * ops.broadcast_to(simple(factor), total.shape)
    return ops.Quantize(zero.dtype)(steps, ops.full((), 1, steps.dtype), simple(zero))


def _per_row(parameter: Value) -> Value:
    return simple(parameter[:, None] if parameter.rank == 1 else parameter)


def simple(parameter: Value) -> Value:
    """A single number as a scalar, so that it adds no axis to what it is combined with."""
    return parameter.reshape(()) if parameter.size == 1 else parameter
