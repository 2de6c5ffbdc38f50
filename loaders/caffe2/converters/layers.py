"""Products, normalisations and the other layers."""

import numpy as np

from glowpy import ops
from glowpy.errors import UnsupportedError
from glowpy.graph import Constant, Value, dims, require
from glowpy.graph.types import FLOAT16, FLOAT32
from glowpy.loader.shapes import as_matrix, scaled_size
from glowpy.loaders.caffe2.call import Call
from glowpy.loaders.caffe2.converters.registry import Weights, converter
from glowpy.loaders.caffe2.converters.windows import channels_first, in_order
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.arrays.tiling import along
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.layers.normalization import moments
from glowpy.ops.layers.resampling import take_nearest


@converter("FC")
def fully_connected(op: Call, x: Value, weights: Weights, bias: Weights) -> Value:
    return _affine(op, x, as_matrix(weights, op.integer("axis_w", 1)).transpose(), bias)


@converter("FCTransposed")
def fully_connected_transposed(op: Call, x: Value, weights: Weights, bias: Weights) -> Value:
    return _affine(op, x, as_matrix(weights, op.integer("axis_w", 1)), bias)


@converter("FbGemmPack")
def pack(op: Call, weights: Value) -> Value:
    """Packing is the backend's job. What is left of it is the rounding to float16."""
    limit = float(np.finfo(FLOAT16).max)
    return as_matrix(ops.clip(weights, -limit, limit).astype(FLOAT16), op.integer("axis_w", 1))


@converter("FbFCPacked")
def fully_connected_packed(op: Call, x: Value, weights: Weights, bias: Weights) -> Value:
    return fully_connected(op, x, weights.astype(x.dtype), bias.astype(x.dtype))


def _affine(op: Call, x: Value, matrix: Value, bias: Value) -> Value:
    axis, width = op.integer("axis", 1), matrix.shape[1]
    return (as_matrix(x, axis) @ matrix + bias.reshape(width)).reshape(*x.shape[:axis], width)


@converter("MatMul")
def matmul(op: Call, a: Value, b: Value) -> Value:
    rows, columns = as_matrix(a, op.integer("axis_a", 1)), as_matrix(b, op.integer("axis_b", 1))
    return batch_matmul(op, rows, columns)


@converter("BatchMatMul")
def batch_matmul(op: Call, a: Value, b: Value) -> Value:
    left, right = (
        ops.moveaxis(x, -1, -2) if op.flag(flag) and x.rank > 1 else x
        for x, flag in ((a, "trans_a"), (b, "trans_b"))
    )
    return (left @ right).reshape(1) if a.rank == b.rank == 1 else left @ right


@converter("DotProduct")
def dot_product(op: Call, a: Value, b: Value) -> Value:
    return as_matrix(a * expect(b, a.shape), min(a.rank, 1)).sum(1)


@converter("ElementwiseLinear")
def elementwise_linear(op: Call, x: Value, scale: Weights, bias: Weights) -> Value:
    shape = x.shape[op.integer("axis", 1) :]
    return x * scale.reshape(shape) + bias.reshape(shape)


@converter("SpatialBN")
def batch_norm(
    op: Call, x: Value, scale: Weights, bias: Weights, mean: Weights, variance: Weights
) -> Value:
    if len(op.outputs) > 1 and not op.flag("is_test"):
        raise UnsupportedError("it is in training mode; export the model with is_test=1")
    layer = ops.BatchNorm(op.number("epsilon", 1e-5))
    return in_order(op, lambda x: layer(x, scale, bias, mean, variance), x)


@converter("LayerNorm")
def layer_norm(
    op: Call, x: Value, scale: Weights | None = None, bias: Weights | None = None
) -> list[Value]:
    axis, epsilon = normalize_axis(op.integer("axis", 1), x.rank), op.number("epsilon", 1e-5)
    if scale is None or bias is None or not op.flag("elementwise_affine"):
        parameters = [ops.full(x.shape[axis:], 1, x.dtype)]
    else:
        parameters = [scale.reshape(x.shape[axis:]), bias.reshape(x.shape[axis:])]
    mean, variance = (m.reshape(*x.shape[:axis], 1) for m in moments(x, range(axis, x.rank)))
    return [ops.LayerNorm(axis, epsilon)(x, *parameters), mean, ops.sqrt(variance + epsilon)]


@converter("RMSNorm")
def rms_norm(op: Call, x: Value, scale: Weights, bias: Weights) -> list[Value]:
    axis, epsilon = normalize_axis(op.integer("axis", 1), x.rank), op.number("eps", 0)
    scaled = ops.RMSNorm(axis, epsilon)(x, scale.reshape(x.shape[axis:]))
    reciprocal = 1 / ops.sqrt((x * x).mean(range(axis, x.rank)) + epsilon)
    return [scaled + bias.reshape(x.shape[axis:]), reciprocal]


@converter("LRN")
def local_response_norm(op: Call, x: Value) -> list[Value]:
    size = op.integer("size")
    require(size % 2 == 1, f"its size must be odd, not {size}")
    layer = ops.LocalResponseNorm(size, op.number("alpha"), op.number("beta"), op.number("bias", 1))

    def base(x: Value) -> Value:
        squares = (x * x).reshape(x.shape[0], 1, x.shape[1], dims.product(x.shape[2:]))
        window = ops.Window.of([size, 1], pads=[(size // 2, size // 2), (0, 0)])
        means = ops.AveragePool(window, window.pads)(squares).reshape(x.shape)
        return means * layer.alpha + layer.bias

    return [in_order(op, layer, x), in_order(op, base, x)]


@converter("PRelu")
def parametric_relu(op: Call, x: Value, slopes: Weights) -> Value:
    if slopes.size != 1:
        slopes = expect(slopes.reshape(-1), channels_first(op, x).shape[1:2])
    axis = -1 if op.channels_last or x.rank == 1 else 1
    return ops.where(x < 0, x * along(slopes, axis, x.rank), x)


@converter("Softmax")
def softmax(op: Call, x: Value) -> Value:
    return ops.Softmax(1)(as_matrix(x, op.integer("axis", 1))).reshape(x.shape)


@converter("ResizeNearest")
def resize_nearest(op: Call, x: Value, scales: Weights | None = None) -> Value:
    require(x.rank == 4, f"{x.type} is not a batch of images")
    if scales is None:
        factors = np.array([op.number("height_scale", 1), op.number("width_scale", 1)], FLOAT32)
    elif isinstance(scales, Constant):
        factors = scales.array.astype(FLOAT32).reshape(2)
    else:
        raise UnsupportedError("its scales must be constants")
    require(bool(((factors > 0) & np.isfinite(factors)).all()), "its scales must be positive")
    for axis, factor in enumerate(factors, 1 if op.channels_last else 2):
        if factor % 1 == 0:
            x = ops.repeat(x, replaced([1] * x.rank, axis, int(factor)))
        else:
            positions = ops.arange(scaled_size(x.shape[axis], factor)).astype(FLOAT32)
            x = take_nearest(x, axis, ops.floor(positions / factor))
    return x


@converter("ChannelShuffle")
def channel_shuffle(op: Call, x: Value) -> Value:
    axis, groups = x.rank - 1 if op.channels_last else 1, op.integer("group", 1)
    require(groups > 0, f"it cannot have {groups} groups")
    grouped = x.reshape(replaced(x.shape, axis, groups, x.shape[axis] // groups))
    return ops.moveaxis(grouped, axis, axis + 1).reshape(x.shape)
