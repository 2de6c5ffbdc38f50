"""Conversions to and from the types that are only for storage, as arithmetic on their bits."""

from typing import Literal

import ml_dtypes
import numpy as np

from glowpy.graph import Constant, DType, Value
from glowpy.graph.types import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    SMALL_FLOATS,
    SMALL_INTEGERS,
    STORAGE_TYPES,
)
from glowpy.ops.elementwise import bitcast, clip, equal, isnan, rint, where
from glowpy.ops.indexing import take

Rounding = Literal["up", "down", "nearest"]

POWER_OF_TWO: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
"""The scale of the microscaling formats: an exponent, with no sign and no mantissa."""


def bit_width(dtype: DType) -> int:
    if dtype in SMALL_INTEGERS:
        return int(ml_dtypes.iinfo(dtype).bits)  # type: ignore[no-untyped-call]
    return int(float_info(dtype).bits) if dtype in SMALL_FLOATS else 8 * dtype.itemsize


def float_info(dtype: DType) -> ml_dtypes.finfo:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def integer_range(dtype: DType) -> tuple[int, int]:
    info = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(info.min), int(info.max)


def decode(x: Value) -> Value:
    """`x` in a type that has arithmetic: float32, int8 or uint8, unless its own type has."""
    if x.dtype in SMALL_FLOATS:
        table = np.arange(256, dtype=np.uint8).view(x.dtype).astype(FLOAT32)
        return take(Constant(table), bitcast(x, np.uint8))
    if x.dtype in SMALL_INTEGERS:
        spare = 8 - bit_width(x.dtype)
        return bitcast(x, np.int8 if integer_range(x.dtype)[0] else np.uint8) << spare >> spare
    return x


def convert(x: Value, dtype: DType, saturate: bool = True, rounding: Rounding = "up") -> Value:
    """`astype` between any two types.

    Without `saturate`, a number too large for a small float becomes infinity or NaN, if the type
    has either. `rounding` is for `POWER_OF_TWO`; other floats round to the nearest even number.
    """
    if x.dtype == dtype:
        return x
    x = decode(x)
    if dtype not in STORAGE_TYPES:
        return x.astype(dtype)
    if dtype in SMALL_INTEGERS:
        if x.dtype in FLOATS:  # as in ml_dtypes, a float that is out of range becomes zero
            low, high = integer_range(dtype)
            x = where((x > low - 1) & (x < high + 1), x, 0)
        codes = x.astype(np.uint8) & (2 ** bit_width(dtype) - 1)
    elif dtype == POWER_OF_TWO:
        codes = _exponent_codes(x.astype(FLOAT64), saturate, rounding)
    else:
        codes = _float_codes(x.astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32), dtype, saturate)
    return bitcast(codes.astype(np.uint8), dtype)


def _float_codes(x: Value, dtype: DType, saturate: bool) -> Value:
    def code_of(number: float) -> int:
        return int(np.array(number, FLOAT32).astype(dtype).view(np.uint8))

    wide, small = float_info(x.dtype), float_info(dtype)
    integer = np.dtype(f"i{x.dtype.itemsize}")
    magnitude, dropped = bitcast(abs(x), integer), wide.nmant - small.nmant
    rounded = (magnitude + (2 ** (dropped - 1) - 1) + (magnitude >> dropped & 1)) >> dropped
    normal = rounded - ((small.minexp - wide.minexp) << small.nmant)
    subnormal = rint(abs(x) * (1 / float(small.smallest_subnormal))).astype(integer)
    codes = where(abs(x) < float(small.smallest_normal), subnormal, normal)

    largest = code_of(float(small.max))
    codes = where(codes > largest, largest if saturate else code_of(np.inf), codes)
    is_negative = bitcast(x, integer) < 0
    if code_of(-0.0) == 0:  # that code is this type's NaN
        is_negative = is_negative & ~equal(codes, 0)
    return where(
        isnan(x), code_of(np.nan), where(is_negative, codes | 2 ** (small.bits - 1), codes)
    )


def _exponent_codes(x: Value, saturate: bool, rounding: Rounding) -> Value:
    carry = {"up": 2**52 - 1, "nearest": 2**51, "down": 0}[rounding]
    codes = ((bitcast(abs(x), INT64) + carry) >> 52) - (1023 - 127)
    is_number = ~isnan(x) if saturate else (codes >= 0) & (codes < 255)
    return where(is_number, clip(codes, 0, 254), 255)
