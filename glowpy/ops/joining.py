"""Concatenation, and the padding that is made of it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glowpy.graph import Array, Dim, Gradients, Primitive, TensorType, Value, dims, require
from glowpy.ops.arrays.shaping import expand_dims, expect, narrow
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.elementwise import Operand, full
from glowpy.support import mapped


@dataclass(frozen=True)
class Concat(Primitive):
    """The operands, one after another along `axis`."""

    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        kinds = {(part.dtype, part.rank, replaced(part.shape, self.axis)) for part in parts}
        if len(kinds) != 1 or not 0 <= self.axis < parts[0].rank:
            require(False, f"cannot join {', '.join(map(str, parts))} along axis {self.axis}")
        total = sum(part.shape[self.axis] for part in parts)
        return parts[0].with_shape(replaced(parts[0].shape, self.axis, total))

    def evaluate(self, *parts: Array) -> Array:
        # Padding a weight is a concatenation, and one weight may be most of a model.
        shape = replaced(parts[0].shape, self.axis, sum(x.shape[self.axis] for x in parts))
        return np.concatenate(parts, self.axis, out=mapped.empty(shape, parts[0].dtype))

    def gradient(self, dy: Value, y: Value, *parts: Value) -> Gradients:
        ends = itertools.accumulate((part.shape[self.axis] for part in parts), initial=0)
        return [
            narrow(dy, self.axis, start, end - start) for start, end in itertools.pairwise(ends)
        ]


def concatenate(parts: Sequence[Value], axis: int = 0) -> Value:
    """The parts, joined along an axis that they have."""
    require(len({part.rank for part in parts}) == 1, "the tensors to join must have one rank")
    axis = normalize_axis(axis, parts[0].rank)
    parts = [expect(x, replaced(parts[0].shape, axis, x.shape[axis])) for x in parts]
    return Concat(axis)(*parts) if len(parts) > 1 else parts[0]


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    """The parts, joined along a new axis."""
    return concatenate([expand_dims(part, axis) for part in parts], axis)


def pad(x: Value, pads: Sequence[tuple[Dim, Dim]], fill: Operand = 0) -> Value:
    """`x` with `fill` added before and after each axis. A negative amount removes elements."""
    require(len(pads) == x.rank, f"{len(pads)} pairs of pads do not suit {x.type}")
    for axis, (before, after) in reversed(list(enumerate(pads))):
        size = x.shape[axis] + before + after
        head, tail = (
            [full(replaced(x.shape, axis, dims.maximum(amount, 0)), fill, x.dtype)]
            if dims.upper_bound(amount) > 0
            else []
            for amount in (before, after)
        )
        x = narrow(concatenate([*head, x, *tail], axis), axis, dims.maximum(-before, 0), size)
    return x
