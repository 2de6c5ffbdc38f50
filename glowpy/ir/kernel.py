"""Kernels: fused groups, as a backend has chosen to compute them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from glowpy import ops
from glowpy.graph import Dim, Node, Op, TensorType, Value, dims
from glowpy.graph.types import INTEGERS
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.indexing import Gather, Scatter
from glowpy.ops.layers.blocks import PackedProduct
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import Broadcast, Layout, ViewOp
from glowpy.ops.windows import Convolution, WindowReduce, product_depth
from glowpy.passes import Fused


@dataclass(frozen=True)
class Kernel(Op):
    """What the memory planner must know of a kernel. A backend's subclass adds its own choices.

    The operands are the group's, except that a subclass may have had the anchor's repacked.
    """

    group: Fused

    @classmethod
    def replacing(cls, node: Node) -> Value:
        assert isinstance(node.op, Fused)
        return node.with_operands(node.operands, cls(node.op)).result

    @property
    def anchor(self) -> Node:
        """For a kernel whose group is sure to have one."""
        anchor = self.group.anchor
        assert anchor is not None
        return anchor

    def result_types(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        return self.group.result_types(operands)

    def can_read(self, position: int, layout: Layout) -> bool:
        """Whether it takes this operand with these strides. It must take a dense one."""
        return True

    def can_write(self, layout: Layout) -> bool:
        """Whether it stores its result with these strides. It must store a dense one."""
        return True

    @property
    def updated_operand(self) -> int | None:
        """The operand of which it changes only a part. Their memory may be the same."""
        return None

    @cached_property
    def can_fail(self) -> bool:
        """Whether some values of its operands make it stop with an error."""
        return any(map(_can_fail, self.group.body.nodes))

    def can_overwrite(self, position: int) -> bool:
        """Whether each element of this operand is last read before that of the result is stored."""
        anchor, operand = self.group.anchor, self.group.body.inputs[position]
        if any(operand in node.operands for node in self.group.lookups):
            return False
        return (
            anchor is None or position >= len(anchor.operands) or position == self.updated_operand
        )

    @property
    def scratch_bytes(self) -> int:
        """The working memory that it needs, for all threads together."""
        return 0

    @property
    def flops(self) -> Dim:
        """The arithmetic in the group's definition, whatever algorithm computes it."""
        return sum(map(_flops, self.group.body.nodes))

    def __str__(self) -> str:
        ops = [node.op for node in self.group.body.nodes if not isinstance(node.op, Broadcast)]
        return "+".join(map(str, ops))


def _can_fail(node: Node) -> bool:
    if isinstance(node.op, Scatter | TakeAlong):
        return not node.op.in_bounds
    divides = node.op in (ops.divide, ops.fmod) and node.result.dtype in INTEGERS
    return divides or isinstance(node.op, Gather)


def _flops(node: Node) -> Dim:
    size = node.result.size
    match node.op:
        case MatMul() | Convolution():
            return 2 * size * product_depth(node)
        case PackedProduct() as product:
            return 2 * size * product.depth(node.operands[1])
        case WindowReduce(window=window):
            return size * dims.product(window.size)
        case ViewOp():
            return 0
        case Reduce():
            return node.operands[0].size
    return size
