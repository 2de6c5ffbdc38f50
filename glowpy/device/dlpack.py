"""Arrays on a CUDA device, which pass to and from other libraries by DLPack with no copy."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from ctypes import POINTER, Structure, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glowpy.errors import UsageError
from glowpy.graph import Array, DType, types

_CUDA, _DEFAULT_STREAM = 2, 1
_KINDS = {"i": 0, "u": 1, "f": 2, "b": 6}


class _Tensor(Structure):
    _fields_ = (
        *(("data", c_void_p), ("device_type", c_int32), ("device", c_int32), ("rank", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A contiguous array. `torch.from_dlpack` and its like share it, and `np.asarray` copies it."""

    address: int = field(repr=False)
    shape: tuple[int, ...]
    dtype: DType
    device: int
    owner: object = field(repr=False)
    """It keeps the memory alive."""
    download: Callable[[DeviceArray], Array] | None = field(default=None, repr=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        if self.download is None or copy is False:
            raise ValueError("the array lies on a CUDA device")
        return self.download(self).astype(dtype or self.dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.device

    def __dlpack__(self, *, stream: Any = None, max_version: Any = None, **wishes: Any) -> Any:
        """A run has ended when it returns, so the array is ready on every stream."""
        if wishes.get("copy") or wishes.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError("the array can be shared only where it lies")
        if self.dtype not in _codes():
            raise BufferError(f"DLPack cannot carry {self.dtype}")
        # NumPy makes the capsule and its deleter, for an array whose elements it never reads.
        interface = {"shape": self.shape, "typestr": f"u{self.dtype.itemsize}", "version": 3}
        holder = SimpleNamespace(__array_interface__=interface | {"data": (self.address, False)})
        holder.owner = self.owner
        capsule = np.asarray(holder).__dlpack__()
        tensor = _capsule_pointer(capsule, b"dltensor").contents
        tensor.device_type, tensor.device = self.__dlpack_device__()
        tensor.code, tensor.bits = _codes()[self.dtype]
        return capsule


def host_or_device_array(given: ArrayLike) -> Any:
    """A NumPy array if it will become one, and otherwise a `DeviceArray` that shares its memory."""
    if isinstance(given, DeviceArray):
        return given
    try:
        return np.asarray(given)
    except (TypeError, RuntimeError):
        if not hasattr(given, "__dlpack_device__") or given.__dlpack_device__()[0] != _CUDA:
            raise
    return _borrowed(given)


def _borrowed(given: Any) -> DeviceArray:
    try:
        # Its library makes the default stream wait for whichever one the caller is using.
        capsule = given.__dlpack__(stream=_DEFAULT_STREAM)
    except (BufferError, RuntimeError) as error:
        raise UsageError(f"an input cannot be shared by DLPack: {error}") from error
    tensor = _capsule_pointer(capsule, b"dltensor").contents
    shape, dtype = tuple(tensor.shape[: tensor.rank]), _dtypes().get((tensor.code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        raise UsageError("an input on a CUDA device has an element type that glowpy lacks")
    if tensor.strides and 0 not in shape:
        dense = (math.prod(shape[axis + 1 :]) for axis in range(tensor.rank))
        if any(
            n > 1 and tensor.strides[a] != s
            for a, (n, s) in enumerate(zip(shape, dense, strict=True))
        ):
            raise UsageError(f"an input of shape {list(shape)} on a CUDA device is not contiguous")
    # The capsule stays unconsumed, so that its own destructor frees the tensor.
    return DeviceArray(
        (tensor.data or 0) + tensor.byte_offset, shape, dtype, tensor.device, capsule
    )


@cache
def _codes() -> dict[DType, tuple[int, int]]:
    kinds = {x: 4 if x == types.BFLOAT16 else _KINDS[x.kind] for x in types.ELEMENT_TYPES}
    return {dtype: (kind, 8 * dtype.itemsize) for dtype, kind in kinds.items()}


def _dtypes() -> dict[tuple[int, int], DType]:
    return {code: dtype for dtype, code in _codes().items()}
