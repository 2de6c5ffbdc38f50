"""Kernels that count, or whose addresses depend on data."""

from __future__ import annotations

from dataclasses import dataclass

from glowpy.backends.cpu.codegen.elementwise import MAPS
from glowpy.backends.cpu.codegen.emitter import Counter, Span
from glowpy.backends.cpu.codegen.formats import bits_type, register_type
from glowpy.backends.cpu.codegen.index import (
    Index,
    ceil_divide,
    choose,
    dot,
    equals,
    is_within,
    negated,
    remaining,
)
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.backends.cpu.kernels.base import CpuKernel, SerialKernel, has_contiguous_rows, lanes_for
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.errors import Status
from glowpy.graph import Shape, dims
from glowpy.graph.types import INT64
from glowpy.ir.strides import coalesce
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import Map
from glowpy.ops.indexing import Scatter
from glowpy.ops.reductions import Cumulate, identity_of
from glowpy.ops.sources import Iota
from glowpy.ops.views import Layout

# Enough that the CPU sees a row being read, and fetches ahead.
_STRIP_VECTORS = 128


@dataclass(frozen=True)
class IotaKernel(SerialKernel):
    def emit(self, k: KernelEmitter) -> None:
        op = self.anchor.op
        assert isinstance(op, Iota)
        (size,), lanes = k.output.shape, k.target.lanes(INT64)
        steps = Vector.constant(k, range(lanes), INT64, lanes)
        for at, span in k.vectors(size, lanes):
            k.output.at([at]).store(Vector.of_index(k, at + k.dim(op.start), lanes) + steps, span)


@dataclass(frozen=True)
class ScatterKernel(SerialKernel):
    """Indices may repeat, and then their order matters."""

    @property
    def updated_operand(self) -> int:
        return 0

    def emit(self, k: KernelEmitter) -> None:
        op, (x, indices, updates) = self.anchor.op, k.inputs
        assert isinstance(op, Scatter)
        shape, strides = k.output.layout.shape, k.output.layout.strides
        is_in_place = equals(k.address(k.output.pointer.address), k.address(x.pointer.address))
        for _ in k.unless(is_in_place):
            _move(k, k.output.pointer, x.pointer, shape, (strides, x.layout.strides))
        for at in k.loop(0, indices.shape[0]):
            row = k.output.at([checked_index(indices.at([at]), x.shape[0])])
            row_strides = strides[1:], updates.layout.strides[1:]
            _move(k, row, updates.at([at]), shape[1:], row_strides, op.combine)


@dataclass(frozen=True)
class CumulateKernel(CpuKernel):
    """Each total takes its terms in order. Those of a strip of the last axis go down together."""

    def emit(self, k: KernelEmitter) -> None:
        op, (x,) = self.anchor.op, k.inputs
        assert isinstance(op, Cumulate)
        others = replaced(x.layout.shape, op.axis, 1)
        sizes, strides = coalesce(others, [tensor.layout.strides for tensor in k.tensors])
        if dims.product(others[op.axis :]) == 1:  # The totals run along the last axis itself.
            sizes, strides = [*sizes, 1], [[*steps, 1] for steps in strides]
        *outer, last = map(k.dim, sizes)
        writing, reading = (list(map(k.dim, steps)) for steps in strides)
        dtype = register_type(x.pointer.dtype)
        lanes = lanes_for(sizes[-1], k.target.lanes(dtype))
        strip = lanes_for(sizes[-1], lanes * _STRIP_VECTORS)
        totals, whole = Pointer.to_stack(k, dtype, strip), Span.whole(lanes)
        nothing = Vector.constant(k, identity_of(op.combine, dtype), dtype, lanes)
        for *leading, piece in k.share([*outer, ceil_divide(last, strip)]):
            first = piece * strip
            for at in k.loop(0, strip, lanes):
                (totals + at).store(nothing, whole)
            for row in k.loop(0, x.shape[op.axis]):
                source = x.pointer + row * x.strides[op.axis]
                destination = k.output.pointer + row * k.output.strides[op.axis]
                for at, span in k.vectors(remaining(last, first, strip), lanes):
                    place = [*leading, first + at]
                    terms = (source + dot(place, reading)).load(span, reading[-1])
                    total = MAPS[op.combine]((totals + at).load(whole), terms)
                    (totals + at).store(total, whole)
                    (destination + dot(place, writing)).store(total, span, writing[-1])


@dataclass(frozen=True)
class TruePositionsKernel(SerialKernel):
    def can_read(self, position: int, layout: Layout) -> bool:
        return has_contiguous_rows(layout)

    def emit(self, k: KernelEmitter) -> None:
        (mask,), count = k.inputs, Counter(k, 0, k.index_type)
        for at, span in k.vectors(mask.shape[0], k.target.mask_lanes):
            for lane in (mask.at([at]).load(span) & Vector.mask(k, span)).true_lanes():
                count.value += 1
                k.output.at([count.value]).store_index(at + lane)
        k.output.pointer.store_index(count.value)


def checked_index(pointer: Pointer, extent: Index) -> Index:
    """A negative one counts from the end, and a wild one fails."""
    given = pointer.load_index()
    index = choose(given < 0, given + extent, given)
    pointer.emitter.fail_when(negated(is_within(index, extent)), Status.BAD_INDEX)
    return index


def checked_indices(given: Vector, span: Span, extent: Index) -> Pointer:
    """The same for a vector of them, which is left on the stack."""
    e = given.emitter
    end = Vector.of_index(e, extent, span.lanes)
    indices = (given < 0).select(given + end, given)
    is_wild = (indices < 0) | (indices >= end)
    e.fail_when((is_wild & Vector.mask(e, span)).any(), Status.BAD_INDEX)
    kept = Pointer.to_stack(e, INT64, span.lanes)
    kept.store(indices, Span.whole(span.lanes))
    return kept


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
