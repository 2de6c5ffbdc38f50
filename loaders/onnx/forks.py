"""Ranks that vary. The nodes that see one are converted once for each case, as an If's branches.

The cases join as soon as what is still needed has one rank again.
"""

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from glowpy import ops
from glowpy.errors import ModelError, UnsupportedError
from glowpy.graph import Dim, Shape, Symbol, Value, dims, origin
from glowpy.graph.tracing import measure
from glowpy.loader.dynamic_sizes import Measurer, size_name
from glowpy.loaders.onnx.crossing import choose_items
from glowpy.loaders.onnx.items import Item
from glowpy.loaders.onnx.scope import ForkError, Question, Scope
from glowpy.loaders.onnx.structure import Step
from glowpy.ops.dynamic.flexible_control import RankVariesError
from glowpy.ops.dynamic.ranks import Squeezable
from glowpy.support import limits
from glowpy.support.limits import Allowance, LimitError

Case: TypeAlias = Callable[[bool], Sequence[Item]]
"""It converts some nodes, given the answer to a question."""


class _InvalidCaseError(Exception):
    """The model cannot run with "yes" as the answer to an optional question."""


@dataclass(frozen=True)
class Forks:
    apply: Callable[[Step, Scope], None]
    blaming: Callable[[Step, Scope], AbstractContextManager[None]]
    measurer: Measurer
    subgraphs: Allowance
    given: set[Symbol] = field(default_factory=set)
    """The symbols of the model's inputs. An enclosing graph can answer a question about those."""

    def run(
        self, steps: Sequence[Step], scope: Scope, wanted: Sequence[str], is_last: bool
    ) -> None:
        """Put the `wanted` tensors into `scope`. Unless `is_last`, other steps will read them."""
        while steps:
            waiting: dict[Step, Question | None] = {}
            undecided: set[str] = set()
            for step in steps:
                try:
                    if undecided.isdisjoint(step.reads):
                        self.apply(step, scope)
                        continue
                    waiting[step] = None
                except ForkError as fork:
                    waiting[step] = fork.question
                undecided.update(step.proto.output)
            if not (question := next(iter(waiting.values()), None)):
                return
            steps = self._fork(question, list(waiting), scope, wanted, is_last)

    def _fork(
        self,
        question: Question,
        steps: Sequence[Step],
        scope: Scope,
        wanted: Sequence[str],
        is_last: bool,
    ) -> Sequence[Step]:
        """Convert ever more of the steps for both answers, until they join. Return the rest."""
        count = 1
        while True:
            region, rest = steps[:count], steps[count:]
            read = {*wanted, *(name for step in rest for name in step.reads)}
            live = [name for step in region for name in step.proto.output if name in read]
            try:
                with origin(scope.origin_of(steps[0])):
                    items = self._joined(question, region, scope, live, is_last and not rest)
            except _InvalidCaseError:
                scope.answers[question] = False
                return steps
            except RankVariesError:
                if rest:
                    count *= 2
                    continue
                if is_last and scope.depth > 0 and self._is_known_outside(question.truth):
                    raise ForkError(question) from None
                with self.blaming(steps[0], scope):
                    raise
            scope.define(live, items)
            return rest

    def _joined(
        self,
        question: Question,
        steps: Sequence[Step],
        scope: Scope,
        live: Sequence[str],
        is_last: bool,
    ) -> list[Item]:
        def case(answer: bool) -> Sequence[Item]:
            self.subgraphs.spend()
            answers = {**scope.answers, Question(question.truth): answer}
            inner = replace(scope, items=scope.items.new_child(), answers=answers)
            try:
                with self.measurer.body():
                    self.run(steps, inner, live, is_last)
            except (ModelError, UnsupportedError) as error:
                if (
                    answer
                    and question.is_optional
                    and not isinstance(error, RankVariesError | LimitError)
                ):
                    raise _InvalidCaseError from error
                raise
            items = inner.found(live)
            if not is_last and any(map(self._is_known_shape, items)):
                raise RankVariesError("a rank cannot vary")  # It would not be known behind a join.
            return items

        name = size_name(scope.origin_of(steps[0]))
        if not is_last or scope.depth > 0:
            return _join(question, case, name)
        # Only the outermost fork's dimensions are seen, and so named for the outputs.
        is_outermost = len(scope.items.maps) == 1
        return _join_outputs(question, case, name, live if is_outermost else ["case"] * len(live))

    def _is_known_shape(self, item: Item) -> bool:
        if not isinstance(item, Value) or dims.upper_bound(item.size) > limits.RANK.most:
            return False
        return self.measurer.folder.peek(item) is not None

    def _is_known_outside(self, truth: Value | Dim) -> bool:
        return not isinstance(truth, Value) and self.given >= {*dims.symbols_in([truth])}


def _join(question: Question, case: Case, name: str) -> list[Item]:
    return choose_items(question.truth, lambda: case(True), lambda: case(False), name)


def _join_outputs(question: Question, case: Case, name: str, names: Sequence[str]) -> list[Item]:
    """`_join`, for the model's own outputs. Their ranks may differ to the end."""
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
        return _join(question, surveyed, name)
    except RankVariesError:
        if len(shapes) < 2:
            raise
    pairs = enumerate(zip(shapes[True], shapes[False], strict=True))
    varying.update(at for at, (a, b) in pairs if len(a) != len(b))
    items = _join(question, aligned, name)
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
