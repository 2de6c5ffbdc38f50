"""Updating state in place: a new value is computed straight into the old one's memory."""

from collections.abc import Sequence
from dataclasses import replace

from glowpy.ir.copies import destination_of, moved_to
from glowpy.ir.inplace import may_share
from glowpy.ir.program import (
    Action,
    Assign,
    Branch,
    Buffer,
    Call,
    Check,
    End,
    Measure,
    Program,
    Repeat,
    Step,
)


def update_in_place(program: Program) -> None:
    """Drop the copies into states that end a scheduled program, wherever that is safe.

    The kernel that makes the new value waits until the old one has been read for the last time,
    and until nothing can fail, so that a call that returns an error has changed no state.
    """
    actions = program.actions
    for name, state in program.inputs.items():
        if name in program.states:
            actions = _without_copy(actions, state) or actions
    program.instructions = list(actions)


def _without_copy(actions: list[Action], state: Buffer) -> list[Action] | None:
    end = _last_write(actions, state)
    copy = actions[end] if end is not None else None
    if end is None or not isinstance(copy, Assign):
        return None
    buffer = copy.inputs[0].buffer
    start = _last_write(actions, buffer)
    call = actions[start] if start is not None else None
    if start is None or not isinstance(call, Call) or call.output.path or _can_fail(call):
        return None
    if _depth(actions[:start]) or any(buffer in later.buffers for later in actions[end + 1 :]):
        return None

    # Earlier tensors may have shared the buffer, so only its life from the call on is moved.
    alone = Buffer(buffer.name, call.output.type, buffer.region)

    def renamed(action: Action) -> Action:
        views = [replace(v, buffer=alone) if v.buffer is buffer else v for v in action.views]
        return action.with_views(views) if buffer in action.buffers else action

    span = _delayed(
        [replace(call, output=alone.whole), *map(renamed, actions[start + 1 : end])], state
    )
    place = destination_of(replace(copy, inputs=renamed(copy).inputs))
    if span is None or place is None:
        return None
    for at, action in enumerate(span):
        if alone in action.buffers:
            moved = moved_to(action, alone, place)
            if moved is None:
                return None
            if isinstance(moved, Call) and _writes(moved, state) and not may_share(moved, state):
                return None
            span[at] = moved
    return [*actions[:start], *span, *actions[end + 1 :]]


def _delayed(span: list[Action], state: Buffer) -> list[Action] | None:
    """These actions, with the first and all that must follow it moved past those it waits for."""
    done: list[Action] = []
    first, *others = span
    assert isinstance(first, Step)
    waiting: list[Action] = [first]
    written, read = {first.output.buffer}, {view.buffer for view in first.inputs}
    awaited = [at for at, x in enumerate(others) if state in x.buffers or _can_fail(x)]
    depth = 0
    for at, action in enumerate(others):
        if depth == 0 and at > max(awaited[-1:], default=-1):
            return [*done, *waiting, *others[at:]]
        depth += _depth([action])
        overwrites = isinstance(action, Step) and action.output.buffer in read
        if not overwrites and written.isdisjoint(action.buffers):
            done.append(action)
        elif depth or at in awaited or not isinstance(action, Step):
            return None
        else:
            waiting.append(action)
            written.add(action.output.buffer)
            read.update(view.buffer for view in action.inputs)
    return [*done, *waiting]


def _writes(action: Action, buffer: Buffer) -> bool:
    return isinstance(action, Step) and action.output.buffer is buffer


def _last_write(actions: Sequence[Action], buffer: Buffer) -> int | None:
    return next((at for at in reversed(range(len(actions))) if _writes(actions[at], buffer)), None)


def _depth(actions: Sequence[Action]) -> int:
    """How many more blocks they open than they close."""
    return sum(isinstance(x, Branch | Repeat) - isinstance(x, End) for x in actions)


def _can_fail(action: Action) -> bool:
    return (
        action.kernel.can_fail if isinstance(action, Call) else isinstance(action, Check | Measure)
    )
