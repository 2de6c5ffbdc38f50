"""What the runtime needs of an engine whose memory is not the host's."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from glowpy.device.dlpack import DeviceArray
from glowpy.engine import Engine
from glowpy.errors import UsageError
from glowpy.graph import Array, DType

Span: TypeAlias = tuple[int, int]
"""An offset in the mutable region, and a number of bytes."""


class Session(ABC):
    """A mutable region and an arena on a device, for one call at a time."""

    mirror: Array
    """The host's copy of the mutable region. Only what is sent or fetched is the same in both."""

    @abstractmethod
    def fetch(self, spans: Iterable[Span]) -> None:
        """Copy these to the mirror."""

    @abstractmethod
    def view(self, offset: int, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        """A tensor of the mutable region."""

    @abstractmethod
    def allocate(self, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        """A new array, whose memory is its own."""


@dataclass(frozen=True)
class Transfers:
    """How one call's tensors come and go. Arrays are listed under their tensors' offsets."""

    sent: Sequence[Span]
    fetched: Sequence[Span]
    """These reach the mirror even if the call fails."""
    in_place: Mapping[int, DeviceArray] = field(default_factory=dict)
    """Inputs to read, and outputs to write, where they lie."""
    copied: Mapping[int, DeviceArray] = field(default_factory=dict)
    """States to copy into the session, unless they are there already."""


class DeviceEngine(Engine):
    """Its `run` copies everything to the device and back. With a session, less must move."""

    @abstractmethod
    def open_session(self) -> Session:
        """One that the engines of the bundle's other entries can use too."""

    @abstractmethod
    def call(self, weights: Array, session: Session, transfers: Transfers) -> None:
        """Run and wait, or raise `RunError`."""

    @abstractmethod
    def clock(self) -> float:
        """The seconds that the device has spent in the steps that `run` has reported."""


def parse_device(name: object) -> tuple[str, int]:
    """The backend and the index in a name such as "cuda:1"."""
    parsed = re.fullmatch(r"([^:]+)(?::([0-9]{1,9}))?", name) if isinstance(name, str) else None
    if parsed is None:
        raise UsageError(f"a device is named like 'cpu' or 'cuda:1', not {name!r}")
    return parsed[1], int(parsed[2] or 0)
