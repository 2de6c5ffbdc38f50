"""Scheduling: the order of steps that needs the least memory."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias, TypeGuard

from glowpy.graph import Symbol, dims
from glowpy.ir.inplace import work_in_place
from glowpy.ir.liveness import arena_buffers, peak_bytes
from glowpy.ir.program import Action, Assign, Buffer, Copy, Repeat, Step, block_ends

_Unit: TypeAlias = Sequence[Action]
"""Actions that stay together: a single one, or a loop of steps that may all move."""


def schedule(steps: Sequence[Action]) -> list[Action]:
    """The best of a few orders, each with the in-place work that it allows.

    The steps come depth first, which is kindest to caches and so wins a tie. That order can hold
    a large tensor through a long branch, which the greedy order would free first.
    """
    hoisted = [action for unit in _units(steps) for action in _with_copies_ahead(unit)]
    starts = [steps] if hoisted == list(steps) else [hoisted, steps]
    orders = (order for start in starts for order in (start, _least_growth_first(start)))
    return min(map(work_in_place, orders), key=peak_bytes)


def _may_move(action: Action) -> TypeGuard[Step]:
    return isinstance(action, Step) and not isinstance(action, Assign)


def _units(actions: Sequence[Action]) -> Iterator[_Unit]:
    ends, position = block_ends(actions), 0
    while position < len(actions):
        first, last = actions[position], position
        is_counted = isinstance(first, Repeat) and not first.inputs
        if is_counted and all(map(_may_move, actions[position + 1 : ends[position]])):
            last = ends[position]
        yield actions[position : last + 1]
        position = last + 1


def _with_copies_ahead(unit: _Unit) -> _Unit:
    """A copy that every iteration would repeat, such as a product's packing, goes first."""
    loop = unit[0]
    if not isinstance(loop, Repeat) or dims.lower_bound(loop.trips) < 1:
        return unit
    steps = list(filter(_may_move, unit))
    ahead = [step for step in steps if isinstance(step, Copy) and loop.index not in _symbols(step)]
    while True:
        varying = {step.output.buffer for step in steps if step not in ahead}
        if not any(varying.intersection(copy.buffers) for copy in ahead):
            return [*ahead, *(action for action in unit if action not in ahead)]
        ahead = [copy for copy in ahead if not varying.intersection(copy.buffers)]


def _symbols(step: Step) -> list[Symbol]:
    layouts = (view.layout for view in step.views)
    return dims.symbols_in(dim for x in layouts for dim in (x.offset, *x.shape, *x.strides))


def _least_growth_first(steps: Sequence[Action]) -> list[Action]:
    units = list(_units(steps))
    waits_for, successors = _dependencies(units)
    used = [dict.fromkeys(b for action in unit for b in arena_buffers(action)) for unit in units]
    users: defaultdict[Buffer, set[int]] = defaultdict(set)
    for position, buffers in enumerate(used):
        for buffer in buffers:
            users[buffer].add(position)
    live: set[Buffer] = set()

    def entry(position: int) -> tuple[int, int]:
        buffers = used[position]
        taken = sum(buffer.size for buffer in buffers if buffer not in live)
        return taken - sum(buffer.size for buffer in buffers if len(users[buffer]) == 1), position

    # A step's growth only ever falls, so a newer entry for it comes up before any stale one.
    ready = sorted(entry(position) for position, count in enumerate(waits_for) if count == 0)
    order: dict[int, _Unit] = {}
    while ready:
        _, position = heapq.heappop(ready)
        if position in order:
            continue
        order[position] = units[position]
        affected = set(successors[position])
        for successor in affected:
            waits_for[successor] -= 1
        for buffer in used[position]:
            users[buffer].remove(position)
            if buffer not in live or len(users[buffer]) == 1:
                affected |= users[buffer]
            live.add(buffer)
        for other in affected:
            if waits_for[other] == 0:
                heapq.heappush(ready, entry(other))
    return [action for unit in order.values() for action in unit]


def _dependencies(units: Sequence[_Unit]) -> tuple[list[int], list[list[int]]]:
    """How many units each waits for, and which wait for it.

    A step waits for those that wrote a buffer it reads. Nothing passes any other action.
    """
    writers: defaultdict[Buffer, list[int]] = defaultdict(list)
    waits_for: list[int] = []
    successors: list[list[int]] = [[] for _ in units]
    fence: set[int] = set()
    for position, unit in enumerate(units):
        if steps := [action for action in unit if _may_move(action)]:
            earlier = fence.union(*(writers[view.buffer] for step in steps for view in step.inputs))
            for step in steps:
                writers[step.output.buffer].append(position)
        else:
            earlier, fence = set(range(min(fence, default=0), position)), {position}
        for predecessor in earlier:
            successors[predecessor].append(position)
        waits_for.append(len(earlier))
    return waits_for, successors
