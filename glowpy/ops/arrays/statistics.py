"""Reductions that are composed from the primitive ones."""

import math

from glowpy.graph import Value, dims
from glowpy.graph.types import FLOATS, INT32, INT64
from glowpy.ops.arrays.shaping import squeeze
from glowpy.ops.arrays.tiling import positions_along
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.elementwise import equal, exp, isnan, log, log1p, maximum, where
from glowpy.ops.joining import pad
from glowpy.ops.precision import widening
from glowpy.ops.reductions import Axes


def argmax(x: Value, axis: int, keepdims: bool = False, last: bool = False) -> Value:
    """Where the first greatest element is, or the last. As in NumPy, a NaN wins."""
    return _position_of(x.max(axis, keepdims=True), x, axis, keepdims, last)


def argmin(x: Value, axis: int, keepdims: bool = False, last: bool = False) -> Value:
    """Where the first least element is, or the last. As in NumPy, a NaN wins."""
    return _position_of(x.min(axis, keepdims=True), x, axis, keepdims, last)


def matches(x: Value, extreme: Value) -> Value:
    """Which elements are the maximum or minimum `extreme`, which is NaN if any of them is."""
    return equal(x, extreme) | isnan(x) if x.dtype in FLOATS else equal(x, extreme)


@widening
def logsumexp(x: Value, axis: Axes = None) -> Value:
    """The axes keep a size of one."""
    peak = x.max(axis, keepdims=True)
    shift = where(abs(peak) < math.inf, peak, 0)  # infinity minus itself would be NaN
    return log(exp(x - shift).sum(axis, keepdims=True)) + shift


@widening
def logcumsumexp(x: Value, axis: int) -> Value:
    """The logarithm of the running sum of exponentials, whatever their range.

    No one shift suits every prefix, so each round merges pairs of runs, doubling their length.
    """
    axis = normalize_axis(axis, x.rank)
    for level in range(max(dims.upper_bound(x.shape[axis]) - 1, 0).bit_length()):
        shift = dims.minimum(1 << level, x.shape[axis])
        earlier = pad(x, replaced([(0, 0)] * x.rank, axis, (shift, -shift)), -math.inf)
        gap = where(equal(x, earlier), 0, -abs(x - earlier))  # equal infinities have no difference
        x = maximum(x, earlier) + log1p(exp(gap))
    return x


def _position_of(extreme: Value, x: Value, axis: int, keepdims: bool, last: bool) -> Value:
    # Narrow positions go in step with the elements, twice as many to a vector.
    dtype = INT32 if dims.upper_bound(x.shape[axis]) < 2**31 else INT64
    found, positions = matches(x, extreme), positions_along(x.shape, axis).astype(dtype)
    if last:
        chosen = where(found, positions, 0).max(axis, keepdims=True)
    else:
        chosen = where(found, positions, x.shape[axis]).min(axis, keepdims=True)
    return chosen.astype(INT64) if keepdims else squeeze(chosen.astype(INT64), axis)
