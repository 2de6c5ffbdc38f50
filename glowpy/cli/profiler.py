"""Timing a model and each of its kernels: for `bench` and `inspect --html`."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from time import perf_counter
from typing import TypeVar

import numpy as np

from glowpy.cli.output import table
from glowpy.cli.tensors import blaming_random_inputs, random_inputs
from glowpy.compiler.compiler import Compiler
from glowpy.errors import GlowError
from glowpy.frontend import SizedModel
from glowpy.graph import Array, dims
from glowpy.graph.types import INT64
from glowpy.ir import Call, Program
from glowpy.report.facts import StepTime
from glowpy.runtime import Compiled, Memory
from glowpy.support.progress import show_activity
from glowpy.support.text import counted, visible

_WIDEST_KERNEL = 70
_SECONDS = 1.0
_FEWEST_RUNS = 5
_T = TypeVar("_T")


@dataclass(frozen=True)
class Layer:
    """One call of a step of the program, or the sum of its calls."""

    step: int
    node: str
    kernel: str
    type: str
    flops: int
    milliseconds: float = 0.0
    calls: int = 1

    @property
    def flops_per_second(self) -> float:
        return 1e3 * self.flops / self.milliseconds if self.milliseconds else 0.0


def time_calls(
    program: Program, instrumented: Compiled, inputs: Mapping[str, Array], runs: int | None
) -> list[Layer]:
    """The steps as they run, each with its median time. The same inputs take the same path."""

    memory = Memory()

    def measure() -> Array:
        moments: list[float] = []
        instrumented.execute(memory, inputs, lambda _, __: moments.append(instrumented.clock()))
        return np.diff(moments)

    calls = _calls(program, instrumented, inputs)
    times = np.median(repeat(measure, runs), axis=0) * 1e3
    return [replace(call, milliseconds=float(t)) for call, t in zip(calls, times, strict=True)]


def time_steps(
    compiler: Compiler, program: Program, model: SizedModel, inputs: Mapping[str, Array] | None
) -> tuple[dict[int, StepTime], str]:
    """The time of each step that ran and how it was taken; or none, and why that is."""
    try:
        with blaming_random_inputs(inputs is None):
            instrumented = compiler.instrumented().build(program, model.bounds)
            types = instrumented.build.signature.input_types
            calls = time_calls(program, instrumented, inputs or random_inputs(types), None)
    except GlowError as error:
        return {}, f"Not timed: {error}"
    times = {x.step: StepTime(x.milliseconds, x.calls, x.flops) for x in by_step(calls)}
    threads = counted(compiler.options.threads, "thread")
    data = "the given inputs" if inputs else "random inputs at their largest"
    return times, f"Median times of the {compiler.backend_name} backend on {threads}, with {data}."


def by_step(calls: Iterable[Layer]) -> list[Layer]:
    grouped: dict[int, list[Layer]] = {}
    for call in calls:
        grouped.setdefault(call.step, []).append(call)
    return [_total(group[-1], group) for _, group in sorted(grouped.items())]


def layer_table(layers: Sequence[Layer], peak: float | None) -> list[str]:
    total = _total(Layer(0, "Total", "", "", 0), layers)

    def cells(layer: Layer) -> dict[str, str]:
        rate, kernel = layer.flops_per_second, layer.kernel
        return {
            "ms": f"{layer.milliseconds:.3f}",
            "Share": f"{layer.milliseconds / (total.milliseconds or 1):.1%}",
            "Calls": str(layer.calls),
            "GFLOP/s": f"{rate / 1e9:.1f}" if rate else "",
            "Of peak": f"{rate / peak:.0%}" if rate and peak else "",
            "Node": visible(layer.node),
            "Result": layer.type,
            "Kernel": kernel
            if len(kernel) <= _WIDEST_KERNEL
            else f"{kernel[: _WIDEST_KERNEL - 3]}...",
        }

    rows = [cells(layer) for layer in (*layers, total)]
    return table([list(rows[0]), *(list(row.values()) for row in rows)], right=range(5))


def trace_events(calls: Iterable[Layer]) -> str:
    """The calls end to end, in microseconds."""
    events, start = [], 0.0
    for call in calls:
        duration = call.milliseconds * 1e3
        place = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": duration}
        events.append({"name": call.node or call.kernel, **place, "args": asdict(call)})
        start += duration
    return json.dumps({"traceEvents": events})


def _calls(program: Program, instrumented: Compiled, inputs: Mapping[str, Array]) -> list[Layer]:
    """Each call's work, for the sizes that the slots hold at the time."""
    steps = program.steps
    offsets = {symbol: slot.offset for symbol, slot in program.dimensions.items()}
    moments: list[tuple[int, list[int]]] = []

    def note(mutable: Array, position: int) -> None:
        slots = [mutable[at : at + INT64.itemsize].view(INT64).item() for at in offsets.values()]
        moments.append((position, slots))

    instrumented.execute(Memory(), inputs, note)
    calls = []
    for position, slots in moments[:-1]:
        step, sizes = steps[position], dict(zip(offsets, slots, strict=True))
        kernel, flops = (step.kernel, step.kernel.flops) if isinstance(step, Call) else ("Copy", 0)
        type = step.output.type.bind(sizes)
        calls.append(Layer(position, step.origin, str(kernel), str(type), dims.fixed(flops, sizes)))
    return calls


def _total(label: Layer, parts: Sequence[Layer]) -> Layer:
    return replace(
        label,
        flops=sum(part.flops for part in parts),
        milliseconds=sum(part.milliseconds for part in parts),
        calls=sum(part.calls for part in parts),
    )


def repeat(measure: Callable[[], _T], runs: int | None) -> list[_T]:
    """The results of so many runs, or else of as many as fill a second."""
    show_activity("Timing")
    measure()  # The first run also touches the memory and starts the threads.
    results = [measure() for _ in range(runs or _FEWEST_RUNS)]
    deadline = perf_counter() + _SECONDS
    while runs is None and perf_counter() < deadline:
        results.append(measure())
    return results
