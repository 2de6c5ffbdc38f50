"""Steps by x86's instructions for narrow elements."""

from __future__ import annotations

from dataclasses import dataclass

from glowpy.backends.cpu.codegen.dots.portable import (
    INT16,
    MULTIPLY_ADD_PAIRS,
    Factor,
    Words,
)
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.graph.types import INT8, INT32, UINT8

_MULTIPLY_ADD_BYTES = {
    4: "x86.ssse3.pmadd.ub.sw.128",
    8: "x86.avx2.pmadd.ub.sw",
    16: "x86.avx512.pmaddubs.w.512",
}


@dataclass(frozen=True)
class Vnni(Words):
    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        name = f"x86.avx512.vpdpbusd.{32 * total.lanes}"
        return total.called(name, total, left[0].recut(UINT8), right[0].recut(INT8))


@dataclass(frozen=True)
class SevenBits(Words):
    """For weights so small that `pmaddubsw` cannot saturate."""

    temporaries = 1

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        a, b = left[0].recut(UINT8), right[0].recut(INT8)
        pairs = total.recut(INT16).called(_MULTIPLY_ADD_BYTES[total.lanes], a, b)
        name = MULTIPLY_ADD_PAIRS["x86_64", total.lanes]
        return total + total.called(name, pairs, pairs.like(1))


@dataclass(frozen=True)
class ShortSums(Words):
    """For codes of so few bits on the left that several steps add up in 16 bits."""

    bits: int = 4
    temporaries = 1

    @property
    def most_steps(self) -> int:
        return int(2**15 // (2 * 127 * (2**self.bits - 1)))

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        a, b, sums = left[0].recut(UINT8), right[0].recut(INT8), total.recut(INT16)
        return (sums + sums.called(_MULTIPLY_ADD_BYTES[total.lanes], a, b)).recut(INT32)

    def widened(self, total: Vector) -> Vector:
        sums = total.recut(INT16)
        return total.called(MULTIPLY_ADD_PAIRS["x86_64", total.lanes], sums, sums.like(1))


@dataclass(frozen=True)
class Bfloat16Pairs(Words):
    """It takes subnormal numbers for zero."""

    depth: int = 2

    def add(self, total: Vector, left: Factor, right: Factor) -> Vector:
        name = f"x86.avx512bf16.dpbf16ps.{32 * total.lanes}"
        return total.called(name, total, left[0].recut(INT16), right[0].recut(INT16))
