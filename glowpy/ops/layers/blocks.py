"""Weights of a few bits that stay packed, and the products that read them.

A matrix is stored in panels of a few columns. For each block of the depth, a panel has one record:
its codes, then a scale for each column, and then any zero points. The codes are unsigned, and lie
in planes of 8, 4, 2 or 1 of their bits, the lowest first. A plane is made of lines, each with four
bytes for each column: four neighbours along the depth, as a CPU's dot products take them. The next
bits of those bytes hold the next four.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from glowpy.graph import Array, Dim, DType, Gradients, Value, dims
from glowpy.graph.composite import Routine
from glowpy.graph.types import FLOAT32, UINT8
from glowpy.ops.arrays.shaping import expand_dims, narrow
from glowpy.ops.elementwise import bitcast, maximum, rint, where
from glowpy.ops.indexing import take
from glowpy.ops.joining import pad
from glowpy.ops.precision import widen
from glowpy.ops.sources import arange
from glowpy.support import mapped

STEP = 4
"""The neighbours along the depth that share a line."""
LARGEST_CODE = 127
"""Of an activation."""
LEAST_REACH = 2.0**-100
"""A block of activations has at least this range, whose reciprocal is finite."""

_EACH_BYTE = 0x01010101
_ELEMENTS_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Plane:
    bits: int
    lowest: int
    """Which bit of a code it starts at."""
    first_line: int

    @property
    def fields(self) -> int:
        return 8 // self.bits

    @property
    def mask(self) -> int:
        """Of the first field, in each byte of a word."""
        return ((1 << self.bits) - 1) * _EACH_BYTE


@dataclass(frozen=True)
class BlockFormat:
    """A weight is `(code - zero) * scale`."""

    bits: int
    block: int
    columns: int
    """A power of two."""
    scales: DType
    zeros: int | DType
    """The one zero point of all blocks, or else the type of each block's own."""

    @property
    def planes(self) -> Iterator[Plane]:
        lowest = 0
        for bits in (8, 4, 2, 1):
            if self.bits & bits:
                yield Plane(bits, lowest, self.block * lowest // 32)
                lowest += bits

    @property
    def lines(self) -> int:
        return self.block * self.bits // 32

    @property
    def field_bytes(self) -> list[int]:
        """One column's share of each line of a record, of its scales and of its zero points."""
        zeros = [] if isinstance(self.zeros, int) else [self.zeros.itemsize]
        return [*[STEP] * self.lines, self.scales.itemsize, *zeros]

    @property
    def record_bytes(self) -> int:
        return self.columns * sum(self.field_bytes)

    def pack(self, codes: Array, scales: Array, zeros: Array, least: int = 0) -> Array:
        """[panels, blocks, bytes], from bytes [width, depth] that count from `least`."""
        width, blocks = scales.shape
        packed = mapped.empty((-(-width // self.columns), blocks, self.record_bytes), UINT8)
        count = max(1, _ELEMENTS_AT_ONCE // (self.columns * blocks * self.block))
        for first in range(0, len(packed), count):
            panels = packed[first : first + count]
            part = slice(first * self.columns, (first + count) * self.columns)

            def padded(x: Array, length: int, rows: int = len(panels) * self.columns) -> Array:
                whole = np.zeros((rows, length), x.dtype)
                whole[: len(x), : x.shape[1]] = x
                return whole.reshape(-1, self.columns, blocks, length // blocks)

            unsigned = codes[part].astype(np.int8 if least < 0 else UINT8).view(UINT8)
            words = padded(unsigned - np.uint8(least % 256), blocks * self.block).view("<u4")
            fields = [self._plane(words, plane) for plane in self.planes]
            fields.append(padded(scales[part].astype(self.scales), blocks))
            if not isinstance(self.zeros, int):
                fields.append(padded(zeros[part].astype(self.zeros), blocks))
            by_line = (np.ascontiguousarray(x.transpose(0, 2, 3, 1)).view(UINT8) for x in fields)
            np.concatenate([x.reshape(len(panels), blocks, -1) for x in by_line], 2, out=panels)
        return packed

    def _plane(self, words: Array, plane: Plane) -> Array:
        bits = words >> plane.lowest & plane.mask
        parts = (bits[..., at :: plane.fields] << at * plane.bits for at in range(plane.fields))
        return functools.reduce(operator.or_, parts)

    def unpack(self, packed: Value, width: int, chosen: Value | None = None) -> Value:
        """In float32 [..., depth]: all of the `width` columns, or else the chosen ones."""
        records = self._records(packed, width, chosen)
        *frame, blocks, _ = records.shape
        parts = []
        for plane in self.planes:
            count = self.block // STEP // plane.fields
            lines = narrow(records, -1, plane.first_line * STEP, count * STEP)
            shifts = np.arange(0, 8, plane.bits, dtype=UINT8)[:, None]
            fields = lines.reshape(*frame, blocks, count, 1, STEP) >> shifts & 2**plane.bits - 1
            parts.append((fields << plane.lowest).reshape(*frame, blocks, self.block))
        codes = functools.reduce(operator.or_, parts).astype(FLOAT32)
        start = self.lines * STEP
        zeros: Value | int
        if isinstance(self.zeros, int):
            zeros = self.zeros
        else:
            zeros = number_at(records, start + self.scales.itemsize, self.zeros)
        weights: Value = (codes - zeros) * number_at(records, start, self.scales)
        return weights.reshape(*frame, blocks * self.block)

    def _records(self, packed: Value, width: int, chosen: Value | None) -> Value:
        """[..., blocks, bytes], as a panel of one column would have them."""
        if self.columns == 1:
            return packed if chosen is None else take(packed, chosen)
        chosen = arange(width) if chosen is None else where(chosen < 0, chosen + width, chosen)
        sizes = np.array(self.field_bytes)
        starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        within = starts * (self.columns - 1) + np.arange(len(starts))
        blocks = dims.fixed(packed.shape[1])
        first = (chosen >> self.columns.bit_length() - 1) * (blocks * self.record_bytes)
        # A wild index must not pass for one of the padding's.
        first = where((chosen >= 0) & (chosen < width), first, packed.size)
        first, column = (expand_dims(x, (-2, -1)) for x in (first, chosen & self.columns - 1))
        places = np.arange(blocks)[:, None] * self.record_bytes + within
        return take(packed.reshape(-1), first + column * np.repeat(sizes, sizes) + places)


def number_at(records: Value, start: int, dtype: DType) -> Value:
    """[..., 1] in float32, from its little-endian bytes."""
    bits = np.dtype(f"u{dtype.itemsize}")
    parts = (
        narrow(records, -1, start + at, 1).astype(bits) << 8 * at for at in range(bits.itemsize)
    )
    return bitcast(functools.reduce(operator.or_, parts), dtype).astype(FLOAT32)


@dataclass(frozen=True)
class PackedProduct(Routine):
    """[..., depth] times a matrix of `width` columns."""

    format: BlockFormat
    width: int

    def depth(self, packed: Value) -> Dim:
        """In whole blocks."""
        return packed.shape[1] * self.format.block

    def lower(self, x: Value, packed: Value) -> Value:
        weights = narrow(self.format.unpack(packed, self.width), 1, 0, x.shape[-1])
        return x @ weights.astype(x.dtype).transpose()

    def __str__(self) -> str:
        return f"MatMul{{bits={self.format.bits}, block={self.format.block}}}"


@dataclass(frozen=True)
class RoundBlocks(Routine):
    """Each `block` neighbours along the last axis, as int8 and a scale of their own hold them."""

    block: int

    def lower(self, x: Value) -> Value:
        codes, scales = self.rounded(x)
        whole = (codes * scales).reshape(*x.shape[:-1], codes.shape[-2] * self.block)
        return narrow(whole, -1, 0, x.shape[-1]).astype(x.dtype)

    def rounded(self, x: Value) -> tuple[Value, Value]:
        """The codes [..., blocks, block] as floats, and their scales [..., blocks, 1]."""
        blocks = dims.ceildiv(x.shape[-1], self.block)
        grouped = widen(padded_to(x, blocks * self.block)).reshape(
            *x.shape[:-1], blocks, self.block
        )
        reach = maximum(abs(grouped).max(-1, keepdims=True), LEAST_REACH)
        return rint(grouped * (LARGEST_CODE / reach)), reach * (1 / LARGEST_CODE)

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        return [dy]


def padded_to(x: Value, depth: Dim) -> Value:
    return (
        x if x.shape[-1] == depth else pad(x, [*[(0, 0)] * (x.rank - 1), (0, depth - x.shape[-1])])
    )
