"""The register tile, at the heart of every matrix product and convolution.

A tile is `rows` x `vectors` accumulators. Each step along the depth loads one row of a packed panel
of the right operand, and multiplies it by a broadcast element of each of the left operand's rows.
Where the CPU has dot products, a step takes several neighbouring elements in place of one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from glowpy.backends.cpu.codegen.dots import Dot
from glowpy.backends.cpu.codegen.emitter import Emitter, Span
from glowpy.backends.cpu.codegen.index import Index, all_of, equals, negated
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.backends.cpu.kernels.base import lanes_for
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Dim, DType, Symbol, dims
from glowpy.graph.types import FLOAT16

_MAX_VECTORS = 8
_MOST_UNROLLED = 4
_USUAL_ROWS = Symbol("rows", 1, 256).dim
# What one core gets of main memory, in a server or a laptop.
_MEMORY_BYTES_PER_CYCLE = 8
# A panel streams from L2 at this rate, or at half a vector a cycle, while the next one arrives.
_L2_WORDS_PER_CYCLE = 6
_PLAIN = Dot()


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int
    dot: Dot = _PLAIN

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def narrowed(self, columns: int) -> Tile:
        """The tile for a last panel, of which only this many columns exist."""
        return replace(self, vectors=-(-columns // self.lanes))

    def cycles(self, rows: int, depth: int, columns: int) -> float:
        """An estimate for a whole product, on a core with two multipliers and two load ports."""
        whole, left_over = divmod(columns, self.columns)
        last = self.narrowed(left_over)._one_tile(depth) if left_over else 0
        return -(-rows // self.rows) * (whole * self._one_tile(depth) + last)

    def _one_tile(self, depth: int) -> float:
        step = max(
            self.rows * self.vectors * self.dot.registers / 2,
            self.dot.latency,
            self.vectors * max(2, self.lanes / _L2_WORDS_PER_CYCLE),
        )
        # Loads overlap with arithmetic, but not perfectly, so fewer are better.
        step += (self.rows + self.vectors) * self.dot.registers**2 / 8
        finishing = self.rows * (4 + self.vectors * self.dot.partial_sums.bit_length())
        return -(-depth // self.dot.depth) * step + 30 + finishing

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"


def with_cold_weights(cycles: float, weight_bytes: int) -> float:
    """The time of a computation whose weights come from main memory, mostly in its shadow."""
    fetching = weight_bytes / _MEMORY_BYTES_PER_CYCLE
    return max(cycles, fetching) + min(cycles, fetching) / 4


def fitting_tiles(target: Target, columns: int, lanes: int, dot: Dot) -> list[Tile]:
    """The tiles whose sums, and one row of the panel, stay in registers."""
    most_vectors = min(_MAX_VECTORS, -(-columns // lanes))
    if dot.only_tile:
        return [Tile(dot.only_tile[0], min(dot.only_tile[1], most_vectors), lanes, dot)]
    # Without one more than the broadcast needs, LLVM's scheduler makes a sum spill.
    spare = dot.registers + dot.temporaries + 1

    def registers(height: int, width: int) -> int:
        if has_bursts(target, dot):  # Each row has one too.
            return height * width + height + width + dot.temporaries + 1
        return (height + (height > 1) * dot.registers) * width + spare

    return [
        Tile(height, width, lanes, dot)
        for height in range(dot.row_group, target.row_registers + 1, dot.row_group)
        for width in range(1, most_vectors + 1)
        if registers(height, width) <= target.vector_registers
    ]


def has_bursts(target: Target, dot: Dot) -> bool:
    return target.multiplies_by_element and dot.burst_steps > 1


@lru_cache(maxsize=1024)
def choose_tile(
    target: Target,
    dtype: DType,
    rows: Dim,
    depth: Dim,
    columns: Dim,
    may_grow: bool = True,
    dot: Dot = _PLAIN,
    is_shared: bool = False,
    within: Tile | None = None,
) -> Tile:
    """The fastest tile. For bounded sizes, from the largest of them down to small ones.

    A shared right operand gets one width of panel, whatever the rows. A tile `within` another CPU's
    can read the panels that were packed for that one, and has no more sums.
    """
    sizes = [
        [
            max(1, dims.lower_bound(dim), dims.upper_bound(dim) // shrink)
            for dim in (rows, depth, columns)
        ]
        for shrink in (1, 4, 16)
    ]
    width = sizes[0][-1]
    lanes = max(dot.fewest_lanes, lanes_for(width, min(dot.most_lanes, target.lanes(dtype))))
    tiles = fitting_tiles(target, width, min(lanes, within.lanes) if within else lanes, dot)
    if within:
        tiles = [t for t in tiles if within.columns % t.columns == 0 and t.size <= within.size]
    if not may_grow:
        # The last panel is stored whole, so padding must be slight, even if vectors are narrower.
        tiles += fitting_tiles(target, width, max(dot.fewest_lanes, lanes // 2), dot)
        allowed = max(width // 32, min(-width % tile.columns for tile in tiles))
        tiles = [tile for tile in tiles if -width % tile.columns <= allowed]
    if is_shared:
        usual = choose_tile(target, dtype, _USUAL_ROWS, depth, columns, may_grow, dot)
        tiles = [tile for tile in tiles if tile.columns == usual.columns]
    return min(tiles, key=lambda tile: math.prod(tile.cycles(*size) for size in sizes))


def _steps_per_turn(target: Target, dot: Dot, dtype: DType, steps: Index) -> int:
    """Short steps share a turn. LLVM would spill the sums of others."""
    if target.is_x86 and target.vector_bytes == 32 and dot == _PLAIN and dtype != FLOAT16:
        # Counting each would take issue slots, of which a core with two threads has none to spare.
        return _MOST_UNROLLED
    if "mve" not in target.features or not isinstance(steps, int):
        return 1
    return max(n for n in range(1, _MOST_UNROLLED + 1) if steps % n == 0)


@dataclass(frozen=True)
class Prefetch:
    """Memory to ask for while a tile computes: at each step of depth, `count` elements."""

    start: Pointer
    step: Index
    count: int


class RegisterTile:
    def __init__(self, emitter: Emitter, tile: Tile, dtype: DType) -> None:
        self._emitter, self._tile, self._dtype = emitter, tile, dtype
        zero = Vector.constant(emitter, 0, dtype, tile.lanes * tile.dot.partial_sums)
        rows = tile.rows + -tile.rows % tile.dot.row_group
        self._sums = [[Accumulator(zero) for _ in range(tile.vectors)] for _ in range(rows)]

    def accumulate(
        self,
        rows: Sequence[Pointer],
        row_step: Index,
        panel: Pointer,
        panel_step: Index,
        steps: Index,
        prefetch: Prefetch | None = None,
        left_over: Index = 0,
    ) -> None:
        """Take so many whole steps, and then one of the elements that are `left_over`."""
        e, lanes, dot = self._emitter, self._tile.lanes, self._tile.dot
        rows = [*rows, *[rows[-1]] * (len(self._sums) - len(rows))]
        bursts = has_bursts(e.target, dot) and row_step == 1 and self._dtype.itemsize == 4
        turn = dot.burst_steps if bursts else _steps_per_turn(e.target, dot, panel.dtype, steps)

        def places(k: Index) -> tuple[list[Pointer], Pointer]:
            return [row + k * (row_step * dot.depth) for row in rows], panel + k * panel_step

        for k in e.loop(0, whole := steps - steps % turn, turn):
            starts, line = places(k)
            if bursts:
                dot.burst(self._sums, starts, line, panel_step, lanes)
            for n in range(0 if bursts else turn):
                moved = [row + n * (row_step * dot.depth) for row in starts]
                dot.step(self._sums, moved, line + n * panel_step, lanes, None)
            if prefetch:
                (prefetch.start + k * prefetch.step).prefetch_all(prefetch.count * turn, level=2)
        for k in e.loop(whole, steps) if turn > 1 else ():
            dot.step(self._sums, *places(k), lanes, None)
        for _ in e.when(negated(equals(left_over, 0))):
            dot.step(self._sums, *places(steps), lanes, left_over)

    def settle(self) -> None:
        """After the last step, give each sum a lane of its own."""
        sums = self._tile.dot.settled([[x.value for x in row] for row in self._sums])
        self._sums = [list(map(Accumulator, row)) for row in sums[: self._tile.rows]]
        self._tile = Tile(self._tile.rows, len(sums[0]), sums[0][0].lanes)

    def update(self, function: Callable[[Vector, int, int], Vector]) -> None:
        """Replace each vector by `function(vector, row, first column)`."""
        for row, sums in enumerate(self._sums):
            for vector, total in enumerate(sums):
                total.value = function(total.value, row, vector * self._tile.lanes)

    def include(self, other: RegisterTile) -> None:
        lanes = self._tile.lanes
        self.update(lambda total, row, column: total + other._sums[row][column // lanes].value)

    def spill(self, memory: Pointer, row_step: int | None = None) -> None:
        """Store the sums, by default densely."""
        for place, total in self._places(memory, row_step):
            place.store(total.value, Span.whole(self._tile.lanes))

    def add(self, memory: Pointer) -> None:
        """Add sums that were spilled."""
        for place, total in self._places(memory):
            total.value += place.load(Span.whole(self._tile.lanes))

    def _places(
        self, memory: Pointer, row_step: int | None = None
    ) -> Iterator[tuple[Pointer, Accumulator]]:
        row_step, lanes = row_step or self._tile.columns, self._tile.lanes
        for row, sums in enumerate(self._sums):
            for vector, total in enumerate(sums):
                yield memory + (row * row_step + vector * lanes), total

    def drain(
        self,
        rows: Index,
        columns: Index,
        open_row: Callable[[Index], Callable[[Index, Span, Vector], None]],
        unroll: bool,
    ) -> None:
        """Hand over the first `rows` x `columns` sums: `open_row(row)(column, span, sums)`.

        Unrolled code takes them straight from the registers. It is for whole tiles and short
        epilogues; the rest go through the stack, so that the epilogue's code appears once.
        """
        e, tile = self._emitter, self._tile
        width = columns if isinstance(columns, int) else tile.columns
        is_direct = all_of([unroll, equals(rows, tile.rows), equals(columns, width)])
        for _ in e.when(is_direct):
            for row, sums in enumerate(self._sums):
                store = open_row(row)
                for at, total in zip(range(0, width, tile.lanes), sums, strict=False):
                    store(at, Span(tile.lanes, min(tile.lanes, width - at)), total.value)
        for _ in e.unless(is_direct):
            spilled = Pointer.to_stack(e, self._dtype, tile.size)
            self.spill(spilled)
            # A long epilogue takes several vectors at once, as each step waits for the last.
            together = (
                1 if unroll else min(e.target.interleaving, 1 << tile.vectors.bit_length() - 1)
            )
            for line in e.loop(0, rows):
                store = open_row(line)
                for column, span in e.vectors(columns, together * tile.lanes, narrow=tile.lanes):
                    place = spilled + (line * tile.columns + column)
                    store(column, span, place.load(Span.whole(span.lanes)))
