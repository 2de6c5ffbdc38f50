"""Non-maximum suppression, whose work follows the candidates and the boxes that are kept."""

from dataclasses import dataclass

from glowpy.backends.cpu.codegen.elementwise import maximum, minimum
from glowpy.backends.cpu.codegen.emitter import Counter, Span
from glowpy.backends.cpu.codegen.formats import register_type
from glowpy.backends.cpu.codegen.index import Index, Truth, ravel
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.backends.cpu.kernels.base import SerialKernel
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.ranking import Ranking, keys_of
from glowpy.graph import dims
from glowpy.graph.types import BOOL
from glowpy.support.regions import aligned

# Of a box that is kept: the two low coordinates, the two high ones and the area.
_FIELDS = 5


@dataclass(frozen=True)
class SuppressionKernel(SerialKernel):
    @property
    def ranking(self) -> Ranking:
        return Ranking.of(self.anchor.operands[1])

    @property
    def most_kept(self) -> int:
        """In one list, rounded up to whole vectors."""
        return aligned(min(self.ranking.capacity, dims.upper_bound(self.anchor.result.size)))

    @property
    def worker_bytes(self) -> int:
        itemsize = register_type(self.anchor.operands[0].dtype).itemsize
        return self.ranking.size + _FIELDS * self.most_kept * itemsize

    def emit(self, k: KernelEmitter) -> None:
        _Suppression(self, k).emit()


class _Suppression:
    def __init__(self, kernel: SuppressionKernel, k: KernelEmitter) -> None:
        self.k, self.ranking = k, kernel.ranking
        self.boxes, self.scores, self.quota, self.overlap, *self.least_score = k.inputs
        dtype = register_type(self.boxes.pointer.dtype)
        self.lanes = k.target.lanes(dtype)
        start = (k.scratch + self.ranking.size).view(dtype)
        self.kept = [start + field * kernel.most_kept for field in range(_FIELDS)]

    def emit(self) -> None:
        k, total = self.k, Counter(self.k, 0, self.k.index_type)
        quota, room = self.quota.pointer.load_index(), k.output.shape[0] - 1
        for batch, label in k.loops([(0, size) for size in self.scores.shape[:2]]):
            candidates = self._candidates(self.scores.at([batch, label]))
            self.ranking.sort(k, candidates)
            rank, kept = (Counter(k, 0, k.index_type) for _ in range(2))

            def goes_on(count: Index = candidates, at: Counter = rank, n: Counter = kept) -> Truth:
                return (at.value < count) & (n.value < quota) & (total.value < room)

            for _ in k.repeat_while(goes_on):
                position = (self.ranking.positions(k) + rank.value).load_index()
                box = self._box(batch, position)
                for _ in k.unless(self._overlaps(box, kept.value)):
                    for field, value in zip(self.kept, box, strict=True):
                        (field + kept.value).store(value)
                    kept.value += 1
                    total.value += 1
                    flat = ravel([batch, label, position], self.scores.shape)
                    k.output.at([total.value]).store_index(flat)
                rank.value += 1
        k.output.pointer.store_index(total.value)

    def _candidates(self, scores: Pointer) -> Index:
        """List the scores that are above the threshold, and count them."""
        k, count, stride = self.k, Counter(self.k, 0, self.k.index_type), self.scores.strides[-1]

        def keys(at: Index, span: Span) -> Vector:
            return keys_of((scores + at * stride).load(span, stride), descending=True)

        lanes = k.target.mask_lanes if stride == 1 else self.lanes
        for at, span in k.vectors(self.scores.shape[-1], lanes, narrow=self.lanes):
            chosen = Vector.mask(k, span)
            for threshold in self.least_score:
                chosen &= (scores + at * stride).load(span, stride) > threshold.pointer.load(
                    span, 0
                )
            self.ranking.append(k, count, chosen, at, keys)
        return count.value

    def _box(self, batch: Index, position: Index) -> list[Vector]:
        corners = [self.boxes.at([batch, position, field]).load() for field in range(4)]
        return [*corners, _area(corners)]

    def _overlaps(self, box: list[Vector], count: Index) -> Truth:
        """Whether it has too much in common with one of the first `count` that were kept."""
        k, lanes = self.k, self.lanes
        *corners, area = (field.resized(lanes) for field in box)
        at, found = Counter(k, 0, k.index_type), Accumulator(Vector.constant(k, False, BOOL, 1))
        for _ in k.repeat_while(lambda: (at.value < count) & (~found.value).any()):
            *others, other_area = ((x + at.value).load(Span.whole(lanes)) for x in self.kept)
            shared = _area(
                [*map(maximum, corners[:2], others), *map(minimum, corners[2:], others[2:])]
            )
            is_close = shared / (area + other_area - shared) > self.overlap.pointer.load(
                Span.whole(lanes), 0
            )
            is_close &= Vector.mask(k, Span(lanes, count - at.value))
            found.value = Vector.splat(k, is_close.any().value, BOOL, 1)
            at.value += lanes
        return found.value.any()


def _area(corners: list[Vector]) -> Vector:
    height, width = (corners[axis + 2] - corners[axis] for axis in range(2))
    return maximum(height, height.like(0)) * maximum(width, width.like(0))
