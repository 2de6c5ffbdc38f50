"""Making a function of each stretch of another function's schedule.

A stretch reads only what came before it, so however the schedule is cut, the parts form a DAG.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from glowpy.graph import Function, Node, Placeholder, Symbol, TensorType, Value
from glowpy.graph.types import BOOL

Step: TypeAlias = Node | Symbol | None
"""A node to compute, a size to measure or, in a function with neither, nothing."""


@dataclass(frozen=True)
class Part:
    """A function, and what its inputs and outputs stand for in the whole."""

    steps: Sequence[Step]
    function: Function
    reads: Mapping[str, Value]
    writes: Mapping[str, Value]
    sizes: Mapping[str, Symbol]
    """Inputs of the shape [0, symbol]. Only shapes give a function its dimensions, and a shape
    such as [(n + 1) // 2] does not say what n is."""


class Cutter:
    def __init__(self, function: Function, runs_anywhere: Callable[[Node], bool]) -> None:
        self.function = function
        # What comes from constants alone is copied into each part that needs it, to fold there.
        self._copied: set[Value] = set(function.constants)
        self.steps: list[Step] = []
        for item in function.schedule:
            if isinstance(item, Node) and self._copied >= {*item.operands} and runs_anywhere(item):
                self._copied.update(item.results)
            else:
                self.steps.append(item)
        self.steps = self.steps or [None]  # Even then, one part must give the outputs.
        self.reorder(range(len(self.steps)))

    def reorder(self, positions: Iterable[int]) -> None:
        """Take the steps in this order, in which each must still follow what it reads."""
        function, self.steps = self.function, [self.steps[position] for position in positions]
        self._made_at: dict[Value, int] = dict.fromkeys(function.inputs, -1)
        self._last_read: dict[Value, int] = {}
        for position, step in enumerate(self.steps):
            self._last_read |= dict.fromkeys(self._operands(step), position)
            self._made_at |= dict.fromkeys(_results(step), position)
        self._last_read |= dict.fromkeys(function.roots, len(self.steps))

    def uses(self) -> list[tuple[Value, int, list[int]]]:
        """Each computed value, with the positions that make it and read it. Roots are read last."""
        readers: dict[Value, list[int]] = {root: [len(self.steps)] for root in self.function.roots}
        for position, step in enumerate(self.steps):
            for value in self._operands(step):
                readers.setdefault(value, []).append(position)
        return [(x, at, readers.get(x, [])) for x, at in self._made_at.items() if at >= 0]

    def crossing_bytes(self) -> list[int]:
        """For each position, the size of the results that a cut just before it would pass on."""
        changes = [0] * (len(self.steps) + 2)
        for value, made_at in self._made_at.items():
            if made_at >= 0 and value in self._last_read:
                changes[made_at + 1] += value.type.max_bytes
                changes[self._last_read[value] + 1] -= value.type.max_bytes
        return list(itertools.accumulate(changes))

    def part(self, stretch: range) -> Part:
        whole, steps = self.function, self.steps[stretch.start : stretch.stop]
        known = [*whole.symbols, *_symbols(self.steps[: stretch.start])]
        measures = {symbol: whole.measures[symbol] for symbol in _symbols(steps)}

        made = (result for step in steps for result in _results(step))
        written = [y for y in made if self._last_read.get(y, -1) >= stretch.stop]
        written += measures.values()
        if stretch.stop == len(self.steps):
            written += [root for root in whole.roots if self._made_at.get(root, -1) < 0]
        needed = [*(x for step in steps for x in self._operands(step)), *written]
        read = [x for x in needed if x not in self._copied and self._made_at[x] < stretch.start]

        reads, writes = _numbered("input", read), _numbered("output", written)
        sizes = {f"size{i}": s for i, s in enumerate(known) if s.low < s.high}
        inputs = {x: Placeholder(x.type, name) for name, x in reads.items()}
        carriers = [Placeholder(TensorType(BOOL, (0, s.dim)), name) for name, s in sizes.items()]
        decided = {*known, *measures}
        conditions = {c: by for c, by in whole.conditions.items() if decided.issuperset(c.symbols)}
        function = Function(carriers, writes, whole.name, measures=measures, conditions=conditions)
        function = function.substitute(inputs).replace(inputs=[*carriers, *inputs.values()])
        return Part(steps, function, reads, writes, sizes)

    def _operands(self, step: Step) -> Sequence[Value]:
        if isinstance(step, Symbol):
            return [self.function.measures[step]]
        return step.operands if step else ()


def _results(step: Step) -> Sequence[Value]:
    return step.results if isinstance(step, Node) else ()


def _symbols(steps: Iterable[Step]) -> list[Symbol]:
    return [step for step in steps if isinstance(step, Symbol)]


def _numbered(prefix: str, values: Iterable[Value]) -> dict[str, Value]:
    return {f"{prefix}{number}": value for number, value in enumerate(dict.fromkeys(values))}
