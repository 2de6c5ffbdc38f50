"""Several programs as the entries of one, which share their three regions."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np

from glowpy.errors import UsageError
from glowpy.graph.interface import Growth, Quantization
from glowpy.ir.program import Buffer, Program, Region
from glowpy.ir.weights import HEADER_SIZE
from glowpy.support.regions import ALIGNMENT


def link(entries: Mapping[str, Program]) -> Program:
    """Give the entries' buffers new offsets, and return the program that holds them all.

    Equal constants are stored once. Tensors of one name and type are one tensor, so an entry sees
    what another has written.
    """
    programs = entries.values()
    _check_states(entries)
    constants = (buffer for program in programs for buffer in program.buffers(Region.CONSTANT))
    states = {name for program in programs for name in program.states}
    sizes = {
        Region.CONSTANT: _place(((_digest(b), b) for b in constants), HEADER_SIZE),
        Region.MUTABLE: _place(_interface(list(programs), states), 0),
        Region.ARENA: max(program.region_sizes[Region.ARENA] for program in programs),
    }
    initial = {name: buffer for program in programs for name, buffer in program.initial.items()}
    growths = [program.growth for program in programs]
    for program in programs:
        if any(buffer.offset != initial[name].offset for name, buffer in program.initial.items()):
            raise UsageError("the entries give the same state different initial values")
        program.region_sizes = sizes
        program.states = frozenset(states & program.inputs.keys())
        program.growth = Growth.shared(growths, program.inputs)
        program.initial = {name: initial[name] for name in program.inputs if name in initial}
    return Program(
        inputs={},
        outputs={},
        dimensions={s: slot for program in programs for s, slot in program.dimensions.items()},
        instructions=[instruction for program in programs for instruction in program.instructions],
        region_sizes=sizes,
        peak_live_bytes=max(program.peak_live_bytes for program in programs),
        initial=initial,
        entries=dict(entries),
    )


def _check_states(entries: Mapping[str, Program]) -> None:
    """A state that another entry has with another type would silently not be shared."""
    for owner, program in entries.items():
        for name in program.states:
            for entry, other in entries.items():
                found = other.inputs.get(name) or other.outputs.get(name)
                if found and found.type != program.inputs[name].type:
                    raise UsageError(
                        f"the state {name!r} is {program.inputs[name].type} in entry {owner!r}, "
                        f"but {found.type} in entry {entry!r}; give it one type, with the same "
                        "ranges, or two names"
                    )


def _interface(programs: list[Program], states: set[str]) -> Iterator[tuple[Hashable, Buffer]]:
    """Inputs, outputs and then slots, each after a key that is equal for those that are one."""

    def identity(x: Buffer, scales: Mapping[str, Quantization]) -> Hashable:
        return x.name, x.type, None if x.name in states else scales.get(x.name)

    for program in programs:
        for buffer in program.inputs.values():
            yield (identity(buffer, program.input_scales), False), buffer
    for program in programs:
        # An output must not overwrite an input of its own entry.
        for name, buffer in program.outputs.items():
            yield (identity(buffer, program.output_scales), name in program.inputs), buffer
    for program in programs:
        yield from program.dimensions.items()


def _digest(constant: Buffer) -> Hashable:
    assert constant.contents is not None
    data = np.ascontiguousarray(constant.contents).reshape(-1).view(np.uint8)
    return hashlib.sha256(data.data).digest()


def _place(buffers: Iterable[tuple[Hashable, Buffer]], end: int) -> int:
    offsets: dict[Hashable, int] = {}
    for key, buffer in buffers:
        if key not in offsets:
            offsets[key], end = end, end + buffer.size
        buffer.offset = offsets[key]
    return max(end, ALIGNMENT)
