"""The machine that the compiler runs on."""

import ctypes
import sys
from functools import cache

import llvmlite.binding as llvm

from glowpy.backends.cpu.targets.triples import platform_of

# Each feature's entry in Linux's auxiliary vector, and its bit.
_HWCAPS = {"dotprod": (16, 20), "i8mm": (26, 13)}
_WINDOWS_DOTPROD = 43


def host_triple() -> str:
    return str(llvm.get_process_triple())


@cache
def host_features() -> frozenset[str]:
    is_arm = platform_of(host_triple())[0] == "aarch64"
    features = _arm_features() if is_arm else llvm.get_host_cpu_features()
    return frozenset(name for name, present in features.items() if present)


def _arm_features() -> dict[str, bool]:
    """LLVM does not report these, so the operating system is asked."""
    if sys.platform == "win32":
        return {"dotprod": bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(_WINDOWS_DOTPROD))}
    system = ctypes.CDLL(None)
    if sys.platform == "darwin":

        def has(name: bytes) -> bool:
            answer, size = ctypes.c_int(0), ctypes.c_size_t(4)
            places = ctypes.byref(answer), ctypes.byref(size)
            system.sysctlbyname(b"hw.optional.arm." + name, *places, None, ctypes.c_size_t(0))
            return bool(answer.value)

        return {"dotprod": has(b"FEAT_DotProd"), "i8mm": has(b"FEAT_I8MM")}
    return {name: bool(system.getauxval(word) >> bit & 1) for name, (word, bit) in _HWCAPS.items()}


def is_native(triple: str) -> bool:
    """Whether it names this machine's architecture and operating system."""
    return platform_of(triple) == platform_of(host_triple())
