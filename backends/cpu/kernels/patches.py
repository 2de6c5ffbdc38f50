"""Products of bytes on a microcontroller, where instructions count and caches do not.

A tile of rows meets every panel in turn, so the rows are found only once. A convolution first
copies their patches to scratch memory, and each sum is then one run.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from llvmlite import ir

from glowpy.backends.cpu.codegen.emitter import I8, I32
from glowpy.backends.cpu.codegen.index import (
    Index,
    all_of,
    least,
    ravel,
)
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.kernels.base import has_contiguous_rows
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.packing import Packing
from glowpy.backends.cpu.kernels.products import (
    Gemm,
    GemmEmitter,
    Run,
    fastest_tile,
    rows_of,
    sliding_window,
)
from glowpy.backends.cpu.kernels.taps import Taps
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Value, dims
from glowpy.graph.types import BYTES
from glowpy.ops.views import Layout
from glowpy.ops.windows import Convolution, Window, product_depth
from glowpy.passes import Fused
from glowpy.support.regions import aligned

_MOST_UNROLLED_COPIES = 12


@dataclass(frozen=True)
class PatchGemm(Gemm):
    @staticmethod
    def plan(group: Fused, right: Value, target: Target) -> tuple[Gemm, Value] | None:
        anchor = group.anchor
        assert anchor
        op = anchor.op
        is_one_matrix = op.groups == 1 if isinstance(op, Convolution) else right.rank == 2
        is_fixed = all(isinstance(size, int) and size for size in right.shape)
        if not (target.is_microcontroller and right.dtype in BYTES and is_one_matrix and is_fixed):
            return None
        tile = fastest_tile(anchor, right, rows_of(anchor.result.shape, ()), target)
        packing = Packing(tile.columns, tile.dot.depth)
        kernel = PatchGemm(group, (), tile, packing, block=1, parts=1, prefetches=False)
        if kernel.worker_bytes > group.most_scratch:
            return None
        return kernel, packing.pack(right.reshape(-1, right.shape[-1]), 1)

    @property
    def patch_bytes(self) -> int:
        """In whole steps. What lies past the patch meets zeros of the panel's."""
        return -(-dims.fixed(product_depth(self.anchor)) // self.packing.depth) * self.packing.depth

    @property
    def worker_bytes(self) -> int:
        return aligned(self.tile.rows * self.patch_bytes) if sliding_window(self.anchor.op) else 0

    @property
    def weights_form(self) -> Hashable:
        return PatchGemm, self.tile.dot, self.packing

    def can_read(self, position: int, layout: Layout) -> bool:
        return has_contiguous_rows(layout) if position == 0 else super().can_read(position, layout)

    def emitter(self, k: KernelEmitter) -> GemmEmitter:
        return _PatchEmitter(self, k)


class _PatchEmitter(GemmEmitter):
    kernel: PatchGemm

    def emit(self) -> None:
        for (tile,) in self.k.share([self.tiles]):
            if window := sliding_window(self.kernel.anchor.op):
                for turn in self.k.loop(0, self.tile.rows):
                    self._gather(window, least(tile * self.tile.rows + turn, self.rows - 1), turn)
            # In a function of its own, the tile has every register.
            self.k.outline(lambda inner, at: _PatchEmitter(self.kernel, inner).emit_rows(at), tile)

    def emit_rows(self, tile: Index) -> None:
        whole, rest = divmod(dims.fixed(self.k.output.layout.shape[-1]), self.tile.columns)
        for panel in self.k.loop(0, whole):
            self.emit_tile(0, tile, panel, self.tile.columns, 0, 0)
        if rest:
            self.emit_tile(0, tile, whole, rest, 0, 0)

    @property
    def unrolls_epilogue(self) -> bool:
        """Not for a single row, where it is little of the work and most of the code."""
        return self.rows != 1 or self.tile.vectors == 1 or "mve" in self.k.target.features

    def runs(
        self, batch: Index, rows: list[Index], group: Index, part: Index, turn: Index
    ) -> Iterator[Run]:
        if not sliding_window(self.kernel.anchor.op):
            return super().runs(batch, rows, group, part, turn)
        return iter([Run([self._patch(row) for row in range(len(rows))], 0, self.steps, 0)])

    def _patch(self, turn: Index) -> Pointer:
        return self.k.scratch.view(self.left.pointer.dtype) + turn * self.kernel.patch_bytes

    def _gather(self, window: Window, row: Index, turn: Index) -> None:
        k, taps = self.k, Taps(self.k, self.kernel.anchor.op, row)
        channels = dims.fixed(self.left.layout.shape[-1])

        def place(tap: list[Index]) -> Pointer:
            return self._patch(turn) + ravel(tap, window.size) * channels

        corners = [0] * window.rank, [n - 1 for n in window.size]
        is_whole = all_of(list(map(taps.is_inside, corners)))
        for _ in k.when(is_whole):
            gap = window.dilations[-1] * self.left.strides[-2]
            run = window.size[-1] if gap == channels else 1
            for tap in k.loops([(0, n) for n in (*window.size[:-1], window.size[-1] // run)]):
                _copy(place(tap), taps.pixel_inside(tap), run * channels)
        for _ in k.unless(is_whole):
            for tap in k.loops([(0, n) for n in window.size]):
                _copy(place(tap), taps.pixel(tap), channels)


def _copy(destination: Pointer, source: Pointer, count: int) -> None:
    """In the widest pieces that fit. The last may overlap the one before."""
    e = source.emitter
    types = {e.target.vector_bytes: ir.VectorType(I8, e.target.vector_bytes), 4: I32, 1: I8}
    size = max(size for size in types if size <= count)

    def move(at: Index) -> None:
        piece = e.builder.load((source + at).address, align=1, typ=types[size])
        e.builder.store(piece, (destination + at).address, align=1)

    is_short = count // size <= _MOST_UNROLLED_COPIES
    for at in (range if is_short else e.loop)(0, count - count % size, size):
        move(at)
    if count % size:
        move(count - size)
