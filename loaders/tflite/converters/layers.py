"""Products, convolutions, pools and norms."""

import struct
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from glowpy import ops
from glowpy.errors import UnsupportedError
from glowpy.graph import Array, Dim, Value, dims, require
from glowpy.graph.types import BYTES, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8
from glowpy.loader.broadcasting import stretched
from glowpy.loaders.tflite.call import SAME, Call, padded_alike
from glowpy.loaders.tflite.converters.registry import converter
from glowpy.loaders.tflite.numbers import Numbers, Operand, product_factor
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.layers.quantization import nearest_value
from glowpy.ops.layers.transposed_convolution import transposed_extents
from glowpy.ops.windows import Convolution, Window, WindowReduce

Product = Callable[[Value, Value], Value]

_STRIDES = "padding:i1 stride_w:i4 stride_h:i4"
_DILATIONS = "dilation_w:i4=1 dilation_h:i4=1"
_POOL = f"{_STRIDES} filter_w:i4 filter_h:i4 activation:i1"


def integer_sums(product: Product, x: Operand, weights: Operand, bias: Value | None) -> Value:
    """Of the differences from the zero points. They are int64 for int16, unless the bias is not."""
    if x.dtype in BYTES:
        sums = product(x.centred, weights.centred)
    else:  # Each half of the int16 goes through the kernels for bytes.
        halves = (x.value >> 8).astype(INT8), x.value.astype(UINT8)
        zeros = x.zero >> 8, x.zero & 255
        high, low = (
            product(Numbers.scaled(half.dtype, 1, zero).holding(half).centred, weights.centred)
            for half, zero in zip(halves, zeros, strict=True)
        )
        wide = INT64 if bias is None else bias.dtype
        sums = (high.astype(wide) << 8) + low.astype(wide)
    return sums if bias is None else sums + expect(bias.reshape(-1), sums.shape[-1:])


def _layer(
    op: Call,
    product: Product,
    x: Operand,
    weights: Operand,
    bias: Operand | None,
    factor: Callable[[Numbers, Numbers, Numbers], Array] = product_factor,
) -> Value:
    if x.is_quantized:
        sums = integer_sums(product, x, weights, bias.value if bias else None)
        return op.result.requantize(sums, factor(x, weights, op.result), op.bounds)
    is_hybrid = weights.is_quantized and weights.dtype == INT8 and x.dtype == FLOAT32
    left = _rounded(op, x.value, weights) if is_hybrid else x.value
    sums = product(left, weights.real.astype(x.dtype)).astype(x.dtype)
    return op.finished(sums + expect(bias.real.reshape(-1), sums.shape[-1:]) if bias else sums)


def _rounded(op: Call, x: Value, weights: Operand) -> Value:
    """Under int8 weights, LiteRT gives each row or image of floats 255 steps over its own range."""
    kind = op.operator.kind
    is_dense = kind in ("FULLY_CONNECTED", "BATCH_MATMUL")
    axes = range(x.rank - 1 if is_dense else 1, x.rank)
    if op["asymmetric"] if is_dense else len(weights.scales) > 1 or kind != "CONV_2D":
        low, high = ops.minimum(x.min(axes, True), 0), ops.maximum(x.max(axes, True), 0)
        scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
        zero = nearest_value(-128 - low / scale, INT8, None)
    else:
        peak = abs(x).max(axes, True)
        scale, zero = ops.where(ops.equal(peak, 0), 1, peak / 127), ops.full((), 0, INT8)
    return ops.Dequantize()(ops.Quantize(INT8, rounding="away")(x, scale, zero), scale, zero)


def _filter_factor(x: Numbers, filters: Numbers, result: Numbers) -> Array:
    if x.dtype == UINT8:
        return product_factor(x, filters, result)
    return np.asarray(x.scale * filters.scales.astype(FLOAT64) / result.scale)


@converter(
    "FULLY_CONNECTED", options="activation:i1 weights_format:i1 keep_num_dims:? asymmetric:?"
)
def fully_connected(op: Call, x: Operand, weights: Operand, bias: Operand | None = None) -> Value:
    if op["weights_format"]:
        raise UnsupportedError("its weights are shuffled for one old kernel; convert it again")
    require(weights.value.rank == 2, f"its weights {weights.value.type} are no matrix")
    if not op["keep_num_dims"]:
        x = replace(x, value=x.value.reshape(-1, weights.value.shape[1]))
    return _layer(op, lambda a, b: a @ b.transpose(), x, weights, bias)


@converter("BATCH_MATMUL", options="adj_x:? adj_y:? asymmetric:?")
def batch_matmul(op: Call, a: Operand, b: Operand) -> Value:
    def product(left: Value, right: Value) -> Value:
        left = ops.moveaxis(left, -1, -2) if op["adj_x"] else left
        right = ops.moveaxis(right, -1, -2) if op["adj_y"] else right
        return ops.matmul(*stretched(left, right, spare=2))

    if a.is_quantized and op.result.dtype == INT32:
        return product(a.centred, b.centred)
    if a.is_quantized and b.dtype not in BYTES:
        sums = product(a.centred.astype(INT64), b.centred.astype(INT64))
        return op.result.requantize(sums, product_factor(a, b, op.result))
    return _layer(op, product, a, b, None)


@converter("CONV_2D", options=f"{_STRIDES} activation:i1 {_DILATIONS}")
def conv(op: Call, x: Operand, filters: Operand, bias: Operand | None = None) -> Value:
    _, *size, depth = filters.value.shape
    layer = Convolution(op.window(x.value, size), dims.fixed(x.value.shape[-1] // depth))
    return _layer(
        op, lambda a, b: layer(a, ops.moveaxis(b, 0, -1)), x, filters, bias, _filter_factor
    )


@converter("DEPTHWISE_CONV_2D", options=f"{_STRIDES} multiplier:i4 activation:i1 {_DILATIONS}")
def depthwise(op: Call, x: Operand, filters: Operand, bias: Operand | None = None) -> Value:
    window = op.window(x.value, filters.value.shape[1:-1])
    layer = Convolution(window, dims.fixed(x.value.shape[-1]))
    return _layer(
        op, lambda a, b: layer(a, ops.moveaxis(b, 0, -2)), x, filters, bias, _filter_factor
    )


@converter(
    "CONV_3D",
    options="padding:i1 stride_d:i4 stride_w:i4 stride_h:i4 activation:i1 dilation_d:i4=1 "
    + _DILATIONS,
)
def conv_3d(op: Call, x: Operand, filters: Operand, bias: Operand | None = None) -> Value:
    layer = Convolution(op.window(x.value, filters.value.shape[:3]))
    return _layer(op, layer, x, filters, bias, _filter_factor)


@converter("TRANSPOSE_CONV", options=f"{_STRIDES} activation:i1")
def transposed_conv(
    op: Call, shape: Value, filters: Operand, x: Operand, bias: Operand | None = None
) -> Value:
    size, extents = filters.value.shape[1:-1], op.sizes(shape, "output shape")[1:-1]
    window = Window.of(dims.fixed_shape(size), (op["stride_h"], op["stride_w"]))
    product = _transposed(window, x.value, extents, op["padding"] == SAME)
    return _layer(op, product, x, filters, bias, _filter_factor)


@converter("Convolution2DTransposeBias", is_custom=True)
def mediapipe_transposed_conv(op: Call, x: Operand, filters: Operand, bias: Operand) -> Value:
    """Its options are a C struct, in which SAME is 1."""
    stored = op.operator.table.array("custom_options", "u1").tobytes()
    require(len(stored) >= 12, "its options are cut off")
    padding, across, down = struct.unpack_from("<3i", stored)
    window = Window.of(dims.fixed_shape(filters.value.shape[1:-1]), (down, across))
    extents = list(transposed_extents(window, x.value.shape[1:-1]))
    if padding == 1:
        axes = zip(extents, x.value.shape[1:-1], window.size, window.strides, strict=True)
        extents = [whole - dims.maximum(k - (n - 1) % step - 1, 0) for whole, n, k, step in axes]
    return _layer(op, _transposed(window, x.value, extents, padding == 1), x, filters, bias)


def _transposed(window: Window, x: Value, extents: list[Dim], is_same: bool) -> Product:
    """The padding is that of the convolution which would lead from the result back to `x`."""
    forward = padded_alike(window, extents) if is_same else window
    axes = zip(forward.pads, transposed_extents(window, x.shape[1:-1]), extents, strict=True)
    pads = tuple((before, whole - before - extent) for (before, _), whole, extent in axes)
    layer = ops.ConvTranspose(replace(window, pads=pads))
    return lambda a, b: ops.moveaxis(layer(ops.moveaxis(a, -1, 1), ops.moveaxis(b, -1, 0)), 1, -1)


def _pool_window(op: Call, x: Value) -> Window:
    return op.window(x, (op["filter_h"], op["filter_w"]))


def _average(x: Value, window: Window) -> Value:
    return ops.moveaxis(ops.AveragePool(window)(ops.moveaxis(x, -1, 1)), 1, -1)


@converter("MAX_POOL_2D", options=_POOL)
def max_pool(op: Call, x: Value) -> Value:
    return op.result.clamp(WindowReduce(ops.maximum, _pool_window(op, x))(x), op.bounds)


@converter("AVERAGE_POOL_2D", options=_POOL)
def average_pool(op: Call, x: Operand) -> Value:
    """TFLite averages the integers themselves, with halves away from zero."""
    window, (_, *extents, channels) = _pool_window(op, x.value), x.value.shape
    if not x.is_quantized:
        return op.finished(_average(x.value, window))
    count: Value | int = int(np.prod(window.size))
    if window.is_padded:
        count = WindowReduce(ops.add, window)(ops.full((1, *extents, 1), 1, INT32))
    if window.size == tuple(extents) and not window.is_padded:
        sums = x.value.astype(INT32).sum((1, 2), keepdims=True)
    elif x.dtype in BYTES:
        ones = Numbers(INT8).holding(
            ops.full((*window.size, 1, channels), np.ones(dims.fixed(channels), INT8))
        )
        codes = Numbers(x.dtype).holding(x.value)
        sums = Convolution(window, dims.fixed(channels))(codes.centred, ones.centred)
    else:
        sums = WindowReduce(ops.add, window)(x.value.astype(INT32))
    half = ops.as_value(count, INT32) >> 1
    return op.result.saturate(ops.where(sums > 0, sums + half, sums - half) / count, op.bounds)


@converter("L2_POOL_2D", options=_POOL)
def l2_pool(op: Call, x: Operand) -> Value:
    return op.finished(ops.sqrt(_average(x.real * x.real, _pool_window(op, x.value))))


@converter("L2_NORMALIZATION", options="activation:i1")
def l2_normalization(op: Call, x: Operand) -> Value:
    length = ops.sqrt((x.real * x.real).sum(-1, keepdims=True))
    return op.finished(x.real / ops.maximum(length, 1e-6))


@converter("LOCAL_RESPONSE_NORMALIZATION", options="radius:i4 bias:f4 alpha:f4 beta:f4")
def local_response_normalization(op: Call, x: Value) -> Value:
    size = 2 * op["radius"] + 1
    layer = ops.LocalResponseNorm(size, op["alpha"] * size, op["beta"], op["bias"])
    return ops.moveaxis(layer(ops.moveaxis(x.astype(FLOAT32), -1, 1)), 1, -1)
