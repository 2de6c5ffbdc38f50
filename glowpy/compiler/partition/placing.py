"""Choosing a device for each step: the first that may take it and still has room."""

import itertools
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

from glowpy.compiler.partition.cutting import Cutter, Step
from glowpy.compiler.partition.devices import Device
from glowpy.compiler.partition.ordering import fewest_parts, least_crossing
from glowpy.errors import UnsupportedError, UsageError
from glowpy.graph import Node

Owners: TypeAlias = list[Device | None]
"""The device of each step, where one has been chosen."""

_SLACK = 0.25
"""The share of its steps that a full device may give up for the sake of a smaller transfer."""


class _NoRoomError(UsageError):
    pass


def stretches(owners: Owners) -> Iterator[tuple[Device, range]]:
    """The runs of neighbouring steps that one device owns."""
    for device, group in itertools.groupby(range(len(owners)), owners.__getitem__):
        positions = list(group)
        if device:
            yield device, range(positions[0], positions[-1] + 1)


class Placer:
    def __init__(
        self,
        cutter: Cutter,
        devices: Sequence[Device],
        placement: Mapping[str, Device],
    ) -> None:
        for pattern in placement:
            if not any(_matches(node, pattern) for node in cutter.function.nodes):
                raise UsageError(f"the placement {pattern!r} matches no node of the model")
        self._cutter, self._devices = cutter, devices
        self._planned_bytes: dict[Hashable, int] = {}
        self._allowed = [_allowed_devices(step, devices, placement) for step in cutter.steps]

    def place(self) -> Owners:
        owners: Owners = [None] * len(self._allowed)
        preferred = [allowed[0] for allowed in self._allowed]
        owners = self._reordered(owners, fewest_parts(self._cutter, preferred))
        for turn, device in enumerate(self._devices):
            furthest = self._furthest_cut(owners, device)
            window = self._leeway(owners, furthest)
            # Moving another device's steps could split its parts, and so pass its limit.
            if window and all(not owners[at] and device in self._allowed[at] for at in window):
                owners = self._reordered(owners, least_crossing(self._cutter, window))
                furthest = self._furthest_cut(owners, device)
            cheaper = (
                self._taken(owners, device, cut) for cut in self._cheaper_cuts(owners, furthest)
            )
            feasible = (trial for trial in cheaper if self._can_finish(trial, turn))
            owners = next(feasible, self._taken(owners, device, furthest))
        return owners

    def _reordered(self, owners: Owners, order: Sequence[int]) -> Owners:
        self._cutter.reorder(order)
        self._allowed = [self._allowed[position] for position in order]
        return [owners[position] for position in order]

    def _leeway(self, owners: Owners, furthest: int) -> range:
        """The steps that a full device may leave to the next."""
        count = int(owners[:furthest].count(None) * _SLACK) if furthest < len(owners) else 0
        return range(furthest - count, furthest)

    def _memory_of(self, device: Device, stretch: range) -> int:
        """The backend's own plan, not an estimate: packing and scratch memory count too."""
        key = device, stretch, *self._cutter.steps[stretch.start : stretch.stop]
        if key not in self._planned_bytes:
            program = device.compiler.plan(self._cutter.part(stretch).function)
            self._planned_bytes[key] = sum(program.region_sizes.values())
        return self._planned_bytes[key]

    def _taken(self, owners: Owners, device: Device, cut: int) -> Owners:
        """`device` takes what it may before the cut, and whatever no later device could take."""
        return [
            owner or (device if device in (allowed if position < cut else allowed[-1:]) else None)
            for position, (owner, allowed) in enumerate(zip(owners, self._allowed, strict=True))
        ]

    def _memory(self, owners: Owners, device: Device) -> int:
        own = (stretch for owner, stretch in stretches(owners) if owner is device)
        return sum(self._memory_of(device, stretch) for stretch in own)

    def _fits(self, owners: Owners, device: Device) -> bool:
        return device.memory is None or self._memory(owners, device) <= device.memory

    def _furthest_cut(self, owners: Owners, device: Device) -> int:
        def overflows(cut: int) -> bool:
            return not self._fits(self._taken(owners, device, cut), device)

        if not overflows(len(owners)):
            return len(owners)
        if overflows(0):
            needed = min(
                self._memory(self._taken(owners, device, cut), device) for cut in (0, len(owners))
            )
            raise _NoRoomError(
                f"the model does not fit: what is left for {device.name!r} needs {needed:,} bytes, "
                f"and its limit is {device.memory:,}; add a device, or lower the bounds on sizes"
            )
        # Memory does not always grow with the cut, but bisection ends on a cut that it saw fit.
        return bisect_left(range(len(owners)), True, lo=1, key=overflows) - 1

    def _cheaper_cuts(self, owners: Owners, furthest: int) -> list[int]:
        """The cuts just before `furthest` that pass on less than all later ones, least first."""
        cuts, crossing = [furthest], self._cutter.crossing_bytes()
        for cut in reversed(self._leeway(owners, furthest)):
            if crossing[cut] < crossing[cuts[-1]]:
                cuts.append(cut)
        return cuts[:0:-1]

    def _can_finish(self, owners: Owners, turn: int) -> bool:
        """Whether this turn's device fits, and the later ones can hold what it leaves."""
        try:
            for device in self._devices[turn + 1 :]:
                owners = self._taken(owners, device, self._furthest_cut(owners, device))
        except _NoRoomError:
            return False
        return self._fits(owners, self._devices[turn])


def _matches(node: Node, pattern: str) -> bool:
    names = [node.origin, *(result.name for result in node.results)]
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def _allowed_devices(
    step: Step, devices: Sequence[Device], placement: Mapping[str, Device]
) -> Sequence[Device]:
    if not isinstance(step, Node):
        return devices
    chosen = [device for pattern, device in placement.items() if _matches(step, pattern)][:1]
    allowed = [device for device in chosen or devices if device.compiler.supports(step)]
    if not allowed:
        names = " or ".join(repr(device.name) for device in chosen or devices)
        raise UnsupportedError(f"node {step.origin!r} ({step.op.name}) cannot run on {names}")
    return allowed
