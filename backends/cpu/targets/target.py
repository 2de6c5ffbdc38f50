"""Targets: the few facts that kernels take their shapes from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from glowpy.backends.cpu.targets.architectures import ARCHITECTURES
from glowpy.backends.cpu.targets.triples import Triple
from glowpy.graph import DType
from glowpy.graph.types import FLOAT64, arithmetic_type

# The bytes in a vector and the number of registers, by the first of these that a target has.
_VECTORS = {
    "avx512f": (64, 32),
    "avx2": (32, 16),
    "x86_64": (16, 16),
    "aarch64": (16, 32),
    "v": (16, 32),
    "neon": (16, 16),
    "simd128": (16, 16),
    "mve": (16, 8),
    # Without vectors, a larger tile would be more code than it is worth.
    "riscv32": (4, 16),
    "riscv64": (4, 24),
    "wasm32": (4, 16),
    "arm": (4, 14),
}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: tuple[str, ...]
    """All that kernels may use beyond the baseline."""
    l2_bytes: int
    may_fuse: bool = True
    """If not, a multiply-add rounds twice, as it must on some CPUs."""
    has_spare_adders: bool = False
    """Whether floats can be added while both multipliers are busy."""
    is_microcontroller: bool = False
    """Whether it has no cache to plan for, and every instruction counts."""

    @cached_property
    def platform(self) -> Triple:
        return Triple.parse(self.triple)

    @property
    def architecture(self) -> str:
        return self.platform.architecture

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def pointer_bytes(self) -> int:
        return ARCHITECTURES[self.architecture].pointer_bytes

    @property
    def vector_bytes(self) -> int:
        return self._vectors[0]

    @property
    def vector_registers(self) -> int:
        return self._vectors[1]

    @property
    def row_registers(self) -> int:
        """How many general registers an inner loop can spare for the addresses of rows."""
        return 2 if self.architecture == "arm" and not self._has("neon") else 8

    @property
    def multiplies_by_element(self) -> bool:
        """Whether a multiply-add can take one factor from any lane of a register."""
        return self.architecture == "aarch64"

    @property
    def interleaving(self) -> int:
        """How many vectors a loop takes at once, so that none waits for its own last step."""
        if self._has("v"):  # Its groups of registers are unmeasured, and some crash QEMU 7.2.
            return 1
        return 4 if self.vector_bytes >= 16 and self.vector_registers >= 16 else 1

    @property
    def mask_lanes(self) -> int:
        """How many truth values become the bits of an integer at once."""
        return min(32, self.packed_lanes(1))

    @cached_property
    def _vectors(self) -> tuple[int, int]:
        return next(sizes for name, sizes in _VECTORS.items() if self._has(name))

    def _has(self, *names: str) -> bool:
        """Whether one of these is a feature, or the architecture."""
        return any(name == self.architecture or name in self.features for name in names)

    def has_arithmetic(self, dtype: DType) -> bool:
        """Whether there are instructions for this float type, and not just library calls."""
        unit = ("fp64", "d") if dtype == FLOAT64 else ("fp", "f")
        return self._has("x86_64", "aarch64", "wasm32", *unit)

    def has_fma(self, dtype: DType) -> bool:
        has_instruction = self.has_arithmetic(dtype) and self._has("fma", "aarch64", "vfp4", "f")
        return has_instruction and self.may_fuse

    def has_rounding(self, dtype: DType) -> bool:
        """Whether floor and its like are instructions, and not calls to the C library."""
        return self.has_arithmetic(dtype) and self._has("sse4.1", "aarch64", "fp-armv8", "wasm32")

    @property
    def has_half_conversion(self) -> bool:
        return self._has("f16c", "aarch64")

    @property
    def has_masks(self) -> bool:
        """Whether a masked load or store costs no more than a plain one."""
        return self._has("avx512bw")

    def lanes(self, dtype: DType) -> int:
        """How many elements to work on at once. Narrow types go in step with float32."""
        return max(1, self.vector_bytes // max(4, arithmetic_type(dtype).itemsize))

    def packed_lanes(self, itemsize: int) -> int:
        """How many elements of this size fill a vector register, or one if there is none."""
        return self.vector_bytes // itemsize if self.vector_bytes >= 16 else 1
