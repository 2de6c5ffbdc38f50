"""Operators whose results have a size that data decides. Each takes a name for that size."""

from collections.abc import Sequence
from typing import NamedTuple

from glowpy.graph import Dim, Shape, Value, dims
from glowpy.graph.composite import Routine
from glowpy.graph.tracing import measure
from glowpy.graph.types import BOOL, FLOATS, INT32, INT64
from glowpy.ops.arrays.shaping import moveaxis, narrow
from glowpy.ops.axes import normalize_axis
from glowpy.ops.control import loop
from glowpy.ops.elementwise import (
    add,
    as_value,
    clip,
    equal,
    full,
    isnan,
    maximum,
    where,
)
from glowpy.ops.indexing import ArgSort, Scatter, take
from glowpy.ops.joining import concatenate, pad, stack
from glowpy.ops.reductions import cumulate
from glowpy.ops.sources import arange

_TOO_MANY = 2**30


class TruePositions(Routine):
    """How many of a vector's elements are true, and then where they are. The rest is undefined."""

    def lower(self, mask: Value) -> Value:
        size, ones = mask.size, mask.astype(INT64)
        # The false elements all land on one spare slot at the end.
        slots = where(mask, cumulate(add, ones, 0) - 1, size)
        positions = Scatter()(full((size + 1,), 0), slots, arange(size))
        return concatenate([ones.sum(keepdims=True), narrow(positions, 0, 0, size)])


def listed(counted: Value, name: str) -> Value:
    """The elements that follow a vector's first, which says how many they are."""
    return narrow(counted, 0, 1, measure(counted[0], name, dims.upper_bound(counted.size) - 1))


def true_positions(mask: Value, name: str) -> Value:
    """The row-major positions of the true elements."""
    return listed(TruePositions()(mask.reshape(mask.size)), name)


def unravel(positions: Value, shape: Shape) -> list[Value]:
    """For each axis, the coordinates of these row-major positions."""
    # Narrow integers are much quicker to divide.
    is_small = dims.upper_bound(dims.product(shape)) < 2**31
    rest = positions.astype(INT32) if is_small and len(shape) > 1 else positions
    coordinates = []
    for extent in reversed(shape[1:]):
        quotient = rest / dims.maximum(extent, 1)
        coordinates.append(rest - quotient * extent)
        rest = quotient
    return [at.astype(INT64) for at in (rest, *reversed(coordinates))]


def nonzero(x: Value, name: str) -> Value:
    """The coordinates of the elements that are not zero: [rank, count]."""
    positions = true_positions(x.astype(BOOL), name)
    return stack(unravel(positions, x.shape)) if x.rank else full((0, positions.size), 0)


class Unique(NamedTuple):
    """The distinct slices of a tensor, by position."""

    firsts: Value
    """Where each one first occurs."""
    inverse: Value
    """For each slice of the tensor, which of the distinct ones it is."""
    counts: Value


def unique(x: Value, axis: int, name: str, is_sorted: bool = True) -> Unique:
    """In rising order, or else in order of first occurrence. NaNs count as equal."""
    x = moveaxis(x, axis, 0)
    size = x.shape[0]
    rows = x.reshape(size, dims.product(x.shape[1:]))
    order = _lexicographic_order(rows)
    ordered = take(rows, order)
    previous = take(ordered, maximum(arange(size) - 1, 0))
    is_same = equal(ordered, previous)
    if x.dtype in FLOATS:
        is_same |= isnan(ordered) & isnan(previous)
    is_first = ~is_same.min(1) | equal(arange(size), 0)

    starts = true_positions(is_first, name)
    counts = narrow(pad(starts, [(0, 1)], as_value(size)), 0, 1, starts.size) - starts
    groups = cumulate(add, is_first.astype(INT64), 0) - 1
    firsts, inverse = take(order, starts), Scatter()(full((size,), 0), order, groups)
    if is_sorted:
        return Unique(firsts, inverse, counts)
    by_first = ArgSort()(firsts)
    return Unique(
        take(firsts, by_first), take(ArgSort()(by_first), inverse), take(counts, by_first)
    )


def _lexicographic_order(rows: Value) -> Value:
    size, width = rows.shape
    if width == 1:
        return ArgSort()(rows[:, 0])

    def sort_by_column(index: Dim, order: Value) -> list[Value]:
        return [take(order, ArgSort()(take(rows[:, width - 1 - index], order)))]

    return loop(sort_by_column, width, [arange(size)])[0]


def slice_between(
    x: Value, axis: int, start: Value, stop: Value, step: int, name: str, span: int | None = None
) -> Value:
    """`slice_axis`, for bounds that are int64 scalars. `span` is `stop - start`, if known."""
    extent = x.shape[normalize_axis(axis, x.rank)]
    most = dims.upper_bound(extent)
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    first, end = (clip(where(at < 0, at + extent, at), low, high) for at in (start, stop))
    stride = min(abs(step), max(1, most))
    count = (maximum(end - first if step > 0 else first - end, 0) + (stride - 1)) / stride
    longest = min(most, span) if span is not None and span > 0 and step > 0 else most
    size = measure(count, name, -(-longest // stride))
    offset = measure(maximum(first, 0), f"{name}_start", most)
    return narrow(x, axis, offset, size, stride if step > 0 else -stride)


def reshape_to(x: Value, shape: Sequence[Dim | Value], name: str) -> Value:
    """`reshape`, where some sizes are int64 scalars. Any one size may be -1."""
    known = dims.product(n for n in shape if not isinstance(n, Value) and n != -1)
    largest = dims.upper_bound(x.size) // max(1, dims.lower_bound(known))
    # Any one size may take all the elements. Where that multiplies beyond reason, ask for bounds.
    count = sum(isinstance(size, Value) for size in shape)
    most = None if count > 1 and largest**count >= _TOO_MANY else largest
    given = abs(concatenate([as_value(size).reshape(1) for size in shape]).prod())
    remainder = as_value(x.size) / maximum(given, 1)
    return x.reshape(
        measure(where(equal(size, -1), remainder, size), f"{name}_axis{axis}", most)
        if isinstance(size, Value)
        else size
        for axis, size in enumerate(shape)
    )
