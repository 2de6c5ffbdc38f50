"""Functions of one variable that are composed from the element-wise primitives.

Each formula is chosen so that nothing cancels near zero and nothing overflows early. A branch
that is not taken stays finite too, or its gradient of zero would turn into NaN.
"""

import math

from glowpy.graph import Composite, Gradients, Value
from glowpy.ops.elementwise import (
    arctan,
    cos,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    sin,
    sqrt,
    where,
)
from glowpy.ops.precision import widening

# Beyond this, one added to a square is lost even in float64.
_HUGE = 2.0**28


class StopGradient(Composite):
    """The operand, which differentiation takes for a constant."""

    def lower(self, x: Value) -> Value:
        return x

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        return [None]


def stop_gradient(x: Value) -> Value:
    """`x`, which differentiation takes for a constant."""
    return StopGradient()(x)


def sign(x: Value) -> Value:
    """-1, 0 or 1. A NaN stays."""
    return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, stop_gradient(x)))


@widening
def tan(x: Value) -> Value:
    """The tangent."""
    return sin(x) / cos(x)


@widening
def arcsin(x: Value) -> Value:
    """The inverse sine, in -pi/2..pi/2."""
    return arctan(x / sqrt((1 - x) * (1 + x)))


@widening
def arccos(x: Value) -> Value:
    """The inverse cosine, in 0..pi."""
    return 2 * arctan(sqrt((1 - x) / (1 + x)))


@widening
def sinh(x: Value) -> Value:
    """The hyperbolic sine."""
    size = _odd(x, x)
    grown = expm1(minimum(size, 21))
    moderate = (grown + grown / (grown + 1)) * 0.5
    return _odd(x, where(size > 20, _half_exp(size), moderate))


@widening
def cosh(x: Value) -> Value:
    """The hyperbolic cosine."""
    half = _half_exp(abs(x))
    return half + 0.25 / half


@widening
def arcsinh(x: Value) -> Value:
    """The inverse hyperbolic sine."""
    size = _odd(x, x)
    small, large = minimum(size, 2 * _HUGE), maximum(size, 1)
    moderate = log1p(small + small * small / (1 + sqrt(1 + small * small)))
    return _odd(x, where(size > _HUGE, log(large) + math.log(2), moderate))


@widening
def arccosh(x: Value) -> Value:
    """The inverse hyperbolic cosine."""
    moderate = log1p((x - 1) + sqrt(x - 1) * sqrt(x + 1))
    return where(x > _HUGE, log(x) + math.log(2), moderate)


@widening
def arctanh(x: Value) -> Value:
    """The inverse hyperbolic tangent."""
    return (log1p(x) - log1p(-x)) * 0.5


def _half_exp(x: Value) -> Value:
    root = exp(x * 0.5)
    return root * 0.5 * root


def _odd(x: Value, at_magnitude: Value) -> Value:
    return where(x < 0, -at_magnitude, at_magnitude)
