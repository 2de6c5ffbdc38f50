"""Where an array's elements lie."""

import ctypes
from typing import Any

from numpy.typing import NDArray

_pointer_at = ctypes.c_size_t.from_address
_OBJECT_HEADER = object.__basicsize__


def address_of(array: NDArray[Any] | None) -> int:
    """`array.ctypes.data`, which takes longer than a small model runs. None is null.

    In NumPy's ABI, the address is the first field of the array object.
    """
    return 0 if array is None else _pointer_at(id(array) + _OBJECT_HEADER).value
