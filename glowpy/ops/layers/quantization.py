"""Linear quantisation. Scales and zero points broadcast to the tensor, or to its blocks."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

import numpy as np

from glowpy.graph import Array, Composite, DType, Gradients, TensorType, Value, dims
from glowpy.graph.node import NoGradientError
from glowpy.graph.types import FLOAT32, FLOATS, INT8, INT32, INTEGERS, SMALL_INTEGERS, UINT8
from glowpy.ops.arrays.shaping import broadcast_to, expect, narrow
from glowpy.ops.arrays.storage import convert, decode, integer_range
from glowpy.ops.arrays.tiling import repeat
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import Elementwise, bitcast, clip, equal, floor, full, rint, where
from glowpy.ops.layers.fixed_point import rescale
from glowpy.ops.precision import widen

Rounding: TypeAlias = Literal["even", "away", "twice", "either"]
"""Where a half goes: to the even neighbour, or away from zero.

"twice" takes int32 and rounds as `rescale` does, with no float instruction. "either" is "even",
unless the target has no such instructions.
"""

# A float32 of this size has no fraction, and its last 22 bits count on from zero.
ROUNDER = 1.5 * 2**23


@dataclass(frozen=True)
class _Blocked(Composite):
    _: KW_ONLY
    block: int = 0
    """If not 0, so many neighbours along `axis` share each scale and zero point."""
    axis: int = 0


@dataclass(frozen=True)
class Quantize(_Blocked):
    """`x / scale + zero` as the nearest value of `dtype`. The division is in the scale's type."""

    dtype: DType
    saturate: bool = True
    """As in `convert`. Integers always saturate."""
    rounding: Rounding = "even"
    """For integers."""

    def lower(self, x: Value, scale: Value, zero: Value | None = None) -> Value:
        zero = None if zero is None else per_element(self, x, zero)
        if self.rounding == "twice":
            low, high = integer_range(self.dtype)
            offset = full((), 0, INT32) if zero is None else zero.astype(INT32)
            steps = rescale(x, 1 / per_element(self, x, scale), offset, is_signed=offset > low)
            return clip(steps, low, high).astype(self.dtype)
        return nearest_value(_steps(self, x, scale), self.dtype, zero, self.saturate)


@dataclass(frozen=True)
class Dequantize(_Blocked):
    """`(x - zero) * scale`, in the scale's type. In blocks, a zero point may be a float."""

    def lower(self, x: Value, scale: Value, zero: Value | None = None) -> Value:
        factor = widen(per_element(self, x, scale))
        zero = None if zero is None else per_element(self, x, zero)
        product = centred(x, zero).astype(factor.dtype) * broadcast_to(factor, x.shape)
        return product.astype(scale.dtype)

    def gradient(self, dy: Value, y: Value, *operands: Value) -> Gradients:
        raise NoGradientError("it reads rounded values")


@dataclass(frozen=True)
class Conversion(Elementwise):
    """A Quantize or Dequantize on operands of one shape: one step to layout and to fusion."""

    op: Quantize | Dequantize

    def result_dtype(self, *operands: DType) -> DType:
        return self.op.dtype if isinstance(self.op, Quantize) else operands[1]

    def evaluate(self, *operands: Array) -> Array:
        definition = self.op.definition(map(TensorType.of, operands))
        return np.asarray(definition.evaluate(operands)[0])

    @property
    def name(self) -> str:
        return self.op.name

    def __str__(self) -> str:
        return str(self.op)


@dataclass(frozen=True)
class Scaled(Composite):
    """The integers themselves. It tells a caller what those of an input or an output stand for."""

    scale: float
    zero_point: int

    def lower(self, x: Value) -> Value:
        return x


class FlipSign(Composite):
    """int8 as uint8, or the reverse: values and zero points in the same order, 128 apart."""

    def lower(self, x: Value) -> Value:
        return bitcast(bitcast(x, UINT8) ^ 128, UINT8 if x.dtype == INT8 else INT8)


def per_element(op: _Blocked, x: Value, parameter: Value) -> Value:
    if not op.block or parameter.size == 1:
        return parameter
    axis, extent = op.axis, x.shape[op.axis]
    blocks = expect(parameter, replaced(x.shape, axis, dims.ceildiv(extent, op.block)))
    return narrow(repeat(blocks, replaced([1] * x.rank, axis, op.block)), axis, 0, extent)


def centred(x: Value, zero: Value | None) -> Value:
    """`x - zero` without rounding: int32 for integers, and else float32."""
    x = decode(x)
    if x.dtype in INTEGERS:
        x = x.astype(FLOAT32 if zero is not None and zero.dtype in FLOATS else INT32)
    return x if zero is None else x - broadcast_to(decode(zero).astype(x.dtype), x.shape)


def nearest_value(steps: Value, dtype: DType, zero: Value | None, saturate: bool = True) -> Value:
    """The value of `dtype` that is nearest to so many `steps` from `zero`."""
    is_integer = dtype in (*INTEGERS, *SMALL_INTEGERS)
    if is_integer and dtype.itemsize <= 2 and steps.dtype == FLOAT32:
        return _nearest_short_integer(steps, dtype, zero)
    if is_integer:
        steps = rint(steps)
    if zero is not None:
        steps = steps + broadcast_to(decode(zero).astype(steps.dtype), steps.shape)
    return convert(clip(steps, *integer_range(dtype)) if is_integer else steps, dtype, saturate)


def _steps(op: Quantize, x: Value, scale: Value) -> Value:
    steps = widen(x.astype(scale.dtype) / broadcast_to(per_element(op, x, scale), x.shape))
    if op.rounding != "away" or op.dtype not in (*INTEGERS, *SMALL_INTEGERS):
        return steps
    is_half = equal(abs(steps) - floor(abs(steps)), 0.5)
    return where(is_half, steps + where(steps < 0, -0.5, full((), 0.5, steps.dtype)), steps)


def requantized(op: Quantize, x: Value, scale: Value, zero: int, centre: int) -> Value:
    """`op(x, scale, zero) - centre` as float32, with no integer on the way. A NaN stays NaN."""
    low, high = (end - zero for end in integer_range(op.dtype))
    return clip(_steps(op, x, scale), low, high) + ROUNDER - (ROUNDER - zero + centre)


def _nearest_short_integer(steps: Value, dtype: DType, zero: Value | None) -> Value:
    """The adder rounds, which every processor does quickly and alike."""
    shift = full((), 0, INT32) if zero is None else decode(zero).astype(INT32)
    low, high = ((end - shift).astype(FLOAT32) for end in integer_range(dtype))
    inside = clip(steps, broadcast_to(low, steps.shape), broadcast_to(high, steps.shape))
    codes = bitcast(inside + ROUNDER, INT32) + shift
    return convert(codes.astype(INT8) if dtype in SMALL_INTEGERS else codes, dtype)
