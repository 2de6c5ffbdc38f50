"""The element types that NumPy lacks, and the families that have one. Take them from `types`."""

import ml_dtypes
import numpy as np

from glowpy.graph.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INTEGERS, DType

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
HALVES = (FLOAT16, BFLOAT16)
FLOATS = (*HALVES, FLOAT32, FLOAT64)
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
