"""Quantising in fixed point: leaving out needless steps, and doing without floats."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glowpy import ops
from glowpy.graph import Array, Constant, Value
from glowpy.graph.types import BYTES, FLOAT64, INT32
from glowpy.ops.arrays.storage import integer_range
from glowpy.ops.elementwise import Map
from glowpy.ops.layers.fixed_point import multiply_high, rescale, shift_down
from glowpy.ops.layers.quantization import Dequantize, Quantize, centred
from glowpy.ops.views import Transpose
from glowpy.passes.constants import compact, compact_array, uniform_value
from glowpy.passes.rewrite import Shared, rule

# Several terms are added with so many bits below a step of the result.
_FRACTION_BITS = 8
# A bias that joins the sums is rounded to their scale, which must be well below a step.
_COARSEST_BIAS = 2.0**-4
_DEEPEST = 12


@rule(ops.add, ops.bitwise_and, shift_down, multiply_high)
def drop_needless_step(op: Map, x: Value, constant: Value) -> Value | None:
    """x & 0 = 0, x & -1 = x >> 0 = x, and equal numbers are one."""
    array = compact_array(constant)
    if array is None or x.dtype != INT32 or not array.size or array.min() != array.max():
        return None
    number = int(array.min())
    if (op, number) in ((ops.bitwise_and, -1), (shift_down, 0)):
        return x
    if (op, number) == (ops.bitwise_and, 0):
        return ops.full(x.shape, 0, INT32)
    return op(x, number) if array.size > 1 else None


@rule(ops.add)
def join_offsets(op: Map, x: Value, second: Value, *, shared: Shared) -> Value | None:
    """(x + a) + b = x + (a + b), as a bias and a zero point's correction both follow a sum."""
    if x.op != ops.add or x.dtype != INT32 or x in shared or compact_array(second) is None:
        return None
    sums, first = x.operands
    return None if compact_array(first) is None else sums + (compact(first) + compact(second))


@dataclass(frozen=True)
class _Sum:
    """Integers times known factors, and a constant, held within two bounds."""

    terms: tuple[tuple[Value, Array], ...] = ()
    constant: Array | float = 0.0
    low: float = -np.inf
    high: float = np.inf
    error: float = 0.0
    """At most, from bounds that were rounded to the integers."""

    @staticmethod
    def of(x: Value, depth: int = _DEEPEST) -> _Sum | None:
        if (array := compact_array(x)) is not None:
            return _Sum(constant=array.astype(FLOAT64))
        if x.op == Dequantize() and (scale := compact_array(x.operands[1])) is not None:
            return _Sum(((centred(x.operands[0], x.operands[2]), scale.astype(FLOAT64)),))
        if depth == 0 or not isinstance(x.op, Map | Transpose):
            return None
        first, *others = (_Sum.of(operand, depth - 1) for operand in x.operands)
        if first and isinstance(x.op, Transpose):
            return first._transposed(x.op)
        return first._joined(x, others[0]) if first and others and others[0] else None

    def _transposed(self, op: Transpose) -> _Sum:
        def turned(array: Array | float) -> Array:
            return np.transpose(array, op.order if np.ndim(array) else None)

        terms = tuple((op(integers), turned(factor)) for integers, factor in self.terms)
        return replace(self, terms=terms, constant=turned(self.constant))

    def _joined(self, x: Value, other: _Sum) -> _Sum | None:
        bound = uniform_value(x.operands[-1])
        if x.op in (ops.maximum, ops.minimum) and bound is not None:
            choose = max if x.op == ops.maximum else min
            return replace(self, low=choose(self.low, bound), high=choose(self.high, bound))
        left, right = self._unbounded(), other._unbounded()
        if not left or not right:
            return None
        if x.op in (ops.add, ops.subtract):
            right = right.times(1 if x.op == ops.add else -1)
            constant, error = left.constant + right.constant, left.error + right.error
            return _Sum(left.terms + right.terms, constant, error=error)
        if x.op in (ops.multiply, ops.divide) and not right.terms:
            return left.times(right.constant if x.op == ops.multiply else 1 / right.constant)
        return None

    def _unbounded(self) -> _Sum | None:
        """The same, with a single term's integers clipped in place of the sum."""
        if (self.low, self.high) == (-np.inf, np.inf):
            return self
        if len(self.terms) != 1 or not np.all(self.terms[0][1] > 0):
            return None
        ((integers, factor),) = self.terms
        bounds = (np.rint((bound - self.constant) / factor) for bound in (self.low, self.high))
        clipped = ops.clip(
            integers,
            *(ops.as_value(np.asarray(x.clip(*integer_range(INT32)), INT32)) for x in bounds),
        )
        return _Sum(((clipped, factor),), self.constant, error=self.error + factor.max() / 2)

    def times(self, factor: Array | float) -> _Sum:
        terms = tuple((integers, own * factor) for integers, own in self.terms)
        error = self.error * np.max(np.abs(factor))
        return replace(self, terms=terms, constant=self.constant * factor, error=error)


@rule(Quantize)
def quantize_without_floats(op: Quantize, x: Value, scale: Value, zero: Value) -> Value | None:
    """Where the rounding is free to choose, and `x` is a sum of dequantised integers."""
    step, centre = uniform_value(scale), uniform_value(zero)
    if op.rounding != "either" or op.dtype not in BYTES or None in (step, centre):
        return None
    with np.errstate(all="ignore"):
        whole = _Sum.of(x)
        total = _in_integers(whole.times(1 / float(step))) if whole and whole.terms else None
    if not whole or not total or whole.error > _COARSEST_BIAS * step:
        return None
    codes = replace(op, rounding="twice")(total[0], Constant(np.asarray(1 / total[1])), zero)
    bounds = np.rint(np.array([whole.low, whole.high]) / step) + int(centre)
    return ops.clip(codes, *np.clip(bounds, *integer_range(op.dtype)).astype(op.dtype))


def _in_integers(steps: _Sum) -> tuple[Value, Array] | None:
    """An int32 tensor and its positive factors, unless that could overflow."""
    terms = [(x * np.sign(factor).astype(INT32), abs(factor)) for x, factor in steps.terms]
    (first, factor), *others = terms
    bias = np.rint(steps.constant / factor)
    if not others and (factor < _COARSEST_BIAS).all() and (abs(bias) < 2**30).all():
        return first + bias.astype(INT32), factor
    unit, share = 2.0**_FRACTION_BITS, 2.0**30 / (len(terms) + 1)
    constant = np.rint(np.multiply(steps.constant, unit))
    if not all((x < share).all() for x in (abs(constant), *(255 * unit * f for _, f in terms))):
        return None
    total = ops.as_value(np.asarray(constant, INT32))
    for x, factor in terms:
        if (reach := int(min(share / (unit * factor.max()), 2**31))) < 2**31:
            x = ops.clip(x, -reach, reach)  # Far beyond any code.
        total = rescale(x, Constant(np.asarray(factor * unit))) + total
    return total, np.array(1 / unit)
