"""Fitting a program's arena into a limit, or saying why it does not fit."""

from collections.abc import Callable, Iterator, Mapping

from glowpy.compiler.strip_mining.budget import Splitter
from glowpy.errors import UsageError
from glowpy.graph import Function, dims
from glowpy.ir.liveness import live_at_peak
from glowpy.ir.program import Buffer, Call, Copy, Program, Region, Step

_MOST_NAMED = 6


class MemoryLimitError(UsageError):
    """An arena that cannot be made to fit. A limit of `needed` bytes would do."""

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


def arena_bytes(program: Program) -> int:
    return program.region_sizes[Region.ARENA]


def fit(
    fused: Function, whole: Program, limit: int, plan: Callable[[Function], Program]
) -> Program:
    """The first program that fits, as the splits grow finer; or else the finest.

    `plan` takes fused groups to a program, and gave `whole`. Estimates only guide the search.
    """
    splitter = Splitter(fused, whole)
    budget, step = min(limit, splitter.peak), limit // 64 + 1
    scratch_budget = limit
    while scratch_budget > 0:
        program = plan(splitter.split(budget, scratch_budget))
        if (excess := arena_bytes(program) - limit) <= 0:
            return program
        if splitter.least(budget) > budget:
            break
        # Steps that double bound the number of attempts.
        step = max(step, min(excess, limit // 8))
        scratch_budget -= step
        budget, step = min(budget, scratch_budget), 2 * step
    # This one does not depend on the limit, so the size that an error reports is sure to work.
    return plan(splitter.split(0, 0))


def too_large(program: Program, limit: int, model: Function) -> MemoryLimitError:
    """The error for the smallest program found. It names tensors as `model` does."""
    needed = arena_bytes(program)
    names = {node.origin: y.name for node in model.nodes for y in node.results if y.name}
    buffers = sorted(live_at_peak(program.actions), key=lambda buffer: -buffer.size)
    holders = dict(_holders(program, names))
    width = len(f"{needed:,}")
    lines = [f"  {buffer.size:>{width},}  {holders[buffer]}" for buffer in buffers[:_MOST_NAMED]]
    if others := buffers[_MOST_NAMED:]:
        lines.append(f"  {sum(b.size for b in others):>{width},}  {len(others)} more")
    if unused := needed - sum(buffer.size for buffer in buffers):
        lines.append(f"  {unused:>{width},}  gaps, and the backend's own use")
    problem = (
        f"the arena needs {needed:,} bytes, even with layers split by rows, "
        f"and the memory limit is {limit:,}. At its fullest it holds:"
    )
    remedy = f"Raise the limit to {needed}, or use smaller inputs or a quantised model."
    return MemoryLimitError("\n".join([problem, *lines, remedy]), needed)


def _holders(program: Program, names: Mapping[str, str]) -> Iterator[tuple[Buffer, str]]:
    """What each buffer is for, by each step that writes it. `names` are by the model's node."""
    readers = {view.buffer: step.origin for step in program.steps[::-1] for view in step.inputs}
    for step in program.steps:
        buffer = step.output.buffer
        tensor = _tensor_name(step, names)
        is_for_reader = step.origin and f"{readers.get(buffer)}, ".startswith(f"{step.origin}, ")
        role = "an operand copied to compute " if isinstance(step, Copy) and is_for_reader else ""
        largest = buffer.type.with_shape(tuple(map(dims.upper_bound, buffer.type.shape)))
        yield buffer, f"{role}{tensor}, as {largest}"
        if isinstance(step, Call) and step.scratch:
            yield step.scratch, f"scratch memory to compute {tensor}"


def _tensor_name(step: Step, names: Mapping[str, str]) -> str:
    # A kernel's origin lists the nodes whose work it does, and its result is that of the last.
    parts = step.origin.split(", ")
    tails = (", ".join(parts[at:]) for at in range(len(parts)))
    if name := next((names[t] for t in tails if t and t in names), step.output.buffer.name):
        return repr(name)
    return f"the result of {step.origin!r}" if step.origin else "a tensor with no name"
