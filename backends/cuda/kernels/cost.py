"""Choosing how to compute a product, by an estimate of its time.

The estimate is a weighted sum of what the busiest multiprocessor does. rates.json has the weights,
which `python -m tools.gpu_check.fit` finds from times on a real GPU. While it names no GPU, they
are estimates.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files

from glowpy.backends.cuda.codegen.writer import WARP
from glowpy.backends.cuda.kernels.tiles import FEW_ROWS, Kind, Tile, fastest_kind, tiles_of
from glowpy.backends.cuda.plan import ARRIVAL_COUNTERS
from glowpy.backends.cuda.target import Target
from glowpy.graph import DType

LONG_SUM = 4096
"""Past this many terms in one total, rounding errors build up."""

_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_REGISTERS, _RESIDENT_THREADS = 65536, 2048


@dataclass(frozen=True)
class Variant:
    tile: Tile
    parts: int = 1
    """Between how many blocks each sum is split."""

    def part_length(self, depth: int) -> int:
        """A whole number of slabs, so that every part's loads stay aligned."""
        return -(-depth // (self.parts * self.tile.depth)) * self.tile.depth

    def __str__(self) -> str:
        return f"{self.tile}, {self.parts} parts"


@dataclass(frozen=True)
class Problem:
    """A batch of matrix products, at its largest."""

    batches: int
    rows: int
    columns: int
    depth: int
    left: DType
    right: DType
    target: Target
    is_gathered: bool = False
    """Whether its left operand comes through a window, at some cost in addresses."""
    left_bytes: int = 16
    """What one load of the left operand can take."""
    right_runs_deep: bool = False
    """Whether its right operand is contiguous along the sums."""

    def variants(self, most_scratch: int, kind: Kind | None = None) -> Iterator[Variant]:
        """Those worth estimating. Unless `kind` is given, of the kind that suits it."""
        is_flat = self.rows <= FEW_ROWS
        kind = kind or ("dot" if is_flat else fastest_kind(self.left, self.right, self.target))
        tiles = [t for t in tiles_of(kind, self.left) if kind != "dot" or self._suits_dots(t)]
        least_area = min(map(self._padded_area, tiles))
        for tile in (tile for tile in tiles if self._padded_area(tile) <= 2 * least_area):
            threads_per_sum = tile.threads // tile.columns if kind == "dot" else tile.slices
            fewest = Variant(tile, max(1, self.depth // (LONG_SUM * threads_per_sum)))
            yield fewest
            for variant in (Variant(tile, parts) for parts in _SPLITS if parts > fewest.parts):
                is_crowded = self.tiles(tile) * variant.parts > 4 * self.target.multiprocessors
                if is_crowded or self.scratch_bytes(variant) > most_scratch:
                    break
                if variant.part_length(self.depth) * (variant.parts - 1) < self.depth:
                    yield variant

    def _suits_dots(self, tile: Tile) -> bool:
        """Neighbouring threads should read neighbouring bytes."""
        return tile.rows == max(1, self.rows) and (self.right_runs_deep or tile.columns >= 16)

    def _padded_area(self, tile: Tile) -> int:
        return self.tiles(tile) * tile.rows * tile.columns

    def tiles(self, tile: Tile) -> int:
        return self.batches * -(-self.rows // tile.rows) * -(-self.columns // tile.columns)

    def sums_bytes(self, variant: Variant) -> int:
        """Of all the parts' sums, where there are several."""
        tile, parts = variant.tile, variant.parts
        return parts * self._padded_area(tile) * tile.total_bytes if parts > 1 else 0

    def needs_own_counters(self, variant: Variant) -> bool:
        return variant.parts > 1 and self.tiles(variant.tile) > ARRIVAL_COUNTERS

    def scratch_bytes(self, variant: Variant) -> int:
        counters = 4 * self.tiles(variant.tile) * self.needs_own_counters(variant)
        return self.sums_bytes(variant) + counters

    def microseconds(self, variant: Variant) -> float:
        rates = _rates()[variant.tile.kind]
        return sum(rates[name] * amount for name, amount in self.work(variant).items())

    def work(self, variant: Variant) -> dict[str, float]:
        """What takes time. Blocks on one multiprocessor share its units, but wait together."""
        tile, parts, size = variant.tile, variant.parts, self.left.itemsize
        steps = min(self.depth, variant.part_length(self.depth))
        slabs, area = tile.slabs(steps), tile.rows * tile.columns
        all_blocks = self.tiles(tile) * parts
        blocks = -(-all_blocks // self.target.multiprocessors)
        waves = -(-blocks // self._resident_blocks(tile, steps))
        loaded = (min(tile.rows, self.rows) + tile.columns) * steps * size
        padded_steps = slabs * tile.depth
        fragments = (tile.warp_rows + tile.warp_columns) * padded_steps * size / tile.slices
        gathers = tile.rows * padded_steps * size / self.left_bytes
        return {
            "launch": 1,
            "waves": waves,
            "blocks": blocks,
            "arithmetic": blocks * area * padded_steps * size,
            "arithmetic of a warp": waves * area * padded_steps * size / tile.warps,
            "shared reads": blocks * tile.warps * fragments,
            "shared reads of a warp": waves * fragments,
            "loads": blocks * loaded,
            "loads of a thread": waves * loaded / tile.threads,
            "loads of the GPU": all_blocks * loaded / self.target.multiprocessors,
            "addresses of a thread": waves * gathers / tile.threads * self.is_gathered,
            "narrow loads": blocks * gathers * (self.left_bytes < 16),
            "barriers": waves * slabs,
            "round trips": waves * max(0, slabs - tile.stages) / (tile.stages - 1),
            "results": blocks * area * tile.slices,
            "results of a thread": waves * area / tile.threads,
            "joining": parts > 1,
            "parts": (parts > 1) * parts,
            "parts of a thread": (parts > 1) * parts * area / tile.threads,
            "parts of the GPU": self.sums_bytes(variant) / self.target.multiprocessors,
        }

    def _resident_blocks(self, tile: Tile, steps: int) -> int:
        sums = tile.warp_rows * tile.warp_columns // WARP
        registers = min(255, 64 + (2 * sums if tile.kind == "fma" else sums))
        by_memory = self.target.shared_bytes // (tile.shared_bytes(steps) + 1024)
        by_threads = min(_REGISTERS // registers, _RESIDENT_THREADS) // tile.threads
        return max(1, min(by_memory, by_threads))


@lru_cache(maxsize=1024)
def best_variant(problem: Problem, most_scratch: int, kind: Kind | None = None) -> Variant:
    return min(problem.variants(most_scratch, kind), key=problem.microseconds)


@cache
def _rates() -> Mapping[str, Mapping[str, float]]:
    return dict(json.loads((files(__package__) / "rates.json").read_text())["microseconds"])
