"""Computing only the row that is read: a decoder's last token, or a classifier's first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from glowpy import ops
from glowpy.graph import Dim, Function, Node, Value
from glowpy.graph.types import INTEGERS
from glowpy.ops.axes import matching_axes, replaced
from glowpy.ops.elementwise import Elementwise
from glowpy.ops.layers.blocks import RoundBlocks
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import Broadcast, Reshape, Slice, Transpose
from glowpy.passes.rewrite import Replacement, replace_nodes


@dataclass(frozen=True)
class _Row:
    axis: int
    index: Dim

    def of(self, x: Value) -> Value:
        return ops.narrow(x, self.axis, self.index, 1)


def hoist_slices(function: Function) -> Function:
    """f(x)[i] = f(x[i]), as far back as all the readers of a value want the one row."""
    wanted: dict[Value, set[_Row | None]] = {root: {None} for root in function.roots}
    plans: dict[Node, Sequence[_Row | None]] = {}
    for node in reversed(function.nodes):
        rows: Sequence[_Row | None] | None = None
        row, *others = wanted.get(node.results[0], {None})
        if row and not others and (rows := _rows_needed(node, row)):
            plans[node] = rows
        for x, own in zip(node.operands, rows or _rows_read(node), strict=True):
            wanted.setdefault(x, set()).add(own)
    if not any(isinstance(node.op, MatMul) for node in plans):
        return function

    narrowed: dict[Value, Value] = {}

    def hoist(node: Node, new: Callable[[Value], Value]) -> Replacement:
        if node in plans:
            operands = [
                narrowed[x] if x in narrowed else row.of(new(x)) if row else new(x)
                for x, row in zip(node.operands, plans[node], strict=True)
            ]
            (row,), op = wanted[node.result], node.op
            if row and isinstance(op, Reshape | Broadcast):
                op = replace(op, shape=replaced(op.shape, row.axis, 1))
            narrowed[node.result] = node.with_operands(operands, op).result
        elif isinstance(node.op, Slice):
            return narrowed.get(node.operands[0])
        return None

    return replace_nodes(function, hoist)


def _rows_read(node: Node) -> Sequence[_Row | None]:
    """By a node that computes all of its result. None stands for all of an operand."""
    if isinstance(op := node.op, Slice):
        (x,) = node.operands
        for axis in range(x.rank - 1):
            row = _Row(axis, op.starts[axis])
            if x.shape[axis] != 1 == op.shape[axis] and row.of(x).op == op:
                return [row]
    return [None] * len(node.operands)


def _rows_needed(node: Node, row: _Row) -> Sequence[_Row | None] | None:
    """For one row of the result, if the node can compute that alone."""
    op, is_last = node.op, row.axis == node.results[0].rank - 1
    match op:
        case Elementwise():
            can_fail = op in (ops.divide, ops.fmod) and node.result.dtype in INTEGERS
            return None if can_fail else [row] * len(node.operands)
        case Reduce(_, axes) if row.axis not in axes:
            return [row]
        case RoundBlocks() if not is_last:
            return [row]
        case MatMul() if not is_last:
            return [row, None if row.axis == node.result.rank - 2 else row]
        case Transpose(order):
            return [replace(row, axis=order[row.axis])]
        case Broadcast():
            return [None if node.operands[0].shape[row.axis] == 1 else row]
        case Reshape(shape):
            for old, new in matching_axes(node.operands[0].shape, shape):
                if new == [row.axis] and len(old) == 1:
                    return [replace(row, axis=old[0])]
    return None
