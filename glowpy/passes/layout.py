"""Layout, by sinking transposes.

Convolutions and pools lower to channels-last primitives between two transposes. Moving the second
one down, past whatever does not care about the order of axes, brings it to the next layer's first,
and the two cancel. A transpose that is left over is still only a view.
"""

from collections.abc import Sequence
from dataclasses import replace

from glowpy.graph import Node, Placeholder, Value
from glowpy.ops.arrays.selection import TakeAlong, rereads_rows
from glowpy.ops.axes import matching_axes, replaced
from glowpy.ops.elementwise import Elementwise
from glowpy.ops.indexing import Gather
from glowpy.ops.joining import Concat
from glowpy.ops.reductions import Cumulate, Reduce
from glowpy.ops.views import Broadcast, Reshape, Slice, Transpose
from glowpy.passes.constants import compact
from glowpy.passes.rewrite import rule


def _common_transpose(operands: Sequence[Value]) -> Transpose | None:
    """The transpose to sink, unless that would put a new one on a computed operand."""
    computed = [x for x in operands if x.node and not isinstance(x.op, Broadcast)]
    transposes = [x.op for x in computed if isinstance(x.op, Transpose)]
    if not transposes or len(transposes) < len(computed):
        return None
    # Between inputs alone a transpose would only change sides, for ever.
    has_input = any(isinstance(x, Placeholder) for x in operands)
    if has_input and not any(x.operands[0].node for x in computed):
        return None
    # Where an axis of size one goes makes no difference to memory.
    long_axes = [
        axis for axis in range(operands[0].rank) if any(x.shape[axis] != 1 for x in operands)
    ]
    orders = {tuple(sorted(long_axes, key=op.order.__getitem__)) for op in transposes}
    return transposes[0] if len(orders) == 1 else None


@rule(Elementwise)
def sink_through_elementwise(op: Elementwise, *operands: Value) -> Value | None:
    """f(T(a), T(b)) = T(f(a, b))"""
    transpose = _common_transpose(operands)
    return transpose(op(*map(transpose.inverse, operands))) if transpose else None


@rule(Concat)
def sink_through_concat(op: Concat, *parts: Value) -> Value | None:
    transpose = _common_transpose(parts)
    if transpose is None:
        return None
    return transpose(Concat(transpose.order[op.axis])(*map(transpose.inverse, parts)))


@rule(Reduce)
def sink_through_reduce(op: Reduce, x: Value) -> Value | None:
    if not isinstance(x.op, Transpose):
        return None
    axes = tuple(sorted(x.op.order[axis] for axis in op.axes))
    return x.op(Reduce(op.combine, axes)(x.operands[0]))


@rule(Cumulate)
def sink_through_cumulate(op: Cumulate, x: Value) -> Value | None:
    if not isinstance(x.op, Transpose):
        return None
    return x.op(replace(op, axis=x.op.order[op.axis])(x.operands[0]))


@rule(Gather, TakeAlong)
def sink_through_lookup(op: Gather | TakeAlong, x: Value, indices: Value) -> Value | None:
    """Unless the table is better copied, so that its rows are contiguous."""
    if not isinstance(x.op, Transpose):
        return None
    long_axes = [at for at, size in zip(x.op.order, x.shape, strict=True) if size != 1]
    scatters_rows = x.op.order[op.axis] == max(long_axes, default=0)
    if long_axes == sorted(long_axes) or (scatters_rows and rereads_rows(Node(op, (x, indices)))):
        return None
    axis, (source,) = x.op.order[op.axis], x.operands
    if isinstance(op, TakeAlong):
        return x.op(replace(op, axis=axis)(source, x.op.inverse(indices)))
    shifted = [at + (indices.rank - 1) * (at > axis) for at in x.op.order]
    order = replaced(shifted, op.axis, *range(axis, axis + indices.rank))
    return Gather(axis)(source, indices).transpose(order)


@rule(Slice)
def sink_through_slice(op: Slice, x: Value) -> Value | None:
    if not isinstance(x.op, Transpose):
        return None
    permute = x.op.inverse.permute
    return x.op(Slice(permute(op.starts), permute(op.shape), permute(op.steps))(x.operands[0]))


@rule(Reshape)
def sink_through_reshape(op: Reshape, x: Value) -> Value | None:
    """Reshape the runs of axes in the order in which they lie in memory, and transpose after."""
    source = compact(x)
    if not isinstance(source.op, Transpose) or 0 in x.shape:
        return None
    # An axis that is only repeated, as in upsampling, goes with the run that it joins.
    order = [at if size != 1 else 0 for at, size in zip(source.op.order, source.shape, strict=True)]
    runs = matching_axes(x.shape, op.shape)
    by_memory = sorted(runs, key=lambda run: max((order[axis] for axis in run[0]), default=0))
    if by_memory == runs:
        return None
    before = _filling_long_axes(x.rank, [axis for old_axes, _ in by_memory for axis in old_axes])
    after = _filling_long_axes(len(op.shape), [axis for _, new in by_memory for axis in new])
    return after.inverse(Reshape(after.permute(op.shape))(before(x)))


def _filling_long_axes(rank: int, axes: list[int]) -> Transpose:
    """The transpose that puts `axes` in this order and leaves the others where they are."""
    moves = dict(zip(sorted(axes), axes, strict=True))
    return Transpose(tuple(moves.get(axis, axis) for axis in range(rank)))


RULES = (
    sink_through_elementwise,
    sink_through_concat,
    sink_through_reduce,
    sink_through_cumulate,
    sink_through_lookup,
    sink_through_slice,
    sink_through_reshape,
)
