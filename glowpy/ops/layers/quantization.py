"""Linear quantisation. Scales and zero points broadcast to the tensor."""

from dataclasses import dataclass

from glowpy.graph import Composite, DType, Gradients, Value
from glowpy.graph.node import NoGradientError
from glowpy.graph.types import FLOAT32, INT8, INT32, INTEGERS, SMALL_INTEGERS, UINT8
from glowpy.ops.arrays.shaping import broadcast_to
from glowpy.ops.arrays.storage import convert, decode, integer_range
from glowpy.ops.elementwise import bitcast, clip, full, rint
from glowpy.ops.precision import widen

# A float32 of this size has no fraction, and its last 22 bits count on from zero.
ROUNDER = 1.5 * 2**23


@dataclass(frozen=True)
class Quantize(Composite):
    """`x / scale + zero` as the nearest value of `dtype`. The division is in the scale's type."""

    dtype: DType
    saturate: bool = True
    """As in `convert`. Integers always saturate."""

    def lower(self, x: Value, scale: Value, zero: Value | None = None) -> Value:
        steps = widen(x.astype(scale.dtype) / broadcast_to(scale, x.shape))
        return nearest_code(steps, self.dtype, zero, self.saturate)


class Dequantize(Composite):
    """`(x - zero) * scale`, in the scale's type."""

    def lower(self, x: Value, scale: Value, zero: Value | None = None) -> Value:
        factor = widen(scale)
        product = centred(x, zero).astype(factor.dtype) * broadcast_to(factor, x.shape)
        return product.astype(scale.dtype)

    def gradient(self, dy: Value, y: Value, *operands: Value) -> Gradients:
        raise NoGradientError("it reads rounded values")


class Recode(Composite):
    """int8 as uint8, or the reverse: codes and zero points in the same order, 128 apart."""

    def lower(self, x: Value) -> Value:
        return bitcast(bitcast(x, UINT8) ^ 128, UINT8 if x.dtype == INT8 else INT8)


def centred(x: Value, zero: Value | None) -> Value:
    """`x - zero` without rounding: int32 for integers, and float32 for small floats."""
    x = decode(x)
    x = x.astype(INT32) if x.dtype in INTEGERS else x
    return x if zero is None else x - broadcast_to(decode(zero).astype(x.dtype), x.shape)


def nearest_code(steps: Value, dtype: DType, zero: Value | None, saturate: bool = True) -> Value:
    """The value of `dtype` that is nearest to so many `steps` from `zero`."""
    is_integer = dtype in (*INTEGERS, *SMALL_INTEGERS)
    if is_integer and dtype.itemsize <= 2 and steps.dtype == FLOAT32:
        return _nearest_short_integer(steps, dtype, zero)
    if is_integer:
        steps = rint(steps)
    if zero is not None:
        steps = steps + broadcast_to(decode(zero).astype(steps.dtype), steps.shape)
    return convert(clip(steps, *integer_range(dtype)) if is_integer else steps, dtype, saturate)


def _nearest_short_integer(steps: Value, dtype: DType, zero: Value | None) -> Value:
    """The adder rounds, which every processor does quickly and alike."""
    shift = full((), 0, INT32) if zero is None else decode(zero).astype(INT32)
    low, high = ((end - shift).astype(FLOAT32) for end in integer_range(dtype))
    inside = clip(steps, broadcast_to(low, steps.shape), broadcast_to(high, steps.shape))
    codes = bitcast(inside + ROUNDER, INT32) + shift
    return convert(codes.astype(INT8) if dtype in SMALL_INTEGERS else codes, dtype)
