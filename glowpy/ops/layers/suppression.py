"""Non-maximum suppression."""

from glowpy.graph import Dim, Value
from glowpy.graph.types import INT64
from glowpy.ops.arrays.selection import take_at
from glowpy.ops.control import loop
from glowpy.ops.elementwise import equal, full, maximum, minimum, where
from glowpy.ops.sources import arange


def suppress(lows: Value, highs: Value, candidates: Value, threshold: Value, most: Value) -> Value:
    """Which boxes are kept, in each of many lists that are ordered from the best box down.

    `lows` and `highs` are the corners, [lists, boxes, 2], and `candidates` is [lists, boxes]. A
    list keeps at `most` so many. A box is dropped if its intersection over union with one that is
    kept is above `threshold`.
    """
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

    going = candidates.max() & (most.astype(INT64) > 0)
    return loop(keep_best, count, [going, candidates, full((lists, count), False)], True)[2]


def _area(lows: Value, highs: Value) -> Value:
    sides = maximum(highs - lows, 0)
    return sides[..., 0] * sides[..., 1]
