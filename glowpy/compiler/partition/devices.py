"""The places where parts run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from glowpy.backend import BuildOptions
from glowpy.compiler.compiler import Compiler
from glowpy.device import parse_device
from glowpy.errors import UsageError
from glowpy.options import Devices
from glowpy.spelling import spelled
from glowpy.support.byte_counts import byte_count


@dataclass(frozen=True, eq=False)
class Device:
    name: str
    memory: int | None
    """The most bytes that all of its parts may take together."""
    compiler: Compiler


def open_devices(devices: Devices, options: BuildOptions) -> list[Device]:
    if isinstance(devices, str) or not isinstance(devices, Sequence | Mapping) or not devices:
        raise UsageError(f"devices must be a list or a dict of at least one name, not {devices!r}")
    opened: dict[tuple[str, int], Device] = {}
    for name in devices:
        backend, index = parse_device(name)
        if (backend, index) in opened:
            raise UsageError(f"the device {name!r} is listed twice")
        limit = devices[name] if isinstance(devices, Mapping) else None
        memory = byte_count(limit, f"the memory of {spelled('devices', [name])}")
        own = replace(options, device=index)
        # Backends name their processors each in their own way, so such a name suits only one.
        if backend != parse_device(next(iter(devices)))[0]:
            own = replace(own, target=None, cpu=None)
        compiler = Compiler(backend, own)
        opened[backend, index] = Device(name, memory, compiler)
    return list(opened.values())
