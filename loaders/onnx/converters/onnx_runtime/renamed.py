"""Operators that ONNX has since taken up or dropped, and that ONNX Runtime still runs."""

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, Value, require
from glowpy.graph.types import INT32
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters import constants, indexing, sampling, shapes
from glowpy.loaders.onnx.converters.activations import ACTIVATIONS
from glowpy.loaders.onnx.converters.onnx_runtime.declaring import (
    FLOATS,
    INT,
    INTS,
    contributed,
    declare,
)
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.arrays.tiling import along
from glowpy.ops.axes import normalize_axis
from glowpy.ops.layers.normalization import moments

contributed("DynamicSlice", "data starts ends axes?", "")(shapes.slice_tensor)
contributed("GatherND", "data indices")(indexing.gather_nd)
contributed("GridSample", "X grid", align_corners=0, mode="bilinear", padding_mode="zeros")(
    sampling.grid_sample
)
contributed("Pad", "data pads value?", mode="constant")(shapes.pad)
contributed("Trilu", "X k?", upper=1)(shapes.trilu)
declare("ThresholdedRelu", "X", "", alpha=1.0)
declare("MeanVarianceNormalization", "X", "", across_channels=0, normalize_variance=1)


def _activation(operator: str, beta: float) -> None:
    @contributed(operator, "X", "", alpha=1.0, beta=beta)
    def convert(node: Call, x: Value) -> Value:
        return ACTIVATIONS[operator.lower()][0](node["alpha"], node["beta"])(x)


_activation("Affine", 0.0)
_activation("ParametricSoftplus", 1.0)
_activation("ScaledTanh", 1.0)


@contributed("Scale", "input", "", scale=1.0)
@contributed("ImageScaler", "input", "", scale=1.0, bias=FLOATS)
def scale(node: Call, x: Value) -> Value:
    y: Value = x * node["scale"]
    return y + along(Constant(np.array(node["bias"], x.dtype)), 1, 4) if node.get("bias") else y


@contributed("Crop", "input", "", border=INTS, scale=INTS)
def crop(node: Call, x: Value) -> Value:
    require(x.rank == 4, f"{x.type} is not a batch of images")
    left, top, right, bottom = node["border"]
    height, width = node.get("scale") or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return ops.narrow(ops.narrow(x, 2, top, height), 3, left, width)


@converter("MeanVarianceNormalization", before=9)
def mean_variance_norm(node: Call, x: Value) -> Value:
    mean, variance = moments(x, [0, *range(1 if node["across_channels"] else 2, x.rank)])
    return (x - mean) / ops.sqrt(variance) if node["normalize_variance"] else x - mean


@contributed("ExpandDims", "X axis")
def expand_dims(node: Call, x: Value) -> Value:
    return ops.expand_dims(x, node.scalar("axis"))


@contributed("Range", "start limit delta?")
def number_range(node: Call, start: Value, limit: Value, delta: Value | None = None) -> Value:
    step = ops.as_value(1, start.dtype) if delta is None else delta
    return constants.number_range(node, start, limit, step)


@contributed("MatMulInteger16", "A B")
def wide_product(node: Call, a: Value, b: Value) -> Value:
    return a.astype(INT32) @ b.astype(INT32)


@contributed("UnfoldTensor", "input", dim=-1, size=INT, step=1)
def unfold(node: Call, x: Value) -> Value:
    axis, size, step = normalize_axis(node["dim"], x.rank), node["size"], node["step"]
    require(step > 0, "its step must be positive")
    starts = ops.arange((x.shape[axis] - size) // step + 1) * step
    return ops.moveaxis(ops.take(x, starts[:, None] + ops.arange(size), axis), axis + 1, -1)
