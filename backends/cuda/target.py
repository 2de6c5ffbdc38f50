"""The GPUs that code is meant for."""

import re
from dataclasses import dataclass

from glowpy.errors import UsageError
from glowpy.spelling import spelled

TRIPLE = "nvptx64-nvidia-cuda"
# The first architecture with tensor cores for bfloat16 and TF32. Its code runs on later ones too.
OLDEST = 80
# Those of the A100, A40, Orin, L40, H100, B200 and RTX 5090. Others take the nearest below them.
_MULTIPROCESSORS = {80: 108, 86: 84, 87: 16, 89: 142, 90: 132, 100: 148, 120: 170}
_SHARED_KIB = {80: 164, 86: 100, 87: 164, 89: 100, 90: 228, 100: 228, 120: 100}


@dataclass(frozen=True)
class Gpu:
    """A device, as it describes itself."""

    name: str
    architecture: int
    multiprocessors: int
    shared_bytes: int


@dataclass(frozen=True)
class Target:
    architecture: str
    allows_tf32: bool
    """Whether float32 products may round their operands to 10 bits of mantissa."""
    multiprocessors: int
    """How many to keep busy. The code runs on any number."""
    shared_bytes: int
    """Of one multiprocessor, which decides how many blocks it holds."""


def resolve_target(triple: str | None, cpu: str | None, gpu: Gpu | None = None) -> Target:
    """With no `cpu`, the code is for any architecture, and its tiles for the `gpu` that is here."""
    if triple not in (None, TRIPLE):
        raise UsageError(
            f"the cuda backend's only target is {TRIPLE}; choose a GPU with {spelled('cpu')}"
        )
    pattern = r"sm_(?P<number>[0-9]{2,3})(?:\+(?P<tf32>tf32)|\+(?P<count>[1-9][0-9]{0,3})sm)*"
    match = re.fullmatch(pattern, cpu or f"sm_{OLDEST}")
    if not match or (number := int(match["number"])) < OLDEST:
        raise UsageError(
            f"for the cuda backend, {spelled('cpu')} is an architecture from sm_{OLDEST} up, "
            f"such as sm_90, sm_90+tf32 or sm_86+28sm, and not {cpu!r}"
        )
    if gpu and not cpu:
        return Target(f"sm_{number}", False, gpu.multiprocessors, gpu.shared_bytes)
    known = max(known for known in _MULTIPROCESSORS if known <= number)
    count = int(match["count"] or _MULTIPROCESSORS[known])
    return Target(f"sm_{number}", bool(match["tf32"]), count, 1024 * _SHARED_KIB[known])
