"""Quantised operators."""

from glowpy import ops
from glowpy.graph import Value, dims, require
from glowpy.graph.types import FLOAT32, FLOATS, INT32, INTEGERS, UINT8
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.loaders.onnx.converters.windows import conv
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.arrays.storage import convert, decode
from glowpy.ops.arrays.tiling import along
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.layers.quantization import nearest_code
from glowpy.ops.precision import widen


@converter("QuantizeLinear")
def quantize(node: Call, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype = node.dtype("output_dtype", UINT8 if zero is None else zero.dtype)
    precision = node.dtype("precision", scale.dtype if scale.dtype in FLOATS else FLOAT32)
    layer = ops.Quantize(dtype, bool(node.get("saturate", 1)))
    return layer(x, *_parameters(node, x, convert(scale, precision), zero))


@converter("DequantizeLinear")
def dequantize(node: Call, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype = node.dtype("output_dtype", decode(scale).dtype)
    return ops.Dequantize()(x, *_parameters(node, x, convert(scale, dtype), zero))


def _parameters(node: Call, x: Value, *parameters: Value | None) -> list[Value]:
    """Per-tensor, per-axis or per-block parameters, shaped to broadcast to `x`."""

    def shaped(parameter: Value) -> Value:
        if parameter.size == 1:
            return parameter.reshape(())
        axis, block = normalize_axis(node.get("axis", 1), x.rank), node.get("block_size")
        if not block:
            return along(expect(parameter, (x.shape[axis],)), axis, x.rank)
        blocks = expect(parameter, replaced(x.shape, axis, dims.ceildiv(x.shape[axis], block)))
        repeated = ops.repeat(blocks, replaced([1] * x.rank, axis, block))
        return ops.narrow(repeated, axis, 0, x.shape[axis])

    return [shaped(parameter) for parameter in parameters if parameter is not None]


@converter("DynamicQuantizeLinear")
def dynamic_quantize(node: Call, x: Value) -> list[Value]:
    low, high = ops.minimum(x.min(), 0), ops.maximum(x.max(), 0)
    # ONNX's function body divides zero by zero when all of `x` is zero.
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero = nearest_code(-low / scale, UINT8, None)
    return [ops.Quantize(UINT8)(x, scale, zero), scale, zero]


@converter("MatMulInteger")
def matmul_integer(
    node: Call, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    left = _centred(a, None if a_zero is None else _per_row(a_zero))
    return left @ _centred(b, None if b_zero is None else _simple(b_zero))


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
    left, right = _centred(a, _per_row(a_zero)), _centred(b, _simple(b_zero))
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
    """`x - zero` without rounding, in the form from which products take their codes."""
    one = ops.full((), 1, INT32 if decode(x).dtype in INTEGERS else FLOAT32)
    return ops.Dequantize()(x, one) if zero is None else ops.Dequantize()(x, one, zero)


def _requantize(total: Value, factor: Value, zero: Value) -> Value:
    steps = total.astype(factor.dtype) * ops.broadcast_to(_simple(factor), total.shape)
    return ops.Quantize(zero.dtype)(steps, ops.full((), 1, steps.dtype), _simple(zero))


def _per_row(parameter: Value) -> Value:
    return _simple(parameter[:, None] if parameter.rank == 1 else parameter)


def _simple(parameter: Value) -> Value:
    """A single number as a scalar, so that it adds no axis to what it is combined with."""
    return parameter.reshape(()) if parameter.size == 1 else parameter
