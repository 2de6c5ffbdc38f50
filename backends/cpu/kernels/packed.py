"""Products with weights that stay packed in blocks.

One row unpacks the weights in registers, as they stream past. Many rows unpack a panel once into
scratch memory, and meet it tile by tile. If the activations are rounded too, each block is summed
in integers; otherwise the weights become floats.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glowpy import ops
from glowpy.backends.cpu.codegen.dots import Dot, Words, activation_type, dot_for_codes, words_at
from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.index import Index, least, remaining
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Accumulator, Lanes, Vector
from glowpy.backends.cpu.kernels.base import has_contiguous_rows
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.packing import Packing
from glowpy.backends.cpu.kernels.products import LONGEST_SUM, Gemm, GemmEmitter
from glowpy.backends.cpu.kernels.rounding import TRAILER, USUAL_ZERO
from glowpy.backends.cpu.kernels.tiles import RegisterTile, Tile, fitting_tiles
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import DType, Value, dims
from glowpy.graph.types import FLOAT32, INT8, INT32, UINT8
from glowpy.ops.layers.blocks import STEP, BlockFormat, PackedProduct, number_at
from glowpy.ops.views import Layout
from glowpy.passes import Fused
from glowpy.support.regions import aligned

# Enough to cover main memory's latency.
_PREFETCH_BYTES = 1 << 11
# With so many in a block, unpacking a panel for them takes a twentieth of the time.
_FEWEST_ROWS = 32
_TALLEST = 6


def panel_columns(target: Target) -> int:
    """Two vectors. With more, a tile would have too few rows."""
    return 2 * target.lanes(FLOAT32)


@dataclass(frozen=True)
class RoundedProduct(PackedProduct):
    """Its left operand is `BlockCodes` of one that had this type."""

    dtype: DType

    def lower(self, x: Value, packed: Value) -> Value:
        block = self.format.block
        records = x.reshape(*x.shape[:-1], packed.shape[1], block + TRAILER)
        scales = number_at(ops.bitcast(records, UINT8), block, FLOAT32)
        rounded = records[..., :block].astype(FLOAT32) * scales
        product = super().lower(rounded.reshape(*x.shape[:-1], self.depth(packed)), packed)
        return product.astype(self.dtype)

    def __str__(self) -> str:
        return f"{super().__str__()} in int8"


@dataclass(frozen=True)
class PackedGemm(Gemm):
    unpacked_bytes: int = 0

    @classmethod
    def plan(cls, group: Fused, target: Target) -> Self:
        assert group.anchor and isinstance(group.anchor.op, PackedProduct)
        product, (left, packed) = group.anchor.op, group.anchor.operands
        packing = Packing(product.format.columns, STEP if left.dtype == INT8 else 1)
        kernel = cls(group, (), Tile(1, 1, 1), packing, 1, 1, prefetches=True).retargeted(target)
        row_bytes = left.type.with_shape(left.shape[-1:]).max_bytes
        rows = max(_FEWEST_ROWS, target.l2_bytes // 2 // row_bytes)
        record = kernel.unpacked.record_bytes if kernel.is_rounded else 0
        record = record or product.format.block * packing.columns * FLOAT32.itemsize
        size = aligned(dims.fixed(packed.shape[1]) * record) if kernel.tile.rows > 1 else 0
        return replace(kernel, block=-(-rows // kernel.tile.rows), unpacked_bytes=size)

    @property
    def format(self) -> BlockFormat:
        assert isinstance(self.anchor.op, PackedProduct)
        return self.anchor.op.format

    @property
    def is_rounded(self) -> bool:
        return isinstance(self.anchor.op, RoundedProduct)

    @property
    def unpacked(self) -> BlockFormat:
        """Of a panel in scratch memory, for rounded activations."""
        zeros = self.format.zeros if isinstance(self.format.zeros, int) else FLOAT32
        return BlockFormat(8, self.format.block, self.tile.columns, FLOAT32, zeros)

    @property
    def worker_bytes(self) -> int:
        return self.unpacked_bytes

    @property
    def fewest_rows(self) -> int:
        """Two rows are not yet worth unpacking for."""
        return 2

    def can_read(self, position: int, layout: Layout) -> bool:
        return position > 1 or has_contiguous_rows(layout)

    def retargeted(self, target: Target) -> Self:
        lanes, rows = target.lanes(FLOAT32), dims.upper_bound(self.rows)
        if not self.is_rounded:
            heights = (
                x.rows for x in fitting_tiles(target, 2 * lanes, lanes, Dot()) if x.vectors == 2
            )
            return replace(self, tile=Tile(min(max(heights), rows if rows > 2 else 1), 2, lanes))
        dot = dot_for_codes(target, self.format.bits)
        # The sums of integers stay in registers. Those of floats can wait on the stack.
        free = target.vector_registers - 3 * dot.registers - dot.temporaries
        height = min(max(1, free // 2), target.row_registers, _TALLEST, rows if rows > 2 else 1)
        return replace(self, tile=Tile(height, 2, lanes, dot))

    def emitter(self, k: KernelEmitter) -> GemmEmitter:
        return (_RoundedEmitter if self.is_rounded else _FloatEmitter)(self, k)


@dataclass(frozen=True)
class _Record:
    """One block of a panel, from some column on."""

    format: BlockFormat
    start: Pointer
    column: Index
    lanes: int

    def codes(self, step: Index, vector: int) -> Vector:
        """In each lane, four neighbours along the depth as bytes."""
        if self.format.bits == 8:
            return words_at(self.line(step, vector), self.lanes, is_spread=False)
        assert isinstance(step, int)
        parts = []
        for plane in self.format.planes:
            line, field = divmod(step, plane.fields)
            words = words_at(self.line(plane.first_line + line, vector), self.lanes, False)
            shift = plane.lowest - field * plane.bits
            moved = (words << shift if shift > 0 else words.view(np.uint32) >> -shift).view(INT32)
            parts.append(moved & plane.mask << plane.lowest)
        return functools.reduce(operator.or_, parts)

    def scale(self, vector: int) -> Vector:
        return self.numbers(0, vector).load(Span.whole(self.lanes))

    def zero(self, vector: int) -> Lanes:
        if isinstance(self.format.zeros, int):
            return self.format.zeros
        return self.numbers(1, vector).load(Span.whole(self.lanes)).astype(FLOAT32)

    def line(self, line: Index, vector: int) -> Pointer:
        return self.start + (line * self.format.columns + self._first(vector)) * STEP

    def numbers(self, field: int, vector: int) -> Pointer:
        """The scales, or after them the zero points."""
        format = self.format
        skipped = sum(format.field_bytes[: format.lines + field]) * format.columns
        dtype = np.dtype(format.zeros if field else format.scales)  # type: ignore[arg-type]
        return (self.start + skipped).view(dtype) + self._first(vector)

    def _first(self, vector: int) -> Index:
        return self.column + vector * self.lanes


class _PackedEmitter(GemmEmitter):
    kernel: PackedGemm

    def emit(self) -> None:
        k, kernel = self.k, self.kernel
        for block, panel in k.share([self.blocks, self.panel_count]):
            if self.tile.rows > 1:
                k.outline(lambda inner, at: type(self)(kernel, inner).unpack(at), panel)
            first = block * self.block
            for tile in k.loop(first, least(first + self.block, self.tiles)):
                self.call_tile(0, tile, panel, 0, 0)

    def emit_tile(
        self, batch: Index, tile: Index, panel: Index, width: Index, part: Index, turn: Index
    ) -> None:
        first_row = tile * self.tile.rows
        rows = [least(first_row + row, self.rows - 1) for row in range(self.tile.rows)]
        sums = RegisterTile(self.k, self.tile, FLOAT32)
        self.multiply(sums, [self.locate(self.left, 0, row) for row in rows], panel)
        self.store(sums, 0, first_row, panel * self.tile.columns, width)

    def unpack(self, panel: Index) -> None:
        raise NotImplementedError

    def multiply(self, sums: RegisterTile, rows: Sequence[Pointer], panel: Index) -> None:
        raise NotImplementedError

    def records(self, panel: Index) -> Iterator[tuple[Index, _Record]]:
        """A loop over a stored panel's blocks. It asks for what the next call will read."""
        format = self.kernel.format
        share, size = format.columns // self.tile.columns, format.record_bytes
        start = self.panels.pointer + panel // share * self.panels.strides[0]
        ahead = _PREFETCH_BYTES if self.tile.rows == 1 else self.steps * size
        for block in self.k.loop(0, self.steps):
            (start + (block * size + ahead)).prefetch_all(size, 1 if self.tile.rows == 1 else 2)
            column = panel % share * self.tile.columns
            yield block, _Record(format, start + block * size, column, self.tile.lanes)


class _RoundedEmitter(_PackedEmitter):
    def unpack(self, panel: Index) -> None:
        whole = Span.whole(self.tile.lanes)
        for block, record in self.records(panel):
            unpacked = self._unpacked(block)
            for vector in range(self.tile.vectors):
                for step in range(record.format.block // STEP):
                    unpacked.line(step, vector).view(INT32).store(record.codes(step, vector), whole)
                unpacked.numbers(0, vector).store(record.scale(vector), whole)
                if isinstance(zero := record.zero(vector), Vector):
                    unpacked.numbers(1, vector).store(zero, whole)

    def multiply(self, sums: RegisterTile, rows: Sequence[Pointer], panel: Index) -> None:
        in_scratch = ((block, self._unpacked(block)) for block in self.k.loop(0, self.steps))
        length = self.kernel.format.block
        for block, record in in_scratch if self.tile.rows > 1 else self.records(panel):
            self._add_block(sums, [row + block * (length + TRAILER) for row in rows], record)

    def _unpacked(self, block: Index) -> _Record:
        format = self.kernel.unpacked
        return _Record(format, self.k.scratch + block * format.record_bytes, 0, self.tile.lanes)

    def _add_block(self, sums: RegisterTile, rows: Sequence[Pointer], record: _Record) -> None:
        lanes, kind = self.tile.lanes, activation_type(self.k.target)
        flipped = 128 * (kind == INT8 and self.kernel.format.bits == 8)
        totals = self._integer_sums(rows, record, kind, flipped)

        def add(total: Vector, row: int, column: int) -> Vector:
            trailer = (rows[row] + record.format.block).view(FLOAT32)
            scale, offset = ((trailer + at).load(Span.whole(lanes), stride=0) for at in (0, 1))
            zero = (record.zero(column // lanes) - flipped) * (1 / USUAL_ZERO)
            product = totals[row][column // lanes].astype(FLOAT32).fma(scale, offset * zero)
            return product.fma(record.scale(column // lanes), total)

        sums.update(add)

    def _integer_sums(
        self, rows: Sequence[Pointer], record: _Record, kind: DType, flipped: int
    ) -> list[list[Vector]]:
        """If the codes must be signed, and need all 8 bits, their top bits are flipped."""
        dot, lanes, vectors = self.tile.dot, self.tile.lanes, range(self.tile.vectors)
        assert isinstance(dot, Words)
        zero, steps = Vector.constant(self.k, 0, INT32, lanes), record.format.block // STEP
        signs, run = int(np.full(4, flipped, UINT8).view(INT32)[0]), dot.most_steps or steps
        totals = [[zero for _ in vectors] for _ in rows]
        for first in range(0, steps, run):
            short = [[Accumulator(zero) for _ in vectors] for _ in rows]

            def take(step: Index, short: list[list[Accumulator]] = short) -> None:
                codes = [dot.split(record.codes(step, vector) ^ signs, kind) for vector in vectors]
                for row, own in zip(rows, short, strict=True):
                    factor = dot.spread(row + step * STEP, lanes)
                    for total, line in zip(own, codes, strict=True):
                        total.value = dot.add(total.value, line, factor)

            last = min(first + run, steps)
            take(first)
            # Unrolled, LLVM would go row by row, and run out of registers.
            for step in (self.k.loop if len(rows) > 1 else range)(first + 1, last):
                take(step)
            for own, more in zip(totals, short, strict=True):
                own[:] = (own[vector] + dot.widened(more[vector].value) for vector in vectors)
        return totals


class _FloatEmitter(_PackedEmitter):
    def unpack(self, panel: Index) -> None:
        floats, columns = self.k.scratch.view(FLOAT32), self.tile.columns
        for at, weights in self._weights(panel):
            for vector, line in enumerate(weights):
                place = floats + (at * columns + vector * self.tile.lanes)
                place.store(line, Span.whole(self.tile.lanes))

    def multiply(self, sums: RegisterTile, rows: Sequence[Pointer], panel: Index) -> None:
        lanes, length = self.tile.lanes, self.kernel.format.block
        if self.tile.rows == 1:
            for at, weights in self._weights(panel):
                factor = (rows[0] + at).load(Span.whole(lanes), stride=0)
                sums.update(lambda total, _, column: factor.fma(weights[column // lanes], total))  # noqa: B023
            return
        floats, columns, depth = (
            self.k.scratch.view(FLOAT32),
            self.tile.columns,
            self.steps * length,
        )
        for start in self.k.loop(0, depth, LONGEST_SUM):
            part = RegisterTile(self.k, self.tile, FLOAT32)
            count = remaining(depth, start, LONGEST_SUM)
            part.accumulate(
                [row + start for row in rows], 1, floats + start * columns, columns, count
            )
            sums.include(part)

    def _weights(self, panel: Index) -> Iterator[tuple[Index, list[Vector]]]:
        """Each row of the panel, with its place along the depth."""
        length, vectors = self.kernel.format.block, range(self.tile.vectors)
        for block, record in self.records(panel):
            for at in range(length):
                codes = (record.codes(at // STEP, v) >> 8 * (at % STEP) & 255 for v in vectors)
                floats = zip(vectors, (code.astype(FLOAT32) for code in codes), strict=True)
                yield (
                    block * length + at,
                    [(x - record.zero(v)) * record.scale(v) for v, x in floats],
                )
