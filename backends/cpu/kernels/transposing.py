"""A copy whose source and destination are contiguous along different axes."""

from collections.abc import Sequence
from dataclasses import dataclass

from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.index import Index, ceil_divide, dot, least
from glowpy.backends.cpu.codegen.memory import CACHE_LINE, Pointer
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.backends.cpu.kernels.base import CpuKernel
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.graph import Dim, dims
from glowpy.ir.strides import coalesce
from glowpy.ops.views import Layout

# Shuffles are cheap within this many bytes of a register.
_GROUP_BYTES = 16
_SHORT_AXIS = 4
_BAND_LINES = 8


def contiguous_axis(layout: Layout) -> int | None:
    return layout.strides.index(1) if 1 in layout.strides else None


@dataclass(frozen=True)
class Transposing(CpuKernel):
    def emit(self, k: KernelEmitter) -> None:
        _Planes(k).emit()


class _Planes:
    """Each is a matrix whose rows are contiguous in the source, and its columns in the output."""

    def __init__(self, k: KernelEmitter) -> None:
        self.k = k
        sizes, (writing, reading) = coalesce(
            k.output.layout.shape, [tensor.layout.strides for tensor in k.tensors]
        )
        down, across = writing.index(1), reading.index(1)
        others = [axis for axis in range(len(sizes)) if axis not in (down, across)]
        self.grid = [k.dim(sizes[axis]) for axis in others]
        self.strides = [[k.dim(steps[axis]) for axis in others] for steps in (writing, reading)]
        self.height, self.width = sizes[down], sizes[across]
        self.row_step, self.column_step = reading[down], writing[across]
        self.itemsize = k.output.pointer.dtype.itemsize
        self.lanes = k.target.packed_lanes(self.itemsize)

    def emit(self) -> None:
        """Bands of rows fill the output's cache lines, and strips of columns the source's."""
        k = self.k
        height, width = _fitting(self.height, self.lanes), _fitting(self.width, self.lanes)
        if _is_short(self.height, self.column_step):
            height, move = dims.fixed(self.height), self._interleave
        elif _is_short(self.width, self.row_step):
            width, move = dims.fixed(self.width), self._deinterleave
        else:
            width, move = min(width, height, max(1, _GROUP_BYTES // self.itemsize)), self._turn
        band = height * max(1, _BAND_LINES * CACHE_LINE // (height * self.itemsize))
        strip = width * max(1, CACHE_LINE // (width * self.itemsize))
        rows, columns = k.dim(self.height), k.dim(self.width)
        fits = (rows >= height) & (columns >= width)
        for *place, piece in k.share([*self.grid, ceil_divide(rows, band)]):
            output, source = (
                t.pointer + dot(place, s) for t, s in zip(k.tensors, self.strides, strict=True)
            )
            first, last = piece * band, least((piece + 1) * band, rows)
            for _ in k.when(fits):
                for left in k.loop(0, columns, strip):
                    for row in k.loop(first, last, height):
                        for column in k.loop(left, least(left + strip, columns), width):
                            # The last tile overlaps the one before.
                            corner = _within(row, height, rows), _within(column, width, columns)
                            to, origin = self._at(output, source, *corner)
                            move(to, origin, height, width)
            for _ in k.unless(fits):
                for column, row in k.loops([(0, columns), (first, last)]):
                    to, origin = self._at(output, source, row, column)
                    to.store(origin.load())

    def _at(self, output: Pointer, source: Pointer, row: Index, column: Index) -> list[Pointer]:
        row_step, column_step = map(self.k.dim, (self.row_step, self.column_step))
        return [output + (row + column * column_step), source + (row * row_step + column)]

    def _rows(self, source: Pointer, height: int, width: int) -> list[Vector]:
        step = self.k.dim(self.row_step)
        return [(source + row * step).load(Span.whole(width)) for row in range(height)]

    def _store_columns(self, output: Pointer, columns: list[Vector]) -> None:
        for at, column in enumerate(columns):
            (output + at * self.k.dim(self.column_step)).store(column, Span.whole(column.lanes))

    def _interleave(self, output: Pointer, source: Pointer, height: int, width: int) -> None:
        tile = Vector.joined(self._rows(source, height, width))
        order = [row * width + column for column in range(width) for row in range(height)]
        output.store(tile.shuffle(order), Span.whole(tile.lanes))

    def _deinterleave(self, output: Pointer, source: Pointer, height: int, width: int) -> None:
        tile = source.load(Span.whole(height * width))
        columns = [tile.shuffle([*range(at, tile.lanes, width)]) for at in range(width)]
        self._store_columns(output, columns)

    def _turn(self, output: Pointer, source: Pointer, height: int, width: int) -> None:
        self._store_columns(output, turned(self._rows(source, height, width)))


def turned(rows: Sequence[Vector]) -> list[Vector]:
    """The columns of these rows, of which there are a multiple of their lanes.

    The loads put squares side by side, and the shuffles turn all of them at once. Interleaving the
    two halves of a list, once for each bit of an index, transposes it.
    """
    height, width, half = len(rows), rows[0].lanes, rows[0].lanes // 2
    lines = [Vector.joined(rows[at::width]) for at in range(width)]
    low = [i - i % width + i % width // 2 + height * (i % 2) for i in range(height)]
    orders = low, [lane + half for lane in low]
    for _ in range(width.bit_length() - 1):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [a.shuffle(order, b) for a, b in pairs for order in orders]
    return lines


def _fitting(extent: Dim, lanes: int) -> int:
    """The widest vector that the extent can fill."""
    return min(lanes, 1 << max(dims.upper_bound(extent), 1).bit_length() - 1)


def _is_short(extent: Dim, step: Dim) -> bool:
    """Whether an axis has so few elements, and no gaps between, that a shuffle can regroup it."""
    return isinstance(extent, int) and extent <= _SHORT_AXIS and step == extent


def _within(start: Index, size: int, extent: Index) -> Index:
    return start if extent % size == 0 else least(start, extent - size)
