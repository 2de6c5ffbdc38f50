"""Kernels that count, or whose addresses depend on data."""

from __future__ import annotations

from dataclasses import dataclass

from glowpy.backends.cpu.codegen.elementwise import MAPS
from glowpy.backends.cpu.codegen.formats import bits_type, register_type
from glowpy.backends.cpu.codegen.index import Index, choose, dot, equals, is_within, negated
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.backends.cpu.kernels.base import CpuKernel, lanes_for
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.errors import Status
from glowpy.graph import Shape
from glowpy.ir.strides import coalesce
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import Map
from glowpy.ops.indexing import Gather, Scatter
from glowpy.ops.reductions import Cumulate, identity_of
from glowpy.ops.sources import Iota


@dataclass(frozen=True)
class IotaKernel(CpuKernel):
    def emit(self, k: KernelEmitter) -> None:
        op = self.anchor.op
        assert isinstance(op, Iota)
        for (at,) in k.share(k.output.shape):
            k.output.at([at]).store(Vector.of_index(k, at + k.dim(op.start)))


@dataclass(frozen=True)
class GatherKernel(CpuKernel):
    def emit(self, k: KernelEmitter) -> None:
        op, (x, indices) = self.anchor.op, k.inputs
        assert isinstance(op, Gather)
        leading = op.axis + len(indices.shape)
        for place in k.share(k.output.shape[:leading]):
            row = _checked_index(k, indices.at(place[op.axis :]), x.shape[op.axis])
            source = x.at([*place[: op.axis], row])
            strides = k.output.layout.strides[leading:], x.layout.strides[op.axis + 1 :]
            _move(k, k.output.at(place), source, x.layout.shape[op.axis + 1 :], strides)


@dataclass(frozen=True)
class ScatterKernel(CpuKernel):
    @property
    def updated_operand(self) -> int:
        return 0

    @property
    def most_workers(self) -> int:
        return 1  # Indices may repeat, and then their order matters.

    def emit(self, k: KernelEmitter) -> None:
        op, (x, indices, updates) = self.anchor.op, k.inputs
        assert isinstance(op, Scatter)
        shape, strides = k.output.layout.shape, k.output.layout.strides
        is_in_place = equals(k.address(k.output.pointer.address), k.address(x.pointer.address))
        for _ in k.unless(is_in_place):
            _move(k, k.output.pointer, x.pointer, shape, (strides, x.layout.strides))
        for at in k.loop(0, indices.shape[0]):
            row = k.output.at([_checked_index(k, indices.at([at]), x.shape[0])])
            row_strides = strides[1:], updates.layout.strides[1:]
            _move(k, row, updates.at([at]), shape[1:], row_strides, op.combine)


@dataclass(frozen=True)
class CumulateKernel(CpuKernel):
    def emit(self, k: KernelEmitter) -> None:
        op, (x,) = self.anchor.op, k.inputs
        assert isinstance(op, Cumulate)
        dtype = register_type(x.pointer.dtype)
        for place in k.share(replaced(x.shape, op.axis, 1)):
            total = Accumulator(Vector.constant(k, identity_of(op.combine, dtype), dtype, 1))
            for at in k.loop(0, x.shape[op.axis]):
                element = replaced(place, op.axis, at)
                total.value = MAPS[op.combine](total.value, x.at(element).load())
                k.output.at(element).store(total.value)


def _checked_index(k: KernelEmitter, pointer: Pointer, extent: Index) -> Index:
    given = k.integer(pointer.load().lane(0))
    index = choose(given < 0, given + extent, given)
    k.fail_when(negated(is_within(index, extent)), Status.BAD_INDEX)
    return index


def _move(
    k: KernelEmitter,
    destination: Pointer,
    source: Pointer,
    shape: Shape,
    strides: tuple[Shape, Shape],
    combine: Map | None = None,
) -> None:
    """Copy a block to `destination`, or combine it with what is there."""
    if combine is None:
        destination, source = (p.view(bits_type(p.dtype)) for p in (destination, source))
    sizes, merged = coalesce(shape, strides)
    *outer, last = map(k.dim, sizes or [1])
    writing, reading = (list(map(k.dim, steps or [1])) for steps in merged)
    lanes = lanes_for(sizes[-1] if sizes else 1, k.target.lanes(source.dtype))
    for leading in k.loops([(0, size) for size in outer]):
        for at, span in k.vectors(last, lanes):
            place = destination + dot([*leading, at], writing)
            vector = (source + dot([*leading, at], reading)).load(span, reading[-1])
            if combine:
                vector = MAPS[combine](place.load(span, writing[-1]), vector)
            place.store(vector, span, writing[-1])
