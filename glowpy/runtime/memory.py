"""The memory of one stream of runs."""

import threading
from collections.abc import Collection, Mapping
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from glowpy.bundle import Signature
from glowpy.device import Session
from glowpy.device.dlpack import host_or_device_array
from glowpy.errors import BundleError, UsageError
from glowpy.graph import Array, TensorType, dims
from glowpy.graph.arrays import as_arrays, sizes_of
from glowpy.graph.types import UINT8
from glowpy.support.addresses import address_of
from glowpy.support.regions import ALIGNMENT, aligned, new_region


class Memory:
    """It starts empty, and grows to suit whichever programs run in it, one at a time."""

    def __init__(self, keeps_state_on_host: bool = False) -> None:
        self.keeps_state_on_host = keeps_state_on_host
        self.lock = threading.Lock()
        self.state: dict[str, Array] = {}
        """Runs update these arrays in place. On a device, they are views of a session."""
        self.workspaces: WeakKeyDictionary[object, Any] = WeakKeyDictionary()
        """Each program's views of the regions."""
        self.sessions: WeakKeyDictionary[object, Session] = WeakKeyDictionary()
        """Each bundle's regions on a device."""
        self._mutable = self._arena = np.empty(0, np.uint8)

    def regions(self, signature: Signature) -> tuple[Array, Array]:
        """The mutable region and the arena. Neither holds anything from one run to the next."""
        mutable, arena = signature.mutable_bytes, signature.arena_bytes
        if mutable > len(self._mutable) or arena > len(self._arena):
            self.workspaces.clear()
            self._mutable = _new_region(max(mutable, len(self._mutable)))
            self._arena = _new_region(max(arena, len(self._arena)))
        return self._mutable[:mutable], self._arena[:arena]


def aligned_copy(array: Array) -> Array:
    """In native byte order, and on a cache line of its own, as a region's tensors are."""
    room = np.empty(array.nbytes + ALIGNMENT, UINT8)
    copy: Array = np.ndarray(
        array.shape, array.dtype.newbyteorder("="), room, -address_of(room) % ALIGNMENT
    )
    copy[...] = array
    return copy


def zeros_in_one_region(types: Mapping[str, TensorType]) -> dict[str, Array]:
    """Their pages are huge ones, and take memory only once they are written."""
    starts = list(accumulate((aligned(type.max_bytes) for type in types.values()), initial=0))
    region = _new_region(starts[-1]) if types else None
    return {
        name: np.ndarray(dims.fixed_shape(type.shape), type.dtype, region, start)
        for (name, type), start in zip(types.items(), starts, strict=False)
    }


def _new_region(size: int) -> Array:
    try:
        return new_region(size)
    except (OSError, OverflowError) as error:
        raise BundleError(f"there is no room for the {size:,} bytes of a run") from error


def zero_states(
    types: Mapping[str, TensorType], states: Collection[str], given: Mapping[str, ArrayLike]
) -> dict[str, Array]:
    """Zeros for the states that are not given, at the sizes that the other inputs decide."""
    missing = [name for name in states if name not in given]
    others = {name: type for name, type in types.items() if name not in missing}
    sizes = sizes_of(others, as_arrays(others, given, host_or_device_array))
    zeros = {}
    for name in missing:
        type = types[name].bind(sizes)
        if not type.is_fixed:
            raise UsageError(
                f"no other input decides the size of the state {name!r}, {type}; give it"
            )
        zeros[name] = np.zeros(dims.fixed_shape(type.shape), type.dtype)
    return zeros
