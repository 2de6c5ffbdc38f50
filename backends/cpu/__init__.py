"""The CPU backend. Running its code needs only `runtime`, so the rest is imported on demand."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from glowpy.backends.cpu.backend import CpuBackend as CpuBackend
else:

    def __getattr__(name: str) -> object:
        if name != "CpuBackend":
            raise AttributeError(name)
        from glowpy.backends.cpu.backend import CpuBackend

        return CpuBackend
