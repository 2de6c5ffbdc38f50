"""Non-maximum suppression."""

from dataclasses import dataclass

from glowpy.graph import Dim, Value
from glowpy.graph.composite import Routine
from glowpy.ops.arrays.selection import take_along_axis, take_at
from glowpy.ops.arrays.shaping import narrow
from glowpy.ops.control import loop
from glowpy.ops.dynamic.filtering import TruePositions
from glowpy.ops.elementwise import equal, full, maximum, minimum, where
from glowpy.ops.indexing import ArgSort, take
from glowpy.ops.joining import concatenate
from glowpy.ops.sources import arange


@dataclass(frozen=True)
class Suppress(Routine):
    """How many boxes are kept, and then the row-major position of each one's score.

    The boxes are [batch, count, 4], a low corner and then a high one, and the scores [batch,
    classes, count]. Each class goes from its best box down, among those above `least_score`, until
    it has its `quota`. A box is dropped if its intersection over union with one that was kept is
    above `overlap`.
    """

    most: Dim
    """The result has room for so many. What they do not take is undefined."""

    def lower(
        self, boxes: Value, scores: Value, quota: Value, overlap: Value, *least_score: Value
    ) -> Value:
        batch, classes, count = scores.shape
        order = ArgSort(descending=True)(scores)
        ranked = take_at(boxes, [None, order], order.shape).reshape(batch * classes, count, 4)
        candidates = full(scores.shape, True)
        for threshold in least_score:
            candidates = take_along_axis(scores, order, 2) > threshold
        candidates = candidates.reshape(batch * classes, count)
        kept = _kept(ranked[..., :2], ranked[..., 2:], candidates, overlap, quota)
        found = narrow(TruePositions()(kept.reshape(scores.size)), 0, 0, self.most + 1)
        positions = order.reshape(batch * classes, count) + arange(batch * classes)[:, None] * count
        ranks = where(arange(self.most) < found[0], narrow(found, 0, 1, self.most), 0)
        return concatenate([found[:1], take(positions.reshape(scores.size), ranks)])


def _kept(lows: Value, highs: Value, candidates: Value, threshold: Value, most: Value) -> Value:
    """In each of many lists, [lists, boxes], that are ordered from the best box down."""
    lists, count = candidates.shape
    positions, areas = arange(count), _area(lows, highs)

    def keep_best(index: Dim, _: Value, left: Value, kept: Value) -> list[Value]:
        first = where(left, positions, count - 1).min(1)
        low, high, area = (
            take_at(x, [None, first], (lists,))[:, None] for x in (lows, highs, areas)
        )
        shared = _area(maximum(lows, low), minimum(highs, high))
        is_best = equal(positions, first[:, None]) & left
        left &= ~is_best & ~(shared / (areas + area - shared) > threshold)
        return [left.max() & (most > index + 1), left, kept | is_best]

    going = candidates.max() & (most > 0)
    return loop(keep_best, count, [going, candidates, full((lists, count), False)], True)[2]


def _area(lows: Value, highs: Value) -> Value:
    sides = maximum(highs - lows, 0)
    return sides[..., 0] * sides[..., 1]
