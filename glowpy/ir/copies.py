"""Copy elimination: a tensor is computed where it would have been copied to."""

from collections import defaultdict
from collections.abc import Sequence

from glowpy.graph import Symbol, dims
from glowpy.ir.program import (
    Action,
    Assign,
    Buffer,
    Copy,
    Measure,
    Region,
    View,
    block_ends,
)
from glowpy.ops.views import ViewOp


def eliminate_copies(actions: Sequence[Action]) -> list[Action]:
    """Move each buffer that is copied whole into the copy's destination, if its users allow.

    The destination belongs to that copy alone, so nothing in it can be overwritten too soon. Going
    backwards places an outer concatenation before the inner ones that it holds.
    """
    current = dict(enumerate(actions))
    users: defaultdict[Buffer, set[int]] = defaultdict(set)
    for position, action in current.items():
        for buffer in action.buffers:
            users[buffer].add(position)
    blocks = _innermost_blocks(actions)
    measured: dict[Symbol, int] = {
        action.symbol: at for at, action in current.items() if isinstance(action, Measure)
    }

    for position in reversed(range(len(actions))):
        copy = current[position]
        if (
            not isinstance(copy, Copy)
            or isinstance(copy, Assign)
            or not (place := destination_of(copy))
        ):
            continue
        buffer = copy.inputs[0].buffer
        others = [at for at in users[buffer] if at != position and at in current]
        # The new address must mean the same from the buffer's first use on, and the copy be sure.
        symbols = dims.symbols_in([place.layout.offset, *place.layout.strides])
        start, end = blocks[position]
        valid_after = max([start, *(measured.get(s, -1) for s in symbols)])
        if not all(valid_after < at < end for at in (position, *others)):
            continue
        moved = {at: new for at in others if (new := moved_to(current[at], buffer, place))}
        if len(moved) == len(others):
            del current[position]
            current.update(moved)
            users[place.buffer].update(moved)
    return list(current.values())


def _innermost_blocks(actions: Sequence[Action]) -> list[tuple[int, int]]:
    """For each position, those of the actions that open and close the block around it."""
    blocks = [(-1, len(actions))] * len(actions)
    for start, end in sorted(block_ends(actions).items()):
        blocks[start + 1 : end] = [(start, end)] * (end - start - 1)
    return blocks


def destination_of(copy: Copy) -> View | None:
    """The destination, seen in the shape of the source's buffer."""
    (source,) = copy.inputs
    if source.buffer.region is not Region.ARENA:
        return None
    view: View | None = source.buffer.whole
    inverses: list[ViewOp] = []
    for op in source.path:
        if view is None or (inverse := op.undo(view.shape)) is None:
            return None
        inverses.append(inverse)
        view = view.through(op)
    return copy.output.through(*reversed(inverses))


def moved_to(step: Action, buffer: Buffer, place: View) -> Action | None:
    moved = [place.through(*view.path) if view.buffer is buffer else view for view in step.views]
    views = [view for view in moved if view is not None]
    return step.with_views(views) if len(views) == len(moved) and step.accepts(views) else None
