"""Determinants."""

from glowpy.errors import UnsupportedError
from glowpy.graph import Composite, Value, require
from glowpy.ops.arrays.statistics import argmax
from glowpy.ops.arrays.tiling import positions_along
from glowpy.ops.elementwise import equal, full, where
from glowpy.ops.precision import widening


class Determinant(Composite):
    """Of [..., n, n], by Gaussian elimination with partial pivoting."""

    @widening
    def lower(self, x: Value) -> Value:
        require(x.rank > 1 and x.shape[-1] == x.shape[-2], f"{x.type} is not square")
        if not isinstance(size := x.shape[-1], int):
            raise UnsupportedError(f"a determinant needs a fixed size, not {x.type}")
        result = full((*x.shape[:-2], 1, 1), 1, x.dtype)
        for _ in range(size):
            chosen = argmax(abs(x[..., :1]), -2, keepdims=True)
            is_chosen = equal(positions_along(x.shape, -2), chosen)
            row = where(is_chosen, x, 0).sum(-2, keepdims=True)
            pivot = row[..., :1]
            result = result * where(equal(chosen, 0), pivot, -pivot)
            rest = where(is_chosen, x[..., :1, :], x)[..., 1:, :]
            x = rest[..., 1:] - rest[..., :1] / where(equal(pivot, 0), 1, pivot) * row[..., 1:]
        return result.reshape(result.shape[:-2])
