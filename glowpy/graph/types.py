"""Element types, which are NumPy's, and tensor types."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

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
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

BYTES = (INT8, UINT8)
INTEGERS: tuple[DType, ...] = tuple(
    np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
)

if TYPE_CHECKING:
    from glowpy.graph.narrow_types import BFLOAT16 as BFLOAT16
    from glowpy.graph.narrow_types import ELEMENT_TYPES as ELEMENT_TYPES
    from glowpy.graph.narrow_types import FLOATS as FLOATS
    from glowpy.graph.narrow_types import HALVES as HALVES
    from glowpy.graph.narrow_types import NUMBERS as NUMBERS
    from glowpy.graph.narrow_types import SMALL_FLOATS as SMALL_FLOATS
    from glowpy.graph.narrow_types import SMALL_INTEGERS as SMALL_INTEGERS
    from glowpy.graph.narrow_types import STORAGE_TYPES as STORAGE_TYPES
    from glowpy.graph.narrow_types import TENSOR_TYPES as TENSOR_TYPES
else:
    # ml_dtypes may take longer to import than a compiled model takes to load and run.
    def __getattr__(name: str) -> object:
        if not name.isupper():
            raise AttributeError(name)
        globals()[name] = getattr(import_module("glowpy.graph.narrow_types"), name)
        return globals()[name]


def tensor_type_named(name: str) -> DType | None:
    own = (x for x in (BOOL, *INTEGERS, FLOAT16, FLOAT32, FLOAT64) if x.name == name)
    if found := [*own]:
        return found[0]
    from glowpy.graph.narrow_types import TENSOR_TYPES

    return next((x for x in TENSOR_TYPES if x.name == name), None)


def arithmetic_type(dtype: DType) -> DType:
    """The type in which sums and functions of `dtype` are worked out."""
    return FLOAT32 if dtype.itemsize == 2 and dtype.kind in "fV" else dtype


def widened(array: Array) -> Array:
    return array.astype(arithmetic_type(array.dtype), copy=False)


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value; for floats, the infinities."""
    if arithmetic_type(dtype) in (FLOAT32, FLOAT64):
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
