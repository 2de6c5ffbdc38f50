"""The gradients of views, reductions and scatters."""

from collections.abc import Callable, Sequence

from glowpy.graph import Gradients, Shape, Value, dims
from glowpy.graph.node import attach
from glowpy.ops.arrays.selection import along_axis, put_at
from glowpy.ops.arrays.shaping import broadcast_to, expand_dims, narrow
from glowpy.ops.arrays.statistics import matches
from glowpy.ops.arrays.tiling import positions_along
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import Map, add, equal, full, maximum, multiply, where
from glowpy.ops.indexing import Scatter, take
from glowpy.ops.joining import pad
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import Cumulate, Reduce, cumulate
from glowpy.ops.sources import arange
from glowpy.ops.views import Broadcast, Slice


@attach(Slice)
def slice_gradient(op: Slice, dy: Value, y: Value, x: Value) -> Gradients:
    return [unslice(op, dy, x.shape)]


@attach(Broadcast)
def broadcast_gradient(op: Broadcast, dy: Value, y: Value, x: Value) -> Gradients:
    return [unbroadcast(dy, x.shape)]


@attach(Reduce)
def reduce_gradient(op: Reduce, dy: Value, y: Value, x: Value) -> Gradients:
    def gathered(combine: Map, terms: Sequence[Value]) -> Value:
        return Reduce(combine, op.axes)(*terms)

    return _share_out(op.combine, dy, y, [x], gathered, lambda z: [broadcast_to(z, x.shape)])


@attach(Scatter)
def scatter_gradient(
    op: Scatter, dy: Value, y: Value, x: Value, indices: Value, updates: Value
) -> Gradients:
    if op.combine is None:
        turns = arange(indices.size)
        last_turns = op(full(x.shape[:1], 0), indices, turns)
        stays = equal(take(last_turns, indices), turns).reshape(indices.size, *[1] * (x.rank - 1))
        zeros = full(updates.shape, 0, x.dtype)
        return [op(dy, indices, zeros), None, where(stays, take(dy, indices), 0)]

    def gathered(combine: Map, terms: Sequence[Value]) -> Value:
        return Scatter(combine)(terms[0], indices, terms[1])

    def spread(z: Value) -> list[Value]:
        return [z, take(z, indices)]

    dx, dupdates = _share_out(op.combine, dy, y, [x, updates], gathered, spread)
    return [dx, None, dupdates]


def unslice(op: Slice, dy: Value, shape: Shape) -> Value:
    """Zeros of this shape, but for `dy` where the slice lies."""
    for axis, (start, size, step) in enumerate(zip(op.starts, op.shape, op.steps, strict=True)):
        if step < 0:
            dy, start, step = _reversed(dy, axis), start + (size - 1) * step, -step
        if step > 1:
            gaps = replaced([(0, 0)] * (dy.rank + 1), axis + 1, (0, step - 1))
            dy = pad(expand_dims(dy, axis + 1), gaps).reshape(replaced(dy.shape, axis, size * step))
        dy = pad(dy, replaced([(0, 0)] * dy.rank, axis, (start, shape[axis] - start - size * step)))
    return dy


def unbroadcast(dy: Value, shape: Shape) -> Value:
    """`dy`, summed over the axes on which it is longer than `shape`."""
    axes = [axis for axis, size in enumerate(shape) if size != dy.shape[axis]]
    if not isinstance(dy.op, MatMul) or max(axes, default=0) >= dy.rank - 2:
        return dy.sum(axes, keepdims=True)
    # A sum of products is one deeper product, and a shared weight's needs no buffer for each.
    (a, b), row, column = dy.operands, dy.rank - 2, dy.rank - 1
    kept = [axis for axis in range(row) if axis not in axes]
    depth = dims.product(a.shape[axis] for axis in (*axes, column))
    a = a.transpose(*kept, row, *axes, column).reshape(*shape[:-1], depth)
    b = b.transpose(*kept, *axes, row, column).reshape(*shape[:-2], depth, shape[-1])
    return MatMul()(a, b)


def _share_out(
    combine: Map,
    dy: Value,
    y: Value,
    terms: Sequence[Value],
    gathered: Callable[[Map, Sequence[Value]], Value],
    spread: Callable[[Value], Sequence[Value]],
) -> Sequence[Value]:
    """The gradients of the terms that `y = gathered(combine, terms)` combines.

    `spread` gives each term the element of its operand that it goes into.
    """
    if combine == add:
        return spread(dy)
    if combine == multiply:
        # The product of the others, without dividing by zero.
        zeros = [equal(term, 0).astype(term.dtype) for term in terms]
        factors = [term + zero for term, zero in zip(terms, zeros, strict=True)]
        counts, products = spread(gathered(add, zeros)), spread(dy * gathered(multiply, factors))
        parts = zip(zeros, counts, products, factors, strict=True)
        return [where(equal(count, zero), whole / own, 0) for zero, count, whole, own in parts]
    wins = list(map(matches, terms, spread(y)))
    winners = gathered(add, [win.astype(y.dtype) for win in wins])
    return [where(win, share, 0) for win, share in zip(wins, spread(dy / winners), strict=True)]


@attach(Cumulate)
def cumulate_gradient(op: Cumulate, dy: Value, y: Value, x: Value) -> Gradients:
    axis = op.axis

    def sums_to_end(terms: Value) -> Value:
        return _reversed(cumulate(add, _reversed(terms, axis), axis), axis)

    if op.combine == add:
        return [sums_to_end(dy)]
    if op.combine == multiply:
        is_zero = equal(x, 0)
        is_first_zero = is_zero & equal(cumulate(add, is_zero.astype(int), axis), 1)
        skipping = sums_to_end(dy * op(where(is_first_zero, 1, x)))
        return [where(is_first_zero, skipping, sums_to_end(dy * y) / where(is_zero, 1, x))]
    records = cumulate(maximum, where(matches(x, y), positions_along(x.shape, axis), 0), axis)
    return [put_at(full(x.shape, 0, x.dtype), along_axis(x, records, axis), x.shape, dy, add)]


def _reversed(x: Value, axis: int) -> Value:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
