"""The rules that every allocated program keeps. A failure is a fault of the compiler's."""

from contextlib import suppress

import numpy as np

from glowpy.errors import RunError
from glowpy.graph import Array, Symbol
from glowpy.ir.follow import follow
from glowpy.ir.inplace import may_share
from glowpy.ir.program import (
    Action,
    Alloc,
    Buffer,
    Call,
    Dealloc,
    Measure,
    Program,
    Region,
    Step,
    View,
)
from glowpy.support.regions import ALIGNMENT

_MOST_REPEATED_STEPS = 500


class _TooLongError(Exception):
    pass


class InvalidProgramError(AssertionError):
    pass


def verify_program(program: Program) -> None:
    """Follow the program element by element, on two paths.

    On one every dimension is least and every test false; on the other, greatest and true.
    """
    _verify_addresses(program)
    for is_greatest in (False, True):
        with suppress(RunError, _TooLongError):
            _verify_accesses(program, is_greatest)


def _insist(condition: bool, problem: str) -> None:
    if not condition:
        raise InvalidProgramError(problem)


def _verify_addresses(program: Program) -> None:
    live: dict[Region, set[Buffer]] = {region: set() for region in Region}

    def place(buffer: Buffer) -> None:
        start, end = buffer.offset, buffer.offset + buffer.size
        inside = start % ALIGNMENT == 0 and 0 <= start < end <= program.region_sizes[buffer.region]
        _insist(inside, f"{buffer.name!r} is misaligned or outside its region")
        for other in live[buffer.region]:
            apart = end <= other.offset or other.offset + other.size <= start
            _insist(apart, f"{buffer.name!r} overlaps {other.name!r}")
        live[buffer.region].add(buffer)

    for buffer in (*program.buffers(Region.CONSTANT), *program.buffers(Region.MUTABLE)):
        place(buffer)
    for instruction in program.instructions:
        match instruction:
            case Alloc(buffer):
                place(buffer)
            case Dealloc(buffer):
                live[buffer.region].remove(buffer)
            case Action():
                for buffer in instruction.buffers:
                    _insist(buffer in live[buffer.region], f"{buffer.name!r} is not allocated")
    _insist(not live[Region.ARENA], "a buffer is never freed")


def _verify_accesses(program: Program, is_greatest: bool) -> None:
    given = {*program.inputs.values(), *program.buffers(Region.CONSTANT)}
    read_only = given - {program.inputs[name] for name in program.states}
    written: dict[Buffer, Array] = {}
    ends = {symbol: symbol.high if is_greatest else symbol.low for symbol in program.dimensions}
    sizes: dict[Symbol, int] = dict(ends)

    def marks(view: View) -> Array:
        """One flag for each element of the view: whether it has been written."""
        count = view.buffer.size // view.dtype.itemsize
        flags = written.setdefault(view.buffer, np.full(count, view.buffer in given))
        try:
            return view.layout.apply(flags, sizes)
        except ValueError:
            raise InvalidProgramError(f"a view leaves {view.buffer.name!r}") from None

    def read(action: Action) -> int:
        _insist(bool(marks(action.inputs[0]).all()), f"{action.origin!r} reads what is not written")
        return ends[action.symbol] if isinstance(action, Measure) else is_greatest

    for count, step in enumerate(follow(program, sizes, read, sizes.__setitem__)):
        if count > len(program.instructions) + _MOST_REPEATED_STEPS:
            raise _TooLongError
        if not isinstance(step, Step):
            written.pop(step.buffer, None)
            continue
        output = step.output
        _insist(output.buffer not in read_only, f"{output.buffer.name!r} is read-only")
        _insist(step.accepts(step.views), f"{step.origin!r} has strides that it does not accept")
        for view in step.inputs:
            _insist(bool(marks(view).all()), f"{view.buffer.name!r} is read before it is written")
        marks(output)[...] = False
        if not all(marks(view).all() for view in step.inputs):
            allowed = isinstance(step, Call) and may_share(step, output.buffer)
            _insist(allowed, f"{step.origin!r} overwrites what it has yet to read")
        marks(output)[...] = True
    for name, buffer in program.outputs.items():
        _insist(bool(marks(buffer.whole).all()), f"the output {name!r} is not wholly written")
