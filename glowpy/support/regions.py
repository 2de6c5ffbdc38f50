"""The aligned blocks of memory in which compiled code runs."""

import mmap
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 64


def aligned(size: int) -> int:
    """The room that `size` bytes take in a region. Even nothing has an address of its own."""
    return max(1, -(-size // ALIGNMENT)) * ALIGNMENT


def new_region(size: int) -> NDArray[np.uint8]:
    """Zeroed, aligned memory for one of the three regions."""
    if not hasattr(mmap, "MADV_HUGEPAGE"):
        return np.frombuffer(mmap.mmap(-1, max(size, 1)), np.uint8)[:size]
    pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    with suppress(OSError):  # A kernel without huge pages only costs a little speed.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)[:size]
