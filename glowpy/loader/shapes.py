"""Rules about shapes that the formats have in common."""

import functools
import itertools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from glowpy import ops
from glowpy.errors import UnsupportedError
from glowpy.graph import Constant, Dim, Value, dims, require
from glowpy.graph.types import FLOAT32, INT64
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.axes import replaced
from glowpy.ops.dynamic.filtering import reshape_to

_MOST_SIZES_TRIED = 1 << 20


def size_vector(sizes: Sequence[Dim]) -> Value:
    """Dimensions as an int64 tensor."""
    if all(isinstance(size, int) for size in sizes):
        return Constant(np.array(sizes, INT64))
    return ops.stack([ops.as_value(size) for size in sizes])


def as_matrix(x: Value, axis: int) -> Value:
    """The axes before `axis` as rows, and the rest as columns."""
    require(abs(axis) <= x.rank, f"axis {axis} is out of range for {x.type}")
    return x.reshape(dims.product(x.shape[:axis]), dims.product(x.shape[axis:]))


def reshape_by(
    x: Value, sizes: Sequence[Dim | Value], name: str, zero_copies: bool = True
) -> Value:
    """A size of zero may stand for that of `x`. `name` is for the sizes that data decides."""
    shape = list(sizes)
    known = [size for size in shape if not isinstance(size, Value)]
    require(all(dims.upper_bound(size) >= -1 for size in known), f"{shape} is not a shape")
    if zero_copies:
        require(0 not in shape[x.rank :], f"the shape {shape} copies an axis that {x.type} lacks")
        shape[: x.rank] = (_unless_zero(x, sizes, axis) for axis in range(min(x.rank, len(sizes))))
    return x.reshape(shape) if len(known) == len(shape) else reshape_to(x, shape, name)


def _unless_zero(x: Value, sizes: Sequence[Dim | Value], axis: int) -> Dim | Value:
    size, own = sizes[axis], x.shape[axis]
    if isinstance(size, Value):
        return ops.where(ops.equal(size, 0), own, size)
    if size == 0:
        return own
    if dims.lower_bound(size) != 0 or size == own:
        return size
    copied = own * (1 - dims.minimum(size, 1))
    known = [n for n in sizes if not isinstance(n, Value) and n != -1]
    if len(known) == len(sizes) and dims.exact_quotient(x.size, size) is not None:
        # `x` is then empty, so a copy is an error unless another size stays zero. Keep the zero.
        others = map(dims.maximum, known, [*x.shape, *[0] * len(known)])
        least: Dim = functools.reduce(dims.minimum, replaced(list(others), axis, 1))
        copied *= 1 - least
    return size if dims.upper_bound(copied) == 0 else dims.maximum(size, copied)


def split_by_sizes(x: Value, axis: int, sizes: list[Dim]) -> list[Value]:
    x = expect(x, replaced(x.shape, axis, sum(sizes)))
    starts = itertools.accumulate(sizes, initial=0)
    return [ops.narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def scaled_size(size: Dim, scale: np.float32) -> Dim:
    """`floor(size * scale)` in float32, where 10 times 0.7 is 7."""
    if isinstance(size, int) and scale % 1:
        return int(np.float32(size) * scale)
    ratio = Fraction(float(scale)).limit_denominator(1 << 10)
    if ratio != float(scale):
        low, high = dims.lower_bound(size), dims.upper_bound(size)
        sizes = np.arange(low, min(high, low + _MOST_SIZES_TRIED) + 1)
        exact = np.floor(sizes.astype(FLOAT32) * scale)
        if sizes[-1] < high or (sizes * ratio.numerator // ratio.denominator != exact).any():
            raise UnsupportedError(f"its scale {scale} needs a fixed size, not {size}")
    return size * ratio.numerator // ratio.denominator
