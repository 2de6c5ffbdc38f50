"""What a backend builds, and all of it that running needs. `glowpy.backend` has these names too."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from glowpy.errors import BundleError
from glowpy.graph import Array
from glowpy.options import CodeOptions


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
    preparation: str = ""
    """The model's, which its bundle keeps."""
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

    def bind(
        self, weights: Array | None, mutable: Array, arena: Array, threads: int
    ) -> Callable[..., None]:
        """For many runs in these regions: `run` with no arguments, or `run_in_place` with two."""

        def run(*tensors: Sequence[Array | None]) -> None:
            if tensors:
                self.run_in_place(weights, mutable, arena, threads, *tensors)
            else:
                self.run(weights, mutable, arena, threads)

        return run

    def embedded_weights(self, size: int) -> Array:
        """The constant region that is inside the code, for as long as this engine lives."""
        raise BundleError("this backend embeds no weights")


class StandaloneEngine(Engine):
    """One that loads code with no help from its backend, which takes far longer to import.

    It registers under the entry point `glowpy.engines`, and its backend's code is then cached.
    """

    @abstractmethod
    def __init__(self, code: Code, options: BuildOptions) -> None: ...

    @staticmethod
    @abstractmethod
    def machine() -> str:
        """All that the backend's choices depend on, beside the model and the options."""

    @abstractmethod
    def verifies(self, weights: Array) -> bool:
        """Whether they are whole, and the code's own."""
