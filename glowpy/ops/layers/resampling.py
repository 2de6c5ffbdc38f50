"""Reading a tensor between its elements. Element `i` lies at the coordinate `i`."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from glowpy.graph import Dim, DType, Value, dims
from glowpy.graph.types import INT64
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.arrays.shaping import expand_dims, moveaxis
from glowpy.ops.arrays.tiling import along
from glowpy.ops.elementwise import clip, floor, maximum, minimum, rint, where
from glowpy.ops.indexing import take

Outside: TypeAlias = Literal["zeros", "edge", "reflect", "symmetric"]
"""What lies beyond the ends. The last three are NumPy's modes of padding."""


@dataclass(frozen=True)
class Filter:
    """The weight of an element, by its distance from the coordinate."""

    radius: int
    weight: Callable[[Value], Value]

    def taps(self, at: Value, stretch: Value | None = None, most: float = 1) -> list[list[Value]]:
        """Each position that counts, and its weight. `stretch`, at most `most`, widens it."""
        base, reach = floor(at), math.ceil(self.radius * most)
        fraction = at - base
        taps = []
        for offset in range(1 - reach, reach + 1):
            distance = offset - fraction if offset > 0 else fraction - offset
            weight = self.weight(distance if stretch is None else distance / stretch)
            taps.append([base + offset, weight])
        return taps


LINEAR = Filter(1, lambda distance: maximum(1 - distance, 0))


def cubic(a: float) -> Filter:
    """Keys' cubic convolution, whose slope at a distance of one is `a`."""

    def weight(d: Value) -> Value:
        near = (d * (a + 2) - (a + 3)) * d * d + 1
        far = (((d - 5) * d + 8) * d - 4) * a
        return where(d <= 1, near, where(d < 2, far, 0))

    return Filter(2, weight)


def take_nearest(x: Value, axis: int, positions: Value) -> Value:
    """The elements at whole `positions`, which are floats and may lie beyond the ends."""
    return take(x, _index(positions, x.shape[axis], "edge"), axis)


def interpolate(x: Value, axis: int, taps: Sequence[Sequence[Value]], dtype: DType) -> Value:
    """The weighted sum of `taps`, each a vector of positions along `axis` and one of weights."""
    terms = (
        take_nearest(x, axis, positions).astype(dtype) * along(weights.astype(dtype), axis, x.rank)
        for positions, weights in taps
    )
    return functools.reduce(operator.add, terms)


def sample(
    x: Value, batch: Value | None, at: Sequence[Value], filter: Filter | None, outside: Outside
) -> Value:
    """[batch, channels, spatial...] at points, as [points..., channels].

    `batch`, which must be in range, and each coordinate in `at` broadcast to the points' shape.
    Without `batch`, their first axis is the batch. With no filter, the nearest element is taken.
    """
    return functools.reduce(operator.add, sample_terms(x, batch, at, filter, outside))


def sample_terms(
    x: Value, batch: Value | None, at: Sequence[Value], filter: Filter | None, outside: Outside
) -> Iterator[Value]:
    """The weighted neighbours that `sample` adds up."""
    extents = x.shape[2:]
    pixels = moveaxis(x, 1, -1)
    if batch is None:
        pixels = pixels.reshape(
            x.shape[0], dims.product(extents), *[1] * (at[0].rank - 2), x.shape[1]
        )
    else:
        pixels = pixels.reshape(x.shape[0] * dims.product(extents), x.shape[1])
    for corner in itertools.product(*(filter.taps(c) if filter else [[rint(c)]] for c in at)):
        row, inside = batch, []
        for (position, *_), extent in zip(corner, extents, strict=True):
            index = _index(position, extent, outside)
            row = index if row is None else row * extent + index
            inside.append((position >= 0) & (position < extent))
        assert row is not None
        term = TakeAlong(1)(pixels, expand_dims(row, -1)) if batch is None else take(pixels, row)
        if filter:
            weight = functools.reduce(operator.mul, (weight for _, weight in corner))
            term = term * expand_dims(weight, -1)
        if outside == "zeros":
            term = where(expand_dims(functools.reduce(operator.and_, inside), -1), term, 0)
        yield term


def _index(position: Value, extent: Dim, outside: Outside) -> Value:
    """It is in range whatever the position, NaN included."""
    if outside in ("reflect", "symmetric"):
        period = dims.maximum(2 * extent - 2, 1) if outside == "reflect" else 2 * extent
        phase = position % period
        position = minimum(phase, (period if outside == "reflect" else period - 1) - phase)
    return clip(position.astype(INT64), 0, extent - 1)
