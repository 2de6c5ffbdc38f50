"""Products and convolutions by Winograd's inner product, for cores whose adders would be idle.

    a0*b0 + a1*b1 = (a0 + b1) * (a1 + b0) - a0*a1 - b0*b1

The last term is summed when compiling, once for each column, and the one before it once for each
row, while a block of rows is balanced and copied to scratch memory.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glowpy.backends.cpu.codegen.dots import Paired
from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.index import Index
from glowpy.backends.cpu.codegen.memory import LINE_FLOATS, Pointer
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.backends.cpu.kernels.balancing import Scales, balance_row, measure_row, scales_of
from glowpy.backends.cpu.kernels.base import has_contiguous_rows
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.packing import Packing
from glowpy.backends.cpu.kernels.products import Gemm, GemmEmitter
from glowpy.backends.cpu.kernels.staging import StagedEmitter, StagedGemm
from glowpy.backends.cpu.kernels.tensor import Tensor
from glowpy.backends.cpu.kernels.tiles import RegisterTile, choose_tile, with_cold_weights
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Array, Constant, Value, dims
from glowpy.graph.types import FLOAT32
from glowpy.ops.views import Layout
from glowpy.ops.windows import product_depth
from glowpy.passes.constants import compact_array
from glowpy.support import mapped
from glowpy.support.parallel import on_cores

_STEP = Paired().depth
_LONGEST_SUM = 64
# The step outruns L2, so a part of a panel must stay in L1.
_PART_BYTES = 36 << 10
# With fewer, the time goes in reading the weights.
_FEWEST_ROWS = 16
_FEWEST_BLOCK_ROWS = 128
# The rounding is a little worse, so the estimate must be clearly better.
_WORTHWHILE = 0.96
_CYCLES_PER_BALANCED_VECTOR = 4
_CYCLES_PER_BALANCED_ROW = 50
_PACKED_AT_ONCE = 1 << 18
_LARGEST_WEIGHT = 2.0**10


@dataclass(frozen=True)
class PairedGemm(StagedGemm):
    """Its right operand is the scales of the weights' rows, and then the panels.

    Each panel ends in its columns' terms and their scales.
    """

    @property
    def steps(self) -> int:
        return _steps(self.depth, self.parts)

    @property
    def padded_depth(self) -> int:
        return -(-self.steps // LINE_FLOATS) * LINE_FLOATS * _STEP

    @property
    def row_length(self) -> int:
        """Of a balanced row in scratch memory. Its last line holds its term and its scales."""
        return self.padded_depth + LINE_FLOATS

    def can_read(self, position: int, layout: Layout) -> bool:
        return position > 1 or has_contiguous_rows(layout)

    def emitter(self, k: KernelEmitter) -> GemmEmitter:
        return _PairedEmitter(self, k)

    def __str__(self) -> str:
        return f"{super().__str__()} paired"


def plan_paired(plain: Gemm, right: Value, target: Target) -> tuple[Gemm, Value] | None:
    """In place of `plain`, if the method suits the weights and should be faster."""
    anchor, array = plain.anchor, compact_array(right)
    if not target.has_spare_adders or array is None or plain.group.most_scratch != dims.UNBOUNDED:
        return None
    depth, width = product_depth(anchor), right.shape[-1]
    is_one_matrix = (
        array.shape[-1] == width and array.size == depth * width and not plain.batch_axes
    )
    if not is_one_matrix or plain.groups > 1:
        return None
    if {anchor.result.dtype, *(x.dtype for x in anchor.operands)} != {FLOAT32}:
        return None
    rows = dims.upper_bound(plain.rows)
    if rows < _FEWEST_ROWS or not array.size:
        return None
    weights = array.reshape(-1, array.shape[-1])
    depth, width = weights.shape
    tile = choose_tile(target, FLOAT32, plain.rows, depth, width, dot=Paired())
    channels = dims.fixed(anchor.operands[0].shape[-1])
    vectors = depth // channels * -(-channels // target.lanes(FLOAT32))
    balancing = rows * (vectors * _CYCLES_PER_BALANCED_VECTOR + _CYCLES_PER_BALANCED_ROW)
    paired, direct = (
        with_cold_weights(each.cycles(rows, depth, width), weights.nbytes)
        for each in (tile, plain.tile)
    )
    if paired + balancing > _WORTHWHILE * direct or not (scales := scales_of(weights)):
        return None

    # A block's balanced rows should stay in cache, unless they would be too few for the weights.
    most_rows = max(_FEWEST_BLOCK_ROWS, target.l2_bytes // 2 // (depth * FLOAT32.itemsize))
    block = max(1, -(-min(rows, most_rows) // tile.rows)) if plain.block > 1 else 1
    longest = min(_LONGEST_SUM, _PART_BYTES // (_STEP * tile.columns * FLOAT32.itemsize))
    fewest = -(-depth // (longest * _STEP))
    parts = min(range(fewest, fewest + 1 + fewest // 8), key=partial(_steps, depth))
    packing = Packing(tile.columns, _STEP)
    kernel = PairedGemm(plain.group, (), tile, packing, block, parts, prefetches=block > 1)
    packed = _packed(kernel, weights, scales)
    return None if packed is None else (kernel, Constant(packed, right.name))


def _steps(depth: int, parts: int) -> int:
    """Parts are padded to one length, as LLVM spills the sums of a loop whose length varies."""
    return -(-depth // (parts * _STEP)) * parts


def _packed(kernel: PairedGemm, weights: Array, scales: Scales) -> Array | None:
    """None if a weight is far larger than its scales led one to expect, or is NaN."""
    tile, steps, start = kernel.tile, kernel.steps, kernel.padded_depth
    depth, width = len(scales.rows), len(scales.columns)
    count = -(-width // tile.columns)
    packed = mapped.empty((start + count * (steps * _STEP + 2) * tile.columns,), FLOAT32)
    packed[:depth], packed[depth:start] = scales.rows, 0
    panels = packed[start:].reshape(count, -1, tile.columns)
    # NumPy moves whole vectors far faster than short rows of floats.
    vector = np.dtype(f"V{tile.lanes * FLOAT32.itemsize}")
    together = -(-_PACKED_AT_ONCE // (depth * tile.columns))

    @np.errstate(all="ignore")
    def fill(first: int) -> bool:
        some = panels[first : first + together]
        block = np.zeros((steps * _STEP + 2, len(some) * tile.columns), FLOAT32)
        columns = slice(first * tile.columns, min((first + together) * tile.columns, width))
        scaled = block[:depth, : columns.stop - columns.start]
        scales.divide(weights, columns, out=scaled)
        if not -_LARGEST_WEIGHT < scaled.min() <= scaled.max() < _LARGEST_WEIGHT:
            return False
        block[-2] = (block[0:-2:_STEP] * block[1:-2:_STEP]).sum(0, np.float64)
        block[-1, : scaled.shape[1]] = scales.columns[columns]
        lines = block[:-2].view(vector).reshape(steps, _STEP, len(some), tile.vectors)
        vectors = some[:, :-2].view(vector).reshape(len(some), steps, tile.vectors, _STEP)
        vectors[...] = lines.transpose(2, 0, 3, 1)
        some[:, -2:] = block[-2:].reshape(2, len(some), -1).swapaxes(0, 1)
        return True

    return packed if all(on_cores(fill, range(0, count, together))) else None


class _PairedEmitter(StagedEmitter):
    kernel: PairedGemm

    def open_panels(self) -> Tensor:
        kernel, columns = self.kernel, self.tile.columns
        count = dims.ceildiv(kernel.anchor.result.shape[-1], columns)
        line = _STEP * columns
        layout = replace(
            Layout.dense((count, kernel.steps, line)),
            strides=(kernel.steps * line + 2 * columns, line, 1),
        )
        return Tensor(self.k.inputs[1].pointer + kernel.padded_depth, layout, self.k.dim)

    def stage(self, batch: Index, block: Index, turn: Index) -> None:
        """In two passes, so that no row waits for its own norm."""
        k, kernel = self.k, self.kernel
        for row, pieces in self.rows_to_stage(batch, block, turn):
            measure_row(pieces, k.inputs[1].pointer, kernel.depth, row, kernel.padded_depth)
        for row, _ in self.rows_to_stage(batch, block, turn):
            balance_row(row, kernel.padded_depth)

    def steps_of(self, part: Index) -> tuple[Index, Index]:
        return part * self.part_length, self.part_length

    def correct(self, sums: RegisterTile, panel: Pointer, turn: Index) -> None:
        kernel, whole, columns = self.kernel, Span.whole(self.tile.lanes), self.tile.columns
        ends = self.staged(turn * self.tile.rows) + kernel.padded_depth
        behind = panel + kernel.steps * _STEP * columns

        def unbalanced(total: Vector, row: int, column: int) -> Vector:
            end = ends + row * kernel.row_length
            total = total - end.load(whole, 0) - (behind + column).load(whole)
            total *= (behind + (columns + column)).load(whole)
            return total.fma((end + 1).load(whole, 0), 0)  # Adding zero makes zeros positive.

        sums.update(unbalanced)
