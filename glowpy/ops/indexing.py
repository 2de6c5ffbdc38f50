"""Primitives whose addresses depend on data."""

from dataclasses import dataclass

import numpy as np

from glowpy.errors import RunError, Status
from glowpy.graph import Array, Dim, Gradients, Primitive, TensorType, Value, dims, require
from glowpy.graph.types import INT64, INTEGERS, widened
from glowpy.ops.arrays.shaping import moveaxis
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.elementwise import Map, Operand, add, as_value, full
from glowpy.ops.reductions import ufunc_of


@dataclass(frozen=True)
class Gather(Primitive):
    """NumPy's `take` along `axis`. Negative indices count from the end; wild ones are an error."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require(0 <= self.axis < x.rank and indices.dtype == INT64, f"{self} of {x} by {indices}")
        return x.with_shape(replaced(x.shape, self.axis, *indices.shape))

    def evaluate(self, x: Array, indices: Array) -> Array:
        _check_indices(indices, x.shape[self.axis])
        return np.take(x, indices, self.axis)

    def gradient(self, dy: Value, y: Value, x: Value, indices: Value) -> Gradients:
        rows = moveaxis(dy.reshape(replaced(x.shape, self.axis, indices.size)), self.axis, 0)
        zeros = full((x.shape[self.axis], *rows.shape[1:]), 0, x.dtype)
        total = Scatter(add)(zeros, indices.reshape(indices.size), rows)
        return [moveaxis(total, 0, self.axis), None]


@dataclass(frozen=True)
class Scatter(Primitive):
    """`x` with each row `indices[i]` replaced by `updates[i]`, or combined with it, in order."""

    combine: Map | None = None
    in_bounds: bool = False
    """Whether an earlier step has checked the indices. Then it can update state in place."""

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        fits = indices.dtype == INT64 and indices.rank == 1 and x.rank > 0
        fits = fits and updates == x.with_shape((*indices.shape, *x.shape[1:]))
        require(fits, f"cannot scatter {updates} into {x} by {indices}")
        return TensorType(self.combine.result_dtype(x.dtype), x.shape) if self.combine else x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        _check_indices(indices, len(x))
        result = x.copy()
        if self.combine:
            ufunc_of(self.combine).at(result, indices, updates)
        else:
            result[indices] = updates
        return result


@dataclass(frozen=True)
class ArgSort(Primitive):
    """The int64 indices that sort the last axis. It is stable, and NaN is the greatest."""

    descending: bool = False
    count: Dim | None = None
    """If so, only the first so many. A backend sees one only if its own rules put it there."""

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank > 0, "cannot sort a scalar")
        return TensorType(INT64, x.shape if self.count is None else (*x.shape[:-1], self.count))

    def evaluate(self, x: Array) -> Array:
        wanted = slice(None if self.count is None else dims.fixed(self.count))
        if not self.descending:
            return np.argsort(widened(x), kind="stable")[..., wanted]
        last: int = x.shape[-1] - 1
        return last - np.argsort(widened(x)[..., ::-1], kind="stable")[..., ::-1][..., wanted]


def take(x: Value, indices: Operand, axis: int = 0) -> Value:
    """The slices of `x` at `indices` along `axis`. A negative index counts from the end."""
    positions = as_value(indices)
    require(positions.dtype in INTEGERS, f"indices must be integers, not {positions.dtype}")
    return Gather(normalize_axis(axis, x.rank))(x, positions.astype(INT64))


def _check_indices(indices: Array, extent: int) -> None:
    wild = indices[(indices < -extent) | (indices >= extent)]
    if wild.size:
        raise RunError(Status.BAD_INDEX, f"{wild[0]}, for an axis of size {extent}")
