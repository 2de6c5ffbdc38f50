"""An estimate of the arena's use at each node, made before there are any buffers."""

from collections.abc import Sequence

import numpy as np

from glowpy.graph import Function, Node, Value
from glowpy.ir.kernel import Kernel
from glowpy.ir.liveness import live_bytes
from glowpy.ir.program import Call, Program
from glowpy.ops.joining import Concat
from glowpy.ops.views import Layout, ViewOp
from glowpy.passes import Fused
from glowpy.support.regions import aligned


class Usage:
    """`whole` is the program that was planned with nothing split."""

    def __init__(self, function: Function, nodes: Sequence[Node], whole: Program) -> None:
        self._owners: dict[Value, Value] = {}
        self._layouts: dict[Value, Layout] = {}
        self.sizes: dict[Value, int] = {}
        """The bytes in the arena of each value that is stored, and not just a view of another."""
        self.last_read: dict[Value, int] = {}
        """For each of those, the position of the last node that reads it or a view of it."""
        for position, node in enumerate(nodes):
            self.last_read |= dict.fromkeys(map(self.owner, node.operands), position)
            if isinstance(node.op, ViewOp) and (view := node.op.view(self._layout(*node.operands))):
                self._owners[node.result] = self.owner(*node.operands)
                self._layouts[node.result] = view
            else:
                self.sizes |= {result: aligned(result.type.max_bytes) for result in node.results}
                self.last_read |= dict.fromkeys(node.results, position)

        self.outputs: set[Value] = set()
        """The stored values that are outputs, whole. A copy can write them where they belong."""
        for root in function.roots:
            owner = self.owner(root)
            if root in function.results and root.size == owner.size and owner in self.sizes:
                self.outputs.add(owner)
                # A kernel can too, unless the output has its axes in another order.
                self.sizes[owner] *= not self._layout(root).is_dense
                if self._is_read_anywhere(owner, nodes) and owner.node:
                    self.last_read[owner] = nodes.index(owner.node)
            else:
                self.last_read[owner] = len(nodes) - 1

        self.before = np.zeros(len(nodes))
        """At each position, the bytes of earlier results that are still to be read."""
        self.during = np.zeros(len(nodes))
        """The same, with the node's own results."""
        for position, node in enumerate(nodes):
            for result in node.results:
                until = self.last_read.get(result, position)
                self.before[position + 1 : until + 1] += self.sizes.get(result, 0)
            own = sum(self.sizes.get(result, 0) for result in node.results)
            taken_over = min(own, self._reusable(node, position))
            self.during[position] = self.before[position] + own - taken_over
        self._trust(whole, nodes)

    def owner(self, value: Value) -> Value:
        return self._owners.get(value, value)

    def _is_read_anywhere(self, owner: Value, nodes: Sequence[Node]) -> bool:
        """Whether all its readers take any strides, and so can read it in the output's place."""
        readers = (node.op for node in nodes if owner in map(self.owner, node.operands))
        return all(
            isinstance(op, ViewOp) or (isinstance(op, Fused) and not op.anchor) for op in readers
        )

    def _trust(self, whole: Program, nodes: Sequence[Node]) -> None:
        """Lower the estimates where the backend did better, by its order or by joining groups."""
        planned = {
            call.kernel.group: size - (call.scratch.size if call.scratch else 0)
            for call, size in zip(whole.actions, live_bytes(whole.actions), strict=True)
            if isinstance(call, Call)
        }
        own = {node.op for node in nodes}
        joined = max((size for group, size in planned.items() if group not in own), default=np.inf)
        for position, node in enumerate(nodes):
            if isinstance(node.op, Fused):
                self.during[position] = min(self.during[position], planned.get(node.op, joined))
            elif isinstance(node.op, ViewOp) and node.result not in self.sizes:
                self.during[position] = 0

    def _layout(self, value: Value) -> Layout:
        return self._layouts.get(value) or Layout.dense(value.shape)

    def _reusable(self, node: Node, position: int) -> int:
        """The bytes of dying operands in which the result can lie."""
        sizes = [
            self.sizes.get(owner, 0) if self.last_read[owner] == position else 0
            for owner in map(self.owner, node.operands)
        ]
        if isinstance(node.op, Fused):
            kernel, size = Kernel(node.op), self.sizes[node.result]
            return size * any(n == size and kernel.can_overwrite(at) for at, n in enumerate(sizes))
        return sum(sizes) if isinstance(node.op, Concat) else 0
