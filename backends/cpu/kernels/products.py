"""Matrix products and convolutions, as one kernel.

Both multiply rows of the left operand by packed panels of the right. A convolution's row is an
output pixel, and its depth comes in one run for each tap of the window. A tap that falls in the
padding reads a row that holds its value, so no padded or unfolded copy of the input is made.

From the outside in, the loops run over blocks of rows, panels, parts of the depth, and tiles of
rows. So one part of one panel stays in L2 while a block's tiles read it and prefetch the next.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Iterator
from dataclasses import dataclass, replace

from glowpy.backends.cpu.codegen.dots import AlongDepth, Dot, dot_for_tiles, retargeted
from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.formats import register_type
from glowpy.backends.cpu.codegen.index import (
    Index,
    ceil_divide,
    choose,
    equals,
    greatest,
    least,
    ravel,
    remaining,
    unravel,
)
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.backends.cpu.kernels.base import CpuKernel, has_contiguous_rows, has_short_epilogue
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.packing import Packing
from glowpy.backends.cpu.kernels.taps import Taps
from glowpy.backends.cpu.kernels.tensor import Tensor
from glowpy.backends.cpu.kernels.tiles import Prefetch, RegisterTile, Tile, choose_tile
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Dim, Node, Op, Shape, Value, dims
from glowpy.graph.types import FLOATS
from glowpy.ops.arrays.shaping import broadcast_to
from glowpy.ops.views import Layout
from glowpy.ops.windows import Convolution, Window, product_depth
from glowpy.passes import Fused
from glowpy.passes.constants import compact, compact_array
from glowpy.support.regions import aligned

# With this many rows in a block, even weights from main memory arrive faster than they are used.
_ENOUGH_ROWS = 256
# Fewer rows read so fast that the core's own prefetcher does better.
_ROWS_THAT_PREFETCH = 4
# More steps are taken in parts. Rounding errors grow with the length of a sum: this halves a
# transformer's, for 2% of its time. It also keeps a part of a panel well within L2.
LONGEST_SUM = 256


@dataclass(frozen=True)
class Gemm(CpuKernel):
    batch_axes: tuple[int, ...]
    """The result's axes along which the right operand differs. The rest, but the last, are rows."""
    tile: Tile
    packing: Packing
    block: int
    """The most tiles of rows that one panel serves before the next is taken up."""
    parts: int
    """The pieces in which the depth is taken. Sums wait for the next in scratch memory."""
    prefetches: bool

    @property
    def groups(self) -> int:
        op = self.anchor.op
        return op.groups if isinstance(op, Convolution) else 1

    @property
    def row_axes(self) -> list[int]:
        return [axis for axis in range(self.anchor.result.rank - 1) if axis not in self.batch_axes]

    @property
    def weights_form(self) -> Hashable:
        """Equal for kernels that lay the same weights out alike, in panels of one type."""
        runs_are_rows = _packs_rows_of_taps(self.anchor, self.packing.depth)
        return self.tile.dot, self.packing, self.tile.lanes, self.groups, runs_are_rows

    @property
    def worker_bytes(self) -> int:
        return self.waiting_bytes

    @property
    def waiting_bytes(self) -> int:
        itemsize = register_type(self.anchor.result.dtype).itemsize
        return aligned(self.block * self.tile.size * itemsize) if self.parts > 1 else 0

    @property
    def rows(self) -> Dim:
        return rows_of(self.anchor.result.shape, self.batch_axes)

    @property
    def fewest_rows(self) -> int:
        """Up to so many, a call takes the first of its `tiles`."""
        return 1

    @property
    def tiles(self) -> list[Tile]:
        """Over the one packing. If a call may have a single row, the first is for that alone."""
        is_ever_one = dims.lower_bound(self.rows) <= 1 < dims.upper_bound(self.rows)
        return [replace(self.tile, rows=1)] * (is_ever_one and self.tile.rows > 1) + [self.tile]

    def can_read(self, position: int, layout: Layout) -> bool:
        window = sliding_window(self.anchor.op)
        if position == 0 and _packs_rows_of_taps(self.anchor, self.packing.depth):
            return replace(layout, shape=layout.shape[-2:], strides=layout.strides[-2:]).is_dense
        if position == 0 and (self.packing.depth > 1 or (window and window.is_padded)):
            return has_contiguous_rows(layout)
        if position == 1:
            # A panel whose rows lie far apart fills few sets of the cache. Packing it pays once
            # several tiles read it.
            is_compact = layout.strides[-2] in (0, self.packing.columns * self.packing.depth)
            is_reused = dims.upper_bound(self.rows) > 2 * self.tile.rows
            return has_contiguous_rows(layout) and (is_compact or not is_reused)
        return True

    def retargeted(self, target: Target) -> Gemm:
        (left, right), result, planned = self.anchor.operands, self.anchor.result, self.tile
        rows, depth = self.rows, product_depth(self.anchor)
        dot = retargeted(planned.dot, target, left.dtype, right.dtype)
        columns = result.shape[-1] // self.groups
        tile = choose_tile(target, result.dtype, rows, depth, columns, dot=dot, within=planned)
        as_many_rows = -(-self.block * planned.rows // tile.rows) if self.block > 1 else 1
        block = min(as_many_rows, self.block * planned.size // tile.size)
        return replace(self, tile=tile, block=block)

    def emit(self, k: KernelEmitter) -> None:
        few = self.tiles[0]
        # In a chain, the output is only a few of the rows.
        rows = k.dim(rows_of(k.output.layout.shape, self.batch_axes))
        are_few = few != self.tile and rows <= self.fewest_rows
        for _ in k.when(are_few):
            replace(self, tile=few).emitter(k).emit()
        for _ in k.unless(are_few):
            self.emitter(k).emit()

    def emitter(self, k: KernelEmitter) -> GemmEmitter:
        return GemmEmitter(self, k)

    def __str__(self) -> str:
        return f"{super().__str__()} tile={self.tile}"


def right_matrices(right: Value) -> tuple[Value, tuple[int, ...]]:
    """A MatMul's right operand with no matrix repeated, and the axes along which they differ."""
    *batch, _, _ = (source := compact(right)).shape
    axes = tuple(axis for axis, size in enumerate(batch) if size != 1)
    return broadcast_to(source, (*batch, *right.shape[-2:])), axes


def rows_of(shape: Shape, batch_axes: Container[int]) -> Dim:
    """How many rows of the left operand, or of the result, meet each matrix."""
    return dims.product(n for axis, n in enumerate(shape[:-1]) if axis not in batch_axes)


def sliding_window(op: Op) -> Window | None:
    """A convolution's window, unless it sees each pixel once and alone, as a product does a row."""
    if isinstance(op, Convolution) and op.window != Window.of((1,) * op.window.rank):
        return op.window
    return None


def _packs_rows_of_taps(anchor: Node, step: int) -> bool:
    """Whether a row of the window is packed as one run, as single taps would not fill a step."""
    op, window = anchor.op, sliding_window(anchor.op)
    if not window or not isinstance(op, Convolution) or op.groups > 1 or window.is_padded:
        return False
    return window.dilations[-1] == 1 and anchor.operands[0].shape[-1] % step != 0


def _run_count(anchor: Node, step: int) -> int:
    """In how many runs the depth comes. Each is padded to whole steps."""
    taps = anchor.op.window.size if isinstance(anchor.op, Convolution) else ()
    return math.prod(taps[:-1] if _packs_rows_of_taps(anchor, step) else taps)


def fastest_tile(
    anchor: Node,
    right: Value,
    rows: Dim,
    target: Target,
    may_grow: bool = True,
    is_shared: bool = False,
) -> Tile:
    """Of those of every dot that suits the product."""
    dtype, depth = anchor.result.dtype, product_depth(anchor)
    width = right.shape[-1] // (anchor.op.groups if isinstance(anchor.op, Convolution) else 1)
    types = anchor.operands[0].dtype, right.dtype
    dots = [dot_for_tiles(target, *types, compact_array(right), dims.upper_bound(rows))]
    lanes = target.lanes(dtype)
    is_narrow = isinstance(width, int) and 2 * width <= lanes
    if dots == [Dot()] and dtype in FLOATS and is_narrow and may_grow and not is_shared:
        dots += map(AlongDepth, sorted({min(lanes, 8), lanes}))

    def cycles(tile: Tile) -> float:
        unit = _run_count(anchor, tile.dot.depth) * tile.dot.depth
        padded = -(-dims.upper_bound(depth) // unit) * unit
        return tile.cycles(dims.upper_bound(rows), padded, dims.upper_bound(width))

    tiles = (choose_tile(target, dtype, rows, depth, width, may_grow, x, is_shared) for x in dots)
    return min(tiles, key=cycles)


def plan_gemm(
    group: Fused, right: Value, target: Target, may_grow: bool, is_shared: bool = False
) -> tuple[Gemm, Value]:
    """The kernel, and its right operand as packed panels."""
    anchor = group.anchor
    assert anchor
    op, result = anchor.op, anchor.result
    batch_axes: tuple[int, ...] = ()
    if isinstance(op, Convolution):
        matrix, groups = right.reshape(dims.product(right.shape[:-1]), right.shape[-1]), op.groups
    else:
        (matrix, batch_axes), groups = right_matrices(right), 1
    rows, (depth, columns) = rows_of(result.shape, batch_axes), matrix.shape[-2:]
    tile = fastest_tile(anchor, right, rows, target, may_grow, is_shared)
    dot, runs = tile.dot, _run_count(anchor, tile.dot.depth)
    packing = Packing(tile.columns, dot.depth)

    rows, depth, columns = (max(1, dims.upper_bound(dim)) for dim in (rows, depth, columns))
    itemsize, tiles = right.dtype.itemsize, -(-rows // tile.rows)
    stays_in_cache = depth * columns * itemsize <= target.l2_bytes // 4
    block = 1 if stays_in_cache else min(tiles, _ENOUGH_ROWS // tile.rows)
    parts = -(-depth // (LONGEST_SUM * dot.depth)) if tiles > 1 else 1
    if window := sliding_window(op):
        # A part is then a row of the window, which must not be too short to pay for itself.
        can_split = window.rank > 1 or window.is_padded
        parts = window.size[0] if can_split and parts > window.size[0] else 1
    prefetches = not stays_in_cache and rows >= _ROWS_THAT_PREFETCH
    kernel = Gemm(group, batch_axes, tile, packing, block, parts, prefetches)
    return kernel, packing.pack(matrix, groups, runs)


@dataclass(frozen=True)
class Run:
    """A stretch of the depth along which each row of the left operand has one stride."""

    rows: list[Pointer]
    start: Index
    """Its first step in the panel."""
    steps: Index
    left_over: Index
    """The elements that follow the whole steps."""
    stride: Index = 1


class GemmEmitter:
    def __init__(self, kernel: Gemm, k: KernelEmitter) -> None:
        self.kernel, self.k, self.tile = kernel, k, kernel.tile
        self.left, self.panels = k.inputs[0], self.open_panels()
        shape = k.output.layout.shape
        self.rows = k.dim(rows_of(shape, kernel.batch_axes))
        self.batches = k.dim(dims.product(shape[axis] for axis in kernel.batch_axes))
        self.width = k.dim(shape[-1] // kernel.groups)
        self.panel_count = ceil_divide(self.width, self.tile.columns)
        self.tiles = ceil_divide(self.rows, self.tile.rows)
        self.blocks = greatest(ceil_divide(self.tiles, kernel.block), 1)
        self.block = 1 if kernel.block == 1 else (self.tiles + self.blocks - 1) // self.blocks
        self.steps = self.panels.shape[-2]
        self.parts: Index = kernel.parts
        self.part_length = ceil_divide(self.steps, kernel.parts)

    def open_panels(self) -> Tensor:
        return self.k.inputs[1]

    def shares(self) -> Iterator[tuple[list[Index], Index, Index]]:
        """This worker's batches, blocks and panels, each with a range of the block's tiles."""
        panels = self.kernel.groups * self.panel_count
        return self.k.share_in_runs([self.batches, self.blocks, panels, self.block])

    def emit(self) -> None:
        for (batch, block, panel), first, last in self.shares():
            last = least(last, self.tiles - block * self.block)
            for part in self.k.loop(0, self.parts):
                self.prepare(batch, panel, part)
                for turn in self.k.loop(first, last):
                    self.call_tile(batch, block * self.block + turn, panel, part, turn)

    def prepare(self, batch: Index, panel: Index, part: Index) -> None:
        """Before a block's tiles take their turns at this part of a panel."""

    def call_tile(self, batch: Index, tile: Index, panel: Index, part: Index, turn: Index) -> None:
        """`turn` is also where its sums wait for the next part."""
        for width in self._widths(panel % self.panel_count):
            # In a function of its own, the tile has every register: no constant of the epilogue
            # can be hoisted to where it would be live all through the inner loop.
            self.k.outline(
                lambda inner, *place: self.kernel.emitter(inner).emit_tile(*place),
                *(batch, tile, panel, width, part, turn),
            )

    def _widths(self, panel: Index) -> Iterator[Index]:
        """The panel's columns. If they are known, a narrower last panel gets code of its own."""
        columns = self.tile.columns
        if not isinstance(self.width, int) or self.width % columns == 0:
            yield remaining(self.width, panel * columns, columns)
            return
        is_whole = panel < self.width // columns
        yield from (columns for _ in self.k.when(is_whole))
        yield from (self.width % columns for _ in self.k.unless(is_whole))

    def emit_tile(
        self, batch: Index, tile: Index, panel: Index, width: Index, part: Index, turn: Index
    ) -> None:
        k, kernel = self.k, self.kernel
        group, column = unravel(panel, [kernel.groups, self.panel_count])
        first_row = tile * self.tile.rows
        # A last tile that overhangs computes its final row several times, and stores it once.
        rows = [first_row + row for row in range(self.tile.rows)]
        if self.rows % self.tile.rows != 0:
            rows = [least(row, self.rows - 1) for row in rows]

        first_column = group * self.width + column * self.tile.columns

        dtype = register_type(kernel.anchor.result.dtype)
        sums = RegisterTile(
            k, self.tile.narrowed(width) if isinstance(width, int) else self.tile, dtype
        )
        start = self.panel_start(batch, panel)
        for run in self.runs(batch, rows, group, part, turn):
            prefetch = self.prefetch(start, part, run.start, turn)
            line, step = self.lines(start, run)
            sums.accumulate(run.rows, run.stride, line, step, run.steps, prefetch, run.left_over)
        sums.settle()

        if self.parts != 1:
            waiting = k.scratch.view(dtype) + turn * self.tile.size
            for _ in k.when(part > 0):
                sums.add(waiting)
            for _ in k.when(part < self.parts - 1):
                sums.spill(waiting)
        for _ in k.when(equals(part, self.parts - 1)):
            self.correct(sums, start, turn)
            self.store(sums, batch, first_row, first_column, width)

    def lines(self, panel: Pointer, run: Run) -> tuple[Pointer, Index]:
        """The first that the run meets, and the distance to the next."""
        return panel + run.start * self.panels.strides[-2], self.panels.strides[-2]

    def correct(self, sums: RegisterTile, panel: Pointer, turn: Index) -> None:
        """Make the finished sums into the product, if they are not that already."""

    def panel_start(self, batch: Index, panel: Index) -> Pointer:
        """Where the tile's columns start. A stored panel may hold those of several tiles."""
        packing, panels = self.kernel.packing, self.panels
        start = panels.pointer + panels.offset(batch, self.kernel.batch_axes)
        if (share := packing.columns // self.tile.columns) > 1:
            group, column = unravel(panel, [self.kernel.groups, self.panel_count])
            panel = group * ceil_divide(self.panel_count, share) + column // share
            start += column % share * (self.tile.columns * packing.depth)
        return start + panel * panels.strides[-3]

    def prefetch(self, panel: Pointer, part: Index, start: Index, turn: Index) -> Prefetch | None:
        """Each of the tiles that take turns at a part of a panel asks for its share of the next."""
        if not self.kernel.prefetches or self.tile.rows == 1:
            return None
        columns, length = self.kernel.packing.columns * self.kernel.packing.depth, self.part_length
        step = -(-columns // (self.block if isinstance(self.block, int) else self.tile.vectors))
        following = least((part + 1) * length, self.steps) * columns
        return Prefetch(panel + (following + ((turn - part) * length + start) * step), step, step)

    def steps_of(self, part: Index) -> tuple[Index, Index]:
        """The first, and how many. A depth that is under its bound may end before the part."""
        start = part * self.part_length
        return start, greatest(remaining(self.steps, start, self.part_length), 0)

    def runs(
        self, batch: Index, rows: list[Index], group: Index, part: Index, turn: Index
    ) -> Iterator[Run]:
        x = self.left
        channels = x.layout.shape[-1] // self.kernel.groups
        first_channel = group * self.k.dim(channels)
        if window := sliding_window(self.kernel.anchor.op):
            yield from self._taps(window, rows, first_channel, channels, part)
            return
        (start, steps), depth = self.steps_of(part), self.tile.dot.depth
        skipped = (first_channel + start * depth) * x.strides[-1]
        left_over = self.k.dim(channels % depth)
        if left_over != 0:  # The last part then ends in a short step.
            is_short = (steps > 0) & equals(start + steps, self.steps) & (left_over > 0)
            steps, left_over = steps - choose(is_short, 1, 0), choose(is_short, left_over, 0)
        starts = [self.locate(x, batch, row) + skipped for row in rows]
        yield Run(starts, start, steps, left_over, self._stride)

    def _taps(
        self, window: Window, rows: list[Index], first_channel: Index, channels: Dim, part: Index
    ) -> Iterator[Run]:
        k, x = self.k, self.left
        windows = [Taps(k, self.kernel.anchor.op, row, first_channel) for row in rows]
        counts, length = list(window.size), k.dim(channels)
        gap = x.layout.strides[-2] * window.dilations[-1]
        depth = self.tile.dot.depth
        are_adjacent = not window.is_padded and gap == channels * x.layout.strides[-1]
        is_one_run = _packs_rows_of_taps(self.kernel.anchor, depth)
        if is_one_run or (are_adjacent and channels % depth == 0):
            # The taps along the last axis follow one another in memory, and so make one run.
            counts[-1], length = 1, length * counts[-1]
        ranges: list[tuple[Index, Index]] = [(0, count) for count in counts]
        if self.kernel.parts > 1:
            ranges[0] = (0, 1)
        for first, *others in k.loops(ranges):
            tap = [first + part, *others]
            pixels = [taps.pixel(tap) for taps in windows]
            start = ravel(tap, counts) * ceil_divide(length, depth)
            yield Run(pixels, start, length // depth, length % depth, self._stride)

    @property
    def _stride(self) -> Index:
        """Along the depth of the left operand, where it is read in place."""
        return self.left.strides[-1] if self.kernel.packing.depth == 1 else 1

    def store(
        self,
        sums: RegisterTile,
        batch: Index,
        first_row: Index,
        first_column: Index,
        columns: Index,
    ) -> None:
        rows = remaining(self.rows, first_row, self.tile.rows)
        sums.drain(
            rows,
            columns,
            lambda row: self.open_row(batch, first_row + row, first_column),
            unroll=self.unrolls_epilogue,
        )

    @property
    def unrolls_epilogue(self) -> bool:
        return has_short_epilogue(self.kernel.group, self.k.target)

    def open_row(
        self, batch: Index, row: Index, first_column: Index
    ) -> Callable[[Index, Span, Vector], None]:
        """A function that finishes some of the row's sums, from this column on."""
        k = self.k
        starts = {
            tensor: self.locate(tensor, batch, row) + first_column * tensor.strides[-1]
            for tensor in (k.output, *k.inputs[2:])
        }
        return lambda at, span, total: k.finish(
            self.kernel.group, total, span, lambda tensor: starts[tensor] + at * tensor.strides[-1]
        )

    def locate(self, tensor: Tensor, batch: Index, row: Index) -> Pointer:
        offset = tensor.offset(batch, self.kernel.batch_axes)
        return tensor.pointer + (offset + tensor.offset(row, self.kernel.row_axes))
