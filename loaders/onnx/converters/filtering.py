"""Operators that keep as many elements as their data decides."""

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, Value, dims, require
from glowpy.graph.types import BOOL, INT64
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.dynamic import filtering
from glowpy.ops.layers.suppression import Suppress


@converter("NonZero")
def nonzero(node: Call, x: Value) -> Value:
    known = node.folder.peek(x)
    if known is not None and known.dtype != object:
        return Constant(np.argwhere(known).T.astype(INT64))
    return node.measurer.once(("NonZero", x), lambda: filtering.nonzero(x, node.size_name))


@converter("Compress")
def compress(node: Call, x: Value, condition: Value) -> Value:
    require(condition.rank == 1 and condition.dtype == BOOL, f"{condition.type} is not a mask")
    positions = nonzero(node, condition)[0]
    if "axis" in node:
        return ops.take(x, positions, node["axis"])
    return ops.take(x.reshape(x.size), positions)


@converter("Unique")
def unique(node: Call, x: Value) -> list[Value]:
    x, axis = (x, node["axis"]) if "axis" in node else (x.reshape(x.size), 0)
    found = filtering.unique(x, axis, node.size_name, bool(node["sorted"]))
    return [ops.take(x, found.firsts, axis), *found]


@converter("NonMaxSuppression")
def non_max_suppression(node: Call, boxes: Value, scores: Value) -> Value:
    require(scores.rank == 3, f"the scores {scores.type} do not have three axes")
    batch, classes, count = scores.shape
    boxes = expect(boxes, (batch, count, 4))
    if 0 in scores.shape:
        return ops.full((0, 3), 0)

    def option(name: str, default: float) -> Value:
        return node.tensor(name).reshape(()) if name in node else ops.as_value(default)

    a, b = boxes[..., :2], boxes[..., 2:]
    is_centred = node["center_point_box"]
    corners = (a - b / 2, a + b / 2) if is_centred else (ops.minimum(a, b), ops.maximum(a, b))
    quota = option("max_output_boxes_per_class", 0)
    thresholds = [option("iou_threshold", 0.0).astype(boxes.dtype)]
    if "score_threshold" in node:
        thresholds.append(option("score_threshold", 0.0).astype(scores.dtype))

    known = node.folder.peek(quota)
    per_class = count if known is None else dims.minimum(count, dims.maximum(known.item(), 0))
    suppress = Suppress(batch * classes * per_class)
    kept = suppress(ops.concatenate(corners, 2), scores, quota.astype(INT64), *thresholds)
    return ops.stack(filtering.unravel(filtering.listed(kept, node.size_name), scores.shape), 1)
