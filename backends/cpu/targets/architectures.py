"""The CPUs of each architecture, and their features.

LLVM ends the process over some names that it does not know, so it is given none but these.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cpu:
    name: str
    features: frozenset[str]
    l2_kib: int
    version: str
    """Of 32-bit Arm, as a triple spells it."""

    @property
    def has_spare_adders(self) -> bool:
        return self.name in ("znver3", "znver4", "znver5")


@dataclass(frozen=True)
class Architecture:
    pointer_bytes: int
    features: Mapping[str, str]
    """Each feature, with those that it builds on."""
    cpus: list[Cpu]
    """The portable ones come first, from the oldest up."""
    baseline: tuple[str, ...] = ()
    """What every CPU has, and so need not be asked for."""
    llvm_names: Mapping[str, str] = field(default_factory=dict)

    def implied_by(self, names: Iterable[str]) -> tuple[str, ...]:
        """These features and all that they build on, in a fixed order."""
        found = set(names)
        while more := {base for name in found for base in self.features[name].split()} - found:
            found |= more
        return tuple(name for name in self.features if name in found)

    def without(self, features: Iterable[str], unwanted: str) -> tuple[str, ...]:
        """The features that do not build on the unwanted one."""
        return tuple(name for name in features if unwanted not in self.implied_by([name]))


def _family(names: str, features: str = "", l2_kib: int = 512, version: str = "") -> list[Cpu]:
    return [Cpu(name, frozenset(features.split()), l2_kib, version) for name in names.split()]


_V2, _V3, _V4 = "sse4.2", "avx2 fma f16c", "avx512f"
_X86 = Architecture(
    pointer_bytes=8,
    baseline=("sse", "sse2"),
    features={
        "sse3": "",
        "ssse3": "sse3",
        "sse4.1": "ssse3",
        "sse4.2": "sse4.1",
        "avx": "sse4.2",
        "avx2": "avx",
        "fma": "avx",
        "f16c": "avx",
        # Kernels take these four as one.
        "avx512f": f"{_V3} avx512dq avx512bw avx512vl",
        "avx512dq": "avx512f",
        "avx512bw": "avx512f",
        "avx512vl": "avx512f",
        "avx512vnni": "avx512f",
        "avx512bf16": "avx512f",
        "avxvnni": "avx2",
    },
    cpus=[
        *_family("x86-64", "", 256),
        *_family("x86-64-v2", _V2, 256),
        *_family("x86-64-v3", _V3),
        *_family("x86-64-v4", _V4, 1024),
        *_family("generic", "", 256),
        *_family("nehalem westmere sandybridge ivybridge silvermont goldmont tremont", _V2, 256),
        *_family("haswell broadwell skylake", _V3, 256),
        *_family("alderlake raptorlake meteorlake arrowlake lunarlake", f"{_V3} avxvnni", 1280),
        *_family("znver1 znver2 znver3", _V3),
        *_family("skylake-avx512", _V4, 1024),
        *_family("cascadelake", "avx512vnni", 1024),
        *_family("icelake-client rocketlake", "avx512vnni"),
        *_family("icelake-server tigerlake", "avx512vnni", 1280),
        *_family("cooperlake znver4", "avx512vnni avx512bf16", 1024),
        *_family("znver5", "avx512vnni avx512bf16 avxvnni", 1024),
        *_family(
            "sapphirerapids emeraldrapids graniterapids", "avx512vnni avx512bf16 avxvnni", 2048
        ),
    ],
)

_AARCH64 = Architecture(
    pointer_bytes=8,
    baseline=("neon", "simd", "fp", "fp-armv8"),
    features={"dotprod": "", "i8mm": "dotprod"},
    cpus=[
        *_family("generic cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73"),
        *_family("cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-x1", "dotprod"),
        *_family("cortex-a510 cortex-a520 cortex-a710 cortex-a715 cortex-a720", "i8mm"),
        *_family("neoverse-n1 apple-a13 apple-a14 apple-m1", "dotprod", 1024),
        *_family("neoverse-n2 neoverse-v1 neoverse-v2 cortex-x2 cortex-x3 cortex-x4", "i8mm", 1024),
        *_family("apple-a15 apple-a16 apple-a17 apple-m2 apple-m3 apple-m4", "i8mm", 1024),
    ],
)

# A microcontroller has no such cache, and little memory: a small figure keeps its blocks small.
MICRO_KIB = 32
_ARM = Architecture(
    pointer_bytes=4,
    features={
        "dsp": "",
        "idiv": "",
        # Each floating-point unit is for float32 alone, unless it has "fp64".
        "fp": "",
        "fp64": "fp",
        "vfp3": "fp",
        "vfp4": "vfp3",
        "fp-armv8": "vfp4",
        "neon": "vfp3 fp64",
        "mve": "dsp",
        "mve.fp": "mve fp-armv8",
    },
    llvm_names={
        "idiv": "hwdiv hwdiv-arm",
        "fp": "fpregs vfp2sp",
        "vfp3": "vfp3d16sp",
        "vfp4": "vfp4d16sp",
        "fp-armv8": "fp-armv8d16sp",
    },
    # A triple's version stands for the first CPU that has it.
    cpus=[
        *_family("generic", "dsp vfp3 fp64", 256, "v7"),
        *_family("cortex-a8 cortex-a9", "dsp neon", 256, "v7"),
        *_family("cortex-a5", "dsp neon vfp4", 256, "v7"),
        *_family("cortex-a7 cortex-a15 cortex-a17", "dsp idiv neon vfp4", 256, "v7"),
        *_family(
            "cortex-a32 cortex-a35 cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a76",
            "dsp idiv neon fp-armv8",
            version="v8a",
        ),
        *_family("arm1176jzf-s", "dsp fp64", 128, "v6"),
        *_family("cortex-m0 cortex-m0plus cortex-m1", "", MICRO_KIB, "v6m"),
        *_family("cortex-m3", "idiv", MICRO_KIB, "v7m"),
        *_family("cortex-m4", "dsp idiv vfp4", MICRO_KIB, "v7em"),
        *_family("cortex-m7", "dsp idiv fp-armv8", MICRO_KIB, "v7em"),
        *_family("cortex-m23", "idiv", MICRO_KIB, "v8m.base"),
        *_family("cortex-m33 cortex-m35p", "dsp idiv fp-armv8", MICRO_KIB, "v8m.main"),
        *_family("cortex-m55 cortex-m85", "idiv mve.fp fp64", MICRO_KIB, "v8.1m.main"),
    ],
)

# A RISC-V CPU has the extensions that the triple names, and these beside.
_RISCV = {"m": "", "a": "", "f": "", "d": "f", "c": "", "v": "m d"}
_RISCV32 = Architecture(
    pointer_bytes=4,
    features=_RISCV,
    cpus=[
        *_family("generic generic-rv32", "", MICRO_KIB),
        *_family("sifive-e31", "m a c", MICRO_KIB),
        *_family("sifive-e76", "m a f c", MICRO_KIB),
    ],
)
_RISCV64 = Architecture(
    pointer_bytes=8,
    features=_RISCV,
    cpus=[
        *_family("generic generic-rv64"),
        *_family("sifive-u54 sifive-u74 sifive-p550", "m a d c"),
        *_family("sifive-x280 sifive-p670 spacemit-x60", "a c v"),
    ],
)

_WASM = Architecture(
    pointer_bytes=4,
    features={"sign-ext": "", "nontrapping-fptoint": "", "simd128": ""},
    cpus=[*_family("generic", "sign-ext nontrapping-fptoint simd128"), *_family("mvp")],
)

ARCHITECTURES = {
    "x86_64": _X86,
    "aarch64": _AARCH64,
    "arm": _ARM,
    "riscv32": _RISCV32,
    "riscv64": _RISCV64,
    "wasm32": _WASM,
}
