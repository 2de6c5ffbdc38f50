"""Loads and stores: any stride, any element type, and tails. Nothing past a tail is touched."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from llvmlite import ir

from glowpy.backends.cpu.codegen.emitter import I32, VOID, Emitter, Span
from glowpy.backends.cpu.codegen.formats import bits_type, from_bits, to_bits
from glowpy.backends.cpu.codegen.index import Index, Truth, least, raw
from glowpy.backends.cpu.codegen.vector import Vector, scalar_type, type_suffix, vector_type
from glowpy.graph import DType
from glowpy.graph.types import FLOAT32, FLOAT64

CACHE_LINE = 64
LINE_FLOATS = CACHE_LINE // FLOAT32.itemsize
ONE = Span.whole(1)
_SHUFFLED_STRIDES = (-1, 2, 3, 4)


@dataclass(frozen=True)
class Pointer:
    """The address of an element. Adding an index moves it by that many elements."""

    emitter: Emitter
    address: ir.Value
    dtype: DType

    @staticmethod
    def to_stack(emitter: Emitter, dtype: DType, count: int) -> Pointer:
        memory = emitter.stack(ir.ArrayType(scalar_type(bits_type(dtype)), count), align=64)
        return Pointer(emitter, memory, dtype)

    def __add__(self, elements: Index) -> Pointer:
        address = self.emitter.offset(self.address, elements * self.dtype.itemsize)
        return Pointer(self.emitter, address, self.dtype)

    def view(self, dtype: DType) -> Pointer:
        return replace(self, dtype=dtype)

    def or_else(self, other: Pointer, *, unless: Truth) -> Pointer:
        """This pointer if the condition holds, and otherwise the other."""
        if unless is True:
            return self
        chosen = self.emitter.builder.select(raw(unless), self.address, other.address)
        return replace(self, address=chosen)

    def load(self, span: Span = ONE, stride: Index = 1) -> Vector:
        """The elements `stride` apart. Lanes past the span's count hold anything."""
        if stride == 0:
            scalar = self.emitter.builder.load(self.address, typ=self._element)
            stored = Vector.splat(self.emitter, scalar, self._stored, span.lanes)
        elif stride == 1:
            stored = self._load_contiguous(span)
        elif stride in _SHUFFLED_STRIDES and span.is_whole and span.lanes > 2:
            assert isinstance(stride, int)
            stored = self._load_and_shuffle(span, stride)
        else:
            return self.gather(span, lambda lane: stride * lane)
        return from_bits(stored, self.dtype)

    def load_index(self) -> Index:
        """One signed integer, or the bits of a byte."""
        e = self.emitter
        loaded = e.builder.load(self.address, typ=self._element)
        return e.integer(e.builder.zext(loaded, I32) if self.dtype.itemsize == 1 else loaded)

    def store_index(self, index: Index) -> None:
        self.emitter.write(raw(index, self._element), self.address)

    def gather(self, span: Span, offset: Callable[[Index], Index]) -> Vector:
        """For each lane that exists, the element at its own offset."""
        builder = self.emitter.builder
        vector = vector_type(self._element, span.lanes)(None)
        for lane in range(span.count if isinstance(span.count, int) else span.lanes):
            position = lane if isinstance(span.count, int) else least(lane, span.count - 1)
            scalar = builder.load((self + offset(position)).address, typ=self._element)
            vector = builder.insert_element(vector, scalar, I32(lane))
        return from_bits(Vector(self.emitter, vector, self._stored), self.dtype)

    def store(self, vector: Vector, span: Span = ONE, stride: Index = 1) -> None:
        e = self.emitter
        stored = vector if vector.dtype == self._stored else to_bits(vector, self.dtype)
        if stride != 1:
            for lane in range(span.lanes):
                for _ in e.when(span.count > lane):
                    e.write(stored.lane(lane), (self + stride * lane).address)
        elif count := self._unmasked_count(span):
            e.builder.store(stored.resized(count).value, self.address, align=self.dtype.itemsize)
        else:
            name = f"llvm.masked.store.{type_suffix(stored.value.type)}.p0"
            e.call(name, VOID, stored.value, self.address, Vector.mask(e, span).value)

    def prefetch(self, level: int = 1) -> None:
        """Ask for this cache line to be brought to a level of cache. Any address will do."""
        self.emitter.call("llvm.prefetch.p0", VOID, self.address, I32(0), I32(4 - level), I32(1))

    def prefetch_all(self, count: int, level: int = 1) -> None:
        """The same for so many elements."""
        for at in range(0, count, CACHE_LINE // self.dtype.itemsize):
            (self + at).prefetch(level)

    @property
    def _stored(self) -> DType:
        return self.dtype if self.dtype in (FLOAT32, FLOAT64) else bits_type(self.dtype)

    @property
    def _element(self) -> ir.Type:
        return scalar_type(self._stored)

    def _unmasked_count(self, span: Span) -> int | None:
        """The span's count, if a vector of just that length is the best way to move it."""
        if not isinstance(span.count, int):
            return None
        in_pieces = span.count.bit_count() > 1 and not span.is_whole
        return None if in_pieces and self.emitter.target.has_masks else span.count

    def _load_contiguous(self, span: Span) -> Vector:
        e = self.emitter
        if count := self._unmasked_count(span):
            type = vector_type(self._element, count)
            loaded = e.builder.load(self.address, align=self.dtype.itemsize, typ=type)
            part = Vector(e, loaded, self._stored)
            return part.resized(span.lanes)
        return self.load_masked(span)

    def load_masked(self, span: Span) -> Vector:
        """The stored bits, with zeros past the span's count."""
        e = self.emitter
        type = vector_type(self._element, span.lanes)
        name, mask = f"llvm.masked.load.{type_suffix(type)}.p0", Vector.mask(e, span)
        return Vector(e, e.call(name, type, self.address, mask.value, type(None)), self._stored)

    def _load_and_shuffle(self, span: Span, stride: int) -> Vector:
        """It reads the elements between as well, but none beyond the last."""
        lanes = span.lanes
        if stride == -1:
            return (self + (1 - lanes))._load_contiguous(span).shuffle([*range(lanes)][::-1])
        overlap = stride - 1
        starts = [*range(0, overlap * lanes, lanes), overlap * (lanes - 1)]
        whole = Vector.joined([(self + start)._load_contiguous(span) for start in starts])
        wanted = range(0, stride * lanes, stride)
        return whole.shuffle([at + overlap * (at >= overlap * lanes) for at in wanted])
