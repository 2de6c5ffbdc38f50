"""Products that read their right operand once and where it lies, as attention reads a cache.

Packing that operand would cost a call with few rows more than the product itself. Both kernels take
it a stretch at a time, and all of their rows meet that stretch while it is in L1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from glowpy import ops
from glowpy.backends.cpu.codegen.dots import AlongDepth, Dot
from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.formats import register_type
from glowpy.backends.cpu.codegen.index import Index, ceil_divide, greatest, least, remaining
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.backends.cpu.kernels.base import has_contiguous_rows, lanes_for
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.packing import Packing
from glowpy.backends.cpu.kernels.products import Gemm, GemmEmitter, right_matrices, rows_of
from glowpy.backends.cpu.kernels.tensor import Tensor
from glowpy.backends.cpu.kernels.tiles import Prefetch, Tile, fitting_tiles
from glowpy.backends.cpu.kernels.transposing import turned
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Dim, Value, dims
from glowpy.graph.types import FLOATS
from glowpy.ops.views import Layout, layout_of
from glowpy.passes import Fused
from glowpy.passes.constants import compact_array
from glowpy.support.regions import aligned

_FEW_ROWS = 16
# With many rows, these kernels keep up with packed ones only while one side is as short as a head.
_WIDEST_HEAD = 256
_STRETCH_BYTES = 1 << 14
_MOST_ROWS = 48
_FEWEST_LANES = _SQUARE = 4
_WIDEST_PANEL = 64
# Enough to cover main memory's latency.
_PREFETCH_BYTES = 1 << 12


@dataclass(frozen=True)
class Streamed(Gemm):
    """Its right operand is one panel: [..., 1, long axis, short axis]."""

    few: Tile
    """For a call that has the fewest rows."""

    @classmethod
    def plan(cls, group: Fused, right: Value, target: Target) -> tuple[Self, Value]:
        matrices, axes = right_matrices(right)
        unset = Tile(1, 1, 1)
        kernel = cls(group, axes, unset, Packing(1), 1, 1, prefetches=False, few=unset)
        if issubclass(cls, ColumnDots):
            matrices = ops.moveaxis(matrices, -1, -2)
        return kernel.retargeted(target), ops.expand_dims(matrices, -3)

    @property
    def fewest_rows(self) -> int:
        return max(1, dims.lower_bound(self.rows))

    @property
    def tiles(self) -> list[Tile]:
        return [self.few] * (self.fewest_rows <= _FEW_ROWS) + [self.tile]

    def retargeted(self, target: Target) -> Self:
        most = min(dims.upper_bound(self.rows), _MOST_ROWS)
        few, tile = (self.tile_for(rows, target) for rows in (self.fewest_rows, max(most, 1)))
        return replace(self, few=few, tile=tile)

    def tile_for(self, rows: int, target: Target) -> Tile:
        raise NotImplementedError

    def can_read(self, position: int, layout: Layout) -> bool:
        return position > 1 or has_contiguous_rows(layout)

    def __str__(self) -> str:
        return f"{super().__str__()} in place"


def streamed_kind(left: Value, right: Value) -> type[Streamed] | None:
    """The kernel for a product in which few rows may meet a long operand that is no weight."""
    if right.dtype not in FLOATS or compact_array(right) is not None:
        return None
    rows = rows_of(left.shape, right_matrices(right)[1])
    along_depth = layout_of(right).strides[-2] == 1
    long, short = right.shape[-2:][:: -1 if along_depth else 1]
    fewest = {symbol: symbol.low for symbol in dims.symbols_in([left.shape[-2]])}
    if dims.upper_bound(dims.substitute(long, fewest)) <= _FEW_ROWS:
        return None
    is_head = isinstance(short, int) and 1 < short <= _WIDEST_HEAD
    is_head = is_head and (along_depth or short % _FEWEST_LANES == 0)
    if dims.upper_bound(rows) <= _FEW_ROWS:
        suits = is_head or (along_depth and short != 1)
    else:
        is_dynamic = not isinstance(long * left.shape[-2], int)
        suits = is_head and is_dynamic and dims.lower_bound(left.shape[-2]) <= _FEW_ROWS
    return (ColumnDots if along_depth else RowSums) if suits else None


def _stretch(row: Dim, itemsize: int, unit: int) -> int:
    """How many rows of the right operand are taken at a time."""
    return max(1, _STRETCH_BYTES // (max(1, dims.upper_bound(row)) * itemsize * unit)) * unit


@dataclass(frozen=True)
class ColumnDots(Streamed):
    """Each column lies in one piece, as a key does.

    Many rows meet a panel that is turned into scratch memory. For a few, vectors run along the
    depth: a tile's `vectors` are then so many columns, whose lanes are added up in the end.
    """

    @property
    def worker_bytes(self) -> int:
        depth, dtype = self.anchor.operands[0].shape[-1], register_type(self.anchor.result.dtype)
        size = (dims.upper_bound(depth) + _SQUARE) * _WIDEST_PANEL * dtype.itemsize
        return 0 if isinstance(self.tile.dot, AlongDepth) else aligned(size)

    def tile_for(self, rows: int, target: Target) -> Tile:
        depth, dtype = self.anchor.operands[0].shape[-1], self.anchor.result.dtype
        if rows > _FEW_ROWS:
            tiles = fitting_tiles(target, _WIDEST_PANEL, target.lanes(dtype), Dot())
            return min(
                tiles, key=lambda x: x.cycles(rows, dims.upper_bound(depth), 3 * _WIDEST_PANEL)
            )
        lanes = lanes_for(depth, target.lanes(dtype))
        tiles = [
            Tile(height, width, lanes, AlongDepth(lanes))
            for height in range(1, min(rows, target.row_registers) + 1)
            for width in (1, 2, 4, 8)
            if width <= lanes and height * (width + 1) < target.vector_registers
        ]

        def cycles(tile: Tile) -> float:
            step = max(tile.rows * tile.vectors / 2, 4) + (tile.rows + tile.vectors) / 4
            return -(-rows // tile.rows) * step / tile.vectors

        return min(tiles, key=cycles)

    def emitter(self, k: KernelEmitter) -> GemmEmitter:
        is_direct = isinstance(self.tile.dot, AlongDepth)
        return (_ColumnDotsEmitter if is_direct else _TurningEmitter)(self, k)


class _TurningEmitter(GemmEmitter):
    def open_panels(self) -> Tensor:
        k, columns = self.k, self.tile.columns
        layout = Layout((1, k.inputs[1].layout.shape[-1], columns), (0, columns, 1))
        return Tensor(k.scratch.view(register_type(self.kernel.anchor.result.dtype)), layout, k.dim)

    def panel_start(self, batch: Index, panel: Index) -> Pointer:
        return self.panels.pointer

    def emit(self) -> None:
        k, kernel = self.k, self.kernel
        for batch, panel in k.share([self.batches, self.panel_count]):
            k.outline(
                lambda inner, *place: _TurningEmitter(kernel, inner)._turn(*place), batch, panel
            )
            for tile in k.loop(0, self.tiles):
                self.call_tile(batch, tile, panel, 0, 0)

    def _turn(self, batch: Index, panel: Index) -> None:
        k, keys, (lanes, columns) = self.k, self.k.inputs[1], (self.tile.lanes, self.tile.columns)
        first = keys.pointer + keys.offset(batch, self.kernel.batch_axes)
        for column in k.loop(0, columns, lanes):
            taken = (least(panel * columns + column + at, self.width - 1) for at in range(lanes))
            places = [first + at * keys.strides[-2] for at in taken]
            for at, span in k.vectors(self.steps, min(lanes, _SQUARE)):
                lines = turned([(place + at).load(span) for place in places])
                for row, line in enumerate(lines):
                    (self.panels.pointer + ((at + row) * columns + column)).store(
                        line, Span.whole(lanes)
                    )


class _ColumnDotsEmitter(GemmEmitter):
    def emit(self) -> None:
        k, kernel, keys = self.k, self.kernel, self.panels
        length = _stretch(keys.layout.shape[-1], keys.pointer.dtype.itemsize, self.tile.lanes)
        for batch, stretch in k.share([self.batches, ceil_divide(self.width, length)]):
            for tile in k.loop(0, self.tiles):
                k.outline(
                    lambda inner, *place: _ColumnDotsEmitter(kernel, inner)._stretch(*place),
                    *(batch, tile * self.tile.rows, stretch * length, length),
                )

    def _stretch(self, batch: Index, first_row: Index, start: Index, length: int) -> None:
        k, tile, keys = self.k, self.tile, self.panels
        rows = [least(first_row + row, self.rows - 1) for row in range(tile.rows)]
        queries = [self.locate(self.left, batch, row) for row in rows]
        stores = [self.open_row(batch, row, 0) for row in rows]
        first, step = keys.pointer + keys.offset(batch, self.kernel.batch_axes), keys.strides[-2]
        for column, span in k.vectors(self.width, tile.lanes, start, start + length):
            places = [
                first + (column + (at if span.is_whole else least(at, span.count - 1))) * step
                for at in range(tile.lanes)
            ]
            groups = [
                self._dots(queries, places[at : at + tile.vectors])
                for at in range(0, tile.lanes, tile.vectors)
            ]
            for row, (store, *sums) in enumerate(zip(stores, *groups, strict=True)):
                # A row past the last must not be stored twice, as the output may be an operand.
                for _ in k.when(row == 0 or first_row + row < self.rows):
                    store(column, span, _folded(sums, tile.vectors))

    def _dots(self, queries: Sequence[Pointer], keys: Sequence[Pointer]) -> list[Vector]:
        """For each query: in lane `i`, a part of its product with key `i % len(keys)`."""
        k, lanes, depth = self.k, self.tile.lanes, self.panels.layout.shape[-1]
        zero = Vector.constant(k, 0, register_type(self.kernel.anchor.result.dtype), lanes)
        sums = [[Accumulator(zero) for _ in keys] for _ in queries]

        def load(pointer: Pointer, span: Span) -> Vector:
            loaded = pointer.load(span)
            return loaded if span.is_whole else Vector.mask(k, span).select(loaded, 0)

        if isinstance(depth, int) and depth <= _WIDEST_HEAD:
            ahead = max(lanes, _PREFETCH_BYTES // (depth * keys[0].dtype.itemsize))
            for key in keys:
                (key + ahead * self.panels.strides[-2]).prefetch_all(depth)
        for at, span in k.vectors(k.dim(depth), lanes):
            left = [load(query + at, span) for query in queries]
            for column, key in enumerate(keys):
                right = load(key + at, span)
                for totals, vector in zip(sums, left, strict=True):
                    totals[column].value = vector.fma(right, totals[column].value)
        return [_folded([total.value for total in totals], 1) for totals in sums]


def _folded(sums: Sequence[Vector], distance: int) -> Vector:
    """Vectors that each hold the parts of `distance` sums, as one that holds those of them all."""
    while len(sums) > 1:
        lanes = sums[0].lanes
        own = [lane + lanes * bool(lane & distance) for lane in range(lanes)]
        others = [at ^ distance for at in own]
        if distance == 1 and lanes > 2:  # The same, but not what LLVM makes a slow `haddps` of.
            own = [lane - lane % 4 + lane % 4 // 2 + lanes * (lane % 2) for lane in range(lanes)]
            others = [at + 2 for at in own]
        pairs = zip(sums[::2], sums[1::2], strict=True)
        sums, distance = [a.shuffle(own, b) + a.shuffle(others, b) for a, b in pairs], 2 * distance
    return sums[0]


@dataclass(frozen=True)
class RowSums(Streamed):
    """Each row lies in one piece, as a value does. Between stretches, sums wait in scratch."""

    def tile_for(self, rows: int, target: Target) -> Tile:
        """Its vectors divide a row, as nothing pads that."""
        dtype, width = self.anchor.result.dtype, dims.fixed(self.anchor.result.shape[-1])
        tiles = fitting_tiles(target, width, math.gcd(width, target.lanes(dtype)), Dot())
        return min(tiles, key=lambda tile: tile.cycles(rows, _WIDEST_HEAD, width))

    @property
    def waiting_bytes(self) -> int:
        """Enough for any CPU's tile, which overhangs by less than the whole."""
        rows, result = min(dims.upper_bound(self.rows), _MOST_ROWS), self.anchor.result
        width = max(dims.upper_bound(result.shape[-1]), 1)
        return aligned(4 * rows * width * register_type(result.dtype).itemsize)

    def emitter(self, k: KernelEmitter) -> GemmEmitter:
        return _RowSumsEmitter(self, k)


class _RowSumsEmitter(GemmEmitter):
    def __init__(self, kernel: Gemm, k: KernelEmitter) -> None:
        super().__init__(kernel, k)
        # Whatever the type, so that a cache of 16 bits is summed in the same order.
        self.part_length = self._length = _stretch(self.panels.layout.shape[-1], 4, 8)
        self.parts = greatest(ceil_divide(self.steps, self._length), 1)

    def emit(self) -> None:
        k, block = self.k, _MOST_ROWS // self.tile.rows
        grid = [self.batches, ceil_divide(self.tiles, block), self.panel_count]
        for (batch, at), first, last in k.share_in_runs(grid):
            turns = remaining(self.tiles, at * block, block)
            for part, turn, panel in k.loops([(0, self.parts), (0, turns), (first, last)]):
                place = turn * self.panel_count + panel
                self.call_tile(batch, at * block + turn, panel, part, place)

    def panel_start(self, batch: Index, panel: Index) -> Pointer:
        matrix = self.panels.pointer + self.panels.offset(batch, self.kernel.batch_axes)
        return matrix + panel * self.tile.columns

    def prefetch(self, panel: Pointer, part: Index, start: Index, turn: Index) -> Prefetch | None:
        """Each panel asks for its share of the next stretch: in order, if its rows lie so."""
        assert isinstance(self.kernel, Streamed)
        step, tile, width = self.panels.strides[-2], self.tile, self.width
        if tile != self.kernel.few:
            return None
        if not isinstance(width, int) or step != width:
            return Prefetch(panel + (start + self._length) * step, step, tile.columns)
        share, at = -(-width // -(-width // tile.columns)), turn % self.panel_count
        following = (start + self._length) * width + at * (self._length * share - tile.columns)
        return Prefetch(panel + following, share, share)
