"""Operators, and the nodes that apply them to values."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeAlias, TypeVar

from glowpy.errors import ShapeError
from glowpy.graph import dims
from glowpy.graph.condition import Condition
from glowpy.graph.dims import Expr, Sizes
from glowpy.graph.types import Array, TensorType
from glowpy.graph.value import Value
from glowpy.support.limits import Allowance

Gradients: TypeAlias = Sequence[Value | None]
"""One for each of some values. None stands for zeros."""

Interceptor: TypeAlias = Callable[[Sequence[Value]], Sequence[Value]]

_Rule = TypeVar("_Rule", bound=Callable[..., Gradients])

_origin: ContextVar[str] = ContextVar("origin", default="")
_interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)
_allowance: ContextVar[Allowance | None] = ContextVar("allowance", default=None)

next_serial = itertools.count().__next__
"""Nodes are numbered as they are made, which tells those of a traced body from older ones."""


@contextmanager
def origin(name: str) -> Iterator[None]:
    """Mark the nodes made in this block as coming from the model's node `name`."""
    token = _origin.set(name)
    try:
        yield
    finally:
        _origin.reset(token)


@contextmanager
def intercepting(interceptor: Interceptor | None) -> Iterator[None]:
    """In this block, applying an operator gives what `interceptor` makes of its results."""
    token = _interceptor.set(interceptor)
    try:
        yield
    finally:
        _interceptor.reset(token)


@contextmanager
def counting_nodes(allowance: Allowance) -> Iterator[None]:
    """Spend one of the allowance on each node that is made in this block."""
    token = _allowance.set(allowance)
    try:
        yield
    finally:
        _allowance.reset(token)


def count_nodes(count: int) -> None:
    if allowance := _allowance.get():
        allowance.spend(count)


class NoGradientError(Exception):
    """An operator's refusal, perhaps with a reason. The user is told of it with the node's name."""


@dataclasses.dataclass(frozen=True)
class Op:
    """An operator: a frozen dataclass of attributes, with its rules as methods."""

    def result_types(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        """The type rule. It raises `ShapeError` for operands that do not suit."""
        raise NotImplementedError

    def results_of(self, operands: Sequence[Array]) -> Sequence[Array]:
        """The meaning, in NumPy. Every dimension among the attributes must be bound."""
        raise NotImplementedError

    def results_at(self, operands: Sequence[Array], sizes: Sizes) -> Sequence[Array]:
        """The meaning, given the values of the symbols."""
        return (self.bind(sizes) if sizes else self).results_of(operands)

    def conditions(self, operands: Sequence[TensorType]) -> Iterable[Condition]:
        """What must hold between dimensions, beyond what the type rule can decide."""
        return ()

    def gradients(self, node: Node, seeds: Gradients, wanted: Sequence[bool]) -> Gradients:
        """The gradients of `node`'s operands, from its results'. Those not wanted go unused.

        An operator with one result defines `gradient(dy, y, *operands)` and leaves this alone.
        """
        if not hasattr(self, "gradient"):
            raise NoGradientError
        found: Gradients = self.gradient(*seeds, node.result, *node.operands)
        return found

    def bind(self, sizes: Sizes) -> Self:
        """This operator with symbols replaced in its attributes."""
        bound: Self = _map_dims(self, lambda dim: dims.substitute(dim, sizes))
        return bound

    @property
    def symbols(self) -> list[dims.Symbol]:
        """The symbols that the attributes mention."""
        return dims.symbols_in(_dims_in(self))

    def apply(self, *operands: Value) -> tuple[Value, ...]:
        results, interceptor = Node(self, operands).results, _interceptor.get()
        return tuple(interceptor(results)) if interceptor else results

    def __call__(self, *operands: Value) -> Value:
        (result,) = self.apply(*operands)
        return result

    @property
    def name(self) -> str:
        return type(self).__name__

    def __str__(self) -> str:
        shown = [f"{name}={value}" for name, value in changed_fields(self)]
        return f"{self.name}{{{', '.join(shown)}}}" if shown else self.name


def attach(op: type[Op], method: str = "gradient") -> Callable[[_Rule], _Rule]:
    """Make a function a method of `op`, for a rule that needs operators defined on top of `op`."""

    def decorate(rule: _Rule) -> _Rule:
        setattr(op, method, rule)
        return rule

    return decorate


class Primitive(Op):
    """One of the few operators that backends implement. It has one result."""

    infer: Callable[..., TensorType]
    """The result's type, from one type per operand."""

    evaluate: Callable[..., Any]
    """The result, from one array per operand."""

    def result_types(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        return (self.infer(*operands),)

    def results_of(self, operands: Sequence[Array]) -> Sequence[Array]:
        return (self.evaluate(*operands),)


class Node:
    """An operator applied to operands. Nodes never change: passes build new ones."""

    __slots__ = ("op", "operands", "origin", "results", "serial")

    def __init__(self, op: Op, operands: Iterable[Value], origin: str | None = None) -> None:
        count_nodes(1)
        self.op = op
        self.serial = next_serial()
        self.operands = tuple(operands)
        self.origin = _origin.get() if origin is None else origin
        types = op.result_types([operand.type for operand in self.operands])
        self.results = tuple([Value(type, self) for type in types])
        for condition in self.conditions():
            if condition.never:
                given = ", ".join(str(operand.type) for operand in self.operands)
                raise ShapeError(f"{op} of {given} needs {condition}")

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def conditions(self) -> list[Condition]:
        """What is left to check at run time, for this node to be valid."""
        conditions = [*self.op.conditions([operand.type for operand in self.operands])]
        for result in self.results:
            for dim in result.type.shape:
                if (dim if type(dim) is int else dims.lower_bound(dim)) < 0:
                    conditions.append(Condition(0, "<=", dim))
        return conditions and [condition for condition in conditions if not condition.always]

    def with_operands(self, operands: Iterable[Value], op: Op | None = None) -> Node:
        """The same node of the model, on other operands and perhaps with another operator."""
        node = Node(op or self.op, operands, self.origin)
        for new, old in zip(node.results, self.results, strict=True):
            new.name = old.name
        return node

    def __repr__(self) -> str:
        return f"<Node {self.op} from {self.origin!r}>"


def joint_origin(nodes: Iterable[Node]) -> str:
    """The origin of a node that does the work of all of these."""
    return ", ".join(dict.fromkeys(node.origin for node in nodes if node.origin))


def require(condition: bool, problem: str) -> None:
    """A step of a type rule."""
    if not condition:
        raise ShapeError(problem)


def changed_fields(record: Any) -> list[tuple[str, Any]]:
    """The printable fields of a dataclass that differ from their defaults."""
    values = [(f, getattr(record, f.name)) for f in dataclasses.fields(record) if f.repr]
    # NumPy types compare with anything that could name a type, so classes are compared first.
    return [(f.name, v) for f, v in values if type(v) is not type(f.default) or v != f.default]


def _dims_in(attribute: Any) -> Iterator[Expr]:
    if isinstance(attribute, Expr):
        yield attribute
    elif isinstance(attribute, tuple):
        for item in attribute:
            yield from _dims_in(item)
    elif dataclasses.is_dataclass(attribute):
        for field in dataclasses.fields(attribute):
            yield from _dims_in(getattr(attribute, field.name))


def _map_dims(attribute: Any, change: Callable[[Expr], dims.Dim]) -> Any:
    if isinstance(attribute, Expr):
        return change(attribute)
    if isinstance(attribute, tuple):
        return tuple(_map_dims(item, change) for item in attribute)
    if dataclasses.is_dataclass(attribute) and not isinstance(attribute, type):
        names = [field.name for field in dataclasses.fields(attribute)]
        changed = {name: _map_dims(getattr(attribute, name), change) for name in names}
        return dataclasses.replace(attribute, **changed)
    return attribute
