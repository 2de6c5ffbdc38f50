"""Cutting neighbouring axes into tiles, and joining the tiles again."""

from collections.abc import Sequence
from itertools import chain
from operator import mul

from glowpy.graph import Dim, Value


def to_tiles(x: Value, first: int, size: Sequence[Dim]) -> Value:
    """The axes from `first` on, as the tiles' counts and then their `size`."""
    last = first + len(size)
    pairs = ((extent // side, side) for extent, side in zip(x.shape[first:last], size, strict=True))
    split = x.reshape(*x.shape[:first], *chain(*pairs), *x.shape[last:])
    end = last + len(size)
    paired = *range(first, end, 2), *range(first + 1, end, 2)
    return split.transpose(*range(first), *paired, *range(end, split.rank))


def from_tiles(x: Value, first: int, rank: int) -> Value:
    """The inverse of `to_tiles`, for tiles of so many axes."""
    last, end = first + rank, first + 2 * rank
    paired = chain(*zip(range(first, last), range(last, end), strict=True))
    extents = map(mul, x.shape[first:last], x.shape[last:end])
    woven = x.transpose(*range(first), *paired, *range(end, x.rank))
    return woven.reshape(*x.shape[:first], *extents, *x.shape[end:])
