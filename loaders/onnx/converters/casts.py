"""Conversions between element types."""

from typing import cast

import numpy as np

from glowpy import ops
from glowpy.graph import DType, Value, require
from glowpy.graph.types import BOOL
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.arrays.storage import Rounding, bit_width, convert


@converter("Cast", since=6)
def cast_to(node: Call, x: Value) -> Value:
    return _convert(node, x, node.dtype("to"))


@converter("CastLike")
def cast_like(node: Call, x: Value, example: Value) -> Value:
    return _convert(node, x, example.dtype)


def _convert(node: Call, x: Value, dtype: DType) -> Value:
    rounding = cast(Rounding, node.choice("round_mode", "up", "down", "nearest"))
    return convert(x, dtype, bool(node.get("saturate", 1)), rounding)


@converter("BitCast")
def bitcast(node: Call, x: Value) -> Value:
    dtype = node.dtype("to")
    require(bit_width(x.dtype) == bit_width(dtype), f"cannot read {x.dtype} as {dtype}")
    # The graph does not expose a truth value's bits, so those go by way of a byte.
    bits = x.astype(np.uint8) if x.dtype == BOOL else x
    return ops.bitcast(bits, np.uint8).astype(BOOL) if dtype == BOOL else ops.bitcast(bits, dtype)
