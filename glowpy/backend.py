"""What a backend provides. Backends register under the entry point `glowpy.backends`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from glowpy.engine import BuildOptions as BuildOptions
from glowpy.engine import Code as Code
from glowpy.engine import Engine as Engine
from glowpy.engine import Level as Level
from glowpy.engine import Packaging as Packaging
from glowpy.errors import BundleError, UsageError
from glowpy.graph import Array, DType, Function, Node, Op
from glowpy.ir import Kernel, Program
from glowpy.options import CodeOptions as CodeOptions
from glowpy.options import cpu_list as cpu_list
from glowpy.passes import Fused, FusionRules, Rule, rebuild


class Backend(ABC):
    """Says how a graph of primitives should be grouped into kernels, and runs the result."""

    fusion: FusionRules = FusionRules()

    routines: tuple[type[Op], ...] = ()
    """The routines that it has kernels for, and which are therefore not lowered."""

    packaging: Packaging = Packaging()

    has_glow_api: bool = False
    """Whether it honours `bundle_api` and `instrument_ir`."""

    has_entries: bool | None = None
    """Whether it builds a program with `entries`. By default, if it `has_glow_api`."""

    fuses_conversions: bool = False
    """Whether Quantize and Dequantize may pass `rules` and fusion as one element-wise step each.

    `select` gets their primitives, within the groups.
    """

    reserved_arena_bytes: int = 0
    """Room at the end of the arena for the code's own use."""

    activation_codes: DType | None = None
    """The 8-bit type that it best multiplies by int8. With None it is given int32 operands."""

    has_floats: bool = True
    """Whether float32 arithmetic is instructions. If not, our own int8 is scaled in fixed point."""

    block_columns: int = 1
    """The columns in a panel of weights that are quantised in blocks."""

    def __init__(self, options: BuildOptions) -> None:
        self.options = options

    def rules(self, function: Function) -> Sequence[Rule]:
        """Rewrites of the backend's own, to apply to `function` just before fusion."""
        return ()

    def supports(self, node: Node) -> bool:
        """Whether it can run this primitive. If not, a model needs another device for it."""
        return True

    def select(self, function: Function) -> Function:
        """The function with a `Kernel` for every fused group, on operands packed as it likes."""
        return rebuild(function, lambda n: Kernel.replacing(n) if isinstance(n.op, Fused) else None)

    @abstractmethod
    def build(self, program: Program, weights: Array) -> Engine:
        """Generate code for `program`, whose constant region is `weights`."""

    def load(self, code: Code) -> Engine:
        """The engine whose `code` was saved."""
        raise BundleError("this backend makes no bundles")

    def measure_peak(self) -> float | None:
        """The float32 operations that one core can do in a second, if that can be measured."""
        return None

    def listing(self, program: Program, weights: Array, stage: str) -> str:
        """The generated code as text, at a stage such as "llvm" or "asm"."""
        raise UsageError(f"this backend has no stage {stage!r}")
