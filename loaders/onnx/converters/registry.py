"""The table of converters."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.items import Item

NEWEST_OPSET = 29
"""An operator that a later opset revises may mean something new, so its converter is not used."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    revisions: range
    arity: int | None

    def __call__(self, node: Call, inputs: Sequence[Item | None]) -> Sequence[Item | None]:
        results = self.function(node, *inputs[: self.arity])
        return results if isinstance(results, list | tuple) else [results]


CONVERTERS: dict[str, Converter] = {}
_EARLIER: dict[str, Converter] = {}
_REFUSALS: dict[str, str] = {}


def converter(
    *operators: str, since: int = 1, before: int | None = None
) -> Callable[[_Function], _Function]:
    """Register a function of a `Call` and of as many of the node's inputs as it has parameters.

    It reads any further inputs from the `Call`, by name. An operator may have a second converter,
    for the opsets `before` the `since` of its first.
    """

    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        arity = None if is_variadic else sum(p.kind is not p.KEYWORD_ONLY for p in parameters) - 1
        own = Converter(function, range(since, before or NEWEST_OPSET + 1), arity)
        (_EARLIER if before else CONVERTERS).update(dict.fromkeys(operators, own))
        return function

    return register


def refuse(reason: str, *operators: str) -> None:
    """Register why operators, or whole domains, are unsupported."""
    _REFUSALS.update(dict.fromkeys(operators, reason))


def find_converter(operator: str, revision: int) -> Converter | None:
    """The converter for an operator as the opset `revision` defined it."""
    candidates = CONVERTERS.get(operator), _EARLIER.get(operator)
    return next((found for found in candidates if found and revision in found.revisions), None)


def refusal_of(operator: str) -> str | None:
    return _REFUSALS.get(operator) or _REFUSALS.get(operator.rpartition(".")[0])
