"""Fusion: every primitive that computes goes into a group, and each group becomes one kernel.

A group has one result, and is one of:
- an anchor, such as a convolution, and the element-wise epilogue that follows, reshaped or not;
- a row program: element-wise work around reductions that all run over the same rows;
- element-wise work alone, or a single primitive of another kind.
A group without an anchor may also hold lookups (`TakeAlong`), whose operands come from outside it.
Views stay outside, where they become the strides of the group's operands.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TypeAlias

import numpy as np

from glowpy.graph import (
    Constant,
    ControlFlow,
    Function,
    Group,
    Node,
    Op,
    Placeholder,
    Shape,
    TensorType,
    Value,
    dims,
    origin,
)
from glowpy.graph.function import numbered
from glowpy.graph.node import joint_origin
from glowpy.graph.types import BYTES, HALVES
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.arrays.shaping import broadcast_to
from glowpy.ops.elementwise import Cast, Elementwise
from glowpy.ops.joining import Concat
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import Broadcast, Layout, Reshape, ViewOp
from glowpy.ops.windows import Convolution, WindowReduce
from glowpy.passes.constants import compact, uniform_value
from glowpy.passes.rewrite import replace_nodes

Rows: TypeAlias = tuple[Shape, tuple[int, ...]]
"""A shape, and the axes of it that are reduced."""


@dataclass(frozen=True)
class FusionRules:
    """What a backend's kernels can hold."""

    anchors: tuple[type[Op], ...] = (MatMul, Convolution, WindowReduce)
    """The primitives that can apply an epilogue before they store."""
    row_programs: bool = True
    max_nodes: int = 48
    """Bounds a kernel's code, its operands and so its compile time."""


@dataclass(frozen=True)
class Fused(Group):
    """Primitives that run as one kernel. The anchor's operands, if any, are the first."""

    most_scratch: int = field(default=dims.UNBOUNDED, repr=False)
    """The bytes of scratch memory that its kernel should keep to, as far as it can."""

    @staticmethod
    def copying(type: TensorType) -> Fused:
        """The group whose result is its one operand."""
        return Fused(Function.trace(lambda x: x, [type]))

    @cached_property
    def anchor(self) -> Node | None:
        """The one node that is not element-wise work or part of a row program."""
        plain = Elementwise | Reduce | Broadcast | TakeAlong
        return next((node for node in self.body.nodes if not isinstance(node.op, plain)), None)

    @cached_property
    def lookups(self) -> list[Node]:
        """Only they read their operands, which need not have the group's shape."""
        return [node for node in self.body.nodes if isinstance(node.op, TakeAlong)]

    @property
    def rows(self) -> Rows | None:
        return next(filter(None, map(_rows_of, self.body.nodes)), None)


@dataclass(eq=False)
class _Group:
    nodes: list[Node] = field(default_factory=list)
    anchor: Node | None = None
    rows: Rows | None = None


def fuse(function: Function, rules: FusionRules) -> Function:
    groups = _Grouping(function, rules).groups

    def replace(node: Node, new: Callable[[Value], Value]) -> Value | None:
        is_last = node in groups and node is groups[node].nodes[-1]
        return _outline(groups[node], new) if is_last else None

    return replace_nodes(function, replace)


class _Grouping:
    def __init__(self, function: Function, rules: FusionRules) -> None:
        self.function, self.rules = function, rules
        self.groups: dict[Node, _Group] = {}
        self._position = {node: index for index, node in enumerate(function.nodes)}
        self._reduced_from = _reduced_values(function)
        self._looked_up = _looked_up_values(function)
        # Epilogues go first, as they are free. Of two anchors, the later gets a node between them.
        for node in reversed(function.nodes):
            if isinstance(node.op, rules.anchors):
                self._start(_Group(anchor=node), [node, *self._epilogue(node)])
        for node in reversed(function.nodes):
            if node not in self.groups and not self._join_users(node):
                self._start_alone(node)
        for group in set(self.groups.values()):
            group.nodes.sort(key=self._position.__getitem__)

    def _start(self, group: _Group, nodes: list[Node]) -> None:
        group.nodes += nodes
        self.groups.update(dict.fromkeys(nodes, group))

    def _start_alone(self, node: Node) -> None:
        if isinstance(node.op, Elementwise | Reduce | TakeAlong):
            self._start(_Group(rows=_rows_of(node)), [node])
        elif not isinstance(node.op, ViewOp | Concat | ControlFlow):
            self._start(_Group(anchor=node), [node])

    def _epilogue(self, anchor: Node) -> list[Node]:
        """The longest run of element-wise nodes after which one value alone is still needed.

        It does not end by widening bytes again: their reader can do that, and they are smaller.
        """
        members: list[Node] = []
        length, was_bytes = 0, False
        waiting: list[int] = []  # the positions of the nodes that read the members' results
        node: Node | None = anchor
        while node is not None and len(members) < self.rules.max_nodes:
            if not waiting:
                is_bytes = node.result.dtype in BYTES
                if is_bytes or not was_bytes or None in self.function.users[node.result]:
                    length, was_bytes = len(members), is_bytes
            for user in self.function.users[node.result]:
                at = len(self._position) if user is None else self._position[user]
                if at not in waiting:
                    heapq.heappush(waiting, at)
            at = heapq.heappop(waiting)
            node = self.function.nodes[at] if at < len(self._position) else None
            if node is None or node in self.groups or not _can_follow(anchor, node):
                break
            members.append(node)
        return members[: length - (length > 0 and self._only_widens(members[length - 1]))]

    def _only_widens(self, node: Node) -> bool:
        """Whether `node` makes 16-bit floats wider for element-wise readers, which could do so."""
        readers = self.function.users[node.result]
        is_widening = isinstance(node.op, Cast) and node.result.dtype.itemsize > 2
        is_half = node.operands[0].dtype in HALVES
        can_read = all(user and isinstance(user.op, Elementwise | Reduce) for user in readers)
        return is_widening and is_half and can_read

    def _join_users(self, node: Node) -> bool:
        """Put `node` in the group of its users, if they have but one and it fits there."""
        users = [user for result in node.results for user in self.function.users[result]]
        group, *others = {self.groups.get(user) if user else None for user in users}
        if group is None or others or group.anchor in users:
            return False
        if len(group.nodes) >= self.rules.max_nodes:
            return False
        if any(user and isinstance(user.op, TakeAlong) for user in users):
            return False
        if group.anchor and node.results[0] in self._looked_up:
            return False
        if isinstance(node.op, Elementwise | TakeAlong):
            # The last step of a row program belongs there, and not to one over other rows.
            own = {self._rows_restored_by(x.node) for x in node.operands if x.node} - {None}
            if group.rows and own - {group.rows}:
                return False
        else:
            rows = _rows_of(node) or self._rows_restored_by(node)
            fits = self.rules.row_programs and not group.anchor and group.rows in (None, rows)
            if rows is None or not fits:
                return False
            group.rows = rows
        self._start(group, [node])
        return True

    def _rows_restored_by(self, node: Node) -> Rows | None:
        """The rows, if `node` broadcasts a value per row back along them."""
        if not isinstance(node.op, Broadcast):
            return None
        rows = self._reduced_from.get(node.operands[0])
        return rows if rows and rows[0] == node.op.shape else None


def _can_follow(anchor: Node, node: Node) -> bool:
    """Whether `node` can be computed in the shape of the anchor's result, at no cost."""
    if not isinstance(node.op, Elementwise):
        return isinstance(node.op, Reshape)
    reshape = Reshape(anchor.result.shape)
    layouts = (Broadcast(x.shape).view(Layout.dense(compact(x).shape)) for x in node.operands)
    return all(map(reshape.view, layouts))


def _rows_of(node: Node) -> Rows | None:
    return (node.operands[0].shape, node.op.axes) if isinstance(node.op, Reduce) else None


def _reduced_values(function: Function) -> dict[Value, Rows]:
    """Each reduction's result and the element-wise functions of it, with the rows reduced."""
    found: dict[Value, Rows] = {}
    for node in function.nodes:
        inherited = [found.get(x) for x in node.operands if isinstance(node.op, Elementwise)]
        if rows := next(filter(None, [_rows_of(node), *inherited]), None):
            found[node.result] = rows
    return found


def _looked_up_values(function: Function) -> set[Value]:
    """Lookups, and the element-wise work that could share their kernel."""
    found: set[Value] = set()
    for node in function.nodes:
        private = (x for x in node.operands if x in found and len(function.users[x]) == 1)
        if isinstance(node.op, TakeAlong) or (isinstance(node.op, Elementwise) and list(private)):
            found.add(node.result)
    return found


def _outline(group: _Group, new: Callable[[Value], Value]) -> Value:
    """The group's result, from one node. Its body is nameless, so that twins print alike."""
    anchor, result = group.anchor, group.nodes[-1].result
    operands = list(map(new, anchor.operands)) if anchor else []
    inputs = [Placeholder(operand.type) for operand in operands]
    anchor_inputs = list(inputs)
    inside: dict[Value, Value] = {}

    def imported(value: Value) -> Value:
        if value in inside:
            return inside[value]
        shape = anchor.result.shape if anchor else value.shape
        if (scalar := uniform_value(value)) is not None:
            inside[value] = broadcast_to(Constant(np.full((1,) * len(shape), scalar)), shape)
        else:
            operands.append(new(value).reshape(shape))
            inputs.append(Placeholder(operands[-1].type))
            inside[value] = inputs[-1]
        return inside[value]

    @cache
    def looked_at(value: Value, axis: int, position: int) -> Value:
        operands.append(new(value))
        inputs.append(Placeholder(value.type))
        return inputs[-1]

    with origin(""):
        for node in group.nodes:
            arguments: Sequence[Value]
            if isinstance(node.op, TakeAlong):
                arguments = [looked_at(x, node.op.axis, at) for at, x in enumerate(node.operands)]
            else:
                arguments = anchor_inputs if node is anchor else [*map(imported, node.operands)]
            is_reshape = isinstance(node.op, Reshape)
            inside[node.result] = arguments[0] if is_reshape else node.op(*arguments)
    origins = joint_origin(group.nodes)
    fused = Node(Fused(Function(inputs, numbered([inside[result]]))), operands, origins).result
    fused.name = result.name
    return fused.reshape(result.shape)
