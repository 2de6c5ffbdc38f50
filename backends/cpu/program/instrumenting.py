"""Glow's instrumentation: calls to the application around each step, and the steps' description."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from glowpy.backends.cpu.codegen.dimensions import Dimensions
from glowpy.backends.cpu.codegen.emitter import I32, POINTER, VOID, Emitter
from glowpy.backends.cpu.codegen.index import Index, greatest, least, raw
from glowpy.backends.cpu.program.regions import Regions
from glowpy.backends.cpu.runtime.engine import CALLBACKS
from glowpy.ir import Call, Program, Region, Step, View
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import Reduce
from glowpy.ops.windows import Convolution, WindowReduce
from glowpy.support.c_text import Namespace, legalised

# A kind's number is its position, and is part of the C API.
_KINDS = "copy", "other", "convolution", "matmul", "pool", "reduce"
_KIND_BY_OP = {Convolution: "convolution", MatMul: "matmul", WindowReduce: "pool", Reduce: "reduce"}
_LARGEST_INT = 2**31 - 1


class Callbacks:
    """Emits the calls into the function that runs the program."""

    def __init__(self, e: Emitter, program: Program, regions: Regions) -> None:
        self._e, self._regions = e, regions
        self._dimensions = Dimensions(e, regions.mutable, program.dimensions)
        self._ids = {step: number for number, step in enumerate(program.steps)}
        most = max((len(step.views) for step in self._ids), default=1)
        self._addresses, self._sizes = (e.stack(ir.ArrayType(t, most)) for t in (POINTER, I32))

    @contextmanager
    def around(self, step: Step) -> Iterator[None]:
        e, (before, after) = self._e, CALLBACKS
        for position, view in enumerate((*step.inputs, step.output)):
            start, size = self._extent(view)
            address = e.offset(self._regions.base_of(view.buffer), start)
            size = e.builder.trunc(raw(least(size, _LARGEST_INT)), I32)
            for value, array in (address, self._addresses), (size, self._sizes):
                e.write(value, e.builder.gep(array, [I32(position)], source_etype=value.type))
        numbers = self._ids[step], _KINDS.index(_kind(step)), len(step.inputs), 1
        arguments = *map(I32, numbers), self._addresses, self._sizes
        e.call(before, VOID, *arguments)
        yield
        e.call(after, VOID, *arguments)

    def _extent(self, view: View) -> tuple[Index, Index]:
        """In bytes: where in its region the lowest element lies, and how far the rest reach."""
        current, itemsize = self._dimensions.current, view.dtype.itemsize
        fixed, elements = view.start
        low: Index = 0
        high: Index = 1
        for size, stride in zip(view.shape, view.layout.strides, strict=True):
            reach = current((size - 1) * stride)
            low, high = low + least(reach, 0), high + greatest(reach, 0)
        exists = least(current(view.type.size), 1)
        return fixed + (current(elements) + low) * exists * itemsize, (
            high - low
        ) * exists * itemsize


def step_info(program: Program) -> str:
    """A paragraph for each step, in the form of Glow's instrument-ir.info."""
    lines, names = [], Namespace(())
    for number, step in enumerate(program.steps):
        kind = _kind(step)
        lines += [
            f"ID   : {number}",
            f"Kind : {_KINDS.index(kind)} ({kind})",
            f"Name : {names.claim(legalised(step.origin or kind))}",
            *(f"Inp[{i}] {_operand('Src', view)}" for i, view in enumerate(step.inputs)),
            f"Out[0] {_operand('Dest', step.output)}",
            "",
        ]
    return "".join(f"{line}\n" for line in lines)


def _kind(step: Step) -> str:
    if not isinstance(step, Call):
        return "copy"
    ops = [node.op for node in step.kernel.group.body.nodes]
    found = (kind for type, kind in _KIND_BY_OP.items() if any(isinstance(op, type) for op in ops))
    return next(found, "other")


def _operand(role: str, view: View) -> str:
    role = "Weights" if view.buffer.region is Region.CONSTANT else role
    text = f"{view.dtype.name}<{' x '.join(map(str, view.shape))}>"
    if not view.layout.is_dense:
        text += f" strides <{', '.join(map(str, view.layout.strides))}>"
    # A dimension's name comes from the model, and must stay on its line.
    return f"{role + ':':<10} {text.encode('unicode_escape').decode()}"
