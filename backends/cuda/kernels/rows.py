"""Row programs: reductions with the element-wise work around them, such as softmax and norms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from glowpy.backends.cuda.codegen.arithmetic import plus, times
from glowpy.backends.cuda.codegen.lanes import widths
from glowpy.backends.cuda.codegen.tensor import Counter, Tensor, coordinates
from glowpy.backends.cuda.codegen.writer import BLOCK, WARP, KernelWriter
from glowpy.backends.cuda.kernels.base import CudaKernel, Emit
from glowpy.backends.cuda.kernels.row_writer import Part, RowWriter, reductions_in
from glowpy.backends.cuda.kernels.totals import PARTIAL_BYTES, Team
from glowpy.backends.cuda.target import Target
from glowpy.graph import dims
from glowpy.ir.strides import memory_order
from glowpy.passes import Fused

# A thread with at most so many packs of a row loads them once, and keeps them for every pass.
_MOST_HELD = 8
# A row is split between blocks only if each of their threads still gets this many elements.
_LEAST_SHARE = 32
_MOST_PARTS = 1024


@dataclass(frozen=True)
class Rows(CudaKernel):
    """A few long rows are split between blocks. Each reduction is then a launch, which leaves its
    parts' totals in scratch memory for the later ones.
    """

    target: Target
    parts: int = 1

    @staticmethod
    def choose(group: Fused, target: Target) -> Rows:
        assert group.rows
        whole, (shape, reduced) = Rows(group, target), group.rows
        rows, length = whole._sizes
        is_contiguous = all(size == 1 for size in shape[reduced[-1] + 1 :])
        blocks, sharers = (rows, BLOCK) if is_contiguous else (-(-rows // WARP), BLOCK // WARP)
        parts = min(
            4 * target.multiprocessors // max(1, blocks),
            length // (_LEAST_SHARE * sharers),
            group.most_scratch // max(1, whole._partial_bytes),
            _MOST_PARTS,
        )
        # Further launches cost more than a few parts gain.
        return Rows(group, target, parts) if parts >= 4 else whole

    @property
    def scratch_bytes(self) -> int:
        return self.parts * self._partial_bytes if self.parts > 1 else 0

    @property
    def launches(self) -> dict[str, Emit]:
        splits = range(len(reductions_in(self.group)) if self.parts > 1 else 0)
        return {f"partial{n}": partial(self.emit, stage=n) for n in splits} | {"rows": self.emit}

    def emit(
        self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor], stage: int | None = None
    ) -> None:
        """With a `stage`, only the parts' totals of that reduction."""
        assert self.group.rows
        shape, reduced = self.group.rows
        fullest = max([*inputs, output], key=lambda t: sum(s != 0 for s in t.layout.strides))
        order = [axis for axis in memory_order(fullest.layout.strides) if shape[axis] != 1]
        row = Counter.over("row", shape, (axis for axis in order if axis not in reduced))
        column = Counter.over("column", shape, (axis for axis in order if axis in reduced))
        is_contiguous = not order or order[-1] in reduced
        width = max(widths(column, [output, *inputs])) if is_contiguous else 1
        rows, length = self._sizes
        packs = -(-length // (self.parts * width))
        team = self._team_for(packs, is_contiguous)

        threads = team.warps * WARP
        if team.warps == 1:
            threads = min(BLOCK, -(-max(1, rows) * team.size // WARP) * WARP)
        teams = threads // team.size
        is_per_row = stage is None and output.shape != shape
        counts = [dims.ceildiv(row.count, teams), 1 if is_per_row else self.parts]
        block, part = coordinates(k, k.each_block(dims.product(counts), threads), counts)
        k.let(row.name, plus(times(block, str(teams)), team.number))
        exists = f"{row.name} < {k.dim(row.count)}"
        writer = RowWriter(self.group, output, inputs, [row], column, width, team, exists)
        if self.parts > 1:
            writer.emit_part(Part(k.let("part", part), self.parts, packs * width, rows), stage)
            return
        if packs <= _MOST_HELD * team.size:
            writer.hold(max(1, -(-packs // team.size)))
        writer.emit()

    def _team_for(self, packs: int, is_contiguous: bool) -> Team:
        """Neighbouring lanes should read neighbouring elements, be they of one row or of many."""
        warps = BLOCK // WARP
        if not is_contiguous:
            return Team(1, warps if packs >= 4 * warps else 1)
        # A barrier costs little while there are too few rows to fill the GPU.
        is_full = self._sizes[0] >= 16 * self.target.multiprocessors
        wanted = -(-packs // (_MOST_HELD // 2 if is_full else 1))
        if wanted > WARP:
            return Team(WARP, min(warps, -(-wanted // WARP)))
        return Team(min(WARP, 1 << (max(packs, 1) - 1).bit_length()))

    @property
    def _sizes(self) -> tuple[int, int]:
        """The most rows, and their greatest length."""
        assert self.group.rows
        shape, reduced = self.group.rows
        kept = (size for axis, size in enumerate(shape) if axis not in reduced)
        length = dims.product(shape[axis] for axis in reduced)
        return dims.upper_bound(dims.product(kept)), dims.upper_bound(length)

    @property
    def _partial_bytes(self) -> int:
        """For one part of every row."""
        return len(reductions_in(self.group)) * self._sizes[0] * PARTIAL_BYTES
