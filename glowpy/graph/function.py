"""Functions: the values that named outputs depend on."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from glowpy.errors import RunError, Status
from glowpy.graph import dims
from glowpy.graph.condition import Condition
from glowpy.graph.dims import Sizes, Symbol
from glowpy.graph.node import Node, intercepting
from glowpy.graph.types import Array, TensorType
from glowpy.graph.value import Constant, Placeholder, Value


class Function:
    """Inputs and named outputs. Its nodes are those that its roots need, so none is dead."""

    def __init__(
        self,
        inputs: Iterable[Placeholder],
        outputs: Mapping[str, Value],
        name: str = "main",
        *,
        measures: Mapping[Symbol, Value] | None = None,
        updates: Mapping[Placeholder, Value] | None = None,
        conditions: Mapping[Condition, str] | None = None,
        initial: Mapping[str, Array] | None = None,
    ) -> None:
        self.name = name
        self.inputs = tuple(inputs)
        self.outputs = dict(outputs)
        self.measures = dict(measures or {})
        """The dimensions that data decides, each by an int64 scalar that may use those before."""
        self.updates = dict(updates or {})
        """The inputs that are state, with what each holds after a call."""
        self.conditions = dict(conditions or {})
        """What must hold between dimensions even if its node is optimised away, and for whom."""
        self.initial = dict(initial or {})
        """For the states that do not start as zeros, by name: what they start as."""

    @staticmethod
    def trace(
        build: Callable[..., Value | Sequence[Value]], types: Iterable[TensorType]
    ) -> Function:
        """The function that `build` makes of one placeholder per type."""
        inputs = [Placeholder(type) for type in types]
        with intercepting(None):
            built = build(*inputs)
        return Function(inputs, numbered([built] if isinstance(built, Value) else built))

    def replace(self, **changes: Any) -> Function:
        """A function that differs from this one in the constructor's arguments that are named."""
        names = ("inputs", "outputs", "name", "measures", "updates", "conditions", "initial")
        return Function(**{name: getattr(self, name) for name in names} | changes)

    @property
    def results(self) -> list[Value]:
        return list(self.outputs.values())

    @property
    def roots(self) -> list[Value]:
        return [*self.measures.values(), *self.outputs.values(), *self.updates.values()]

    @cached_property
    def schedule(self) -> list[Node | Symbol]:
        """The nodes, each after those that it reads, and each data-dependent symbol once known.

        Whatever mentions a symbol comes after it, as the symbol's own value cannot depend on that.
        """
        order: list[Node | Symbol] = []
        known: set[Value] = set()
        for symbol, value in self.measures.items():
            nodes = topological_order([value], known)
            known.update(result for node in nodes for result in node.results)
            order += [*nodes, symbol]
        return [*order, *topological_order(self.roots, known)]

    @cached_property
    def nodes(self) -> list[Node]:
        return [item for item in self.schedule if isinstance(item, Node)]

    @cached_property
    def users(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value, in order; None stands for being a root."""
        users: dict[Value, list[Node | None]] = {value: [] for value in self.inputs}
        for node in self.nodes:
            for operand in dict.fromkeys(node.operands):
                users.setdefault(operand, []).append(node)
            users.update({result: [] for result in node.results})
        for value in dict.fromkeys(self.roots):
            users.setdefault(value, []).append(None)
        return users

    @property
    def constants(self) -> list[Constant]:
        return [value for value in self.users if isinstance(value, Constant)]

    @property
    def symbols(self) -> list[Symbol]:
        """The symbols that the inputs' shapes decide."""
        return dims.symbols_in(dim for value in self.inputs for dim in value.shape)

    def with_roots(self, new: Mapping[Value, Value]) -> Function:
        """The same function, computed by the values that stand for its roots in `new`."""
        return self.replace(
            outputs={name: new.get(value, value) for name, value in self.outputs.items()},
            measures={symbol: new.get(value, value) for symbol, value in self.measures.items()},
            updates={state: new.get(value, value) for state, value in self.updates.items()},
        )

    def substitute(self, values: Mapping[Value, Value], sizes: Sizes | None = None) -> Function:
        """A copy that reads other values in place of some, and perhaps has symbols replaced."""
        copies = dict(values)
        for node in topological_order(self.roots, known=values):
            op = node.op.bind(sizes) if sizes else node.op
            copy = node.with_operands([copies.get(value, value) for value in node.operands], op)
            copies.update(zip(node.results, copy.results, strict=True))
        copied = self.with_roots(copies)
        inputs = (copies.get(value, value) for value in self.inputs)
        return copied.replace(
            inputs=[value for value in inputs if isinstance(value, Placeholder)],
            updates={copies.get(state, state): value for state, value in copied.updates.items()},
            conditions={c.bind(sizes or {}): origin for c, origin in self.conditions.items()},
        )

    def inline(self, operands: Iterable[Value], sizes: Sizes | None = None) -> list[Value]:
        """The outputs of a copy of the nodes on other operands."""
        return self.substitute(dict(zip(self.inputs, operands, strict=True)), sizes).results

    def bind(self, sizes: Sizes) -> Function:
        """This function with symbols replaced."""
        return self.substitute(
            {x: Placeholder(x.type.bind(sizes), x.name) for x in self.inputs}, sizes
        )

    def evaluate(self, operands: Iterable[Array], sizes: Sizes | None = None) -> list[Array]:
        """The outputs, and then the updates, by each operator's NumPy meaning.

        This is what every backend must agree with.
        """
        known = dict(sizes or {})
        arrays: dict[Value, Array] = dict(zip(self.inputs, operands, strict=True))
        arrays.update({constant: constant.array for constant in self.constants})
        for item in self.schedule:
            if isinstance(item, Symbol):
                known[item] = item.checked(int(arrays[self.measures[item]]))
                continue
            results = evaluate_node(item, [arrays[operand] for operand in item.operands], known)
            arrays.update(zip(item.results, results, strict=True))
            for operand in item.operands:
                if self.users[operand][-1] is item:
                    arrays.pop(operand, None)
        return [arrays[value] for value in (*self.results, *self.updates.values())]


def numbered(values: Iterable[Value]) -> dict[str, Value]:
    """Outputs that have no names of their own."""
    return {str(position): value for position, value in enumerate(values)}


def evaluate_node(node: Node, operands: Sequence[Array], sizes: Sizes | None = None) -> list[Array]:
    op = node.op
    if sizes:
        for condition in node.conditions():
            if not condition.holds(sizes):
                raise RunError(Status.BAD_DIMENSION, f"{node.origin or op} needs {condition}")
    with np.errstate(all="ignore"):
        results = zip(op.results_at(operands, sizes or {}), node.results, strict=True)
        return [np.asarray(array).astype(value.dtype, copy=False) for array, value in results]


def topological_order(roots: Iterable[Value], known: Container[Value] = ()) -> list[Node]:
    """The nodes behind `roots`, back to any `known` values: depth first, without recursion."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[Value | Node] = [*reversed(list(roots))]
    while stack:
        item = stack.pop()
        if isinstance(item, Node):
            order.append(item)
        elif item.node is not None and item.node not in seen and item not in known:
            seen.add(item.node)
            stack.append(item.node)
            stack.extend(reversed(item.operands))
    return order
