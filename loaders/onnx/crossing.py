"""Items cross the edge of a branch or a loop as plain tensors."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeAlias, TypeVar

from glowpy import ops
from glowpy.graph import Dim, Value, require
from glowpy.loaders.onnx.items import (
    Elements,
    Item,
    Nothing,
    StructureVariesError,
    TensorList,
    TensorSequence,
)
from glowpy.ops.dynamic.flexible_control import choose

Branch: TypeAlias = Callable[[], Sequence[Item]]

_Result = TypeVar("_Result")


class _WidenedError(Exception):
    """The tensors that were given so far no longer suit."""


class Crossing:
    """One form for all the lists of items that it is shown.

    A sequence whose length differs becomes a stack. A size that only one trace of a body knows
    differs in the next, and so becomes ragged.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._examples: Sequence[Item] | None = None
        self._stacked: dict[int, Elements] = {}

    def tensors_of(self, items: Sequence[Item]) -> list[Value]:
        """Call it only within `until_settled`."""
        is_first, before = self._examples is None, dict(self._stacked)
        examples = self._examples = items if self._examples is None else self._examples
        require(len(items) == len(examples), f"it gives {len(examples)} and {len(items)} results")
        tensors: list[Value] = []
        for at, (example, item) in enumerate(zip(examples, items, strict=True)):
            name = f"{self._name}_element{at}"
            if at not in self._stacked and _is_like(example, item):
                tensors += _tensors_in(item)
            elif isinstance(example, TensorSequence) and isinstance(item, TensorSequence):
                self._stacked[at] = Elements.of([self._stacked.get(at, example), item], name)
                tensors += self._stacked[at].stack([item], name).parts
            else:
                raise StructureVariesError("an optional is sometimes empty, and sometimes not")
        if self._stacked != before and not is_first:
            raise _WidenedError
        return tensors

    def items_of(self, tensors: Iterable[Value]) -> list[Item]:
        """It takes no more of `tensors` than it needs."""
        rest = iter(tensors)

        def rebuilt(at: int, example: Item) -> Item:
            if elements := self._stacked.get(at):
                return elements.of_parts(list(itertools.islice(rest, 1 + len(elements.ragged))))
            if isinstance(example, TensorList):
                return TensorList(tuple(itertools.islice(rest, example.length)))
            return next(rest) if isinstance(example, Value) else example

        return list(itertools.starmap(rebuilt, enumerate(self._examples or ())))


def until_settled(build: Callable[[], _Result]) -> _Result:
    """Build again whenever a crossing has had to widen its form."""
    while True:
        with suppress(_WidenedError):
            return build()


def choose_items(truth: Value | Dim, if_true: Branch, if_false: Branch, name: str) -> list[Item]:
    """`choose`, for items. `truth` is a bool, or a dimension that is 0 or 1."""
    crossing = Crossing(name)
    test = truth.reshape(()) if isinstance(truth, Value) else ops.as_value(truth) > 0
    first, second = lambda: crossing.tensors_of(if_true()), lambda: crossing.tensors_of(if_false())
    known = None if isinstance(truth, Value) else truth
    return crossing.items_of(until_settled(lambda: choose(test, first, second, name, known)))


def _is_like(a: Item, b: Item) -> bool:
    if isinstance(a, TensorList) and isinstance(b, TensorList):
        return a.length == b.length
    return any(isinstance(a, kind) and isinstance(b, kind) for kind in (Value, Nothing))


def _tensors_in(item: Item) -> Sequence[Value]:
    if isinstance(item, Value):
        return [item]
    return item.tensors if isinstance(item, TensorList) else []
