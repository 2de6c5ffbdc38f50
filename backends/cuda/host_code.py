"""An entry's launches as C++, and what a call with host memory copies."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from glowpy.backends.cuda import plan
from glowpy.backends.cuda.codegen.arithmetic import dim_text, plus
from glowpy.backends.cuda.codegen.writer import Writer
from glowpy.errors import UsageError
from glowpy.graph import Dim, dims
from glowpy.ir import Buffer, Program
from glowpy.support.c_text import comment, fill_blanks, template_text

TEMPLATES = "glowpy.backends.cuda"
_LONGEST_COMMENT = 90
_OF_THE_BUNDLE = "wait", "open", "close", "session", "send_state", "fetch_state", "device_message"


def entry_code(
    name: str, entries: Mapping[str, plan.Entry], programs: Mapping[str, Program]
) -> tuple[str, str]:
    """Each entry's `Entry`, and the C functions that call it."""
    # NAME_launch and NAME_run are those of the first entry, unless another has that name.
    numbers = {name: 0} | {entry: number for number, entry in enumerate(entries)}
    _check_names(name, entries, numbers)
    states = {name for program in programs.values() for name in program.states}
    records = (
        fill_blanks(
            template_text(TEMPLATES, "entry.cuh"),
            NUMBER=number,
            STEPS=_steps(entry.items),
            WAITS=str(entry.waits).lower(),
            COPIES=_copies(programs[own], states),
        )
        for number, (own, entry) in enumerate(entries.items())
    )
    calls = (
        fill_blanks(template_text(TEMPLATES, "calls.cuh"), NAME=name, ENTRY=entry, NUMBER=number)
        for entry, number in numbers.items()
    )
    return "\n".join(records), "\n".join(calls)


def state_ranges(programs: Iterable[Program]) -> str:
    """The rows of a table of every state's offset and bytes."""
    states = {p.inputs[name].offset: p.inputs[name] for p in programs for name in p.states}
    return "".join(f"{{{at}, {states[at].type.max_bytes}}}, " for at in sorted(states)) + "{}"


def _check_names(name: str, entries: Collection[str], prefixes: Collection[str]) -> None:
    declared = Counter([*entries, *(f"{name}_{suffix}" for suffix in _OF_THE_BUNDLE)])
    declared.update(f"{prefix}_{suffix}" for prefix in prefixes for suffix in ("launch", "run"))
    for word in (word for word, count in declared.items() if count > 1):
        raise UsageError(f"an entry cannot be named {word!r}, as the bundle has another {word}")


def _steps(items: Sequence[plan.Item]) -> str:
    writer = Writer()
    _write(writer, items)
    return "\n".join(writer.lines)


def _write(w: Writer, items: Sequence[plan.Item]) -> None:
    for item in items:
        if item.origin:
            w.line(comment([item.origin[:_LONGEST_COMMENT]]))
        match item:
            case plan.Launches(launches):
                for launch in launches:
                    w.line(f"{_launch(launch)};")
            case plan.Branch(test, if_true, if_false):
                for heading, block in (f"if ({_decision(test)})", if_true), ("else", if_false):
                    with w.block(heading):
                        _write(w, block)
            case plan.Loop(trips, count, test, body):
                length = str(trips) if isinstance(trips, int) else _decision(trips)
                end, index = w.let("trips", length, "int64_t"), w.name("iteration")
                with w.block(
                    f"for (int64_t {index} = 0; {index} < {end} && !queue.status; ++{index})"
                ):
                    w.line(f"{_launch(count, index)};")
                    if test:
                        w.line(f"if (!{_decision(test)}) break;")
                    _write(w, body)


def _launch(launch: plan.Launch, *further: str) -> str:
    arguments = [
        f"{x:#x}u" if isinstance(x, int) else plus(x.region, str(x.buffer + x.offset))
        for x in launch.arguments
    ]
    shape = f"{launch.blocks}, {launch.threads}, {launch.shared_bytes}"
    shape += ", alone" if launch.runs_alone else ""
    return f"queue.launch({', '.join([launch.kernel, f'{{{shape}}}', *arguments, *further])})"


def _decision(launch: plan.Launch) -> str:
    return f"{_launch(launch)}.decision()"


def _copies(program: Program, states: Collection[str]) -> str:
    """The statements that name each tensor with its part in a call, and its bytes in that call."""
    writer, slots = Writer(), program.dimensions
    given = dims.symbols_in(dim for x in program.inputs.values() for dim in x.type.shape)

    def copy(role: str, buffer: Buffer, size: Dim) -> None:
        text = dim_text(size, lambda s: f"copies.dimension({slots[s].offset}, {s.low}, {s.high})")
        writer.line(f"copies.add(Role::{role}, {buffer.offset}, {text}, {buffer.type.max_bytes});")

    for name, buffer in program.inputs.items():
        copy("state" if name in states else "input", buffer, _bytes(buffer))
    for symbol, slot in slots.items():
        copy("input" if symbol in given else "measured_size", slot, _bytes(slot))
    for buffer in program.outputs.values():
        is_known = set(dims.symbols_in(buffer.type.shape)) <= set(given)
        copy("output" if is_known else "measured_output", buffer, _bytes(buffer))
    return "\n".join(writer.lines)


def _bytes(buffer: Buffer) -> Dim:
    return buffer.type.size * buffer.type.dtype.itemsize
