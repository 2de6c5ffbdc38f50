"""What a host must do to run a program: kernels to launch, and control flow to follow.

NAME.cu has it as C++, and NAME.launches as JSON, for a host that has no C++ compiler.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from glowpy.errors import BundleError

SUFFIX = ".launches"
_VERSION = 1

# The arena ends with run.cuh's `Outcome`, and then the counters of split sums.
OUTCOME_BYTES = 16
RESERVED_BYTES = 1024
ARRIVAL_COUNTERS = (RESERVED_BYTES - OUTCOME_BYTES) // 4


@dataclass(frozen=True)
class Pointer:
    region: Literal["constants", "tensors", "arena"]
    buffer: int
    """Where its buffer starts in the region."""
    offset: int = 0
    """From there."""


@dataclass(frozen=True)
class Launch:
    kernel: str
    blocks: int
    threads: int
    shared_bytes: int
    arguments: Sequence[Pointer | int]
    """Those after the `Run`."""
    runs_alone: bool
    """Whether it must overlap neither neighbour, as kernels read what it writes without waiting."""


@dataclass(frozen=True)
class Launches:
    """The kernels of one step of the program, or of its bookkeeping."""

    launches: Sequence[Launch]
    origin: str = ""
    step: int | None = None
    """Its position in `Program.steps`."""


@dataclass(frozen=True)
class Branch:
    test: Launch
    """Like a loop's, it leaves its answer in the outcome, for which the host waits."""
    if_true: Sequence[Item]
    if_false: Sequence[Item]
    origin: str = ""


@dataclass(frozen=True)
class Loop:
    trips: int | Launch
    count: Launch
    """It sets the loop's index, which is a further argument."""
    test: Launch | None
    body: Sequence[Item]
    origin: str = ""


Item: TypeAlias = Launches | Branch | Loop


@dataclass(frozen=True)
class Entry:
    items: Sequence[Item]
    inputs: Sequence[Sequence[int]]
    """Offsets and lengths in the mutable region: of what a run reads, at its largest."""
    results: Sequence[Sequence[int]]
    """Likewise, of what it writes."""
    dimensions: Sequence[Sequence[int]]

    @property
    def waits(self) -> bool:
        """Whether the host must wait for the device, to learn which way to go."""
        return any(
            isinstance(x, Branch) or (isinstance(x.trips, Launch) or x.test is not None)
            for x in walk(self.items)
            if not isinstance(x, Launches)
        )


@dataclass(frozen=True)
class Plan:
    entries: Mapping[str, Entry]
    shared_bytes: Mapping[str, int]
    """Every kernel's name, with the dynamic shared memory that it needs."""
    mutable_bytes: int
    arena_bytes: int

    def to_json(self) -> bytes:
        document = {"version": _VERSION, "plan": self}
        return json.dumps(document, default=lambda x: {"": type(x).__name__, **vars(x)}).encode()

    @staticmethod
    def from_json(text: bytes) -> Plan:
        kinds = {x.__name__: x for x in (Pointer, Launch, Launches, Branch, Loop, Entry, Plan)}

        def record(fields: dict[str, Any]) -> Any:
            return kinds[fields.pop("")](**fields) if "" in fields else fields

        if (version := json.loads(text)["version"]) != _VERSION:
            raise BundleError(f"the bundle's launches have version {version}; upgrade glowpy")
        plan: Plan = json.loads(text, object_hook=record)["plan"]
        return plan


def walk(items: Sequence[Item]) -> Iterator[Item]:
    """These items, and all that they hold."""
    for item in items:
        yield item
        if isinstance(item, Branch):
            yield from walk([*item.if_true, *item.if_false])
        elif isinstance(item, Loop):
            yield from walk(item.body)
