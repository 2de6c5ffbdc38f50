"""The steps that need no particular instruction set."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np
from llvmlite import ir

from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.formats import bits_type
from glowpy.backends.cpu.codegen.index import Index, least
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector, scalar_type
from glowpy.graph import DType
from glowpy.graph.types import FLOAT32, INT8, INT32, UINT8

Factor = Sequence[Vector]
"""An operand in registers, as a step takes it."""
Sums = Sequence[Sequence[Accumulator]]
"""A tile's, by row and then by vector."""

INT16 = np.dtype(np.int16)


@dataclass(frozen=True)
class Dot:
    """A multiply-add of one pair, in the type of the sum."""

    depth: int = 1
    registers: ClassVar[int] = 1
    """How many a factor takes."""
    temporaries: ClassVar[int] = 0
    latency: ClassVar[float] = 4.5
    """The cycles until a sum can take the next step, and some slack."""
    fewest_lanes: ClassVar[int] = 1
    most_lanes: ClassVar[int] = 64
    row_group: ClassVar[int] = 1
    """How many rows it takes at once."""
    only_tile: ClassVar[tuple[int, int] | None] = None
    """Its rows and vectors, where general registers limit them."""
    burst_steps: ClassVar[int] = 4
    """How many steps a `burst` takes, or one if it has none."""

    @property
    def partial_sums(self) -> int:
        """In how many lanes one sum is kept until the end."""
        return 1

    def step(
        self, sums: Sums, rows: Sequence[Pointer], panel: Pointer, lanes: int, count: Index | None
    ) -> None:
        """A whole tile's step, which decides how the left rows and the panel are read."""
        width = lanes * self.depth
        right = [self.line(panel + vector * width, lanes) for vector in range(len(sums[0]))]
        self._multiply(sums, rows, right, lanes, count)

    def burst(
        self, sums: Sums, rows: Sequence[Pointer], panel: Pointer, panel_step: Index, lanes: int
    ) -> None:
        """Several steps from one vector of each row, where the CPU multiplies by an element."""
        held = [self.hold(row) for row in rows]
        for step in range(self.burst_steps):
            line = panel + step * panel_step
            for vector in range(len(sums[0])):
                right = self.line(line + vector * lanes * self.depth, lanes)
                for row, totals in zip(held, sums, strict=True):
                    left = [row.shuffle([step] * lanes)]
                    totals[vector].value = self.add(totals[vector].value, left, right)

    def hold(self, row: Pointer) -> Vector:
        return row.load(Span.whole(self.burst_steps))

    def settled(self, sums: list[list[Vector]]) -> list[list[Vector]]:
        """After the last step: each row's sums, one in a lane."""
        return sums

    def _multiply(
        self,
        sums: Sums,
        rows: Sequence[Pointer],
        right: Sequence[Factor],
        lanes: int,
        count: Index | None = None,
    ) -> None:
        for row, totals in zip(rows, sums, strict=True):
            left = self.spread(row, lanes, count)
            for vector, total in zip(right, totals, strict=True):
                total.value = self.add(total.value, left, vector)

    def spread(self, row: Pointer, lanes: int, count: Index | None = None) -> Factor:
        """One step of a row, in every lane. In a last step only `count` elements may exist."""
        return [row.load(Span.whole(lanes), stride=0)]

    def line(self, panel: Pointer, lanes: int) -> Factor:
        """One step of so many columns, whose elements lie side by side."""
        return [panel.load(Span.whole(lanes))]

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        return left[0].astype(total.dtype).fma(right[0].astype(total.dtype), total)

    def single(self, elements: Vector) -> Factor:
        """A step that has but one element in each lane, as a depthwise convolution's do."""
        return [elements]


@dataclass(frozen=True)
class AlongDepth(Dot):
    """For too few columns to fill a vector: the lanes take neighbouring terms of one sum."""

    most_lanes = burst_steps = 1

    @property
    def partial_sums(self) -> int:
        return self.depth

    def settled(self, sums: list[list[Vector]]) -> list[list[Vector]]:
        while sums[0][0].lanes > 1:
            sums = [[operator.add(*x.parts(x.lanes // 2)) for x in row] for row in sums]
        return sums

    def spread(self, row: Pointer, lanes: int, count: Index | None = None) -> Factor:
        span = Span(self.depth, self.depth if count is None else count)
        elements = row.load(span)
        return [elements if span.is_whole else Vector.mask(row.emitter, span).select(elements, 0)]

    def line(self, panel: Pointer, lanes: int) -> Factor:
        return [panel.load(Span.whole(self.depth))]


@dataclass(frozen=True)
class Paired(Dot):
    """Two additions and two multiply-adds for three pairs, with two terms still to subtract."""

    depth: int = 3
    registers = 2
    temporaries = 1
    # Two multiply-adds in turn. A tile small enough to wait for them, as with AVX2, is also short
    # of issue slots.
    latency = 11

    def step(
        self, sums: Sums, rows: Sequence[Pointer], panel: Pointer, lanes: int, count: Index | None
    ) -> None:
        """Each vector of columns has its three lines side by side."""
        whole, starts = Span.whole(lanes), [panel + 3 * lanes * n for n in range(len(sums[0]))]
        lines = [(start.load(whole), (start + lanes).load(whole)) for start in starts]
        for row, totals in zip(rows, sums, strict=True):
            a0, a1 = row.load(whole, stride=0), (row + 1).load(whole, stride=0)
            for (b0, b1), total in zip(lines, totals, strict=True):
                total.value = (a0 + b1).fma(a1 + b0, total.value)
        thirds = [self.line(start + 2 * lanes, lanes) for start in starts]
        self._multiply(sums, [row + 2 for row in rows], thirds, lanes)


@dataclass(frozen=True)
class Words(Dot):
    """A lane holds 32 bits of narrow elements."""

    depth: int = 4
    fewest_lanes = 4
    burst_steps = 1

    @property
    def most_steps(self) -> int | None:
        """How many a sum can take before it must be `widened`, if there is a limit."""
        return None

    def widened(self, total: Vector) -> Vector:
        return total

    def spread(self, row: Pointer, lanes: int, count: Index | None = None) -> Factor:
        if count is None:
            return self.split(words_at(row, lanes, is_spread=True), row.dtype)
        # Where there are fewer, the last element comes again and meets a zero of the panel's.
        bits = row.view(bits_type(row.dtype))
        parts = [
            (bits + least(at, count - 1)).load(Span.whole(lanes), stride=0).astype(INT32)
            << 32 // self.depth * at
            for at in range(count if isinstance(count, int) else self.depth - 1)
        ]
        return self.split(reduce(operator.or_, parts), row.dtype)

    def line(self, panel: Pointer, lanes: int) -> Factor:
        return self.split(words_at(panel, lanes, is_spread=False), panel.dtype)

    def single(self, elements: Vector) -> Factor:
        return [elements.view(UINT8).astype(INT32)]

    def split(self, words: Vector, dtype: DType) -> Factor:
        return [words]


@dataclass(frozen=True)
class Quarters(Words):
    """With no instruction for bytes, each becomes an int32."""

    registers = 4
    fewest_lanes = 1

    def split(self, words: Vector, dtype: DType) -> Factor:
        signed = [words << 24 - shift >> 24 for shift in range(0, 32, 8)]
        return signed if dtype == INT8 else [x & 255 for x in signed]

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        return reduce(operator.add, map(operator.mul, left, right), total)


@dataclass(frozen=True)
class Halves(Words):
    """The even bytes and then the odd ones, as 16-bit integers. `pmaddubsw` would saturate."""

    registers = 2
    temporaries = 1

    def split(self, words: Vector, dtype: DType) -> Factor:
        pairs = words.recut(INT16 if dtype == INT8 else np.dtype(np.uint16))
        return [pairs << 8 >> 8, pairs >> 8]

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        for a, b in zip(left, right, strict=True):
            a, b, architecture = a.view(INT16), b.view(INT16), total.emitter.target.architecture
            if architecture in _ADD_PAIRS:  # The product of two bytes fits in 16 bits.
                total += total.called(_ADD_PAIRS[architecture], a * b)
            else:
                total += total.called(MULTIPLY_ADD_PAIRS[architecture, total.lanes], a, b)
        return total

    def single(self, elements: Vector) -> Factor:
        wide = elements.astype(INT16).view(np.uint16).astype(INT32)
        return [wide.recut(INT16)]


_ADD_PAIRS = {"aarch64": "aarch64.neon.saddlp.v4i32.v8i16", "arm": "arm.neon.vpaddls.v4i32.v8i16"}
MULTIPLY_ADD_PAIRS = {
    ("x86_64", 4): "x86.sse2.pmadd.wd",
    ("x86_64", 8): "x86.avx2.pmadd.wd",
    ("x86_64", 16): "x86.avx512.pmaddw.d.512",
    ("wasm32", 4): "wasm.dot",
}


@dataclass(frozen=True)
class Bfloat16Halves(Words):
    """The same pairs without that instruction: each element is the upper half of a float32."""

    depth: int = 2
    registers = 2
    temporaries = 1

    def split(self, words: Vector, dtype: DType) -> Factor:
        return [(words << 16).view(FLOAT32), (words & -(1 << 16)).view(FLOAT32)]

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        return left[1].fma(right[1], left[0].fma(right[0], total))


def words_at(pointer: Pointer, lanes: int, is_spread: bool) -> Vector:
    """They are aligned only as the elements are."""
    e, word = pointer.emitter, scalar_type(INT32)
    type = word if is_spread else ir.VectorType(word, lanes)
    loaded = e.builder.load(pointer.address, align=pointer.dtype.itemsize, typ=type)
    return Vector.splat(e, loaded, INT32, lanes) if is_spread else Vector(e, loaded, INT32)
