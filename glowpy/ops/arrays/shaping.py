"""The NumPy-like functions that apply views."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from glowpy.graph import (
    Condition,
    Dim,
    Shape,
    Value,
    dims,
    require,
)
from glowpy.ops.axes import normalize_axes, normalize_axis, replaced
from glowpy.ops.views import Broadcast, Expect, Reshape, Slice, Transpose


def reshape(x: Value, *shape: Dim | Iterable[Dim]) -> Value:
    """As in NumPy: one size may be -1."""
    sizes = _flattened(shape)
    if -1 in sizes:
        require(sizes.count(-1) == 1, f"the shape {list(sizes)} has more than one -1")
        axis = sizes.index(-1)
        sizes = replaced(sizes, axis, dims.floordiv(x.size, dims.product(replaced(sizes, axis))))
    return x if sizes == x.shape else Reshape(sizes)(x)


def transpose(x: Value, *order: int | Iterable[int]) -> Value:
    """As in NumPy: with no order, the axes are reversed."""
    listed = _flattened(order) or range(x.rank)[::-1]
    axes = tuple(normalize_axis(axis, x.rank) for axis in listed)
    return x if axes == tuple(range(x.rank)) else Transpose(axes)(x)


def moveaxis(x: Value, source: int, destination: int) -> Value:
    """`x` with one axis moved, and the others in their order."""
    order = list(range(x.rank))
    moved = order.pop(normalize_axis(source, x.rank))
    order.insert(normalize_axis(destination, x.rank), moved)
    return transpose(x, order)


def expand_dims(x: Value, axis: int | Sequence[int]) -> Value:
    """`x` with new axes of size one, at these places in the result."""
    shape = list(x.shape)
    for at in normalize_axes(axis, x.rank + (len(axis) if isinstance(axis, Sequence) else 1)):
        shape.insert(at, 1)
    return reshape(x, shape)


def squeeze(x: Value, axis: int | Sequence[int]) -> Value:
    """`x` without these axes, whose sizes must be one."""
    dropped = normalize_axes(axis, x.rank)
    x = expect(x, tuple(1 if at in dropped else n for at, n in enumerate(x.shape)))
    return reshape(x, [n for at, n in enumerate(x.shape) if at not in dropped])


def expect(x: Value, shape: Shape) -> Value:
    """`x` as a tensor of this shape, checked at run time if that cannot be proved now."""
    possible = x.rank == len(shape) and not any(
        Condition(a, "==", b).never for a, b in zip(x.shape, shape, strict=True)
    )
    require(possible, f"expected the shape {list(shape)}, not {x.type}")
    return x if x.shape == shape else Expect(shape)(x)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The common shape. A symbolic size is never taken to be a one that stretches."""
    rank = max(map(len, shapes))
    common: list[Dim] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        stretched = [size for size in sizes if size != 1] or [1]
        chosen = next((size for size in stretched if isinstance(size, int)), stretched[0])
        if any(size != chosen and Condition(size, "==", chosen).never for size in stretched):
            require(False, f"cannot broadcast {' with '.join(str(list(s)) for s in shapes)}")
        common.append(chosen)
    return tuple(common)


def broadcast_to(x: Value, shape: Iterable[Dim]) -> Value:
    """`x` repeated to fill `shape`, by NumPy's rules and with no copy."""
    target = _flattened([shape])
    if x.shape == target:
        return x
    require(x.rank <= len(target), f"cannot broadcast {x.type} to {list(target)}")
    x = reshape(x, (1,) * (len(target) - x.rank) + x.shape)
    x = expect(x, tuple(1 if old == 1 else new for old, new in zip(x.shape, target, strict=True)))
    return x if x.shape == target else Broadcast(target)(x)


def narrow(x: Value, axis: int, start: Dim, size: Dim, step: int = 1) -> Value:
    """`size` elements along one axis, which must all be there."""
    axis = normalize_axis(axis, x.rank)
    if (start, size, step) == (0, x.shape[axis], 1):
        return x
    starts, steps = replaced((0,) * x.rank, axis, start), replaced((1,) * x.rank, axis, step)
    return Slice(starts, replaced(x.shape, axis, size), steps)(x)


def slice_axis(x: Value, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Value:
    """Python's `start:stop:step` along one axis: bounds count from the end and are clamped."""
    require(step != 0, "a slice's step cannot be zero")
    extent = x.shape[normalize_axis(axis, x.rank)]
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def position(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        is_negative = -dims.maximum(dims.minimum(bound, 0), -1)
        return dims.minimum(dims.maximum(bound + extent * is_negative, low), high)

    first = position(start, low if step > 0 else high)
    end = position(stop, high if step > 0 else low)
    # A longer step takes the first element alone, as this one does, but could overflow a stride.
    stride = min(abs(step), max(1, dims.upper_bound(extent)))
    size = dims.ceildiv(dims.maximum(end - first if step > 0 else first - end, 0), stride)
    if step > 0 and isinstance(start, dims.Expr) and stop is not None:
        span = stop - start  # The bounds of the clamped ends would forget this.
        size = dims.minimum(size, span) if isinstance(span, int) and span > 0 else size
    return narrow(x, axis, first, size, stride if step > 0 else -stride)


def index(x: Value, key: Any) -> Value:
    """NumPy's basic indexing: integers, slices, None and an ellipsis."""
    items = list(key) if isinstance(key, tuple) else [key]
    skipped = x.rank - sum(item is not None and item is not ... for item in items)
    require(skipped >= 0, f"too many indices for {x.type}")
    axis = 0
    for item in items:
        if item is ...:
            axis += skipped
        elif item is None:
            x, axis = expand_dims(x, axis), axis + 1
        elif isinstance(item, slice):
            step = 1 if item.step is None else item.step
            x, axis = slice_axis(x, axis, item.start, item.stop, step), axis + 1
        else:
            (at,) = _flattened([item])
            require(isinstance(at, int | dims.Expr), "index with ops.take, not with a tensor")
            start = at + x.shape[axis] if dims.upper_bound(at) < 0 else at
            x = squeeze(narrow(x, axis, start, 1), axis)
    return x


def _flattened(arguments: Iterable[Any]) -> tuple[Any, ...]:
    items = (i for group in arguments for i in (group if isinstance(group, Iterable) else [group]))
    return tuple(int(item) if isinstance(item, np.integer) else item for item in items)
