"""What a backend provides. Backends register under the entry point `glowpy.backends`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from glowpy.errors import BundleError, UsageError
from glowpy.graph import Array, DType, Function, Node, Op
from glowpy.ir import Kernel, Program
from glowpy.options import CodeOptions
from glowpy.options import cpu_list as cpu_list
from glowpy.passes import Fused, FusionRules, Rule, rebuild


@dataclass(frozen=True)
class BuildOptions(CodeOptions):
    name: str = "model"
    """The C identifier after which a bundle's files, macros and functions are named."""
    threads: int = 1
    """The most threads that the code may use."""
    _: KW_ONLY
    cpu: str | None = None
    """One name, or several with commas between."""
    memory_limit: int | None = None
    """The most bytes that the arena may take."""
    instrument: bool = False
    """Whether the code reports each step to `Engine.run`'s `on_step`."""
    device: int = 0
    """Which of the backend's devices an engine runs on, where it has several."""
    shares_weights: bool = False
    """Whether other entries use the same weights, which should be packed alike at any size."""

    @property
    def entry_name(self) -> str:
        """Of several entries, the one that an engine runs."""
        return self.entry or self.name


@dataclass(frozen=True)
class Level:
    """One CPU's code, in a bundle that has several."""

    cpu: str
    features: Sequence[str]


@dataclass(frozen=True)
class Code:
    """Generated code, as a bundle stores it."""

    files: Mapping[str, bytes]
    """Contents by file suffix, such as ".o"."""
    triple: str
    cpu: str
    features: Sequence[str] = field(default=())
    """The instruction sets that the code needs beyond the architecture's baseline."""
    step_info: str = ""
    """With `instrument_ir`, what each step is."""
    levels: Sequence[Level] = ()
    """If it has code for several CPUs, a call takes the first whose features the machine has.

    `features` are then those that all of them need.
    """
    takes_addresses: bool = False
    """Whether each entry has a form that is given its tensors' addresses."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """For some symbols, another name that the header gives to the code of shared libraries."""
    can_stop: bool = False
    """Whether it has a long loop, which ends early when its engine says so."""

    @property
    def needs(self) -> list[str]:
        """What it asks of the CPU, in words."""
        if not self.levels:
            return [f"needs {', '.join(self.features)}"] if self.features else []
        return ["runs the first of these that the CPU allows:"] + [
            f"  {level.cpu}, which needs {', '.join(level.features) or 'nothing more'}"
            for level in self.levels
        ]


@dataclass(frozen=True)
class Packaging:
    """What a bundle holds around the code. The defaults suit an object file for the host."""

    templates: str | None = None
    """A package whose templates/ take the place of those in glowpy/bundle, such as `api.h`."""
    starter_files: Sequence[str] = (
        *("main.c", "Makefile", "CMakeLists.txt"),
        *("glowpy_threads.c", "glowpy_threads.h"),
    )
    linker: Sequence[str] = ("cc",)
    """The command that links an application with the code. @CPU@ stands for `Code.cpu`."""
    uses_threads: bool = True
    portable_cpus: Mapping[str, str] = field(default_factory=dict)
    """For some of `Code.features`, the CPU to suggest for machines without it. Oldest first."""


class Engine(ABC):
    """A program that is ready to run. Several threads may run it at once."""

    code: Code | None = None
    """What to save in a bundle, if the backend makes bundles."""

    is_foreign: bool = False
    """Whether the code is for another kind of machine, so that it can be saved but not run."""

    @abstractmethod
    def run(
        self,
        weights: Array | None,
        mutable: Array,
        arena: Array,
        threads: int = 1,
        on_step: Callable[[int], None] | None = None,
    ) -> None:
        """Run on the three regions, aligned uint8 arrays, or raise `RunError`.

        `weights` is None if they are embedded. Instrumented code calls `on_step` before each step
        that runs, with its position in `Program.steps`, and at the end with their count.
        """

    def run_in_place(
        self,
        weights: Array | None,
        mutable: Array,
        arena: Array,
        threads: int,
        inputs: Sequence[Array | None],
        outputs: Sequence[Array | None],
    ) -> None:
        """As `run`, but a tensor that is given lies in that contiguous array, not in `mutable`.

        Only an engine whose code `takes_addresses` has it.
        """
        raise NotImplementedError

    def embedded_weights(self, size: int) -> Array:
        """The constant region that is inside the code, for as long as this engine lives."""
        raise BundleError("this backend embeds no weights")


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
