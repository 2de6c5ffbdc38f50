"""Finding a buffer at run time: in its region, or at the address that the caller gave for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from llvmlite import ir

from glowpy.backends.cpu.codegen.emitter import POINTER, Emitter, constant_global
from glowpy.backends.cpu.codegen.index import Index, raw
from glowpy.ir import Buffer, Program, Region


class Side(Enum):
    INPUTS = "inputs"
    OUTPUTS = "outputs"


BASES = (Region.CONSTANT, Region.MUTABLE, Region.ARENA, Side.INPUTS, Side.OUTPUTS)
"""What a call is given: three regions, and two arrays of addresses that may be null."""


@dataclass(frozen=True)
class Tensor:
    """An input or an output, by its place in its entry's order."""

    side: Side
    position: int


def interface_tensors(program: Program) -> dict[Buffer, Tensor]:
    return {
        buffer: Tensor(side, position)
        for entry in program.entries.values() or [program]
        for side, buffers in ((Side.INPUTS, entry.inputs), (Side.OUTPUTS, entry.outputs))
        for position, buffer in enumerate(buffers.values())
    }


class Regions:
    def __init__(
        self, e: Emitter, bases: Sequence[ir.Value], tensors: Mapping[Buffer, Tensor]
    ) -> None:
        self._e, self._tensors = e, tensors
        self.bases = dict(zip(BASES, bases, strict=True))
        self.mutable = self.bases[Region.MUTABLE]

    def base_of(self, buffer: Buffer) -> ir.Value:
        """The address from which the buffer's offset counts."""
        if tensor := self._tensors.get(buffer):
            return self.tensor_base(tensor.side, tensor.position, buffer.offset)
        return self.bases[buffer.region]

    def tensor_base(self, side: Side, position: Index, offset: Index) -> ir.Value:
        """Where the mutable region would start, if the tensor at this offset lay in it."""
        e, addresses = self._e, self.bases[side]
        place = e.offset(addresses, position * e.target.pointer_bytes)
        null = constant_global(e.module, "null", POINTER(None))
        given = e.read(POINTER, e.builder.select(raw(e.is_given(addresses)), place, null))
        return e.builder.select(raw(e.is_given(given)), e.offset(given, -offset), self.mutable)
