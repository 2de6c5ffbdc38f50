"""Choosing which layers to split, and into how many strips, to keep within a budget of bytes.

It works from estimates, which leave out the copies that kernels ask for and the gaps between
buffers. The nodes are taken in order, and dynamic programming cuts them into stretches: single
nodes, and runs that go strip by strip.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile

import numpy as np

from glowpy.compiler.strip_mining.loops import (
    Layer,
    Run,
    in_strips,
    is_weight,
    longest_run,
    wanted_rows,
)
from glowpy.compiler.strip_mining.rows import Rows
from glowpy.compiler.strip_mining.usage import Usage
from glowpy.graph import ControlFlow, Function, Node, Value, dims
from glowpy.graph.function import topological_order
from glowpy.ir.kernel import Kernel
from glowpy.ir.program import Program
from glowpy.ops.joining import Concat
from glowpy.ops.views import ViewOp
from glowpy.passes import Fused
from glowpy.passes.rewrite import Replacement, replace_nodes

# Halos grow with the length of a run, so a longer one would compute little else.
_LONGEST_STRETCH = 64
# Costs are in arithmetic operations: these are what it takes to move a byte and to start a step.
_PER_BYTE, _PER_STEP = 4, 5000


@dataclass(frozen=True, slots=True)
class _Stretch:
    """The nodes from `start` up to some last one. Those that are not in the run go before it."""

    start: int
    memory: int
    """The most bytes in use meanwhile."""
    cost: float = 0
    """The work that splitting adds."""
    run: Run = ()
    height: int = 0


class Splitter:
    """Studies a function of fused groups once, and splits it for any budget."""

    def __init__(self, function: Function, whole: Program) -> None:
        self._function = function
        self._nodes = _with_views_late(function)
        self._positions = {node: position for position, node in enumerate(self._nodes)}
        self._usage = Usage(function, self._nodes, whole)
        self._runs_ending_at = cache(lambda end: list(self._find_runs(end)))
        self._inner = cache(lambda body: Splitter(body, whole))

    @property
    def peak(self) -> int:
        """The bytes that the function takes as it is."""
        return max(map(self._unsplit, range(len(self._nodes))), default=0)

    def least(self, enough: int = 0) -> int:
        """The smallest budget that can be kept, or `enough` if that is larger."""
        least = [enough]
        for end in range(len(self._nodes)):
            least.append(min(max(least[s.start], s.memory) for s in self._stretches(end, enough)))
        return least[-1]

    def split(self, budget: int, scratch_budget: int) -> Function:
        """The function with the cheapest splits that keep to `budget`, or come closest to that.

        Kernels are asked to keep their scratch memory to what is left of `scratch_budget`.
        """
        budget = self.least(budget)
        costs, choices = [0.0], []
        for end in range(len(self._nodes)):
            fitting = [s for s in self._stretches(end, budget) if s.memory <= budget]
            best = min(fitting, key=lambda s: costs[s.start] + s.cost, default=None)
            costs.append(costs[best.start] + best.cost if best else np.inf)
            choices.append(best)
        chosen: dict[Node, _Stretch] = {}
        end = len(self._nodes)
        while end:
            stretch = choices[end - 1]
            assert stretch
            chosen |= dict.fromkeys(self._nodes[stretch.start : end], stretch)
            end = stretch.start

        def build(node: Node, new: Callable[[Value], Value]) -> Replacement:
            if (stretch := chosen.get(node)) is None:
                return None
            room = max(scratch_budget - stretch.memory, 0)
            if stretch.run and node is stretch.run[0].node:
                return in_strips(stretch.run, stretch.height, new, room)
            op = node.op
            if isinstance(op, Fused):
                op = replace(op, most_scratch=room)
            elif isinstance(op, ControlFlow):
                held = int(self._usage.during[self._positions[node]])
                op = op.with_bodies(
                    lambda body: self._inner(body).split(budget - held, scratch_budget - held)
                )
            return node.with_operands(map(new, node.operands), op).results

        return replace_nodes(self._function, build)

    def _unsplit(self, position: int, budget: int | None = None) -> int:
        """The bytes in use during one node, though its bodies may be split for `budget`."""
        op, held = self._nodes[position].op, int(self._usage.during[position])
        inner = map(self._inner, op.bodies if isinstance(op, ControlFlow) else ())
        needs = (body.peak if budget is None else body.least(budget - held) for body in inner)
        return held + max(needs, default=0)

    def _stretches(self, end: int, budget: int) -> Sequence[_Stretch]:
        alone = _Stretch(end, self._unsplit(end, budget))
        is_tight = self._usage.during[max(end - _LONGEST_STRETCH, 0) : end + 1].max() > budget
        return [alone, *self._runs_ending_at(end)] if is_tight else [alone]

    def _find_runs(self, end: int) -> Iterator[_Stretch]:
        last = self._nodes[end]
        if not isinstance(last.op, Fused | Concat):
            return
        backwards = self._nodes[max(end + 1 - _LONGEST_STRETCH, 0) : end + 1][::-1]
        nodes = list(takewhile(lambda node: not isinstance(node.op, ControlFlow), backwards))
        for axis, extent in enumerate(last.result.shape[:-1]):
            heights = _heights(dims.upper_bound(extent))
            if heights and (run := longest_run(nodes, axis, self._function.users)):
                yield from self._prefixes(run, end, heights)

    def _prefixes(self, run: Run, end: int, heights: list[int]) -> Iterator[_Stretch]:
        """A stretch for each prefix of the run and each height. Arrays have a row per height."""
        usage, last = self._usage, run[0]
        extent = dims.upper_bound(last.extent)
        trips = -(-extent // np.array(heights))
        wanted = [wanted_rows(run, Rows(extent // 2, height)) for height in heights]
        counts = np.array([[dims.upper_bound(rows.count) for rows in each] for each in wanted])
        layers = {layer.node: at for at, layer in enumerate(run)}
        read = {usage.owner(x) for layer in run for x in layer.node.operands}

        first = self._positions[run[-1].node]
        ahead, strips = np.zeros(end + 1 - first), np.zeros((len(heights), end + 1 - first))
        costs = np.zeros(len(heights))
        whole = 0 if last.node.result in usage.outputs else usage.sizes[last.node.result]
        for start in range(end, first - 1, -1):
            node = self._nodes[start]
            if node not in layers:
                for result in node.results:
                    until = end if result in read else usage.last_read.get(result, start)
                    ahead[start - first : until + 1 - first] += usage.sizes.get(result, 0)
                continue
            layer, value = run[layers[node]], node.result
            share = np.minimum(counts[:, layers[node]] / max(dims.upper_bound(layer.extent), 1), 1)
            if value in usage.sizes:
                costs += _added_work(layer, share, trips)
                until = usage.last_read[value] + 1 if layer is not last else end + 1
                size = usage.sizes[value] if layer is not last or value in usage.outputs else 0
                strips[:, start - first : until - first] += (share * size)[:, None]
            in_loop = ahead[-1] + whole + strips.max(axis=1)
            memories = usage.before[start] + np.maximum(ahead.max(), in_loop)
            if memories[-1] < usage.during[start : end + 1].max():
                prefix = run[: layers[node] + 1]
                for height, memory, cost in zip(heights, memories, costs, strict=True):
                    yield _Stretch(start, int(memory), float(cost), prefix, height)


def _with_views_late(function: Function) -> list[Node]:
    """The nodes, with each view beside its first reader, and none of those that view weights."""
    stored = [y for node in function.nodes if not isinstance(node.op, ViewOp) for y in node.results]
    nodes = topological_order([*stored, *function.roots])
    return [node for node in nodes if not all(map(is_weight, node.results))]


def _heights(extent: int) -> list[int]:
    """The heights of strips to try, falling. Each is the least for its number of trips."""
    heights, trips = [], 2
    while trips < 2 * extent and 1 not in heights and extent > 1:
        heights.append(-(-extent // trips))
        trips += 1 + trips // 8
    return list(dict.fromkeys(heights))


def _added_work(layer: Layer, share: np.ndarray, trips: np.ndarray) -> np.ndarray:
    """Rows that several strips compute, and operands that every strip reads."""
    node = layer.node
    flops = dims.upper_bound(Kernel(node.op).flops) if isinstance(node.op, Fused) else 0
    work = flops + _PER_BYTE * node.result.type.max_bytes
    pairs = zip(node.operands, layer.input_windows, strict=True)
    whole = sum(operand.type.max_bytes for operand, seen in pairs if seen is None)
    # The rows of an inner axis come in short pieces, which kernels and caches like less.
    pieces = dims.upper_bound(dims.product(node.result.shape[: layer.axis]))
    each_iteration = _PER_BYTE * whole + _PER_STEP * pieces
    added: np.ndarray = work * np.maximum(share * trips - 1, 0) + each_iteration * trips
    return added
