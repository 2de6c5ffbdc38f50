"""Products whose left rows are first written to scratch memory as float32, a block at a time.

A convolution's row is its whole window.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from glowpy.backends.cpu.codegen.emitter import Counter
from glowpy.backends.cpu.codegen.index import Index, equals, least, ravel, remaining
from glowpy.backends.cpu.codegen.memory import LINE_FLOATS, Pointer
from glowpy.backends.cpu.kernels.base import has_contiguous_rows
from glowpy.backends.cpu.kernels.products import Gemm, GemmEmitter, Run, sliding_window
from glowpy.backends.cpu.kernels.taps import Taps
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import dims
from glowpy.graph.types import FLOAT32
from glowpy.ops.views import Layout
from glowpy.ops.windows import product_depth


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
        return -(-self.depth // LINE_FLOATS) * LINE_FLOATS + LINE_FLOATS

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
        raise NotImplementedError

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
