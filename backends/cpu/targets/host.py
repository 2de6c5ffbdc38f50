"""The machine that the compiler runs on."""

from functools import cache

import llvmlite.binding as llvm

from glowpy.backends.cpu.targets.triples import platform_of


def host_triple() -> str:
    return str(llvm.get_process_triple())


@cache
def host_features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def is_native(triple: str) -> bool:
    """Whether it names this machine's architecture and operating system."""
    return platform_of(triple) == platform_of(host_triple())
