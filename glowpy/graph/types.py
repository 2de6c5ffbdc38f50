"""Element types, which are NumPy's, and tensor types."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from glowpy.graph import dims
from glowpy.graph.dims import Dim, Shape, Sizes

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

BYTES = (INT8, UINT8)
HALVES = (FLOAT16, BFLOAT16)
FLOATS = (*HALVES, FLOAT32, FLOAT64)
INTEGERS: tuple[DType, ...] = tuple(
    np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
)
NUMBERS = (*FLOATS, *INTEGERS)
ELEMENT_TYPES = (BOOL, *NUMBERS)

SMALL_FLOATS: tuple[DType, ...] = tuple(
    np.dtype(getattr(ml_dtypes, f"float{name}"))
    for name in (
        *("8_e4m3fn", "8_e4m3fnuz", "8_e5m2", "8_e5m2fnuz", "8_e8m0fnu"),
        *("6_e2m3fn", "6_e3m2fn", "4_e2m1fn"),
    )
)
SMALL_INTEGERS: tuple[DType, ...] = tuple(
    np.dtype(getattr(ml_dtypes, f"{sign}int{bits}")) for sign in ("", "u") for bits in (2, 4)
)
STORAGE_TYPES = (*SMALL_FLOATS, *SMALL_INTEGERS)
"""Types that can be moved and bitcast, but have no arithmetic. An element takes a whole byte."""

TENSOR_TYPES = (*ELEMENT_TYPES, *STORAGE_TYPES)


def arithmetic_type(dtype: DType) -> DType:
    """The type in which sums and functions of `dtype` are worked out."""
    return FLOAT32 if dtype in HALVES else dtype


def widened(array: Array) -> Array:
    return array.astype(arithmetic_type(array.dtype), copy=False)


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value; for floats, the infinities."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    return (False, True) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape

    @staticmethod
    def of(array: Array) -> TensorType:
        return TensorType(array.dtype, array.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    @property
    def max_bytes(self) -> int:
        """The memory that the tensor needs at its largest."""
        largest = dims.product(max(0, dims.upper_bound(dim)) for dim in self.shape)
        return dims.fixed(largest) * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> TensorType:
        return TensorType(self.dtype, shape)

    def bind(self, sizes: Sizes) -> TensorType:
        return self.with_shape(tuple(dims.substitute(dim, sizes) for dim in self.shape))

    def __str__(self) -> str:
        return f"{_name_of(self.dtype)}[{', '.join(map(str, self.shape))}]"


@cache
def _name_of(dtype: DType) -> str:
    """NumPy works it out anew each time, and type rules word their errors before they check."""
    return dtype.name
