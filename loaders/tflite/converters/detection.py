"""The operator that ends an SSD detector: it decodes the boxes, and keeps the best."""

import struct
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from glowpy import ops
from glowpy.errors import ModelError
from glowpy.graph import Dim, Value, dims, require
from glowpy.graph.types import FLOAT32
from glowpy.loaders.tflite.call import Call
from glowpy.loaders.tflite.converters.registry import converter
from glowpy.loaders.tflite.numbers import Operand
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.layers.suppression import Suppress
from glowpy.support import limits

_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}


@converter("TFLite_Detection_PostProcess", is_custom=True)
def detections(op: Call, offsets: Operand, predictions: Operand, anchors: Operand) -> list[Value]:
    """Boxes, classes, scores and their count. The places that are not used hold zeros."""
    options, count = _options(op), anchors.value.shape[0]
    classes, most = int(options["num_classes"]), int(options["max_detections"])
    limits.LIST.check(most, "its max_detections")
    require(0 < classes <= dims.fixed(predictions.value.shape[-1]), "it has too few classes")
    scores = expect(predictions.real[..., -classes:], (1, count, classes))[0]
    boxes = _decoded(expect(offsets.real[..., :4], (1, count, 4))[0], anchors.real, options)

    if options["use_regular_nms"]:
        quota = min(int(options["detections_per_class"]), most)
        places, is_kept = _kept(boxes, scores.transpose(), quota, options)
        chances = ops.where(is_kept, ops.take(scores.transpose().reshape(-1), places), -np.inf)
        best, order = ops.top_k(chances, dims.minimum(most, places.size), 0)
        places, is_kept = ops.take(places, order), ops.take(is_kept, order)
        chosen, labels, found = places % count, places / count, is_kept.astype(FLOAT32).sum()
    else:  # A box competes by its best score, and then reports its few best classes.
        each = int(options["max_classes_per_detection"])
        limits.LIST.check(most := most * each, "its result")
        chosen, is_kept = _kept(boxes, scores.max(1)[None], most // each, options)
        best, labels = ops.top_k(ops.take(scores, chosen), min(each, classes), 1)
        best, labels = (ops.pad(x, [(0, 0), (0, each - x.shape[1])]) for x in (best, labels))
        found = is_kept.astype(FLOAT32).sum()
        chosen, is_kept = (
            ops.repeat(chosen, [each]),
            (is_kept[:, None] & (ops.arange(each) < classes)),
        )
        best, labels, is_kept = (x.reshape(-1) for x in (best, labels, is_kept))

    def listed(x: Value) -> Value:
        rows = ops.where(ops.expand_dims(is_kept, range(1, x.rank)), x.astype(FLOAT32), 0)
        return ops.pad(rows, [(0, most - x.shape[0]), *[(0, 0)] * (x.rank - 1)])[None]

    return [listed(ops.take(boxes, chosen)), listed(labels), listed(best), found[None]]


def _options(op: Call) -> dict[str, Any]:
    try:
        root = flexbuffers.GetRoot(op.operator.table.array("custom_options", "u1").tobytes()).AsMap
        names = (key.AsKey for key in root.Keys)
        return _DEFAULTS | {
            name: root[name].AsFloat for name in names if root[name].IsNumeric or root[name].IsBool
        }
    except (struct.error, AssertionError, RecursionError):
        raise ModelError("its options are damaged") from None


def _decoded(offsets: Value, anchors: Value, options: dict[str, Any]) -> Value:
    """From centres and sizes that are relative to the anchors', to corners."""
    steps = offsets / np.array([options[f"{axis}_scale"] for axis in "yxhw"], FLOAT32)
    centres = steps[:, :2] * anchors[:, 2:] + anchors[:, :2]
    halves = ops.exp(steps[:, 2:]) * anchors[:, 2:] * 0.5
    return ops.concatenate([centres - halves, centres + halves], 1)


def _kept(boxes: Value, scores: Value, quota: int, options: dict[str, Any]) -> tuple[Value, Value]:
    """Positions in the scores, [classes, boxes], and which of those positions count."""
    room: Dim = scores.shape[0] * dims.minimum(quota, scores.shape[1])
    # A score that equals the threshold passes it.
    least = np.nextafter(np.float32(options["nms_score_threshold"]), np.float32(-np.inf))
    settings: Any = quota, np.float32(options["nms_iou_threshold"]), least
    counted = Suppress(room)(boxes[None], scores[None], *map(ops.as_value, settings))
    is_kept = ops.arange(room) < counted[0]
    return ops.where(is_kept, counted[1:], 0), is_kept
