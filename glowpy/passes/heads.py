"""Attention whose heads share their keys and values."""

from glowpy import ops
from glowpy.graph import Value
from glowpy.ops.arrays.shaping import broadcast_to
from glowpy.ops.axes import replaced
from glowpy.ops.linalg import MatMul
from glowpy.ops.views import Reshape, Transpose
from glowpy.passes.constants import compact, uniform_value
from glowpy.passes.rewrite import rule


@rule(MatMul)
def share_repeated_matrices(op: MatMul, a: Value, b: Value) -> Value | None:
    """Where several heads have one key or value, their queries meet it without its being copied."""
    once = _unrepeated(b)
    if once is None:
        return None
    groups, _, depth, columns = once.shape[-4:]
    heads, rows = a.shape[-3:-1]
    queries = a.reshape(*a.shape[:-3], groups, heads // groups, rows, depth)
    shared = broadcast_to(once, (*queries.shape[:-2], depth, columns))
    return op(queries, shared).reshape(*a.shape[:-1], columns)


def _unrepeated(b: Value) -> Value | None:
    """As [..., groups, 1, depth, columns], if `b` has each of those matrices several times."""
    if isinstance(b.op, Reshape):
        (repeated,), source = b.operands, compact(b.operands[0])
        is_merge = repeated.shape[:-4] == b.shape[:-3] and repeated.rank == b.rank + 1 > 3
        is_repeat = is_merge and source.shape == replaced(repeated.shape, b.rank - 2, 1)
        fits = is_repeat and source is not repeated and source.shape[-2:] == b.shape[-2:]
        return source if fits and isinstance(source.shape[-4], int) and 0 not in b.shape else None
    is_flip = b.op == Transpose((*range(b.rank - 2), b.rank - 1, b.rank - 2))
    factor = uniform_value(b.operands[1]) if b.op == ops.multiply else None
    once = _unrepeated(b.operands[0]) if is_flip or factor is not None else None
    if once is None:
        return None
    return ops.moveaxis(once, -1, -2) if is_flip else once * factor
