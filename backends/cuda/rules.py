"""Rewrites that suit a GPU's kernels."""

from glowpy import ops
from glowpy.backends.cuda.kernels.indexing import SortedScatter
from glowpy.graph import Value, dims
from glowpy.ops.indexing import ArgSort, Scatter
from glowpy.passes import rule

# Up to so many indices, each element can afford to try them all.
_FEW_INDICES = 32


@rule(Scatter)
def sort_scatter(op: Scatter, x: Value, indices: Value, updates: Value) -> Value | None:
    """The sort is stable, so the updates of one row stay in their order."""
    if isinstance(op, SortedScatter) or dims.upper_bound(indices.size) <= _FEW_INDICES:
        return None
    from_end = indices + x.shape[0]
    rows = ops.where((indices < 0) & (from_end >= 0), from_end, indices)
    order = ArgSort()(rows)
    return SortedScatter(op.combine, op.in_bounds)(
        x, ops.take(rows, order), ops.take(updates, order)
    )


RULES = (sort_scatter,)
