"""When each arena buffer is in use."""

from collections.abc import Container, Sequence
from itertools import accumulate

from glowpy.ir.program import (
    Action,
    Alloc,
    Buffer,
    Dealloc,
    Instruction,
    Region,
    Repeat,
    block_ends,
)


def arena_buffers(action: Action, others: Container[Buffer] = ()) -> list[Buffer]:
    return [b for b in action.buffers if b.region is Region.ARENA or b in others]


def lifetimes(
    actions: Sequence[Action], others: Container[Buffer] = ()
) -> dict[Buffer, tuple[int, int]]:
    """The first and the last action during which each matters: the arena's, and the others."""
    found: dict[Buffer, tuple[int, int]] = {}
    for position, action in enumerate(actions):
        for buffer in arena_buffers(action, others):
            found[buffer] = found.get(buffer, (position,))[0], position
    # A buffer that is used both inside a loop and outside it must last through every iteration.
    for start, end in block_ends(actions).items():
        if isinstance(actions[start], Repeat):
            for buffer in {b for x in actions[start:end] for b in arena_buffers(x, others)}:
                first, last = found[buffer]
                if first <= start or last > end or buffer in others:
                    found[buffer] = min(first, start), max(last, end)
    return found


def live_bytes(actions: Sequence[Action]) -> list[int]:
    """The bytes in use during each action."""
    changes = [0] * (len(actions) + 1)
    for buffer, (first, last) in lifetimes(actions).items():
        changes[first] += buffer.size
        changes[last + 1] -= buffer.size
    return list(accumulate(changes[:-1]))


def peak_bytes(actions: Sequence[Action]) -> int:
    return max(live_bytes(actions), default=0)


def live_at_peak(actions: Sequence[Action]) -> list[Buffer]:
    totals = live_bytes(actions)
    peak = max(range(len(totals)), key=totals.__getitem__, default=0)
    return [buffer for buffer, (first, last) in lifetimes(actions).items() if first <= peak <= last]


def with_lifetimes(actions: Sequence[Action]) -> list[Instruction]:
    """The actions, with each buffer allocated as late and freed as early as can be."""
    before: list[list[Instruction]] = [[] for _ in actions]
    after: list[list[Instruction]] = [[] for _ in actions]
    for buffer, (first, last) in lifetimes(actions).items():
        before[first].append(Alloc(buffer))
        after[last].append(Dealloc(buffer))
    return [
        instruction
        for allocs, action, deallocs in zip(before, actions, after, strict=True)
        for instruction in (*allocs, action, *deallocs)
    ]
