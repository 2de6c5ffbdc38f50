"""Sorting, and selecting the first few elements of the sorted order."""

from dataclasses import dataclass

from glowpy.backends.cpu.codegen.elementwise import minimum
from glowpy.backends.cpu.codegen.emitter import Counter, Span
from glowpy.backends.cpu.codegen.index import Index, ceil_divide, greatest
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.backends.cpu.kernels.base import CpuKernel
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.ranking import Ranking, keys_of
from glowpy.graph import dims
from glowpy.graph.types import INT64
from glowpy.ops.indexing import ArgSort


@dataclass(frozen=True)
class SortKernel(CpuKernel):
    @property
    def ranking(self) -> Ranking:
        return Ranking.of(self.anchor.operands[0])

    @property
    def worker_bytes(self) -> int:
        return self.ranking.size

    @property
    def most_workers(self) -> int:
        return dims.upper_bound(dims.product(self.anchor.result.shape[:-1]))

    def emit(self, k: KernelEmitter) -> None:
        for row in k.share(k.output.shape[:-1]):
            _Row(self, k, row).emit()


class _Row:
    def __init__(self, kernel: SortKernel, k: KernelEmitter, row: list[Index]) -> None:
        op, (x,) = kernel.anchor.op, k.inputs
        assert isinstance(op, ArgSort)
        self.k, self.op, self.ranking = k, op, kernel.ranking
        self.elements, self.stride, self.output = x.at(row), x.strides[-1], k.output.at(row)
        self.length, self.wanted = x.shape[-1], k.output.shape[-1]
        self.lanes = k.target.lanes(self.ranking.dtype)

    def emit(self) -> None:
        k, ranking = self.k, self.ranking
        groups = greatest(ceil_divide(2 * self.wanted, self.lanes), 1) * self.lanes
        selects = self.op.count is not None and self.length >= 4 * groups
        for _ in k.when(selects):
            self._sort(self._candidates(self._threshold(groups)))
        for _ in k.unless(selects):
            for at, span in k.vectors(self.length, self.lanes):
                ranking.fill(k, at, self._keys(at, span), at)
            self._sort(self.length)
        for at, span in k.vectors(self.wanted, k.target.lanes(INT64)):
            (self.output + at).store((ranking.positions(k) + at).load(span).astype(INT64), span)

    def _sort(self, count: Index) -> None:
        self.k.outline(self.ranking.sort, count)

    def _keys(self, at: Index, span: Span) -> Vector:
        elements = (self.elements + at * self.stride).load(span, self.stride)
        return keys_of(elements, self.op.descending)

    def _threshold(self, groups: Index) -> Vector:
        """A key that enough elements reach, and seldom half as many again.

        The row is dealt into so many groups. Their least keys are some of the row's, so the one
        that has the wanted rank among them has at least that rank in the row.
        """
        k, whole = self.k, Span.whole(self.lanes)
        for group in k.loop(0, groups, self.lanes):
            best = Accumulator(self._keys(group, whole))
            for turn in k.loop(1, self.length // groups):
                best.value = minimum(best.value, self._keys(turn * groups + group, whole))
            self.ranking.fill(k, group, best.value, group)
        self._sort(groups)
        return (self.ranking.keys(k) + greatest(self.wanted - 1, 0)).load(whole, 0)

    def _candidates(self, threshold: Vector) -> Index:
        """List the elements that reach the threshold, and count them."""
        k = self.k
        count = Counter(k, 0, k.index_type)
        for at, span in k.vectors(self.length, self.lanes):
            keys, exists = self._keys(at, span), Vector.mask(k, span)
            for _ in k.when(((keys <= threshold) & exists).any()):
                # Once there are enough, a tie with the threshold loses to all of them.
                chosen = Accumulator(keys < threshold)
                for _ in k.when(count.value < self.wanted):
                    chosen.value = keys <= threshold
                self.ranking.append(k, count, chosen.value & exists, at, self._keys)
        return count.value
