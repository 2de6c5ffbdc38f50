"""A compiler for several devices."""

from collections.abc import Mapping

from glowpy.backend import BuildOptions
from glowpy.compiler.partition.cutting import Cutter
from glowpy.compiler.partition.devices import Device, open_devices
from glowpy.compiler.partition.executor import Partitioned, Stage
from glowpy.compiler.partition.placing import Placer, stretches
from glowpy.errors import UsageError
from glowpy.graph import Function
from glowpy.options import Devices


class Partitioner:
    def __init__(
        self, devices: Devices, placement: Mapping[str, str], options: BuildOptions
    ) -> None:
        self.options = options
        self._devices = open_devices(devices, options)
        if not isinstance(placement, Mapping) or not all(isinstance(p, str) for p in placement):
            raise UsageError(f"placement must be a dict from nodes to devices, not {placement!r}")
        self._placement = {pattern: self._named(name) for pattern, name in placement.items()}

    def compile(self, function: Function, bounds: Mapping[str, int]) -> Partitioned:
        """See `Compiler.compile`."""
        compilers = [device.compiler for device in self._devices]
        cutter = Cutter(function, lambda node: all(each.supports(node) for each in compilers))
        owners = Placer(cutter, self._devices, self._placement).place()
        stages = []
        for device, stretch in stretches(owners):
            part = cutter.part(stretch)
            stages.append(Stage(device.name, part, device.compiler.compile(part.function, bounds)))
        return Partitioned(function, stages)

    def _named(self, name: str) -> Device:
        for device in self._devices:
            if device.name == name:
                return device
        raise UsageError(f"the placement names {name!r}, which is not among the devices")
