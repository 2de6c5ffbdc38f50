"""What the nodes of one graph or function can see."""

from collections import ChainMap
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeGuard

from onnx import AttributeProto

from glowpy.errors import ModelError
from glowpy.graph import Dim, Placeholder, Value
from glowpy.loaders.onnx.items import Item
from glowpy.loaders.onnx.structure import Step


@dataclass(frozen=True)
class Question:
    """What decides a rank."""

    truth: Value | Dim
    """A bool, or a dimension that is 0 or 1."""
    is_optional: bool = False
    """Whether "no" may be assumed, if "yes" leaves the model invalid."""


class ForkError(Exception):
    """A converter cannot go on until it has an answer."""

    def __init__(self, question: Question) -> None:
        self.question = question


@dataclass(frozen=True)
class Scope:
    items: ChainMap[str, Item | None]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """Those of the node that called the function."""
    caller: str = ""
    is_standard: bool = False
    """Whether the function is ONNX's own, whose nodes mean nothing to the model's author."""
    depth: int = 0
    loop_depth: int = 0
    iterations: tuple[Dim, ...] = ()
    """The indices of the loops around the nodes."""
    answers: dict[Question, bool] = field(default_factory=dict)
    """The case that is being converted, where a rank varies."""
    needed: Container[str] = ()
    """The names that something reads."""
    unrounded: Container[str] = ()

    def define(self, names: Iterable[str], items: Iterable[Item | None]) -> None:
        for name, item in zip(names, items, strict=False):
            if _is_unnamed(item) and not self.caller:
                item.name = name
            self.items[name] = item

    def found(self, wanted: Sequence[str]) -> list[Item]:
        missing = [name for name in wanted if self.items.get(name) is None]
        if missing:
            raise ModelError(f"nothing defines the output {missing[0]!r}")
        return [item for name in wanted if (item := self.items[name]) is not None]

    def origin_of(self, step: Step) -> str:
        if self.is_standard:
            return self.caller
        return f"{self.caller}/{step.name}" if self.caller else step.name


def _is_unnamed(item: Item | None) -> TypeGuard[Value]:
    """A loop's placeholders stay nameless, which tells them from the model's inputs."""
    return isinstance(item, Value) and not isinstance(item, Placeholder) and not item.name
