"""A reduction in registers, a vector of terms at a time."""

import math
from collections.abc import Callable

from glowpy import ops
from glowpy.backends.cpu.codegen.elementwise import MAPS
from glowpy.backends.cpu.codegen.emitter import Emitter, Span
from glowpy.backends.cpu.codegen.maths.floats import bits_of
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.graph import DType
from glowpy.graph.types import BOOL
from glowpy.ops.elementwise import Map
from glowpy.ops.reductions import identity_of

# One instruction each, but they pass over a NaN in `b`.
_EXTREMES: dict[Map, Callable[..., Vector]] = {
    ops.maximum: lambda a, b: (b > a).select(b, a),
    ops.minimum: lambda a, b: (b < a).select(b, a),
}


class Reduction:
    """A maximum or minimum notes NaN on the side, which keeps each step's latency short."""

    def __init__(
        self, emitter: Emitter, combine: Map, dtype: DType, lanes: int, by_lane: bool = False
    ) -> None:
        """With `by_lane`, each lane has a result of its own."""
        self._emitter, self._by_lane = emitter, by_lane
        self._identity = identity_of(combine, dtype)
        self._nothing = Vector.constant(emitter, self._identity, dtype, lanes)
        self._total = Accumulator(self._nothing)
        self._combine = _EXTREMES.get(combine, MAPS[combine])
        self._nans = None
        if combine in _EXTREMES and self._nothing.is_float:
            width = lanes if by_lane else min(lanes, emitter.target.lanes(dtype))
            self._nans = Accumulator(bits_of(self._nothing.resized(width).like(0)))

    def add(self, terms: Vector, span: Span | None = None) -> None:
        """Take in the lanes of `span`, which may be narrower than the total; or else all."""
        terms = terms.astype(self._nothing.dtype)
        if span and not span.is_whole:
            terms = Vector.mask(self._emitter, span).select(terms, terms.like(self._identity))
        if spare := self._nothing.lanes - terms.lanes:
            order = [*range(terms.lanes), *[terms.lanes] * spare]
            terms = terms.shuffle(order, terms.like(self._identity))
        self._total.value = self._combine(self._total.value, terms)
        if self._nans:
            # One comparison looks at two vectors, and the marks take one register.
            parts, marks = terms.parts(self._nans.value.lanes), self._nans.value
            for a, b in zip(parts[::2], [*parts[1::2], parts[-1]], strict=False):
                marks |= (a.isnan() | b.isnan()).select(-1, marks.like(0))
            self._nans.value = marks

    def result(self) -> Vector:
        """Unless it is `by_lane`, one lane."""
        total = self._total.value
        while total.lanes > 1 and not self._by_lane:
            total = self._combine(*total.parts(total.lanes // 2))
        if self._nans is None:
            return total
        is_nan = self._nans.value < 0
        if not self._by_lane:
            is_nan = Vector.splat(self._emitter, is_nan.any().value, BOOL, 1)
        return is_nan.select(math.nan, total)
