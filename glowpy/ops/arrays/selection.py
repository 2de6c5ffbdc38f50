"""Picking and replacing elements by index, on top of `Gather` and `Scatter`.

A negative index counts from the end, and a wild one stops the model as it does in those.
"""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from glowpy.graph import Array, Constant, Dim, Shape, Value, dims, require
from glowpy.graph.types import INT64, INTEGERS
from glowpy.ops.arrays.shaping import broadcast_to, expect, moveaxis, narrow
from glowpy.ops.arrays.tiling import along
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.elementwise import Map, where
from glowpy.ops.indexing import ArgSort, Scatter, take
from glowpy.ops.sources import arange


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


def take_along_axis(x: Value, indices: Value, axis: int) -> Value:
    """For each of `indices`, the element of `x` at that place along `axis`."""
    return take_at(x, along_axis(x, indices, axis), indices.shape)


def top_k(x: Value, k: Dim, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The first `k` elements in sorted order, and their indices. Equal ones keep their order."""
    order = ArgSort(descending=largest)(moveaxis(x, axis, -1))
    indices = moveaxis(narrow(order, -1, 0, k), -1, axis)
    return take_along_axis(x, indices, axis), indices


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
