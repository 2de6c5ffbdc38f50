"""Operators that are defined by other operators."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

from glowpy.graph.backward import pull_back
from glowpy.graph.condition import Condition
from glowpy.graph.dims import Sizes, Symbol
from glowpy.graph.function import Function
from glowpy.graph.node import Gradients, Node, Op, count_nodes
from glowpy.graph.types import Array, TensorType
from glowpy.graph.value import Value


class Composite(Op):
    """An operator whose only rule is `lower`. Its type, meaning and gradient follow from that."""

    lower: Callable[..., Value | Sequence[Value]]
    """The results in terms of simpler operators, from one value per operand."""

    def definition(self, operands: Iterable[TensorType]) -> Function:
        return _definition(self, tuple(operands))

    def result_types(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        definition = self.definition(operands)
        count_nodes(len(definition.nodes))  # Lowering will make them again for each use.
        return [value.type for value in definition.results]

    def results_of(self, operands: Sequence[Array]) -> Sequence[Array]:
        return self.definition(map(TensorType.of, operands)).evaluate(operands)

    def conditions(self, operands: Sequence[TensorType]) -> Iterable[Condition]:
        if all(type.is_fixed for type in operands) and not self.symbols:
            return ()
        return _conditions_in(self.definition(operands))

    def gradients(self, node: Node, seeds: Gradients, wanted: Sequence[bool]) -> Gradients:
        if hasattr(self, "gradient"):
            return super().gradients(node, seeds, wanted)
        # These nodes merge with the forward pass's own, once that is lowered.
        lowered = self.lower(*node.operands)
        results = [lowered] if isinstance(lowered, Value) else lowered
        return pull_back(results, seeds, node.operands, wanted)


class Routine(Composite):
    """A composite of one result that some backends have a kernel for. The rest lower it."""


@dataclass(frozen=True)
class Group(Op):
    """An operator that holds its definition as a function."""

    body: Function = field(repr=False)

    def result_types(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        return [value.type for value in self.body.results]

    def results_at(self, operands: Sequence[Array], sizes: Sizes) -> Sequence[Array]:
        return self.body.evaluate(operands, sizes)

    def conditions(self, operands: Sequence[TensorType]) -> Iterable[Condition]:
        return _conditions_in(self.body)

    def bind(self, sizes: Sizes) -> Self:
        return replace(self, body=self.body.bind(sizes))


@dataclass(frozen=True)
class ControlFlow(Op):
    """An operator that decides at run time whether, or how often, its bodies run.

    Its last operands are the inputs of every body. A body may also mention any outer symbol.
    """

    bodies: tuple[Function, ...] = field(repr=False)

    @property
    def own_symbols(self) -> Sequence[Symbol]:
        """The symbols that it gives values to for its bodies."""
        return ()

    @property
    def varying_inputs(self) -> int:
        """How many of the bodies' first inputs do not simply stand for their operand."""
        return 0

    def with_bodies(self, change: Callable[[Function], Function]) -> Self:
        return replace(self, bodies=tuple(map(change, self.bodies)))

    def bind(self, sizes: Sizes) -> Self:
        return super().bind(sizes).with_bodies(lambda body: body.bind(sizes))


def bodies_of(op: Op) -> Sequence[Function]:
    """The functions that `op` holds."""
    if isinstance(op, ControlFlow):
        return op.bodies
    return [op.body] if isinstance(op, Group) else []


def bodies_within(function: Function) -> Iterator[Function]:
    """The functions that its nodes hold, however deep."""
    for node in function.nodes:
        for body in bodies_of(node.op):
            yield body
            yield from bodies_within(body)


def weights_of(function: Function) -> Iterator[Array]:
    return (x.array for each in (function, *bodies_within(function)) for x in each.constants)


@lru_cache(maxsize=1024)
def _definition(op: Composite, operands: tuple[TensorType, ...]) -> Function:
    return Function.trace(op.lower, operands)


def _conditions_in(function: Function) -> list[Condition]:
    return [condition for node in function.nodes for condition in node.conditions()]
