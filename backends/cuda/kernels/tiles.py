"""The tiles that a block of a matrix product can compute."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal, TypeAlias

from glowpy.backends.cuda.codegen.formats import c_type, sum_dtype, sum_type
from glowpy.backends.cuda.codegen.writer import BLOCK, WARP
from glowpy.backends.cuda.target import Target
from glowpy.graph import DType
from glowpy.graph.types import FLOAT32, HALVES, INT8

Kind: TypeAlias = Literal["simple", "fma", "tensor", "dot"]

SHARED_BYTES = 99 * 1024
"""The most that a block can have on every GPU from sm_80 up."""
FEW_ROWS = 4
"""Up to so many rows, a product is bound by reading its right operand, and suits a dot tile."""

_LIBRARIES: dict[Kind, tuple[str, ...]] = {
    "simple": ("simple_tile.cuh",),
    "fma": ("pipeline.cuh",),
    "tensor": ("pipeline.cuh", "tensor_cores.cuh"),
    "dot": ("dot_tile.cuh",),
}


@dataclass(frozen=True)
class Tile:
    kind: Kind
    dtype: DType
    """Of its left operand."""
    rows: int
    columns: int
    depth: int
    """The steps of a slab."""
    warp_rows: int
    warp_columns: int
    slices: int = 1
    """How many warps divide the steps of one sum."""
    stages: int = 2
    """The most slabs that it has in shared memory."""

    @property
    def warps(self) -> int:
        return self.rows // self.warp_rows * (self.columns // self.warp_columns) * self.slices

    @property
    def threads(self) -> int:
        return WARP * self.warps

    @property
    def libraries(self) -> tuple[str, ...]:
        return "product.cuh", *_LIBRARIES[self.kind]

    @property
    def total_bytes(self) -> int:
        """Of one sum."""
        return sum_dtype(self.dtype).itemsize

    def slabs(self, steps: int) -> int:
        return max(1, -(-steps // self.depth))

    def shared_bytes(self, steps: int) -> int:
        """For sums of at most so many steps. It is enough whichever way the operands run."""
        sums = self.slices * self.rows * (self.columns + 4) * self.total_bytes
        if self.kind == "dot":
            return _aligned(sums)
        if self.kind == "simple":
            slabs = 2 * self.depth * (self.rows + self.columns + 8) * self.total_bytes
        else:
            stage = sum(self._lines_bytes(size) for size in (self.rows, self.columns))
            slabs = min(self.stages, self.slabs(steps)) * stage
        return _aligned(max(sums, slabs))

    def _lines_bytes(self, size: int) -> int:
        """That of pipeline.cuh's `Lines`."""
        longer = max(size, self.depth)
        padding = 2 * longer if self.dtype.itemsize == 1 else 16 * longer
        return _aligned(size * self.depth * self.dtype.itemsize + padding)

    def type(self, steps: int, is_ragged: bool = True) -> str:
        """In C++, for at most so many steps. Unless it `is_ragged`, they fill whole slabs."""
        size, total, room = (
            (self.rows, self.columns),
            sum_type(self.dtype),
            self.shared_bytes(steps),
        )
        if self.kind == "simple":
            thread_rows = self.warp_rows * self.warp_columns // (4 * WARP)
            return _template("SimpleTile", total, *size, thread_rows, room)
        if self.kind == "dot":
            return _template("DotTile", total, *size, steps, self.threads, room)
        share = self.warp_rows, self.warp_columns
        warp = (
            _template("FmaWarp", *share)
            if self.kind == "fma"
            else _template("TensorCoreWarp", c_type(self.dtype), *share)
        )
        slabs = self.slabs(steps)
        stages = min(self.stages, slabs), slabs <= self.stages, is_ragged
        return _template("PipelinedTile", warp, *size, self.depth, self.slices, *stages, room)

    def __str__(self) -> str:
        size, share = f"{self.rows}x{self.columns}", f"{self.warp_rows}x{self.warp_columns}"
        return f"{self.kind} {size}x{self.depth}, {share}x{self.slices}, {self.stages} stages"


def _template(name: str, *arguments: object) -> str:
    words = (str(x).lower() if isinstance(x, bool) else str(x) for x in arguments)
    return f"{name}<{', '.join(words)}>"


def _aligned(size: int) -> int:
    return -(-size // 32) * 32


def fastest_kind(left: DType, right: DType, target: Target) -> Kind:
    if left in HALVES or left == right == INT8 or (left == FLOAT32 and target.allows_tf32):
        return "tensor"
    return "fma" if left == FLOAT32 else "simple"


@cache
def tiles_of(kind: Kind, dtype: DType) -> list[Tile]:
    if kind == "simple":
        return list(_simple_tiles(dtype))
    if kind == "dot":
        sizes = product(range(1, FEW_ROWS + 1), (4, 8, 16, 32), (4, BLOCK // WARP))
        return [Tile(kind, dtype, r, c, 64, r, c, slices=warps) for r, c, warps in sizes]
    return list(_pipelined_tiles(kind, dtype))


def _simple_tiles(dtype: DType) -> Iterator[Tile]:
    for rows, columns, thread_rows in (128, 64, 8), (64, 64, 4), (32, 32, 2), (16, 64, 2):
        # The larger tiles' sums would not fit in registers at eight bytes each.
        if dtype.itemsize < 8 or rows <= 32:
            yield Tile(
                "simple", dtype, rows, columns, 16, 4 * WARP // columns * thread_rows, columns
            )


def _pipelined_tiles(kind: Kind, dtype: DType) -> Iterator[Tile]:
    """Four or eight warps. Heights that are no power of two waste less on 49 or 197 rows."""
    if kind == "fma":
        shares = [*product((16, 28, 32, 40), (32, 64))]
        depths, least_steps = (16, 32, 64), 8
    else:
        shares = [(16, 16), (16, 32), (32, 32), (48, 32), (64, 32), (32, 64), (112, 16), (64, 64)]
        depths = (64 // dtype.itemsize, 128 // dtype.itemsize, 256 // dtype.itemsize)
        least_steps = 32 // dtype.itemsize
    layouts = product((1, 2, 4), (1, 2, 4), (1, 2, 4, 8))
    for (height, width), (down, across, slices), depth in product(shares, layouts, depths):
        rows, columns = down * height, across * width
        is_shapely = rows <= 128 and 32 <= columns <= 128 and rows <= 4 * columns
        if down * across * slices not in (4, 8) or not is_shapely or depth < slices * least_steps:
            continue
        tiles = (Tile(kind, dtype, rows, columns, depth, height, width, slices, n) for n in (4, 3))
        yield from [tile for tile in tiles if tile.shared_bytes(4 * depth) <= SHARED_BYTES][:1]
