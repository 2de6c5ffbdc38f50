"""Triples, from any spelling to the four parts that LLVM reads.

LLVM goes by position and ignores what it does not know, so a short or misspelt triple would
silently get another object format or float ABI.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from glowpy.errors import UsageError

# Each architecture's spellings. What a pattern captures is the variant.
_ARCHITECTURES = {
    "x86_64": r"(?:x86_64|amd64|x64)()",
    "aarch64": r"(?:aarch64|arm64)()",
    "arm": r"(?:arm|thumb)(v[\w.]+|)",
    "riscv32": r"riscv32(gcv?|im?a?(?:fd?)?c?v?|)(?:_z\w+)?",
    "riscv64": r"riscv64(gcv?|im?a?(?:fd?)?c?v?|)(?:_z\w+)?",
    "wasm32": r"wasm32()",
}
_EVERY = tuple(name for name in _ARCHITECTURES if name != "wasm32")
_DESKTOP = ("x86_64", "aarch64")
# The architectures of each operating system.
_SYSTEMS = {
    **dict.fromkeys(("linux", "freebsd", "netbsd", "openbsd", "none"), _EVERY),
    **dict.fromkeys(("windows", "darwin", "macosx", "ios"), _DESKTOP),
    **dict.fromkeys(("wasi", "wasip", "emscripten"), ("wasm32",)),
    "unknown": tuple(_ARCHITECTURES),
}
_APPLE = ("darwin", "macosx", "ios")
_SYNONYMS = {
    **dict.fromkeys(("elf", "zephyr", "nuttx", "rtems"), "none"),
    "win32": "windows",
    "mingw32": "windows-gnu",
    "gnullvm": "gnu",
}
_ENVIRONMENT = re.compile(r"(gnu|musl|)eabi(hf)?|gnu|musl|msvc|android(eabi)?\d*|simulator")
_ENVIRONMENTS = {"linux": r"gnu|musl|android\d*", "windows": "msvc|gnu", "ios": "simulator"}


@dataclass(frozen=True)
class Triple:
    architecture: str
    variant: str
    """Arm's version, such as "v7em", or RISC-V's extensions, such as "imac"."""
    system: str
    version: str = ""
    environment: str = ""

    @property
    def uses_elf(self) -> bool:
        return self.system not in ("windows", *_APPLE) and self.architecture != "wasm32"

    @staticmethod
    def parse(text: str) -> Triple:
        first, *words = text.strip().lower().replace("x86-64", "x86_64").split("-")
        architecture, variant = _architecture(first, text)
        words = [word for given in words for word in _synonym(given).split("-")]
        environment = words.pop() if words and _ENVIRONMENT.fullmatch(words[-1]) else ""
        # Whatever stands before the system is the vendor, which decides nothing.
        spelled = words[-1] if words else "unknown"
        system = _without_version(spelled)
        if architecture not in _SYSTEMS.get(system, ()) or len(words) > 3:
            known = [name for name, served in _SYSTEMS.items() if architecture in served]
            raise UsageError(
                f"unknown target {text!r}: {architecture} has no system or environment "
                f"{spelled!r}. Its systems are {', '.join(known)}"
            )
        plain = re.sub("eabi(hf)?", "", environment) if architecture == "arm" else environment
        if plain and not re.fullmatch(_ENVIRONMENTS.get(system, "gnu"), plain):
            raise UsageError(
                f"unknown target {text!r}: {architecture} on {system} has no environment "
                f"{environment!r}"
            )
        if architecture == "arm" and "eabi" not in environment:
            environment = _arm_environment(system, environment)
        return Triple(architecture, variant, system, spelled.removeprefix(system), environment)

    @property
    def is_apple(self) -> bool:
        return self.system in _APPLE

    @property
    def float_abi(self) -> str | None:
        """The feature in whose registers floats are passed, where that is a choice."""
        if self.architecture == "arm":
            return "fp" if self.environment.endswith("hf") else None
        letters = self.variant.replace("g", "d")
        return next((letter for letter in "df" if letter in letters), None)

    def __str__(self) -> str:
        # The microcontrollers have only the Thumb instruction set.
        name = "thumb" if self.architecture == "arm" and "m" in self.variant else self.architecture
        vendor = "apple" if self.is_apple else "pc" if self.system == "windows" else "unknown"
        parts = name + self.variant, vendor, self.system + self.version, self.environment
        return "-".join(filter(None, parts))


def platform_of(triple: str) -> tuple[str, str]:
    """The architecture and the operating system of a full triple. Any text will do."""
    name, _, system, *_ = *triple.split("-"), "", ""
    system = _without_version(_synonym(system))
    return {"arm64": "aarch64"}.get(name, name), "darwin" if system == "macosx" else system


def _architecture(spelled: str, triple: str) -> tuple[str, str]:
    for name, pattern in _ARCHITECTURES.items():
        if match := re.fullmatch(pattern, spelled):
            return name, match[1]
    raise UsageError(
        f"unknown target {triple!r}: the architectures are {', '.join(_ARCHITECTURES)}"
    )


def _synonym(word: str) -> str:
    name = _without_version(word)
    return "macosx" + word.removeprefix(name) if name == "macos" else _SYNONYMS.get(word, word)


def _without_version(word: str) -> str:
    return re.sub(r"(?<=[a-z])\d\d?(\.\d\d?){0,2}$", "", word)


def _arm_environment(system: str, environment: str) -> str:
    """Where the user names no ABI, the one that the system's own compiler takes."""
    if system in ("none", "unknown"):
        return "eabi"
    if environment.startswith("android"):
        return environment.replace("android", "androideabi")
    return f"{environment or 'gnu'}eabihf"
