"""The discrete Fourier transform. A complex tensor has a last axis of two: real and imaginary."""

import math
from dataclasses import dataclass

from glowpy.graph import Composite, Dim, DType, Value, dims, require
from glowpy.graph.types import FLOAT64
from glowpy.ops.arrays.shaping import moveaxis
from glowpy.ops.elementwise import cos, equal, sin, where
from glowpy.ops.joining import pad, stack
from glowpy.ops.precision import widening
from glowpy.ops.sources import arange
from glowpy.support import limits

# Up to this length one matrix product is quickest, and its matrix is at most 4 MB.
_LONGEST_DIRECT = 512


@dataclass(frozen=True)
class Fourier(Composite):
    """The transform of [..., samples, 1 or 2], cut or padded with zeros to `length`."""

    length: Dim
    inverse: bool = False
    onesided: bool = False
    """The signal is real, and the spectrum is only its first `length // 2 + 1` entries."""

    @widening
    def lower(self, x: Value) -> Value:
        require(x.rank > 1 and x.shape[-1] in (1, 2), f"{x.type} is neither real nor complex")
        length, half = self.length, self.length // 2 + 1
        if not self.inverse:
            require(not self.onesided or x.shape[-1] == 1, "a one-sided transform needs reals")
            return _transform(_fit(x, length), length, half if self.onesided else length, -1)
        if not self.onesided:
            return _transform(_fit(x, length), length, length, 1) / length
        # Each entry stands for its conjugate too, unless it is its own.
        is_own = equal(arange(half) * 2 % length, 0)[:, None]
        spectrum = _fit(x, half)
        return (
            _transform(where(is_own, spectrum, spectrum * 2), length, length, 1)[..., :1] / length
        )


def _fit(x: Value, samples: Dim) -> Value:
    return pad(x, [*[(0, 0)] * (x.rank - 2), (0, samples - x.shape[-2]), (0, 0)])


def _transform(x: Value, length: Dim, wanted: Dim, sign: int) -> Value:
    """The first `wanted` sums of `x[n] * exp(sign * 2 pi i * k * n / length)`."""
    *outer, samples, parts = x.shape
    factor = _middle_factor(length)
    if factor == 1:
        real, imaginary = _roots(samples, wanted, length, sign, x.dtype)
        rows = [stack([real, imaginary], -1), stack([-imaginary, real], -1)][: dims.fixed(parts)]
        matrix = stack(rows, 1).reshape(samples * parts, wanted * 2)
        return (x.reshape(*outer, samples * parts) @ matrix).reshape(*outer, wanted, 2)
    # Cooley and Tukey: transform a grid's columns, rotate each entry, and transform its rows.
    other = length // factor
    grid = _fit(x, length).reshape(*outer, factor, other, parts)
    columns = _transform(moveaxis(grid, -3, -2), factor, factor, sign)
    a, b = columns[..., 0], columns[..., 1]
    c, d = _roots(other, factor, length, sign, x.dtype)
    rotated = stack([a * c - b * d, a * d + b * c], -1)
    result = _transform(moveaxis(rotated, -3, -2), other, other, sign)
    return _fit(moveaxis(result, -3, -2).reshape(*outer, length, 2), wanted)


def _middle_factor(length: Dim) -> int:
    if not isinstance(length, int) or length <= _LONGEST_DIRECT:
        return 1
    limits.ELEMENTS.check(length, "its transform")
    return next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)


def _roots(rows: Dim, columns: Dim, length: Dim, sign: int, dtype: DType) -> tuple[Value, Value]:
    turns = (arange(rows)[:, None] * arange(columns) % length).astype(FLOAT64) / length
    angle = turns * (sign * 2 * math.pi)
    return cos(angle).astype(dtype), sin(angle).astype(dtype)
