"""Scaling integers with no float instruction, to the bit as TFLite Micro and CMSIS-NN do."""

from typing import Any

import numpy as np

from glowpy.graph import Array, Value
from glowpy.graph.types import FLOAT64, INT32, INT64
from glowpy.ops.elementwise import Map, Operand, as_value, bitcast, clip, where


def _multiply_high(a: Array, b: Array) -> Any:
    return ((a.astype(INT64) * b + 2**31) >> 32).astype(INT32)


multiply_high = Map("multiply_high", _multiply_high, (INT32,))
"""The upper half of the 64-bit product, rounded with halves upwards."""

shift_down = Map("shift_down", np.right_shift, (INT32,))
"""`right_shift` by a count from 0 to 31, which so needs no check."""


def mantissa_and_exponent(factor: Value) -> tuple[Value, Value]:
    """int32 m from 2**30 up, and e, such that a positive `factor` is near m * 2**(e - 31)."""
    bits = bitcast(factor.astype(FLOAT64), INT64) + 2**21
    mantissa, exponent = bits >> 22 & 2**30 - 1 | 2**30, (bits >> 52) - 1022
    return where(exponent < -31, 2**30, mantissa).astype(INT32), clip(exponent, -31, 30).astype(
        INT32
    )


def rescale(x: Value, factor: Value, offset: Operand = 0, is_signed: Operand = True) -> Value:
    """int32 `x * factor + offset`, rounded to 31 bits and then with halves away from zero.

    Unless it `is_signed`, a result below the offset may be one too high. Constant folding removes
    each step that known factors do not need.
    """
    mantissa, exponent = mantissa_and_exponent(factor)
    x = x * (as_value(1, INT32) << clip(exponent, 0, 30))
    # Twice the mantissa wraps by 2**32, which adding x makes up for.
    return rounded_shift(x + multiply_high(x, mantissa << 1), -exponent, offset, is_signed)


def rounded_shift(
    x: Value, count: Operand, offset: Operand = 0, is_signed: Operand = True
) -> Value:
    """int32 `x / 2**count + offset`, with halves away from zero. A negative count is none."""
    count = clip(as_value(count, INT32), 0, 31)
    last = clip(count, 0, 1)
    x = x + (x >> 31 & where(is_signed, -last, 0))
    return shift_down(
        shift_down(x, count - last) + ((as_value(offset, INT32) << last) + last), last
    )
