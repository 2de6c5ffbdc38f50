"""One stream's memory on a device, and a mirror of its mutable region in pinned memory."""

from __future__ import annotations

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np

from glowpy.backends.cuda.plan import OUTCOME_BYTES, RESERVED_BYTES
from glowpy.backends.cuda.runtime.driver import LEGACY_STREAM, Device, Resource
from glowpy.device import Session, Span
from glowpy.device.dlpack import DeviceArray
from glowpy.errors import RunError, Status
from glowpy.graph import Array, DType
from glowpy.support.regions import ALIGNMENT

# Of one size. Callers often hold one result while the next is computed.
_SPARE_BLOCKS = 4


class CudaSession(Session):
    def __init__(self, device: Device, mutable_bytes: int, arena_bytes: int) -> None:
        self.device = device
        with device.current(), ExitStack() as undo:

            def own(resource: Resource) -> Resource:
                undo.callback(resource.release)
                return resource

            self._stream = own(device.new_stream())
            self._tensors = own(device.allocate(mutable_bytes))
            self._arena = own(device.allocate(arena_bytes))
            pinned = own(device.allocate_pinned(mutable_bytes + OUTCOME_BYTES))
            # Sizes are fetched even after an error, and should not show what the memory held.
            device.call("cuMemsetD8Async", self._tensors.handle, 0, mutable_bytes, self.stream)
            device.wait(self.stream)
            undo.pop_all()
        memory = (ctypes.c_uint8 * (mutable_bytes + OUTCOME_BYTES)).from_address(pinned.handle)
        memory.owner = pinned  # type: ignore[attr-defined]
        self.mirror, outcome = np.split(np.ctypeslib.as_array(memory), [mutable_bytes])
        self._status, self._decision = outcome[:4].view(np.int32), outcome[8:].view(np.int64)
        self._pinned, self._pinned_outcome = pinned.handle, pinned.handle + mutable_bytes
        self.tensors, self.arena = self._tensors.handle, self._arena.handle
        self.outcome = self.arena + arena_bytes - RESERVED_BYTES
        self._spare: defaultdict[int, list[Resource]] = defaultdict(list)

    @property
    def stream(self) -> int:
        return self._stream.handle

    def send(self, spans: Iterable[Span], stream: int) -> None:
        for start, size in _joined(spans):
            self.device.copy(self.tensors + start, self._pinned + start, size, stream)

    def request(self, spans: Iterable[Span], stream: int) -> None:
        """Start to copy these to the mirror."""
        for start, size in _joined(spans):
            self.device.copy(self._pinned + start, self.tensors + start, size, stream)

    def wait(self, stream: int) -> int:
        """What the last kernel decided, unless the run has failed."""
        self.device.copy(self._pinned_outcome, self.outcome, OUTCOME_BYTES, stream)
        self.device.wait(stream)
        if self._status[0]:
            raise RunError(Status(int(self._status[0])))
        return int(self._decision[0])

    def fetch(self, spans: Iterable[Span]) -> None:
        with self.device.current():
            self.request(spans, self.stream)
            self.device.wait(self.stream)

    def view(self, offset: int, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        return self._array(self.tensors + offset, shape, dtype, self._tensors)

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        size = dtype.itemsize * int(np.prod(shape))
        if len(self._spare) > 16 * _SPARE_BLOCKS:
            self._spare.clear()
        spare = self._spare[size]
        with self.device.current():
            block = spare.pop() if spare else self.device.allocate(size)
        lease = _Lease()
        weakref.finalize(lease, _give_back, spare, block).atexit = False
        return self._array(block.handle, shape, dtype, lease)

    def _array(
        self, address: int, shape: tuple[int, ...], dtype: DType, owner: object
    ) -> DeviceArray:
        download = partial(_download, self.device)
        return DeviceArray(address, shape, dtype, self.device.ordinal, owner, download)


class _Lease:
    """While it lives, a block of memory is an array's."""


def _give_back(spare: list[Resource], block: Resource) -> None:
    if len(spare) < _SPARE_BLOCKS:
        spare.append(block)


def _download(device: Device, array: DeviceArray) -> Array:
    host = np.empty(array.shape, array.dtype)
    with device.current():
        device.copy(host.ctypes.data, array.address, host.nbytes, LEGACY_STREAM)
        device.wait(LEGACY_STREAM)
    return host


def _joined(spans: Iterable[Span]) -> Iterator[Span]:
    """Neighbours go in one copy. A gap that is smaller than any buffer is only padding."""
    start = end = None
    for offset, size in sorted(span for span in spans if span[1]):
        if start is not None and end is not None and offset - end >= ALIGNMENT:
            yield start, end - start
            start = None
        start, end = offset if start is None else start, max(offset + size, end or 0)
    if start is not None and end is not None:
        yield start, end - start
