"""Ranks that vary. The nodes that see one are converted once for each case, as an If's branches.

The cases join as soon as what is still needed has one rank again.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from glowpy import ops
from glowpy.graph import Dim, Shape, Value, dims
from glowpy.graph.tracing import measure
from glowpy.loader.dynamic_sizes import size_name
from glowpy.loaders.onnx.crossing import choose_items
from glowpy.loaders.onnx.items import Item
from glowpy.ops.dynamic.flexible_control import RankVariesError
from glowpy.ops.dynamic.ranks import Squeezable

Case: TypeAlias = Callable[[bool], Sequence[Item]]
"""It converts some nodes, given the answer to a question."""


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


def join(question: Question, case: Case, name: str) -> list[Item]:
    return choose_items(question.truth, lambda: case(True), lambda: case(False), name)


def join_outputs(question: Question, case: Case, name: str, names: Sequence[str]) -> list[Item]:
    """`join`, for the model's own outputs. Their ranks may differ to the end."""
    shapes: dict[bool, list[Shape]] = {}

    def surveyed(answer: bool) -> Sequence[Item]:
        items = case(answer)
        shapes[answer] = [x.shape if isinstance(x, Value) else () for x in items]
        varying.update(at for at, x in enumerate(items) if _absent_in(x) != 0)
        if varying and len(shapes) == 2:
            raise RankVariesError
        return items

    def aligned(answer: bool) -> list[Item]:
        items, masks = list(case(answer)), []
        for at in sorted(varying):
            x = items[at]
            assert isinstance(x, Value)
            added = _axes_to_add(x.shape, shapes[not answer][at])
            kept = [axis for axis in range(x.rank + len(added)) if axis not in added]
            old = ops.as_value(_absent_in(x))
            moved = ((old >> axis & 1) << place for axis, place in enumerate(kept))
            masks.append(sum(moved, ops.as_value(sum(1 << axis for axis in added))))
            items[at] = ops.expand_dims(x, added)
        return [*items, *masks]

    varying: set[int] = set()
    try:
        return join(question, surveyed, name)
    except RankVariesError:
        if len(shapes) < 2:
            raise
    pairs = enumerate(zip(shapes[True], shapes[False], strict=True))
    varying.update(at for at, (a, b) in pairs if len(a) != len(b))
    items = join(question, aligned, name)
    for at, mask in zip(sorted(varying), items[len(names) :], strict=True):
        x = items[at]
        assert isinstance(x, Value) and isinstance(mask, Value)
        absent = measure(mask, f"{size_name(names[at])}_absent_axes", 2**x.rank - 1)
        items[at] = Squeezable(absent)(x)
    return items[: len(names)]


def _absent_in(item: Item) -> Dim:
    return item.op.absent if isinstance(item, Value) and isinstance(item.op, Squeezable) else 0


def _axes_to_add(shape: Shape, other: Shape) -> tuple[int, ...]:
    """Where ones make `shape` as long as `other`, and most like it."""

    def likeness(added: tuple[int, ...]) -> int:
        rest = (size for axis, size in enumerate(other) if axis not in added)
        ones = sum(dims.lower_bound(other[axis]) <= 1 for axis in added)
        return ones + sum(a == b for a, b in zip(shape, rest, strict=True))

    if len(shape) >= len(other):
        return ()
    return max(itertools.combinations(range(len(other)), len(other) - len(shape)), key=likeness)
