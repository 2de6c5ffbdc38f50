"""Keeping a large model's weights in files, which the system can page, and not on the heap.

A model's own file is mapped. What the compiler derives from it goes to temporary files.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from glowpy.errors import UsageError

_Array: TypeAlias = NDArray[Any]

LARGE_MODEL = 1 << 28
"""With fewer bytes of mapped weights, the heap is quicker."""
_LARGE_ARRAY = 1 << 18
# Arrays share files, as each mapping holds a file descriptor.
_FILE_BYTES = 1 << 28
_ALIGNMENT = 64


class _Spill:
    def __init__(self) -> None:
        self._room: _Array = np.empty(0, np.uint8)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> _Array:
        size = int(np.prod(shape)) * dtype.itemsize
        if size > len(self._room):
            self._room = temporary_array(max(size, _FILE_BYTES))
        taken, self._room = self._room[:size], self._room[size + -size % _ALIGNMENT :]
        return np.asarray(taken).view(dtype).reshape(shape)


_spill: ContextVar[_Spill | None] = ContextVar("spill", default=None)


def temporary_array(size: int) -> _Array:
    """Zeroed bytes in a file that has no name, and lasts as long as they do."""
    try:
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):  # Or a full disk would end the process.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.memmap(file, np.uint8, "w+", shape=size)
    except OSError as error:
        raise UsageError(
            f"there is no room for {size:,} bytes of weights in {tempfile.gettempdir()} "
            f"({error.strerror}); set TMPDIR to a folder that has it"
        ) from error


def is_mapped(array: object) -> bool:
    while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
        array = array.base
    return isinstance(array, np.memmap)


def is_large_and_mapped(arrays: Iterable[_Array]) -> bool:
    return _mapped_bytes(arrays) >= LARGE_MODEL


def _mapped_bytes(arrays: Iterable[_Array]) -> int:
    return sum(array.nbytes for array in arrays if is_mapped(array))


def spilling(weights: Iterable[_Array]) -> AbstractContextManager[None]:
    """If these are large and mapped, `spilled` and `empty` use files in this block."""
    return spilling_from(_mapped_bytes(weights))


@contextmanager
def spilling_from(mapped_bytes: int) -> Iterator[None]:
    token = _spill.set(_Spill() if mapped_bytes >= LARGE_MODEL else None)
    try:
        yield
    finally:
        _spill.reset(token)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> _Array:
    spill = _spill.get()
    is_large = spill and np.prod(shape) * dtype.itemsize >= _LARGE_ARRAY
    return spill.empty(shape, dtype) if spill and is_large else np.empty(shape, dtype)


def spilled(array: _Array) -> _Array:
    if array.nbytes < _LARGE_ARRAY or not _spill.get() or is_mapped(array):
        return array
    copy = empty(array.shape, array.dtype)
    copy[...] = array
    return copy
