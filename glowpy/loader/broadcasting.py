"""Broadcasting a size that is one only at run time. The operators themselves never do."""

import functools
from collections.abc import Sequence
from contextlib import suppress

from glowpy import ops
from glowpy.graph import Constant, Dim, Shape, Value, dims
from glowpy.graph.tracing import findings
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import Elementwise
from glowpy.ops.linalg import MatMul
from glowpy.ops.views import Reshape
from glowpy.passes.constants import compact
from glowpy.support.limits import LimitError


def stretched(*operands: Value, spare: int = 0) -> list[Value]:
    """The operands with one size on each axis but the last `spare`, or else a fixed one."""
    values = list(operands)
    for axis in range(-max(x.rank for x in values), -spare):
        owners = [x for x in values if x.rank >= -axis and x.shape[axis] != 1]
        sizes = list(dict.fromkeys(x.shape[axis] for x in owners))
        if len(sizes) < 2:
            continue
        rigid = [x.shape[axis] for x in owners if _is_rigid(x, axis, owners)]
        fixed = (size for size in rigid if isinstance(size, int))
        common = next(fixed, rigid[0]) if rigid else functools.reduce(_common, sizes)
        findings().broadcasts += [(sizes[0], size) for size in sizes[1:]]
        values = [
            _stretch(x, axis, common) if x in owners and x.shape[axis] not in rigid else x
            for x in values
        ]
    return values


def stretched_to(x: Value, shape: Shape) -> Value:
    """`ops.broadcast_to`, for such sizes too."""
    for axis in range(-min(x.rank, len(shape)), 0):
        if _may_stretch(x.shape[axis], shape[axis]):
            findings().broadcasts.append((shape[axis], x.shape[axis]))
            x = _stretch(x, axis, shape[axis])
    return ops.broadcast_to(x, shape)


def _is_rigid(x: Value, axis: int, owners: Sequence[Value]) -> bool:
    if not any(_may_stretch(x.shape[axis], other.shape[axis]) for other in owners):
        return True
    # A copy of attention's scores would cost every run its fusion, only to suit a longer mask.
    return axis >= -2 and x.rank > 2 and _is_scores(x)


def _is_scores(x: Value) -> bool:
    while isinstance(x.op, Elementwise | Reshape):
        x = x.operands[0]
    return isinstance(x.op, MatMul) and not any(
        isinstance(compact(y), Constant) for y in x.operands
    )


def _may_stretch(size: Dim, other: Dim) -> bool:
    """Whether `size` can be one while `other` is not."""
    if isinstance(size, int) or size == other or other == 1 or dims.lower_bound(size) > 1:
        return False
    with suppress(LimitError):
        return dims.upper_bound(_is_not_one(other) - _is_not_one(size)) > 0
    return True


def _is_not_one(size: Dim) -> Dim:
    return dims.minimum(dims.maximum(size - 1, 1 - size), 1)


def _common(a: Dim, b: Dim) -> Dim:
    return dims.maximum(a, b) * dims.minimum(dims.minimum(a, b), 1)


def _stretch(x: Value, axis: int, size: Dim) -> Value:
    axis += x.rank
    if x.shape[axis] == size:
        return x
    step = _is_not_one(x.shape[axis])
    x = expect(x, replaced(x.shape, axis, dims.maximum(size * step, 1 - step)))
    return ops.take(x, ops.arange(size) * step, axis)
