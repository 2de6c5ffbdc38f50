"""Tensors that repeat the elements of another."""

from collections.abc import Sequence

from glowpy.graph import Dim, Shape, Value, dims, require
from glowpy.ops.arrays.shaping import broadcast_to, narrow
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.elementwise import minimum
from glowpy.ops.indexing import take
from glowpy.ops.joining import concatenate, pad
from glowpy.ops.sources import arange


def along(vector: Value, axis: int, rank: int) -> Value:
    """`vector`, shaped to broadcast along one axis of a tensor of this rank."""
    return vector.reshape(replaced((1,) * rank, normalize_axis(axis, rank), vector.size))


def positions_along(shape: Shape, axis: int) -> Value:
    """Each element's index on one axis, shaped to broadcast to `shape`."""
    return along(arange(shape[normalize_axis(axis, len(shape))]), axis, len(shape))


def tile(x: Value, counts: Sequence[Dim]) -> Value:
    """Each whole axis, so many times over."""
    require(len(counts) == x.rank, f"{len(counts)} counts do not suit {x.type}")
    return _stretch(x, [(1, n) for n in x.shape], list(zip(counts, x.shape, strict=True)))


def repeat(x: Value, counts: Sequence[Dim]) -> Value:
    """Each element, so many times over along each axis."""
    require(len(counts) == x.rank, f"{len(counts)} counts do not suit {x.type}")
    return _stretch(x, [(n, 1) for n in x.shape], list(zip(x.shape, counts, strict=True)))


def extend(x: Value, pads: Sequence[tuple[Dim, Dim]], mode: str) -> Value:
    """`pad` with elements of `x`, by NumPy's mode "edge", "reflect" or "wrap"."""
    x = pad(x, [(dims.minimum(before, 0), dims.minimum(after, 0)) for before, after in pads])
    for axis, amounts in enumerate(pads):
        before, after = (dims.maximum(amount, 0) for amount in amounts)
        if (before, after) != (0, 0):
            require(x.shape[axis] != 0, f"cannot extend the empty axis {axis} of {x.type}")
            head = _border(x, axis, -before, before, mode)
            tail = _border(x, axis, x.shape[axis], after, mode)
            x = concatenate([part for part in (head, x, tail) if part.shape[axis] != 0], axis)
    return x


def _border(x: Value, axis: int, start: Dim, size: Dim, mode: str) -> Value:
    """`size` positions from `start`, all off one end of the axis. It is a view if it can be."""
    extent = x.shape[axis]
    is_tail = start == extent
    if mode == "edge":
        edge = narrow(x, axis, extent - 1 if is_tail else 0, 1)
        return broadcast_to(edge, replaced(x.shape, axis, size))
    if mode == "wrap" and dims.at_most(size, extent):
        return narrow(x, axis, 0 if is_tail else extent - size, size)
    if mode == "reflect" and dims.at_most(size + 1, extent):
        return narrow(x, axis, extent - 2 if is_tail else size, size, -1)
    period = extent if mode == "wrap" else 2 * extent - 2
    phase = (arange(size) + start) % dims.maximum(period, 1)
    return take(x, phase if mode == "wrap" else minimum(phase, period - phase), axis)


def _stretch(x: Value, old: Sequence[tuple[Dim, Dim]], new: Sequence[tuple[Dim, Dim]]) -> Value:
    """Split each axis into the pair `old`, broadcast that to `new`, and merge it again."""
    needed = [
        (a, b)
        for pairs in zip(old, new, strict=True)
        for a, b in zip(*pairs, strict=True)
        if b != 1
    ]
    stretched = broadcast_to(x.reshape([a for a, _ in needed]), [b for _, b in needed])
    return stretched.reshape([a * b for a, b in new])
