"""Steps by Arm's instructions for bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from glowpy.backends.cpu.codegen.dots.portable import (
    Dot,
    Factor,
    Halves,
    Sums,
    Words,
    words_at,
)
from glowpy.backends.cpu.codegen.emitter import I32, Span
from glowpy.backends.cpu.codegen.index import Index
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Vector, scalar_type
from glowpy.graph import DType
from glowpy.graph.types import INT8, INT32, INT64


@dataclass(frozen=True)
class NeonDot(Words):
    burst_steps = 4

    def hold(self, row: Pointer) -> Vector:
        return words_at(row, 4, is_spread=False)

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        name = "aarch64.neon.sdot.v4i32.v16i8"
        return total.called(name, total, right[0].recut(INT8), left[0].recut(INT8))


@dataclass(frozen=True)
class NeonHalves(Halves):
    temporaries = 10  # LLVM starts many multiplications before it adds the first.


@dataclass(frozen=True)
class ArmDsp(Words):
    """The same halves, in a 32-bit Arm's general registers."""

    registers = 2
    fewest_lanes = 1

    def split(self, words: Vector, dtype: DType) -> Factor:
        name = "arm.sxtb16" if dtype == INT8 else "arm.uxtb16"
        return [_call_on_lane(name, x) for x in (words, words.intrinsic("fshr", words, 8))]

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        if len(left) == 1:
            return super().add(total, left, right)
        for a, b in zip(left, right, strict=True):
            total = _call_on_lane("arm.smlad", a, b, total)
        return total

    def single(self, elements: Vector) -> Factor:
        return [elements]


@dataclass(frozen=True)
class AcrossVector(Dot):
    """MVE adds all sixteen products of two vectors to a general register."""

    depth: int = 16
    most_lanes = 1
    latency = 1
    only_tile = 1, 4  # It can name only every second general register.

    def spread(self, row: Pointer, lanes: int, count: Index | None = None) -> Factor:
        return [row.load(Span.whole(16)) if count is None else row.load_masked(Span(16, count))]

    def line(self, panel: Pointer, lanes: int) -> Factor:
        return [panel.load(Span.whole(16))]

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        e, operands = total.emitter, (total.lane(0), left[0].value, right[0].value)
        result = e.call("llvm.arm.mve.vmldava.v16i8", I32, *[I32(0)] * 3, *operands)
        return Vector.splat(e, result, INT32, 1)

    def settled(self, sums: list[list[Vector]]) -> list[list[Vector]]:
        return [[Vector.joined(row).resized(4)] for row in sums]


@dataclass(frozen=True)
class MatrixDot(Dot):
    """`smmla` multiplies two rows by two columns, eight deep.

    Until they are settled, an even row's sums have two columns of it and of the next row.
    """

    depth: int = 8
    temporaries = 1
    latency = 3
    fewest_lanes = most_lanes = 4
    row_group = burst_steps = 2

    def step(
        self, sums: Sums, rows: Sequence[Pointer], panel: Pointer, lanes: int, count: Index | None
    ) -> None:
        span = Span(self.depth, self.depth if count is None else count)
        self._multiply_pairs(sums, [row.load(span) for row in rows], panel)

    def burst(
        self, sums: Sums, rows: Sequence[Pointer], panel: Pointer, panel_step: Index, lanes: int
    ) -> None:
        halves = [row.load(Span.whole(16)).recut(INT64).parts(1) for row in rows]
        for step in range(2):
            self._multiply_pairs(sums, [row[step] for row in halves], panel + step * panel_step)

    def _multiply_pairs(self, sums: Sums, rows: Sequence[Vector], panel: Pointer) -> None:
        pairs = [Vector.joined(rows[at : at + 2]).recut(INT8) for at in range(0, len(rows), 2)]
        for at in range(2 * len(sums[0])):
            columns = (panel + 16 * at).load(Span.whole(16))
            for pair, totals in zip(pairs, sums[at % 2 :: 2], strict=True):
                total, name = totals[at // 2], "aarch64.neon.smmla.v4i32.v16i8"
                total.value = total.value.called(name, total.value, pair, columns)

    def settled(self, sums: list[list[Vector]]) -> list[list[Vector]]:
        return [
            [a.shuffle([at, at + 1, at + 4, at + 5], b) for a, b in zip(left, right, strict=True)]
            for left, right in zip(sums[::2], sums[1::2], strict=True)
            for at in (0, 2)
        ]


def _call_on_lane(name: str, *operands: Vector) -> Vector:
    e = operands[0].emitter
    result = e.call(f"llvm.{name}", scalar_type(INT32), *(operand.lane(0) for operand in operands))
    return Vector.splat(e, result, INT32, 1)
