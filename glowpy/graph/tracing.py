"""Building functions by running Python: data-dependent sizes, and bodies that close over values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from glowpy.errors import UnboundSizeError, UsageError
from glowpy.graph.dims import Dim, Symbol
from glowpy.graph.function import Function
from glowpy.graph.types import TensorType
from glowpy.graph.value import Constant, Placeholder, Value
from glowpy.support import limits
from glowpy.support.text import unused_name


@dataclass
class Findings:
    """What building a function has shown, in all its bodies, that its nodes do not."""

    guessed: dict[str, int] = field(default_factory=dict)
    """The bounds that neither the user nor an operator gave."""
    broadcasts: list[tuple[Dim, Dim]] = field(default_factory=list)
    """Sizes that must be equal, unless one of them is one."""
    random_nodes: list[str] = field(default_factory=list)


@dataclass
class Scope:
    """What a function under construction has measured, and what it may know of such sizes."""

    bounds: Mapping[str, int]
    """The user's upper bounds, by the name of the size."""
    names: set[str] = field(default_factory=set)
    """The names in use, in this function and in every body that it holds."""
    measures: dict[Symbol, Value] = field(default_factory=dict)
    guess: int | None = None
    """The bound of a size that has none. Without it, such a size is an error."""
    random_counter: Value | None = None
    """An integer that differs from run to run, if random operators are to draw anew."""
    findings: Findings = field(default_factory=Findings)


_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


@contextmanager
def measuring(bounds: Mapping[str, int] | None = None) -> Iterator[Scope]:
    """Collect the measures of one function. With no bounds, it is a body of the enclosing one."""
    outer = _scope.get()
    scope = replace(outer, measures={}) if outer and bounds is None else Scope(bounds or {})
    token = _scope.set(scope)
    try:
        yield scope
    finally:
        _scope.reset(token)


def current_scope() -> Scope:
    scope = _scope.get()
    if scope is None:
        raise UsageError("a size can be measured only inside `measuring`")
    return scope


def findings() -> Findings:
    """Outside `measuring`, nobody is listening."""
    return (_scope.get() or Scope({})).findings


def random_counter() -> Value | None:
    return (_scope.get() or Scope({})).random_counter


def size_bound(name: str, inferred: int | None = None) -> int:
    """The tighter of the user's bound for a size and the one that its operator implies."""
    scope = current_scope()
    guessed = scope.findings.guessed
    given = scope.bounds.get(name, guessed.get(name))
    if known := [bound for bound in (given, inferred) if bound is not None]:
        return min(known)
    if scope.guess is None:
        raise UnboundSizeError(name)
    guessed[name] = scope.guess
    limits.UNBOUND_SIZES.check(len(guessed), "the model")
    return scope.guess


def measure(count: Value, name: str, high: int | None = None, low: int = 0) -> Dim:
    """An int64 scalar as a dimension. A run in which it leaves its bounds ends in an error."""
    scope = current_scope()
    high = max(low, size_bound(name, high))
    name = unused_name(name, scope.names)
    scope.names.add(name)
    symbol = Symbol(name, low, high)
    scope.measures[symbol] = count
    return symbol.dim


def bound_name(size_name: str) -> str:
    """Sizes that share a bound are told apart by underscores at the end of its name."""
    return size_name.rstrip("_")


def trace_open(build: Callable[..., Sequence[Value]], types: Sequence[TensorType] = ()) -> Function:
    """Like `Function.trace`, but `build` may measure sizes and read values from outside."""
    with measuring() as scope:
        return Function.trace(build, types).replace(measures=scope.measures)


def close_over(bodies: Sequence[Function], since: int) -> tuple[list[Function], list[Value]]:
    """Turn what the bodies read from outside into further inputs, and return those values too.

    `since` is a `next_serial()` taken before tracing. Later nodes stay inside, even if they could
    be computed outside: they may be costly, or fail, where the body would not have run.
    """
    own = {value for body in bodies for value in body.inputs}
    captured: dict[Value, None] = {}
    seen: set[Value] = set()
    pending = [root for body in reversed(bodies) for root in reversed(body.roots)]
    while pending:
        value = pending.pop()
        if value in seen or value in own or isinstance(value, Constant):
            continue
        seen.add(value)
        if value.node and value.node.serial > since:
            pending += reversed(value.operands)
        else:
            captured[value] = None

    closed = []
    for body in bodies:
        inputs = {value: Placeholder(value.type, value.name) for value in captured}
        closed.append(body.substitute(inputs).replace(inputs=[*body.inputs, *inputs.values()]))
    return closed, list(captured)
