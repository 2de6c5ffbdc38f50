"""Products whose left rows are first written to scratch memory as float32, a block at a time.

A 16-bit row is then widened once, and not for each panel. A convolution's row is its whole window.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from glowpy.backends.cpu.codegen.dots import Dot
from glowpy.backends.cpu.codegen.emitter import Counter
from glowpy.backends.cpu.codegen.index import Index, equals, least, ravel, remaining
from glowpy.backends.cpu.codegen.memory import CACHE_LINE, Pointer
from glowpy.backends.cpu.kernels.base import has_contiguous_rows
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.products import LONGEST_SUM, Gemm, GemmEmitter, Run, sliding_window
from glowpy.backends.cpu.kernels.taps import Taps
from glowpy.backends.cpu.kernels.tiles import Tile
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import dims
from glowpy.graph.types import FLOAT32, HALVES
from glowpy.ops.views import Layout
from glowpy.ops.windows import product_depth

LINE = CACHE_LINE // FLOAT32.itemsize
_FEWEST_BLOCK_ROWS = 128


class Piece(NamedTuple):
    """Neighbouring activations, and their place in a row."""

    source: Pointer
    start: Index
    length: Index


@dataclass(frozen=True)
class StagedGemm(Gemm):
    @property
    def depth(self) -> int:
        return dims.upper_bound(product_depth(self.anchor))

    @property
    def row_length(self) -> int:
        """In scratch memory. A spare line staggers the rows in the cache."""
        return -(-self.depth // LINE) * LINE + LINE

    @property
    def worker_bytes(self) -> int:
        rows = self.block * self.tile.rows
        return super().worker_bytes + rows * self.row_length * FLOAT32.itemsize

    def can_read(self, position: int, layout: Layout) -> bool:
        return has_contiguous_rows(layout) if position == 0 else super().can_read(position, layout)

    def retargeted(self, target: Target) -> Gemm:
        kernel, room = super().retargeted(target), self.block * self.tile.rows
        tile = replace(kernel.tile, rows=min(kernel.tile.rows, room))
        return replace(kernel, tile=tile, block=min(kernel.block, room // tile.rows))

    def emitter(self, k: KernelEmitter) -> GemmEmitter:
        return StagedEmitter(self, k)


def staged_block(plain: Gemm, tile: Tile, target: Target) -> int:
    """Its rows should stay in cache, unless they would be too few for the weights."""
    row_bytes = dims.upper_bound(product_depth(plain.anchor)) * FLOAT32.itemsize
    most_rows = max(_FEWEST_BLOCK_ROWS, target.l2_bytes // 2 // row_bytes)
    rows = min(dims.upper_bound(plain.rows), most_rows)
    return -(-rows // tile.rows) if plain.block > 1 else 1


def with_widened_rows(plain: Gemm, target: Target) -> Gemm:
    """Where widening them in the tile would take the multipliers' turns."""
    tile, depth = plain.tile, dims.upper_bound(product_depth(plain.anchor))
    suits = type(plain) is Gemm and plain.groups == 1 and tile.dot == Dot() and tile.rows > 1
    has_room = plain.group.most_scratch == dims.UNBOUNDED and target.interleaving > 1
    if plain.anchor.operands[0].dtype not in HALVES or not (suits and has_room and depth):
        return plain
    block, parts = staged_block(plain, tile, target), -(-depth // LONGEST_SUM)
    return StagedGemm(
        plain.group, plain.batch_axes, tile, plain.packing, block, parts, plain.prefetches
    )


class StagedEmitter(GemmEmitter):
    kernel: StagedGemm

    def shares(self) -> Iterator[tuple[list[Index], Index, Index]]:
        k, kernel = self.k, self.kernel
        ready = Counter(k, -1, k.index_type)
        for (batch, block, panel), first, last in super().shares():
            for _ in k.unless(equals(ready.value, wanted := batch * self.blocks + block)):
                ready.value = wanted
                for turn in k.loop(0, remaining(self.tiles, block * self.block, self.block)):
                    k.outline(
                        lambda inner, *at: type(self)(kernel, inner).stage(*at), batch, block, turn
                    )
            yield [batch, block, panel], first, last

    def stage(self, batch: Index, block: Index, turn: Index) -> None:
        """Write one tile's rows."""
        for row, pieces in self.rows_to_stage(batch, block, turn):
            for source, start, length in pieces:
                for at, span in self.k.vectors(length, self.k.target.lanes(FLOAT32)):
                    (row + (start + at)).store((source + at).load(span), span)

    def rows_to_stage(
        self, batch: Index, block: Index, turn: Index
    ) -> Iterator[tuple[Pointer, Iterator[Piece]]]:
        for row in self.k.loop(turn * self.tile.rows, (turn + 1) * self.tile.rows):
            source = least(block * self.block * self.tile.rows + row, self.rows - 1)
            yield self.staged(row), self._pieces(batch, source)

    def staged(self, row: Index) -> Pointer:
        """A row of the block. They lie behind the sums that wait."""
        start = self.k.scratch + self.kernel.waiting_bytes
        return start.view(FLOAT32) + row * self.kernel.row_length

    def runs(
        self, batch: Index, rows: list[Index], group: Index, part: Index, turn: Index
    ) -> Iterator[Run]:
        start, steps = self.steps_of(part)
        first = self.staged(turn * self.tile.rows) + start * self.tile.dot.depth
        pointers = [first + row * self.kernel.row_length for row in range(self.tile.rows)]
        yield Run(pointers, start, steps, 0)

    def _pieces(self, batch: Index, row: Index) -> Iterator[Piece]:
        op, channels = self.kernel.anchor.op, self.left.shape[-1]
        if not (window := sliding_window(op)):
            yield Piece(self.locate(self.left, batch, row), 0, channels)
            return
        taps = Taps(self.k, op, row)
        for tap in self.k.loops([(0, size) for size in window.size]):
            yield Piece(taps.pixel(tap), ravel(tap, window.size) * channels, channels)
