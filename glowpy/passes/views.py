"""Rules that shorten chains of views, and move every broadcast to the end of its chain."""

from glowpy.graph import Dim, Value, dims
from glowpy.ops.arrays.shaping import broadcast_shapes, broadcast_to
from glowpy.ops.axes import matching_axes, replaced
from glowpy.ops.elementwise import Elementwise
from glowpy.ops.joining import Concat
from glowpy.ops.views import Broadcast, Expect, Reshape, Slice, Transpose
from glowpy.passes.constants import compact
from glowpy.passes.rewrite import rule


@rule(Reshape, Broadcast, Expect)
def drop_or_merge_shape_change(op: Reshape | Broadcast | Expect, x: Value) -> Value | None:
    """f(x) = x if the shape stays, and f(f(x)) = f(x)."""
    if op.shape == x.shape:
        return x
    return op(x.operands[0]) if type(x.op) is type(op) else None


@rule(Transpose)
def drop_or_merge_transpose(op: Transpose, x: Value) -> Value | None:
    if op.order == tuple(range(x.rank)):
        return x
    if isinstance(x.op, Transpose):
        return Transpose(op.permute(x.op.order))(x.operands[0])
    return None


@rule(Slice)
def drop_or_merge_slice(op: Slice, x: Value) -> Value | None:
    if op == Slice((0,) * x.rank, x.shape, (1,) * x.rank):
        return x
    if not isinstance(x.op, Slice):
        return None
    axes = list(zip(x.op.starts, x.op.steps, op.starts, op.steps, strict=True))
    starts = tuple(first + start * stride for first, stride, start, _ in axes)
    steps = tuple(stride * step for _, stride, _, step in axes)
    return Slice(starts, op.shape, steps)(x.operands[0])


@rule(Slice)
def slice_one_part(op: Slice, x: Value) -> Value | None:
    """concat(a, b)[i:j] = b[i - len(a):j - len(a)], if that lies wholly in b."""
    if not isinstance(x.op, Concat):
        return None
    axis = x.op.axis
    start, reach = op.starts[axis], (op.shape[axis] - 1) * op.steps[axis]
    for part in x.operands:
        ends = start, start + reach
        if all(dims.at_most(0, end) and dims.at_most(end + 1, part.shape[axis]) for end in ends):
            return Slice(replaced(op.starts, axis, start), op.shape, op.steps)(part)
        start -= part.shape[axis]
    return None


@rule(Transpose)
def transpose_before_broadcast(op: Transpose, x: Value) -> Value | None:
    if not isinstance(x.op, Broadcast):
        return None
    return Broadcast(op.permute(x.shape))(op(compact(x)))


@rule(Slice)
def slice_before_broadcast(op: Slice, x: Value) -> Value | None:
    if not isinstance(x.op, Broadcast):
        return None
    kept = [size != 1 for size in compact(x).shape]
    starts = tuple(start if keep else 0 for start, keep in zip(op.starts, kept, strict=True))
    shape = tuple(size if keep else 1 for size, keep in zip(op.shape, kept, strict=True))
    return Broadcast(op.shape)(Slice(starts, shape, op.steps)(compact(x)))


@rule(Reshape)
def reshape_before_broadcast(op: Reshape, x: Value) -> Value | None:
    """Valid unless a repeated axis merges with one that is not."""
    if not isinstance(x.op, Broadcast) or 0 in x.shape:
        return None
    source = compact(x)
    shape: list[Dim] = list(op.shape)
    for old_axes, new_axes in matching_axes(x.shape, op.shape):
        repeated = {source.shape[axis] == 1 for axis in old_axes}
        if len(repeated) > 1:
            return None
        for axis in new_axes if repeated != {False} else ():
            shape[axis] = 1
    return Broadcast(op.shape)(source.reshape(shape))


@rule(Elementwise)
def compute_before_broadcast(op: Elementwise, *operands: Value) -> Value | None:
    """f(broadcast(a), broadcast(b)) = broadcast(f(a, b)): the same, on fewer elements."""
    shape = broadcast_shapes(*(compact(x).shape for x in operands))
    if shape == operands[0].shape:
        return None
    return Broadcast(operands[0].shape)(op(*(broadcast_to(compact(x), shape) for x in operands)))


RULES = (
    drop_or_merge_shape_change,
    drop_or_merge_transpose,
    drop_or_merge_slice,
    slice_one_part,
    transpose_before_broadcast,
    slice_before_broadcast,
    reshape_before_broadcast,
    compute_before_broadcast,
)
