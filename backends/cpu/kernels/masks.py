"""What attention need not compute: the last keys, where a mask hides them from all of its queries.

The mask is read when running, so it may be causal, padding or any other.
"""

from __future__ import annotations

import numpy as np

from glowpy import ops
from glowpy.backends.cpu.codegen.elementwise import Expression, is_less_its_maximum
from glowpy.backends.cpu.codegen.emitter import Counter, Span
from glowpy.backends.cpu.codegen.index import Index, Truth, choose, equals, greatest, least, negated
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.backends.cpu.kernels.base import CpuKernel
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.loops import Loops
from glowpy.backends.cpu.kernels.products import Gemm
from glowpy.backends.cpu.kernels.streaming import Streamed
from glowpy.backends.cpu.kernels.tensor import Tensor
from glowpy.graph import Constant, Function, Value
from glowpy.graph.types import FLOAT32
from glowpy.ops.arrays.shaping import broadcast_to
from glowpy.ops.elementwise import Cast, Where
from glowpy.ops.reductions import Reduce
from glowpy.passes import Fused
from glowpy.passes.constants import compact, uniform_value

# Exporters hide a key by minus infinity or by the least float. No real score comes near either.
_HIDDEN = -(2.0**100)


def is_masked_attention(scores: CpuKernel, softmax: CpuKernel, mixing: CpuKernel) -> bool:
    """Each must have the result of the one before as its first operand."""
    if not (isinstance(scores, Gemm) and isinstance(softmax, Loops) and isinstance(mixing, Gemm)):
        return False
    is_plain = mixing.packing.depth == scores.groups == mixing.groups == 1
    return is_plain and _is_softmax(softmax.group) and _mask_of(scores.group) is not None


def _is_softmax(group: Fused) -> bool:
    """Whether a hidden score gives a zero, and changes nothing else."""
    scores = group.body.inputs[0]
    if group.rows != (scores.shape, (scores.rank - 1,)):
        return False
    vanishing: set[Value] = set()
    for node in group.body.nodes:
        op, first = node.op, node.operands[0]
        is_zero = [x in vanishing or uniform_value(x) == 0 for x in node.operands]
        if isinstance(op, Reduce):
            is_peak = op.combine == ops.maximum and first is scores
            if not is_peak and not (op.combine == ops.add and first in vanishing):
                return False
        elif (
            (op == ops.exp and is_less_its_maximum(first) and first.operands[0] is scores)
            or (op == ops.multiply and any(is_zero) and not _reads_scores(node.operands, vanishing))
            or (op == ops.divide and is_zero[0] and not _reads_scores(node.operands, vanishing))
            or (isinstance(op, Cast) and is_zero[0])
            or (isinstance(op, Where) and all(is_zero[1:]))
        ):
            vanishing.add(node.result)
    return group.body.results[0] in vanishing


def _reads_scores(operands: tuple[Value, ...], vanishing: set[Value]) -> bool:
    """Whether one of them differs along a row, and so might be infinite where a key is hidden."""
    return any(x not in vanishing and compact(x).shape[-1] != 1 for x in operands)


def _mask_of(group: Fused) -> Value | None:
    """What the epilogue adds to the product or puts in its place, from the group's operands."""
    assert group.anchor
    product, result = group.anchor.result, group.body.results[0]
    masks: dict[Value, Value | None] = {product: None}
    for node in group.body.nodes:
        if node is group.anchor or not any(x in masks for x in node.operands):
            continue
        parts = [masks.get(x, x) for x in node.operands]
        given = [x for x in parts if x is not None]
        factor = uniform_value(node.operands[-1])
        if node.op == ops.add and given:
            masks[node.result] = given[0] + given[1] if len(given) == 2 else given[0]
        elif isinstance(node.op, Where) and node.operands[0] not in masks:
            zero = broadcast_to(
                Constant(np.zeros((1,) * result.rank, node.result.dtype)), result.shape
            )
            masks[node.result] = node.op(*(zero if x is None else x for x in parts))
        elif node.op in (ops.multiply, ops.divide) and factor is not None and factor > 0:
            masks[node.result] = None if parts[0] is None else node.op(*given)
        else:
            masks[node.result] = None
    return masks[result] if result.dtype == FLOAT32 else None


def count_visible(scores: Gemm, k: KernelEmitter, operands: list[Tensor], rows: Index) -> Index:
    """How many keys these rows need, in whole panels. A row that sees none of them needs all."""
    group, mask, lanes = scores.group, _mask_of(scores.group), k.target.lanes(FLOAT32)
    assert mask is not None
    tensors: dict[Value, Tensor] = dict(zip(group.body.inputs, operands, strict=True))
    keys, needed = k.dim(mask.shape[-1]), Counter(k, 0, k.index_type)

    users = Function(group.body.inputs, {"": mask}).users
    read = [tensor.layout for x, tensor in tensors.items() if users[x]]
    outer = [
        k.dim(read[0].shape[axis]) if any(layout.strides[axis] != 0 for layout in read) else 1
        for axis in range(mask.rank - 2)
    ]

    def last_visible(row: list[Index]) -> Index:
        """Where the last vector that has a visible key ends, or else at most zero."""
        end, whole = Counter(k, keys, k.index_type), Span.whole(lanes)

        def load(placeholder: Value) -> Vector:
            tensor = tensors[placeholder]
            first = greatest(end.value - lanes, 0)
            return tensor.at([*row, first]).load(whole, tensor.strides[-1])

        def goes_on() -> Truth:
            is_visible = ~(Expression(k, whole, load, {})[mask] <= _HIDDEN)
            return (end.value > 0) & negated(is_visible.any())

        for _ in k.repeat_while(goes_on):
            end.value -= lanes
        return end.value

    for row in k.loops([(0, count) for count in (*outer, choose(keys < lanes, 0, rows))]):
        end = last_visible(row)
        needed.value = greatest(needed.value, choose(end > 0, end, keys))
    # In place, whole steps of the softmax: its sums are then the same, however many are skipped.
    columns = lanes * k.target.interleaving if isinstance(scores, Streamed) else scores.tile.columns
    panels = least((needed.value + (columns - 1)) // columns * columns, keys)
    return choose(equals(panels, 0), keys, panels)
