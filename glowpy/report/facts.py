"""What the page shows of a compilation, as plain data for its scripts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from glowpy.graph import Constant, ControlFlow, Function, Node
from glowpy.graph.text import Line, function_lines, function_text
from glowpy.ir import Branch, Buffer, Call, Else, Program, Region, Repeat, Step
from glowpy.ir.liveness import lifetimes
from glowpy.ir.program import block_ends
from glowpy.ir.text import program_lines
from glowpy.ops.views import ViewOp
from glowpy.report.diagram import Box, described, diagram, title

_MOST_LINES = 40


class StepTime(NamedTuple):
    milliseconds: float
    calls: int
    flops: int


@dataclass(frozen=True)
class Compilation:
    name: str
    summary: str
    loaded: Function
    after_pass: Mapping[str, Function]
    program: Program
    times: Mapping[int, StepTime]
    """By position in `Program.steps`, for the steps that ran."""
    timing_note: str
    """How the times were taken, or why there are none."""


def facts(compilation: Compilation) -> dict[str, Any]:
    """Throughout, `nodes` are positions in the list of the model's nodes."""
    origins, program = _Origins(compilation.loaded), compilation.program
    functions = {"as loaded": compilation.loaded, **compilation.after_pass}
    *_, optimised = functions.values()
    listings = list(_listings(functions, program, origins))
    stages = {
        "before": _boxes(diagram(compilation.loaded, as_model=True), origins),
        "after": _boxes(diagram(optimised), origins),
        "passes": listings,
        "idlePasses": [n for n in functions if all(n != shown["name"] for shown in listings)],
        "steps": [
            _step(step, compilation.times.get(position), origins)
            for position, step in enumerate(program.steps)
        ],
        "arena": _arena(program, origins),
    }
    return {
        "name": compilation.name,
        "summary": compilation.summary,
        "timingNote": compilation.timing_note,
        "nodeCount": len(compilation.loaded.nodes),
        "nodes": origins.described(),
        **stages,
    }


class _Origins:
    """Numbers the model's nodes, and finds them again in what `joint_origin` made of several."""

    def __init__(self, loaded: Function) -> None:
        self._parts: dict[str, list[Node]] = {}
        for node in _all_nodes(loaded):
            if node.origin:
                self._parts.setdefault(node.origin, []).append(node)
        self._numbers = {name: number for number, name in enumerate(self._parts)}
        self._most_pieces = max((name.count(", ") + 1 for name in self._numbers), default=1)

    def __call__(self, origin: str) -> list[int]:
        found, pieces = [], origin.split(", ") if origin else []
        while pieces:
            # A name may hold the separator itself, so the longest known one is taken.
            counts = range(min(self._most_pieces, len(pieces)), 1, -1)
            count = next((n for n in counts if ", ".join(pieces[:n]) in self._numbers), 1)
            found.append(self._numbers.setdefault(", ".join(pieces[:count]), len(self._numbers)))
            del pieces[:count]
        return list(dict.fromkeys(found))

    def described(self) -> list[dict[str, Any]]:
        return [{"name": name, **_node(self._parts.get(name, ()))} for name in self._numbers]


def _node(parts: Sequence[Node]) -> dict[str, Any]:
    """Of one of the model's nodes, from those that its loader made of it."""
    results = dict.fromkeys(y for node in parts for y in node.results)
    read = dict.fromkeys(x for node in parts for x in node.operands if x not in results)
    operators = dict.fromkeys(str(node.op) for node in parts if not isinstance(node.op, ViewOp))
    sections = {
        "Attributes": [text for text in operators if "{" in text],
        "Weights": [described(x) for x in read if isinstance(x, Constant) and x.name],
        "Reads": [f"{x.name}: {x.type}" for x in read if x.name and not isinstance(x, Constant)],
        "Gives": [f"{y.name}: {y.type}" for y in results if y.name],
    }
    return {
        "operators": list(dict.fromkeys(title(node.op) for node in parts)),
        "sections": [
            [heading, lines[:_MOST_LINES]] for heading, lines in sections.items() if lines
        ],
    }


def _all_nodes(function: Function) -> Iterator[Node]:
    for node in function.nodes:
        yield node
        for body in node.op.bodies if isinstance(node.op, ControlFlow) else ():
            yield from _all_nodes(body)


def _boxes(boxes: Sequence[Box], origins: _Origins) -> list[dict[str, Any]]:
    return [
        {
            "kind": box.kind,
            "title": box.title,
            "type": box.type,
            "sources": box.sources,
            "details": box.details,
            "nodes": origins(box.origin),
            "bodies": {role: _boxes(body, origins) for role, body in box.bodies.items()},
        }
        for box in boxes
    ]


def _listings(
    functions: Mapping[str, Function], program: Program, origins: _Origins
) -> Iterator[dict[str, Any]]:
    """Those of the passes that changed something, and then the program's."""

    def listed(lines: Iterable[Line]) -> list[tuple[str, list[int]]]:
        return [(code, origins(origin)) for code, origin in lines]

    before = None
    for name, function in functions.items():
        lines = listed(function_lines(function))
        if lines != before:
            yield {"name": name, "size": sum(1 for _ in _all_nodes(function)), "lines": lines}
        before = lines
    size = len(program.actions)
    yield {"name": "low-level IR", "size": size, "lines": listed(program_lines(program))}


def _step(step: Step, time: StepTime | None, origins: _Origins) -> dict[str, Any]:
    kernel = step.kernel if isinstance(step, Call) else None
    return {
        "method": kernel.name if kernel else "Copy",
        "title": title(kernel) if kernel else "copy",
        "text": f"{kernel}\n\n{function_text(kernel.group.body)}" if kernel else "",
        "type": str(step.output.type),
        "nodes": origins(step.origin),
        "time": time and time._asdict(),
    }


def _arena(program: Program, origins: _Origins) -> dict[str, Any]:
    """Time is counted in steps, so checks and the edges of blocks take none."""
    actions = program.actions
    steps_before = [0]
    writers: dict[Buffer, dict[int, None]] = {}
    scratch: set[Buffer] = set()
    for action in actions:
        steps_before.append(steps_before[-1] + isinstance(action, Step))
        if isinstance(action, Step):
            nodes = dict.fromkeys(origins(action.origin))
            writers.setdefault(action.output.buffer, {}).update(nodes)
            if isinstance(action, Call) and action.scratch:
                writers[action.scratch] = nodes
                scratch.add(action.scratch)
    buffers = [
        {
            "name": buffer.name,
            "type": str(buffer.type),
            "isScratch": buffer in scratch,
            "offset": buffer.offset,
            "size": buffer.size,
            "start": steps_before[first],
            "end": steps_before[last + 1],
            "nodes": list(writers.get(buffer, ())),
        }
        for buffer, (first, last) in lifetimes(actions).items()
    ]
    roles: dict[type, str] = {Branch: "then", Else: "else", Repeat: "loop"}
    blocks = [
        {"role": roles[type(actions[at])], "start": steps_before[at], "end": steps_before[end]}
        for at, end in block_ends(actions).items()
    ]
    size, peak = program.region_sizes[Region.ARENA], program.peak_live_bytes
    return {"size": size, "peak": peak, "buffers": buffers, "blocks": blocks}
