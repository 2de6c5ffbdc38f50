"""Reductions and losses."""

from collections.abc import Callable

from glowpy import ops
from glowpy.graph import Value, dims, require
from glowpy.loader.shapes import as_matrix
from glowpy.loaders.caffe2.call import Call
from glowpy.loaders.caffe2.converters.registry import Counts, Weights, converter
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.axes import normalize_axis


def _reduction(operator: str, reduce: Callable[..., Value]) -> None:
    converter(operator)(
        lambda op, x: reduce(x, op.ints("axes", ()) or None, op.flag("keepdims", True))
    )


_reduction("ReduceMax", ops.reduce_max)
_reduction("ReduceMean", ops.reduce_mean)
_reduction("ReduceMin", ops.reduce_min)
_reduction("ReduceProd", ops.reduce_prod)
_reduction("ReduceSum", ops.reduce_sum)


@converter("ReduceBackSum")
def back_sum(op: Call, x: Value, lengths: Counts | None = None) -> Value:
    """With `lengths`, only so many elements of each row count."""
    kept = _kept_axes(op, x)
    rows = as_matrix(x, kept)
    if lengths is not None:
        positions = ops.arange(rows.shape[1]).astype(lengths.dtype)
        rows = ops.where(positions < lengths.reshape(rows.shape[0], 1), rows, 0)
    return rows.sum(1).reshape(x.shape[:kept])


@converter("ReduceBackMean")
def back_mean(op: Call, x: Value, lengths: Counts | None = None) -> Value:
    total = back_sum(op, x, lengths)
    if lengths is None:
        return total / dims.product(x.shape[total.rank :])
    return total / lengths.reshape(total.shape).astype(x.dtype)


def _kept_axes(op: Call, x: Value) -> int:
    count = op.integer("num_reduce_dim", 1)
    require(0 <= count <= x.rank, f"cannot reduce {count} axes of {x.type}")
    return x.rank - count


@converter("LpNorm")
def lp_norm(op: Call, x: Value) -> Value:
    """No root is taken."""
    p = op.integer("p", 2)
    require(p in (1, 2), "its p must be 1 or 2")
    terms = abs(x) if p == 1 else x * x
    return (terms.mean() if op.flag("average") else terms.sum()).reshape(1)


@converter("ArgMin")
def argmin(op: Call, x: Value) -> Value:
    return ops.argmin(x, op.integer("axis", -1), op.flag("keepdims", True))


@converter("TopK")
def top_k(op: Call, x: Value, count: Weights | None = None) -> list[Value]:
    axis = normalize_axis(op.integer("axis", -1), x.rank)
    (k,) = op.sizes("k", count, dims.upper_bound(x.shape[axis]))
    values, indices = ops.top_k(x, k, axis)
    flattened = ops.take_along_axis(ops.arange(x.size).reshape(x.shape), indices, axis)
    return [values, indices, flattened.reshape(indices.size)]


@converter("AveragedLoss")
def averaged_loss(op: Call, x: Value) -> Value:
    return x.mean()


@converter("SigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(op: Call, logits: Value, targets: Value) -> Value:
    op.refuse("log_D_trick", "unjoined_lr_loss")
    losses = ops.Softplus()(logits) - logits * expect(targets, logits.shape)
    return losses.mean(-1) if losses.rank else losses
