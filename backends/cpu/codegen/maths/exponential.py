"""exp, and the functions that share its reduction of x to n log(2) + r."""

import math

from llvmlite import ir

from glowpy.backends.cpu.codegen.emitter import I32
from glowpy.backends.cpu.codegen.maths.coefficients import EXP, EXPM1, LOG_OF_2
from glowpy.backends.cpu.codegen.maths.floats import (
    at_least,
    at_most,
    bits_of,
    clamp,
    exact_sum,
    format_of,
    is_signed,
    polynomial,
)
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.graph.types import FLOAT32

_LOG_2 = math.log(2)


def exp(x: Vector, tail: Vector | None = None, may_be_positive: bool = True) -> Vector:
    """exp(x + tail), where the tail is what x was too short to hold.

    Far below the range, as in masked attention, the result is zero by a mask or a zero factor and
    not by an underflow, which is slow on many CPUs.
    """
    format = format_of(x)
    depth = format.fraction_bits + 1
    low, high = -(format.bias + depth) * _LOG_2, (format.bias + 1.25) * _LOG_2
    scales_at_once = x.emitter.target.has_masks and x.dtype == FLOAT32 and x.lanes >= 16
    x = x if scales_at_once else at_least(x, low)
    x = at_most(x, high) if may_be_positive else x
    n, field = _nearest_integer(x, 1 / _LOG_2, offset=2 * format.bias)
    if tail is None:
        # Without FMA there are more roundings, and expm1's extra term makes up for them.
        rest = EXP[x.dtype] if x.emitter.target.has_fma(x.dtype) else (1, *EXPM1[x.dtype])
        near_one = polynomial(_remainder(x, n), (1, *rest))
    else:
        near_one = _careful_exp_of_remainder(x, tail, n)
    if scales_at_once:
        parts = (vector.parts(16) for vector in (near_one, n, ~(x < low)))
        return Vector.joined(list(map(_scaled_by_avx512, *parts)))
    # 2**n may be out of range, so it comes in two factors. At `low` the first is zero.
    second = x.like(2.0**-depth)
    second = is_signed(x).select(second, 2) if may_be_positive else second
    first = (field - bits_of(second)).view(x.dtype)
    return near_one * first * second


def expm1(x: Vector) -> Vector:
    format = format_of(x)
    bounded = clamp(x, -_saturation(x), (format.bias + 1.25) * _LOG_2)
    # Half of the result is worked out, since 2**n alone may overflow.
    n, field = _nearest_integer(bounded, 1 / _LOG_2, offset=format.bias - 1)
    r, half_scale = _remainder(bounded, n), field.view(x.dtype)
    small = (r * r).fma(polynomial(r, EXPM1[x.dtype]), r)
    result = half_scale.fma(small, half_scale - 0.5) * 2
    return (abs(x) < 2.0 ** -(format.fraction_bits + 1)).select(x, result)


def tanh(x: Vector) -> Vector:
    """As t / (t + 2), where t = expm1(2 x)."""
    limit = _saturation(x) / 2
    x = clamp(x, -limit, limit)
    n, field = _nearest_integer(x, 2 / _LOG_2, offset=format_of(x).bias)
    # The error in r grows with n, but tanh flattens faster, so log(2) needs no second part.
    half_r, scale = n.fma(-_LOG_2 / 2, x), field.view(x.dtype)
    doubled = [c * 2 ** (k + 1) for k, c in enumerate((1, *EXPM1[x.dtype]))]
    # Subtracting 1 - scale, and not adding scale - 1, keeps the sign of a zero.
    t = scale.fma(half_r * polynomial(half_r, doubled), -(1 - scale))
    return t / (t + 2)


def _saturation(x: Vector) -> float:
    """A size beyond which exp(-size) is lost in a sum with 1."""
    return (format_of(x).fraction_bits + 4) * _LOG_2


def _nearest_integer(x: Vector, factor: float, offset: int) -> tuple[Vector, Vector]:
    """n = rint(x * factor), and bits with n + offset in the place of an exponent."""
    format = format_of(x)
    shifted = x.fma(factor, format.rounder + offset)
    return shifted - (format.rounder + offset), bits_of(shifted) << format.fraction_bits


def _remainder(x: Vector, n: Vector) -> Vector:
    for part in LOG_OF_2[x.dtype]:
        x = n.fma(-part, x)
    return x


def _careful_exp_of_remainder(x: Vector, tail: Vector, n: Vector) -> Vector:
    """Within less than an ulp, so that a power which a float can hold comes out exactly."""
    high, low = LOG_OF_2[x.dtype]
    r, tail = exact_sum(n.fma(-high, x), n.fma(-low, tail))
    return 1 + (r + (r * r).fma(polynomial(r, EXPM1[x.dtype]), tail))


def _scaled_by_avx512(x: Vector, n: Vector, where: Vector) -> Vector:
    """x * 2**n in the chosen lanes, and zero in the others."""
    e, current_rounding = x.emitter, I32(4)
    mask = e.builder.bitcast(where.value, ir.IntType(x.lanes))
    operands = x.value, n.value, x.like(0).value, mask, current_rounding
    return Vector(e, e.call("llvm.x86.avx512.mask.scalef.ps.512", x.value.type, *operands), x.dtype)
