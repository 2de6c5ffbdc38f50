"""One step of a sum of products: each lane adds those of `depth` neighbouring pairs of elements.

Every way to multiply bytes is exact, so all of them give the same bits.
"""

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
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Array, DType
from glowpy.graph.types import BFLOAT16, FLOAT32, INT8, INT32, UINT8
from glowpy.ops.linalg import has_wide_sums

Factor = Sequence[Vector]
"""An operand in registers, as a step takes it."""
Sums = Sequence[Sequence[Accumulator]]
"""A tile's, by row and then by vector."""

_INT16 = np.dtype(np.int16)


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

    most_lanes = 1

    @property
    def partial_sums(self) -> int:
        return self.depth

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
    latency = 10  # Two multiply-adds in turn. With AVX2, broadcasts also crowd the pipes.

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
class _Vnni(Words):
    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        name = f"x86.avx512.vpdpbusd.{32 * total.lanes}"
        return total.called(name, total, left[0].recut(UINT8), right[0].recut(INT8))


@dataclass(frozen=True)
class _SevenBits(Words):
    """For weights so small that `pmaddubsw` cannot saturate."""

    temporaries = 1

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        a, b = left[0].recut(UINT8), right[0].recut(INT8)
        pairs = total.recut(_INT16).called(_MULTIPLY_ADD_BYTES[total.lanes], a, b)
        name = _MULTIPLY_ADD_PAIRS["x86_64", total.lanes]
        return total + total.called(name, pairs, pairs.like(1))


@dataclass(frozen=True)
class _ShortSums(Words):
    """For codes of so few bits on the left that several steps add up in 16 bits."""

    bits: int = 4
    temporaries = 1

    @property
    def most_steps(self) -> int:
        return int(2**15 // (2 * 127 * (2**self.bits - 1)))

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        a, b, sums = left[0].recut(UINT8), right[0].recut(INT8), total.recut(_INT16)
        return (sums + sums.called(_MULTIPLY_ADD_BYTES[total.lanes], a, b)).recut(INT32)

    def widened(self, total: Vector) -> Vector:
        sums = total.recut(_INT16)
        return total.called(_MULTIPLY_ADD_PAIRS["x86_64", total.lanes], sums, sums.like(1))


@dataclass(frozen=True)
class _Quarters(Words):
    """With no instruction for bytes, each becomes an int32."""

    registers = 4
    fewest_lanes = 1

    def split(self, words: Vector, dtype: DType) -> Factor:
        signed = [words << 24 - shift >> 24 for shift in range(0, 32, 8)]
        return signed if dtype == INT8 else [x & 255 for x in signed]

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        return reduce(operator.add, map(operator.mul, left, right), total)


@dataclass(frozen=True)
class _NeonDot(Words):
    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        name = "aarch64.neon.sdot.v4i32.v16i8"
        return total.called(name, total, right[0].recut(INT8), left[0].recut(INT8))


@dataclass(frozen=True)
class _Halves(Words):
    """The even bytes and then the odd ones, as 16-bit integers. `pmaddubsw` would saturate."""

    registers = 2
    temporaries = 1

    def split(self, words: Vector, dtype: DType) -> Factor:
        pairs = words.recut(_INT16 if dtype == INT8 else np.dtype(np.uint16))
        return [pairs << 8 >> 8, pairs >> 8]

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        for a, b in zip(left, right, strict=True):
            a, b, architecture = a.view(_INT16), b.view(_INT16), total.emitter.target.architecture
            if architecture in _ADD_PAIRS:  # The product of two bytes fits in 16 bits.
                total += total.called(_ADD_PAIRS[architecture], a * b)
            else:
                total += total.called(_MULTIPLY_ADD_PAIRS[architecture, total.lanes], a, b)
        return total

    def single(self, elements: Vector) -> Factor:
        wide = elements.astype(_INT16).view(np.uint16).astype(INT32)
        return [wide.recut(_INT16)]


_ADD_PAIRS = {"aarch64": "aarch64.neon.saddlp.v4i32.v8i16", "arm": "arm.neon.vpaddls.v4i32.v8i16"}
_MULTIPLY_ADD_BYTES = {
    4: "x86.ssse3.pmadd.ub.sw.128",
    8: "x86.avx2.pmadd.ub.sw",
    16: "x86.avx512.pmaddubs.w.512",
}
_MULTIPLY_ADD_PAIRS = {
    ("x86_64", 4): "x86.sse2.pmadd.wd",
    ("x86_64", 8): "x86.avx2.pmadd.wd",
    ("x86_64", 16): "x86.avx512.pmaddw.d.512",
    ("wasm32", 4): "wasm.dot",
}


@dataclass(frozen=True)
class _ArmDsp(Words):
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
class _Bfloat16Pairs(Words):
    """It takes subnormal numbers for zero."""

    depth: int = 2

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        name = f"x86.avx512bf16.dpbf16ps.{32 * total.lanes}"
        return total.called(name, total, left[0].recut(_INT16), right[0].recut(_INT16))


@dataclass(frozen=True)
class _Bfloat16Halves(Words):
    """The same pairs without that instruction: each element is the upper half of a float32."""

    depth: int = 2
    registers = 2
    temporaries = 1

    def split(self, words: Vector, dtype: DType) -> Factor:
        return [(words << 16).view(FLOAT32), (words & -(1 << 16)).view(FLOAT32)]

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        return left[1].fma(right[1], left[0].fma(right[0], total))


def activation_type(target: Target) -> DType:
    """The 8-bit type that the target's instructions multiply by int8."""
    return INT8 if "dotprod" in target.features else UINT8


def choose_dot(target: Target, left: DType, right: DType, weights: Array | None = None) -> Dot:
    """`weights` are the right operand's elements, if they are known."""
    features = set(target.features)
    if not has_wide_sums(left, right):
        return _Bfloat16Pairs() if left == BFLOAT16 and "avx512bf16" in features else Dot()
    if left == UINT8 and ("avx512vnni" if target.vector_bytes == 64 else "avxvnni") in features:
        return _Vnni()
    can_pair_bytes = left == UINT8 and "ssse3" in features
    if can_pair_bytes and weights is not None and ((weights >= -64) & (weights <= 64)).all():
        return _SevenBits()
    if left == INT8 and "dotprod" in features:
        return _NeonDot()
    if "dsp" in features and target.lanes(INT32) == 1:
        return _ArmDsp()
    has_pairs = target.architecture in ("x86_64", "aarch64") or features & {"neon", "simd128"}
    return _Halves() if has_pairs else Dot()


def dot_for_codes(target: Target, bits: int) -> Words:
    """For packed codes on the left, of `activation_type`, and int8 within 127 of zero."""
    dot = choose_dot(target, activation_type(target), INT8)
    if isinstance(dot, _Halves) and "ssse3" in target.features and bits < 8:
        return _ShortSums(bits=bits)
    return dot if isinstance(dot, Words) else _Quarters()


def retargeted(dot: Dot, target: Target, left: DType, right: DType) -> Dot:
    """For panels that were packed for `dot`, on another CPU of the same architecture."""
    dots = choose_dot(target, left, right), Dot(), _Bfloat16Halves()
    return dot if isinstance(dot, AlongDepth) else next(x for x in dots if x.depth == dot.depth)


def words_at(pointer: Pointer, lanes: int, is_spread: bool) -> Vector:
    """They are aligned only as the elements are."""
    e, word = pointer.emitter, scalar_type(INT32)
    type = word if is_spread else ir.VectorType(word, lanes)
    loaded = e.builder.load(pointer.address, align=pointer.dtype.itemsize, typ=type)
    return Vector.splat(e, loaded, INT32, lanes) if is_spread else Vector(e, loaded, INT32)


def _call_on_lane(name: str, *operands: Vector) -> Vector:
    e = operands[0].emitter
    result = e.call(f"llvm.{name}", scalar_type(INT32), *(operand.lane(0) for operand in operands))
    return Vector.splat(e, result, INT32, 1)
