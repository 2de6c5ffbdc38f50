"""Running a recurrent cell along time."""

from collections.abc import Callable, Sequence

from glowpy.graph import Dim, Value, dims
from glowpy.ops.control import loop
from glowpy.ops.elementwise import where


def recur(
    cell: Callable[..., Sequence[Value]],
    inputs: Value,
    state: Sequence[Value],
    *,
    backwards: bool = False,
    lengths: Value | None = None,
    keeps_history: bool = True,
) -> tuple[Value | None, Sequence[Value]]:
    """The first part of the state at every time, if that is wanted, and the whole last state.

    `inputs` is [time, batch, features], and `cell(row, *state)` gives the next state. Beyond its
    length, a sequence keeps its state and its history is zero.
    """
    count = inputs.shape[0]

    def step(index: Dim, *old: Value) -> list[Value]:
        time = count - 1 - index if backwards else index
        new = cell(inputs[time], *old)
        shown = new[0]
        if lengths is not None:
            is_live = (lengths > time)[:, None]
            new = [where(is_live, a, b) for a, b in zip(new, old, strict=True)]
            shown = where(is_live, shown, 0)
        return [*new, shown] if keeps_history else [*new]

    if count == 1:
        results = step(0, *state)
        results[len(state) :] = [row[None] for row in results[len(state) :]]
    else:
        results = list(loop(step, dims.maximum(count, 0), state))
    if not keeps_history:
        return None, results
    return results[-1][::-1] if backwards else results[-1], results[:-1]
