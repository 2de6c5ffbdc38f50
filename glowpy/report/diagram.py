"""A function as boxes and arrows, for the page and for Graphviz."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from glowpy.graph import Constant, ControlFlow, Function, Node, Op, Value
from glowpy.ir import Kernel
from glowpy.ops.control import If
from glowpy.ops.views import Broadcast, Reshape, ViewOp

Kind: TypeAlias = Literal["input", "output", "operator", "view", "kernel", "control"]

_MOST_LISTED_ELEMENTS = 4
_MOST_TITLES = 3


@dataclass(frozen=True)
class Box:
    kind: Kind
    title: str
    type: str
    sources: Sequence[int] = ()
    """The positions of the boxes that it reads, which all come before it."""
    origin: str = ""
    details: Sequence[str] = ()
    """Its operators with their attributes, and its constants, which have no boxes."""
    bodies: dict[str, list[Box]] = field(default_factory=dict)


def diagram(
    function: Function, as_model: bool = False, input_names: Sequence[str] | None = None
) -> list[Box]:
    """With `as_model`, the nodes that a loader made of one of the model's share a box."""
    boxes: list[Box] = []
    positions: dict[Value, int] = {}
    hidden: dict[Value, list[Node]] = {}

    def add(box: Box, *results: Value) -> None:
        positions.update(dict.fromkeys(results, len(boxes)))
        boxes.append(box)

    def behind(values: Sequence[Value]) -> list[Node]:
        """The nodes that lead to these values and have no box of their own."""
        return list(dict.fromkeys(node for x in values for node in hidden.get(x, ())))

    def read(values: Sequence[Value]) -> tuple[list[int], list[str]]:
        every = dict.fromkeys([*values, *(x for node in behind(values) for x in node.operands)])
        sources = dict.fromkeys(positions[x] for x in every if x in positions)
        return list(sources), [described(x) for x in every if isinstance(x, Constant)]

    for position, value in enumerate(function.inputs):
        name = value.name if input_names is None else input_names[position]
        if input_names is None or function.users[value]:  # The branches of an If share inputs.
            add(Box("input", name or f"input {position}", str(value.type)), value)
    for node in function.nodes:
        nodes, (sources, constants) = [*behind(node.operands), node], read(node.operands)
        if _is_clutter(node, sources) or (as_model and _is_inner(node, function)):
            hidden.update(dict.fromkeys(node.results, nodes))
            continue
        ops = [part.op for part in nodes if not isinstance(part.op, ViewOp)] or [node.op]
        titles = dict.fromkeys(map(title, ops))
        name = "+".join(titles) if len(titles) <= _MOST_TITLES else f"...+{title(ops[-1])}"
        types = ", ".join(str(result.type) for result in node.results)
        details = [*dict.fromkeys(map(str, ops)), *constants]
        bodies = _bodies(node, as_model)
        kind = _kind(node.op if bodies else ops[-1])
        add(Box(kind, name, types, sources, node.origin, details, bodies), *node.results)
    roots = [
        *((f"size of {symbol.name}", value) for symbol, value in function.measures.items()),
        *((n if input_names is None else f"result {n}", y) for n, y in function.outputs.items()),
        *((f"next {state.name}", value) for state, value in function.updates.items()),
    ]
    for name, root in roots:
        sources, constants = read([root])
        add(Box("output", name, str(root.type), sources, details=constants))
    return boxes


def _is_clutter(node: Node, sources: Sequence[int]) -> bool:
    """Broadcasting and the packing of weights would outnumber the nodes that compute."""
    is_plain = isinstance(node.op, Broadcast | Reshape) or not sources
    return isinstance(node.op, ViewOp) and is_plain and not node.result.name


def _is_inner(node: Node, function: Function) -> bool:
    """Whether only the rest of the same node of the model reads it."""
    if not node.origin or isinstance(node.op, ControlFlow) or any(y.name for y in node.results):
        return False
    readers = (reader for y in node.results for reader in function.users[y])
    return all(reader and reader.origin == node.origin for reader in readers)


def title(op: Op) -> str:
    """An operator's name, or for a kernel those of its primitives, without their attributes."""
    if not isinstance(op, Kernel):
        return str(op).partition("{")[0]
    ops = (node.op for node in op.group.body.nodes if not isinstance(node.op, ViewOp))
    return "+".join(map(title, ops)) or "copy"


def _kind(op: Op) -> Kind:
    if isinstance(op, ControlFlow):
        return "control"
    return "kernel" if isinstance(op, Kernel) else "view" if isinstance(op, ViewOp) else "operator"


def described(constant: Constant) -> str:
    text, array = f"{constant.name or 'constant'}: {constant.type}", constant.array
    return f"{text} = {array.tolist()}" if array.size <= _MOST_LISTED_ELEMENTS else text


def _bodies(node: Node, as_model: bool) -> dict[str, list[Box]]:
    if not isinstance(node.op, ControlFlow):
        return {}
    labels = ["then", "else"] if isinstance(node.op, If) else ["body"]
    names = [x.name for x in node.operands[len(node.operands) - len(node.op.bodies[0].inputs) :]]
    bodies = (diagram(body, as_model, names) for body in node.op.bodies)
    return dict(zip(labels, bodies, strict=True))
