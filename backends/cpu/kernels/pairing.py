"""Matrix products by Winograd's inner product, for cores whose adders would otherwise idle.

    a0*b0 + a1*b1 = (a0 + b1) * (a1 + b0) - a0*a1 - b0*b1

The last term is summed when compiling, once for each column, and the one before it once for each
row, while a block of rows is balanced and copied to scratch memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from glowpy.backends.cpu.codegen.dots import Paired
from glowpy.backends.cpu.codegen.emitter import Counter, Span
from glowpy.backends.cpu.codegen.index import Index, equals, least, remaining
from glowpy.backends.cpu.codegen.memory import CACHE_LINE, Pointer
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.backends.cpu.kernels.balancing import Scales, balance_row, scales_of
from glowpy.backends.cpu.kernels.base import has_contiguous_rows
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.packing import Packing
from glowpy.backends.cpu.kernels.products import Gemm, GemmEmitter, Run, sliding_window
from glowpy.backends.cpu.kernels.tensor import Tensor
from glowpy.backends.cpu.kernels.tiles import RegisterTile, choose_tile, with_cold_weights
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Array, Constant, Value, dims
from glowpy.graph.types import FLOAT32
from glowpy.ops.views import Layout
from glowpy.passes.constants import compact_array
from glowpy.support import mapped

_STEP = Paired().depth
_LINE = CACHE_LINE // FLOAT32.itemsize
_LONGEST_SUM = 128
_FEWEST_BLOCK_ROWS = 64
# The rounding is a little worse, so the estimate must be clearly better.
_WORTHWHILE = 0.96
_CYCLES_PER_BALANCED_VECTOR = 4
_CYCLES_PER_BALANCED_ROW = 80


@dataclass(frozen=True)
class PairedGemm(Gemm):
    """Its right operand is the scales of the weights' rows, and then the panels.

    Each panel ends in its columns' terms and their scales.
    """

    @property
    def depth(self) -> int:
        return dims.fixed(self.anchor.operands[0].shape[-1])

    @property
    def steps(self) -> int:
        return -(-self.depth // _STEP)

    @property
    def padded_depth(self) -> int:
        return -(-self.steps // _LINE) * _LINE * _STEP

    @property
    def row_length(self) -> int:
        """Of a balanced row in scratch memory. Its last line holds its term and its scale."""
        return self.padded_depth + _LINE

    @property
    def worker_bytes(self) -> int:
        rows = self.block * self.tile.rows
        return super().worker_bytes + rows * self.row_length * FLOAT32.itemsize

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
    is_one_matrix = array.shape[-2:] == right.shape[-2:] and set(array.shape[:-2]) <= {1}
    if not is_one_matrix or plain.groups > 1 or sliding_window(anchor.op):
        return None
    if {anchor.result.dtype, *(x.dtype for x in anchor.operands)} != {FLOAT32}:
        return None
    weights = array.reshape(array.shape[-2:])
    rows, (depth, width) = dims.upper_bound(plain.rows), array.shape[-2:]
    tile = choose_tile(target, FLOAT32, plain.rows, depth, width, dot=Paired())
    vectors = depth / target.lanes(FLOAT32)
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
    parts = -(-depth // (_LONGEST_SUM * _STEP))
    packing = Packing(tile.columns, _STEP)
    kernel = PairedGemm(plain.group, (), tile, packing, block, parts, prefetches=block > 1)
    return kernel, Constant(_packed(kernel, weights, scales), right.name)


def _packed(kernel: PairedGemm, weights: Array, scales: Scales) -> Array:
    (depth, width), columns, lines = weights.shape, kernel.tile.columns, kernel.steps * _STEP
    start, count = kernel.padded_depth, -(-width // columns)
    packed = mapped.empty((start + count * (lines + 2) * columns,), FLOAT32)
    packed[:depth], packed[depth:start] = scales.rows, 0
    panels = packed[start:].reshape(count, lines + 2, columns)
    for first, panel in zip(range(0, width, columns), panels, strict=True):
        own, balanced = slice(first, first + columns), np.zeros_like(panel)
        present = min(columns, width - first)
        balanced[:depth, :present] = scales.divide(weights, slice(None), own)
        balanced[-1, :present] = scales.columns[own]
        steps = balanced[:lines].reshape(kernel.steps, _STEP, -1, kernel.tile.lanes)
        panel[:lines] = steps.swapaxes(1, 2).reshape(lines, columns)
        panel[-2:] = (steps[:, 0] * steps[:, 1]).sum(0, np.float64).ravel(), balanced[-1]
    return packed


class _PairedEmitter(GemmEmitter):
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

    def _balanced(self, row: Index) -> Pointer:
        """A row of the block. They lie behind the sums that wait."""
        start = self.k.scratch + self.kernel.waiting_bytes
        return start.view(FLOAT32) + row * self.kernel.row_length

    def shares(self) -> Iterator[tuple[list[Index], Index, Index]]:
        k, kernel = self.k, self.kernel
        ready, height = Counter(k, -1, k.index_type), self.block * self.tile.rows

        def balance(inner: KernelEmitter, source: Index, row: Index) -> None:
            own = _PairedEmitter(kernel, inner)
            place, scales = own.locate(own.left, 0, source), inner.inputs[1].pointer
            balance_row(place, scales, kernel.depth, own._balanced(row), kernel.padded_depth)

        for (batch, block, panel), first, last in super().shares():
            for _ in k.unless(equals(ready.value, block)):
                ready.value = block
                count = remaining(self.tiles * self.tile.rows, block * height, height)
                for row in k.loop(0, count):
                    k.outline(balance, least(block * height + row, self.rows - 1), row)
            yield [batch, block, panel], first, last

    def runs(
        self, batch: Index, rows: list[Index], group: Index, part: Index, turn: Index
    ) -> Iterator[Run]:
        start = part * self.part_length
        first = self._balanced(turn * self.tile.rows) + start * _STEP
        pointers = [first + row * self.kernel.row_length for row in range(self.tile.rows)]
        yield Run(pointers, start, remaining(self.steps, start, self.part_length), 0)

    def correct(self, sums: RegisterTile, panel: Pointer, turn: Index) -> None:
        kernel, whole, columns = self.kernel, Span.whole(self.tile.lanes), self.tile.columns
        ends = self._balanced(turn * self.tile.rows) + kernel.padded_depth
        behind = panel + kernel.steps * _STEP * columns

        def unbalanced(total: Vector, row: int, column: int) -> Vector:
            end = ends + row * kernel.row_length
            total = total - end.load(whole, 0) - (behind + column).load(whole)
            total *= (behind + (columns + column)).load(whole)
            return total.fma((end + 1).load(whole, 0), 0)  # Adding zero makes zeros positive.

        sums.update(unbalanced)
