"""Matrix products."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glowpy.graph import Array, DType, Gradients, Primitive, TensorType, Value, require
from glowpy.graph.types import BYTES, FLOAT32, FLOAT64, HALVES, INT8, INT32, INT64, NUMBERS, widened
from glowpy.ops.arrays.shaping import broadcast_shapes, broadcast_to, expand_dims, moveaxis, squeeze
from glowpy.ops.elementwise import Operand, as_values


def has_wide_sums(left: DType, right: DType) -> bool:
    """Bytes of either sign times int8 give int32. Other products keep their operands' one type."""
    return left in BYTES and right == INT8


def product_type(left: DType, right: DType) -> DType | None:
    if has_wide_sums(left, right):
        return INT32
    if left == FLOAT32 and right in HALVES:  # Only a backend's own rules make such a product.
        return FLOAT32
    return left if left == right and left in NUMBERS else None


def matrix_product(a: Array, b: Array) -> Any:
    if has_wide_sums(a.dtype, b.dtype):  # Doubles are exact here, and far faster in NumPy.
        return (a.astype(FLOAT64) @ b.astype(FLOAT64)).astype(INT64).astype(INT32)
    return widened(a) @ widened(b)


@dataclass(frozen=True)
class MatMul(Primitive):
    """[batch..., M, K] times [batch..., K, N]."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        fits = a.rank == b.rank >= 2 and (*a.shape[:-2], a.shape[-1]) == b.shape[:-1]
        dtype = product_type(a.dtype, b.dtype)
        require(fits and dtype is not None, f"cannot multiply {a} by {b}")
        return TensorType(np.dtype(dtype), (*a.shape[:-1], b.shape[-1]))

    def evaluate(self, a: Array, b: Array) -> Any:
        return matrix_product(a, b)

    def gradient(self, dy: Value, y: Value, a: Value, b: Value) -> Gradients:
        return [self(dy, moveaxis(b, -1, -2)), self(moveaxis(a, -1, -2), dy)]


def matmul(left: Operand, right: Operand) -> Value:
    """As in NumPy: batch axes broadcast, and a vector stands for one row or one column."""
    a, b = as_values([left, right])
    fits = min(a.rank, b.rank) > 0 and a.dtype == b.dtype
    require(fits, f"cannot multiply {a.type} by {b.type}")
    if b.rank == 1:
        return squeeze(matmul(a, expand_dims(b, 1)), -1)
    if a.rank == 1:
        return squeeze(matmul(expand_dims(a, 0), b), -2)
    depths = a.shape[-1], b.shape[-2]
    differ = depths[0] != depths[1]
    impossible = differ and (1 in depths or all(isinstance(depth, int) for depth in depths))
    require(not impossible, f"cannot multiply {a.type} by {b.type}")
    *batch, depth = broadcast_shapes((*a.shape[:-2], depths[0]), b.shape[:-1])
    a = broadcast_to(a, (*batch, a.shape[-2], depth))
    return MatMul()(a, broadcast_to(b, (*batch, depth, b.shape[-1]))).astype(a.dtype)
