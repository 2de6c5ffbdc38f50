"""Products of 16-bit floats, where widening them in the tile would take the multipliers' turns.

A block of rows is widened once for all panels, and a part of a panel once for all of those rows.
"""

from __future__ import annotations

from dataclasses import dataclass

from glowpy.backends.cpu.codegen.dots import Dot
from glowpy.backends.cpu.codegen.index import Index
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.products import LONGEST_SUM, Gemm, GemmEmitter, Run
from glowpy.backends.cpu.kernels.staging import StagedEmitter, StagedGemm
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import dims
from glowpy.graph.types import FLOAT32, HALVES
from glowpy.ops.windows import product_depth
from glowpy.support.regions import aligned

# With so many in a block, widening a panel is a small share of the work.
_BLOCK_TILES = 12
_FEWEST_ROWS = 4


@dataclass(frozen=True)
class WidenedGemm(StagedGemm):
    @property
    def part_bytes(self) -> int:
        return aligned(min(self.depth, LONGEST_SUM) * self.tile.columns * FLOAT32.itemsize)

    @property
    def worker_bytes(self) -> int:
        return super().worker_bytes + self.part_bytes

    def emitter(self, k: KernelEmitter) -> GemmEmitter:
        return _WidenedEmitter(self, k)


def widened(plain: Gemm, target: Target) -> Gemm:
    """In place of `plain`, if that multiplies 16-bit floats and has room."""
    tile, rows = plain.tile, dims.upper_bound(plain.rows)
    depth = dims.upper_bound(product_depth(plain.anchor))
    suits = type(plain) is Gemm and plain.groups == 1 and tile.dot == Dot() and rows >= _FEWEST_ROWS
    has_room = plain.group.most_scratch == dims.UNBOUNDED and target.interleaving > 1
    if plain.anchor.operands[0].dtype not in HALVES or not (suits and has_room and depth):
        return plain
    block, parts = min(-(-rows // tile.rows), _BLOCK_TILES), -(-depth // LONGEST_SUM)
    return WidenedGemm(
        plain.group, plain.batch_axes, tile, plain.packing, block, parts, plain.prefetches
    )


class _WidenedEmitter(StagedEmitter):
    kernel: WidenedGemm

    def stage(self, batch: Index, block: Index, turn: Index) -> None:
        for row, pieces in self.rows_to_stage(batch, block, turn):
            for source, start, length in pieces:
                self._widen(row + start, source, length)

    def prepare(self, batch: Index, panel: Index, part: Index) -> None:
        if self._reads_in_place:
            return
        (first, steps), columns = self.steps_of(part), self.tile.columns
        start, stride = self.panel_start(batch, panel), self.panels.strides[-2]
        for step in self.k.loop(0, steps):
            self._widen(self._part + step * columns, start + (first + step) * stride, columns)

    def lines(self, panel: Pointer, run: Run) -> tuple[Pointer, Index]:
        return (
            super().lines(panel, run) if self._reads_in_place else (self._part, self.tile.columns)
        )

    @property
    def _reads_in_place(self) -> bool:
        """A single row reads each weight once."""
        return self.tile.rows == 1

    @property
    def _part(self) -> Pointer:
        return self.staged(self.kernel.block * self.tile.rows)

    def _widen(self, destination: Pointer, source: Pointer, length: Index) -> None:
        for at, span in self.k.vectors(length, self.k.target.lanes(FLOAT32)):
            (destination + at).store((source + at).load(span), span)
