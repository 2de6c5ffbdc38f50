"""Operators that combine the elements along axes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from glowpy.graph import Array, DType, Primitive, TensorType, Value, dims, require
from glowpy.graph.types import FLOAT64, FLOATS, arithmetic_type, extremes, widened
from glowpy.ops.arrays.shaping import squeeze
from glowpy.ops.axes import normalize_axes, normalize_axis
from glowpy.ops.elementwise import Map, add, maximum, minimum, multiply

Axes: TypeAlias = int | Iterable[int] | None


def identity_of(combine: Map, dtype: DType) -> Any:
    """The value that `combine` leaves others unchanged with: the reduction of nothing."""
    low, high = extremes(dtype)
    return dtype.type({add: 0, multiply: 1, maximum: low, minimum: high}[combine])


def ufunc_of(combine: Map) -> np.ufunc:
    assert isinstance(combine.meaning, np.ufunc)
    return combine.meaning


@dataclass(frozen=True)
class Reduce(Primitive):
    """`combine` (add, multiply, maximum or minimum) over `axes`, which keep a size of one."""

    combine: Map
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        require(self.axes == normalize_axes(self.axes, x.rank), f"{self} does not suit {x}")
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        return TensorType(self.combine.result_dtype(x.dtype), shape)

    def evaluate(self, x: Array) -> Any:
        # NumPy sums pairwise only along a contiguous axis; float64 is accurate along any.
        dtype = FLOAT64 if x.dtype in FLOATS and self.combine == add else arithmetic_type(x.dtype)
        initial = identity_of(self.combine, dtype)
        ufunc = ufunc_of(self.combine)
        return ufunc.reduce(widened(x), self.axes, dtype, keepdims=True, initial=initial)


@dataclass(frozen=True)
class Cumulate(Primitive):
    """Each element combined with all those before it along `axis`."""

    combine: Map
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        require(0 <= self.axis < x.rank, f"{self} does not suit {x}")
        return TensorType(self.combine.result_dtype(x.dtype), x.shape)

    def evaluate(self, x: Array) -> Any:
        return ufunc_of(self.combine).accumulate(widened(x), self.axis, arithmetic_type(x.dtype))


def reduce(combine: Map, x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    chosen = normalize_axes(axes, x.rank)
    reduced = Reduce(combine, chosen)(x) if chosen else x
    return reduced if keepdims else squeeze(reduced, chosen)


def reduce_sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """`x.sum(axis)`, by default over all."""
    return reduce(add, x, axis, keepdims)


def reduce_prod(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """`x.prod(axis)`, by default over all."""
    return reduce(multiply, x, axis, keepdims)


def reduce_max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """`x.max(axis)`, by default over all. A NaN wins."""
    return reduce(maximum, x, axis, keepdims)


def reduce_min(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """`x.min(axis)`, by default over all. A NaN wins."""
    return reduce(minimum, x, axis, keepdims)


def reduce_mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """`x.mean(axis)`, by default over all. It has the type of `x`."""
    chosen = normalize_axes(axis, x.rank)
    # The sum and the count may both overflow a narrow type that holds the mean.
    wide = arithmetic_type(x.dtype) if x.dtype in FLOATS else np.dtype(f"{x.dtype.kind}8")
    total = x.astype(wide).sum(chosen, keepdims=True)
    mean = (total / dims.product(x.shape[at] for at in chosen)).astype(x.dtype)
    return mean if keepdims else squeeze(mean, chosen)


def cumulate(combine: Map, x: Value, axis: int) -> Value:
    """The running `ops.add`, `multiply`, `maximum` or `minimum` along `axis`."""
    return Cumulate(combine, normalize_axis(axis, x.rank))(x)
