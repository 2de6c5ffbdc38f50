"""Picking and replacing elements by index, on top of `Gather` and `Scatter`.

A negative index counts from the end, and a wild one stops the model as it does in those.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from glowpy.graph import (
    Array,
    Condition,
    Constant,
    Dim,
    Node,
    Shape,
    TensorType,
    Value,
    dims,
    require,
)
from glowpy.graph.composite import Routine
from glowpy.graph.types import BYTES, INT64, INTEGERS
from glowpy.ops.arrays.shaping import broadcast_shapes, broadcast_to, expect, moveaxis, narrow
from glowpy.ops.arrays.tiling import along
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.elementwise import Map, full, maximum, minimum, where
from glowpy.ops.indexing import ArgSort, Gather, Scatter, take
from glowpy.ops.sources import arange
from glowpy.ops.views import Broadcast

_LONG_ROW = 8


def take_constant(x: Value, indices: Array, axis: int) -> Value:
    """`take`, as a view where the indices are evenly stepped and sure to be in range."""
    axis, flat = normalize_axis(axis, x.rank), indices.ravel()
    if flat.size:
        low, high, extent = int(flat.min()), int(flat.max()), x.shape[axis]
        steps = [*set(np.diff(flat).tolist())] or [1]
        in_range = dims.at_most(max(high + 1, -low), extent) and (low < 0) == (high < 0)
        if in_range and len(steps) == 1 and steps != [0]:
            start = int(flat[0]) + (extent if low < 0 else 0)
            taken = narrow(x, axis, start, flat.size, steps[0])
            return taken.reshape(replaced(x.shape, axis, *indices.shape))
    return take(x, Constant(indices), axis)


def take_at(x: Value, coordinates: Sequence[Value | None], frame: Shape) -> Value:
    """`x[coordinates]`, as in NumPy. Each of them broadcasts to `frame`.

    None, for axis `i` of `x`, stands for the position along axis `i` of `frame`.
    """
    count = len(coordinates)
    return take(_as_rows(x, count), _row_numbers(x.shape[:count], coordinates, frame))


def put_at(
    x: Value,
    coordinates: Sequence[Value | None],
    frame: Shape,
    updates: Value,
    combine: Map | None = None,
) -> Value:
    """`x`, with what `take_at` would read replaced by `updates` or combined with them."""
    count = len(coordinates)
    rows = _row_numbers(x.shape[:count], coordinates, frame).reshape(dims.product(frame))
    updates = _as_rows(expect(updates, (*frame, *x.shape[count:])), len(frame))
    return Scatter(combine)(_as_rows(x, count), rows, updates).reshape(x.shape)


def update_slices(x: Value, axis: int, positions: Value, updates: Value) -> Value:
    """`x`, with the slices at these positions along `axis` replaced.

    `positions` broadcasts to the axes of `updates` up to that one. They are checked in a step of
    their own, so the update cannot fail, and may write just these slices into the memory of `x`.
    """
    frame = updates.shape[: axis + 1]
    updates = expect(updates, replaced(x.shape, axis, frame[axis]))
    rows = take(arange(x.shape[axis]), positions)
    for outer in range(axis):
        stride = dims.product(x.shape[outer + 1 : axis + 1])
        rows = rows + along(arange(x.shape[outer]) * stride, outer, axis + 1)
    rows = broadcast_to(rows, frame).reshape(dims.product(frame))
    scatter = Scatter(in_bounds=True)
    return scatter(_as_rows(x, axis + 1), rows, _as_rows(updates, axis + 1)).reshape(x.shape)


def along_axis(x: Value, indices: Value, axis: int) -> list[Value | None]:
    """The coordinates that are `indices` on one axis, and each index's own on the others."""
    require(x.rank == indices.rank, f"indices {indices.type} do not suit {x.type}")
    return list(replaced([None] * x.rank, normalize_axis(axis, x.rank), indices))


@dataclass(frozen=True)
class TakeAlong(Routine):
    """NumPy's `take_along_axis`: on the other axes, the table and the indices broadcast."""

    axis: int
    in_bounds: bool = False
    """Whether the indices are known to lie from zero up to the extent, as bytes must."""

    def result_types(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        x, indices = operands
        require(
            x.rank == indices.rank and indices.dtype in (INT64, *BYTES),
            f"{self} of {x} by {indices}",
        )
        return [x.with_shape(broadcast_shapes(replaced(x.shape, self.axis, 1), indices.shape))]

    def conditions(self, operands: Sequence[TensorType]) -> Iterable[Condition]:
        return ()

    def lower(self, x: Value, indices: Value) -> Value:
        """Whole rows move at once, along the last axes that the indices do not have."""
        (result,) = self.result_types([x.type, indices.type])
        count = max(self.axis, *(at * (size != 1) for at, size in enumerate(indices.shape))) + 1
        zero = full((1,) * count, 0)
        others = [zero if size == 1 else None for size in x.shape[:count]]
        coordinates = replaced(others, self.axis, indices.reshape(indices.shape[:count]))
        return take_at(x, coordinates, result.shape[:count])


def rereads_rows(lookup: Node) -> bool:
    """Whether it reads long rows so often that they should be made contiguous first."""
    assert isinstance(lookup.op, Gather | TakeAlong)
    (table, indices), axis = lookup.operands, lookup.op.axis
    takes_rows = axis < table.rank - 1 and (isinstance(lookup.op, Gather) or indices.shape[-1] == 1)
    read, held = dims.upper_bound(lookup.result.size), dims.upper_bound(table.size)
    return takes_rows and dims.upper_bound(table.shape[-1]) >= _LONG_ROW and 2 * read >= held


def take_along_axis(x: Value, indices: Value, axis: int) -> Value:
    """For each of `indices`, the element of `x` at that place along `axis`."""
    require(x.rank == indices.rank, f"indices {indices.type} do not suit {x.type}")
    require(indices.dtype in INTEGERS, f"indices must be integers, not {indices.dtype}")
    axis, shape = normalize_axis(axis, x.rank), indices.shape
    for other in set(range(x.rank)) - {axis}:
        x = narrow(x, other, 0, shape[other])
    if isinstance(indices.op, Broadcast):
        repeated = indices.operands[0]
        indices = broadcast_to(repeated, replaced(repeated.shape, axis, shape[axis]))
    return TakeAlong(axis)(x, indices.astype(INT64))


def top_k(x: Value, k: Dim, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The first `k` elements in sorted order, and their indices. Equal ones keep their order."""
    order = ArgSort(descending=largest)(moveaxis(x, axis, -1))
    indices = moveaxis(narrow(order, -1, 0, k), -1, axis)
    return take_along_axis(x, indices, axis), indices


def count_at_most(rising: Value, limits: Value) -> Value:
    """For each of `limits`, how many elements of its row of `rising` are at most that.

    It is a binary search along the last axis. The other axes broadcast.
    """
    size, count = rising.shape[-1], full(limits.shape, 0)
    for bit in reversed(range(dims.upper_bound(size).bit_length())):
        more = minimum(count + (1 << bit), size)
        last = TakeAlong(rising.rank - 1)(rising, maximum(more - 1, 0))
        count = where(last <= limits, more, count)
    return count


def _as_rows(x: Value, count: int) -> Value:
    require(count <= x.rank, f"too many indices for {x.type}")
    return x.reshape(dims.product(x.shape[:count]), *x.shape[count:])


def _row_numbers(extents: Shape, coordinates: Sequence[Value | None], frame: Shape) -> Value:
    terms, checks = [], []
    for axis, (extent, index) in enumerate(zip(extents, coordinates, strict=True)):
        if index is None:
            index = along(narrow(arange(extent), 0, 0, frame[axis]), axis, len(frame))
        else:
            require(index.dtype in INTEGERS, f"indices must be integers, not {index.dtype}")
            index = index.astype(INT64)
            if len(extents) > 1:  # the primitive itself wraps and checks a lone coordinate
                index = where(index < 0, index + extent, index)
                checks.append((index >= 0) & (index < extent))
        stride = dims.product(extents[axis + 1 :])
        terms.append(index if stride == 1 else index * stride)
    rows = functools.reduce(operator.add, terms)
    if checks:  # a wild coordinate must not pass for an element of the next row
        rows = where(functools.reduce(operator.and_, checks), rows, dims.product(extents))
    return broadcast_to(rows, frame)
