"""The layout of a float, and the small steps that all the functions are made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glowpy.backends.cpu.codegen.vector import Lanes, Vector
from glowpy.graph import DType
from glowpy.graph.types import FLOAT32, FLOAT64, INT32, INT64


@dataclass(frozen=True)
class Format:
    integer: DType
    """The signed type of the same size."""
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which lands in the sum's low bits."""
        return 1.5 * 2.0**self.fraction_bits


_FORMATS = {FLOAT32: Format(INT32, 23, 127), FLOAT64: Format(INT64, 52, 1023)}


def format_of(x: Vector) -> Format:
    return _FORMATS[x.dtype]


def bits_of(x: Vector) -> Vector:
    return x.view(format_of(x).integer)


def is_signed(x: Vector) -> Vector:
    """Whether the sign bit is set, as it is in -0.0."""
    return bits_of(x) < 0


def with_sign_of(magnitude: Vector, x: Vector) -> Vector:
    return magnitude.intrinsic("copysign", x)


def at_most(x: Vector, limit: Lanes) -> Vector:
    """NaN stays NaN."""
    return (x > limit).select(limit, x)


def at_least(x: Vector, limit: Lanes) -> Vector:
    """NaN stays NaN."""
    return (x < limit).select(limit, x)


def clamp(x: Vector, low: float, high: float) -> Vector:
    return at_most(at_least(x, low), high)


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """By Horner's rule. The constant term is the first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def exact_sum(a: Vector, b: Lanes) -> tuple[Vector, Vector]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def exact_product(a: Vector, b: Lanes) -> tuple[Vector, Vector]:
    """The rounded product, and what the rounding lost; without FMA, all but its last bits."""
    product = a * b
    if a.emitter.target.has_fma(a.dtype):
        return product, a.fma(b, -product)
    (a_high, a_low), (b_high, b_low) = split(a), split(a.like(b))
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def split(x: Vector) -> tuple[Vector, Vector]:
    """The upper half of the bits, and the rest. An upper half times either half is exact."""
    lower_bits = format_of(x).fraction_bits // 2 + 1
    high = (bits_of(x) & -(1 << lower_bits)).view(x.dtype)
    return high, x - high


def is_finite(x: Vector) -> Vector:
    return abs(x) < np.inf
