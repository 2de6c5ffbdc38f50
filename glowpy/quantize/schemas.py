"""Glow's four ways from a range of real numbers to a scale and a zero point."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from glowpy.graph import Array
from glowpy.graph.interface import Quantization
from glowpy.graph.types import FLOAT32, FLOAT64, INT8
from glowpy.options import Schema

# Any smaller, and the product of two scales would leave float32's normal range.
_LEAST_SCALE = 2.0**-60


class Range(NamedTuple):
    low: float
    high: float

    @staticmethod
    def covering(ranges: Iterable["Range"]) -> "Range":
        lows, highs = zip(*ranges, strict=True)
        return Range(min(lows), max(highs))


def quantization_of(span: Range, schema: Schema) -> Quantization:
    """For int8. The range is widened to hold zero, so that padding is exact."""
    low, high = min(*span, 0), max(*span, 0)
    if schema == "asymmetric" or (schema == "symmetric_with_uint8" and low == 0):
        scale = float(_usable(np.array((high - low) / 255), schema))
        return Quantization(scale, 0 if low == -high else min(round(-low / scale) - 128, 127))
    return Quantization(float(_usable(np.array(max(low / -128, high / 127)), schema)), 0)


def quantize_weights(weights: Array, axes: tuple[int, ...], schema: Schema) -> tuple[Array, Array]:
    """The integers, and one scale for each slice along `axes`. Weights are always symmetric."""
    wide = weights.astype(FLOAT32, copy=False)
    scales = _usable(np.abs(wide).max(axes, keepdims=True).astype(FLOAT64) / 127, schema)
    return np.rint(wide / scales).astype(INT8), scales


def _usable(scales: Array, schema: Schema) -> Array:
    scales = np.where(scales == 0, 1, np.maximum(scales, _LEAST_SCALE))
    if schema == "symmetric_with_power2_scale":
        scales = np.exp2(np.ceil(np.log2(scales)))
    return scales.astype(FLOAT32)
