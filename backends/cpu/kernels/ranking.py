"""A list of keys with their positions, in scratch memory, and its stable sort.

A key is a signed integer that orders as its element does. A few are ranked by comparing all pairs,
a vector at a time, and more go through a radix sort. Neither has a branch that data decides.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glowpy.backends.cpu.codegen.emitter import Counter, Span
from glowpy.backends.cpu.codegen.formats import register_type
from glowpy.backends.cpu.codegen.index import Index, equals, least
from glowpy.backends.cpu.codegen.maths.floats import bits_of
from glowpy.backends.cpu.codegen.memory import ONE, Pointer
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.graph import DType, Value, dims
from glowpy.graph.types import INT32, INT64, UINT8, extremes
from glowpy.support.regions import aligned

_DIGITS = 256
# Comparing all pairs is quicker up to this many vectors of keys.
_FEW_VECTORS = 16


def _key_type(dtype: DType) -> DType:
    return INT64 if register_type(dtype).itemsize == 8 else INT32


def keys_of(x: Vector, descending: bool) -> Vector:
    """NaN is the greatest, and the two zeros are equal."""
    dtype = _key_type(x.dtype)
    lowest, highest = extremes(dtype)
    if x.is_float:
        bits = bits_of(x)
        size = bits & highest
        keys = (size > bits_of(x.like(np.inf))).select(highest, (bits < 0).select(-size, size))
    elif x.dtype.kind == "u" and x.dtype.itemsize == dtype.itemsize:
        keys = x.view(dtype) ^ lowest
    else:
        keys = x.astype(dtype)
    return ~keys if descending else keys


@dataclass(frozen=True)
class Ranking:
    """It lies at the start of a kernel's scratch memory."""

    dtype: DType
    """Of the keys."""
    capacity: int

    @staticmethod
    def of(x: Value) -> Ranking:
        """For one row of `x`."""
        return Ranking(_key_type(x.dtype), dims.upper_bound(x.shape[-1]))

    @property
    def _position_type(self) -> DType:
        return INT32 if self.capacity < 2**29 else INT64

    @property
    def _length(self) -> int:
        """Whole vectors fit. The keys and the positions each have a second half, to sort into."""
        return aligned(self.capacity)

    @property
    def size(self) -> int:
        """In bytes."""
        itemsize = self._position_type.itemsize
        return 2 * self._length * (self.dtype.itemsize + itemsize) + _DIGITS * itemsize

    def keys(self, k: KernelEmitter) -> Pointer:
        return k.scratch.view(self.dtype)

    def positions(self, k: KernelEmitter) -> Pointer:
        return (self.keys(k) + 2 * self._length).view(self._position_type)

    def fill(self, k: KernelEmitter, at: Index, keys: Vector, first: Index) -> None:
        """Put a vector of keys `at` a place in the list. Their positions run from `first`."""
        whole, dtype = Span.whole(keys.lanes), self._position_type
        steps = Vector.constant(k, range(keys.lanes), dtype, keys.lanes)
        start = Vector.of_index(k, first).astype(dtype).resized(keys.lanes)
        (self.keys(k) + at).store(keys, whole)
        (self.positions(k) + at).store(start + steps, whole)

    def append(
        self,
        k: KernelEmitter,
        count: Counter,
        chosen: Vector,
        first: Index,
        keys: Callable[[Index, Span], Vector],
    ) -> None:
        """Add the elements in the `chosen` lanes of a vector that starts at position `first`."""
        for _ in k.when(chosen.any()):
            are_some = (~chosen).any()
            for _ in k.when(are_some):
                for lane in chosen.true_lanes():
                    self.fill(k, count.value, keys(first + lane, ONE), first + lane)
                    count.value += 1
            for _ in k.unless(are_some):
                self.fill(k, count.value, keys(first, Span.whole(chosen.lanes)), first)
                count.value += chosen.lanes

    def sort(self, k: KernelEmitter, count: Index) -> None:
        """The first `count`, from the least key up. Equal ones keep their order."""
        few = _FEW_VECTORS * k.target.lanes(self.dtype)
        is_few = self.capacity <= few or count <= few
        for _ in k.when(is_few):
            self._copy(k, count, 0, self._length)
            self._rank(k, count)
        for _ in k.unless(is_few):
            k.outline(self._sort_by_digits, count)

    def _copy(self, k: KernelEmitter, count: Index, source: int, destination: int) -> None:
        whole = Span.whole(k.target.lanes(self.dtype))
        for at in k.loop(0, count, whole.lanes):
            for array in (self.keys(k) + at, self.positions(k) + at):
                (array + destination).store((array + source).load(whole), whole)

    def _move(self, k: KernelEmitter, source: Index, destination: Index) -> None:
        for array in (self.keys(k), self.positions(k)):
            (array + destination).store((array + source).load())

    def _rank(self, k: KernelEmitter, count: Index) -> None:
        """From the second half to the first. A key's place is the number of those before it."""
        lanes, keys = k.target.lanes(self.dtype), self.keys(k) + self._length
        whole, places = Span.whole(lanes), Pointer.to_stack(k, self.dtype, lanes)
        steps = Vector.constant(k, range(lanes), self.dtype, lanes)
        for first in k.loop(0, count, lanes):
            own, end = (keys + first).load(whole), least(first + lanes, count)
            ranks = Accumulator(own.like(0))
            for start, stop, precedes in ((0, first, operator.le), (end, count, operator.lt)):
                for other in k.loop(start, stop):
                    ranks.value += precedes((keys + other).load(whole, 0), own).astype(self.dtype)
            for other in k.loop(first, end):
                key = (keys + other).load(whole, 0)
                is_later = steps > Vector.of_index(k, other - first).astype(self.dtype).resized(
                    lanes
                )
                ranks.value += ((key < own) | (key.equals(own) & is_later)).astype(self.dtype)
            places.store(ranks.value, whole)
            for at in k.loop(first, end):
                self._move(k, self._length + at, (places + (at - first)).load_index())

    def _sort_by_digits(self, k: KernelEmitter, count: Index) -> None:
        """A byte at a time, from the lowest, passing over those that all keys share."""
        keys, length = self.keys(k), self._length
        places = self.positions(k) + 2 * length
        differing = Accumulator(keys.load().like(0))
        for at in k.loop(0, count):
            differing.value |= (keys + at).load() ^ keys.load()
        half = Counter(k, 0, k.index_type)
        for shift in k.loop(0, 8 * self.dtype.itemsize, 8):
            bits = Vector.of_index(k, shift).astype(self.dtype)

            def place_of(at: Index, bits: Vector = bits) -> Pointer:
                unsigned = (keys + at).load() ^ extremes(self.dtype)[0]
                return places + k.integer((unsigned >> bits).astype(UINT8).astype(INT32).lane(0))

            for _ in k.when((differing.value >> bits).astype(UINT8).astype(np.bool_).any()):
                source = half.value
                for digit in k.loop(0, _DIGITS):
                    (places + digit).store_index(0)
                for at in k.loop(source, source + count):
                    _post_increment(place_of(at))
                total = Counter(k, length - source, k.index_type)
                for digit in k.loop(0, _DIGITS):
                    size = (places + digit).load_index()
                    (places + digit).store_index(total.value)
                    total.value += size
                for at in k.loop(source, source + count):
                    self._move(k, at, _post_increment(place_of(at)))
                half.value = length - source
        for _ in k.unless(equals(half.value, 0)):
            self._copy(k, count, length, 0)


def _post_increment(counter: Pointer) -> Index:
    value = counter.load_index()
    counter.store_index(value + 1)
    return value
