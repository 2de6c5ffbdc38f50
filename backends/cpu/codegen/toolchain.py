"""LLVM itself: what it is told of a target, and the passes that a module goes through."""

import ctypes
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm
from llvmlite import ir
from llvmlite.binding import ffi

from glowpy.backends.cpu.codegen.machine_code import define_stack_probe
from glowpy.backends.cpu.targets.architectures import ARCHITECTURES
from glowpy.backends.cpu.targets.target import Target

# There only the kernels have the CPU's features, so that the entry runs anywhere.
_WITH_LEVELS = ("x86_64", "aarch64")
_WITHOUT_UNALIGNED_ACCESS = ("v6", "v6m", "v8m.base")
# The features that only some kernels use, and how the names of their intrinsics begin.
_EXTENSIONS: Mapping[str, tuple[str, ...]] = {
    "avx512vnni": ("llvm.x86.avx512.vpdp",),
    "avxvnni": ("llvm.x86.avx512.vpdp",),
    "avx512bf16": ("llvm.x86.avx512bf16.",),
    "dotprod": ("llvm.aarch64.neon.sdot", "llvm.aarch64.neon.udot"),
    "i8mm": tuple(f"llvm.aarch64.neon.{name}" for name in ("usdot", "smmla", "ummla", "usmmla")),
}


@cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _machine(target: Target) -> llvm.TargetMachine:
    initialize()
    platform = target.platform
    features = "" if target.architecture in _WITH_LEVELS else _features(target)
    cpu = {"x86_64": "x86-64", "wasm32": "mvp"}.get(target.architecture, "generic")
    is_static = platform.system == "none" or target.architecture == "wasm32"
    abi, model = "", "default"
    if target.architecture.startswith("riscv"):
        cpu = f"generic-rv{8 * target.pointer_bytes}"
        abi = ("lp64" if target.pointer_bytes == 8 else "ilp32") + (platform.float_abi or "")
        model = "medium"  # Memory starts at 2 GB on most boards.
    return llvm.Target.from_triple(_triple(target)).create_target_machine(
        cpu, features, 2, "static" if is_static else "pic", model, abiname=abi
    )


def _triple(target: Target) -> str:
    platform = target.platform
    if platform.system in ("darwin", "macosx") and not platform.version:
        # Apple's linker warns of an object that names no version.
        return str(replace(platform, system="macosx", version="11.0"))
    return str(platform if target.architecture == "arm" else replace(platform, variant=""))


def _features(target: Target) -> str:
    """In LLVM's words."""
    architecture = ARCHITECTURES[target.architecture]

    def spelled(sign: str, names: Iterable[str]) -> list[str]:
        return [sign + word for n in names for word in architecture.llvm_names.get(n, n).split()]

    words = spelled("+", target.features)
    if target.architecture == "aarch64":
        words.append("+neon")
    if target.architecture == "arm":
        # A version implies features, such as NEON, that not all of its CPUs have.
        words = spelled("-", (n for n in architecture.features if n not in target.features)) + words
    if target.platform.variant in _WITHOUT_UNALIGNED_ACCESS:
        words.append("+strict-align")
    return ",".join(words)


@cache
def _data_layout(target: Target) -> str:
    return str(_machine(target).target_data)


def new_module(name: str, target: Target, is_main: bool = True) -> ir.Module:
    """An object file has one main module, and perhaps others that hold its kernels."""
    module = ir.Module(name)
    module.triple, module.data_layout = _triple(target), _data_layout(target)
    if is_main and target.platform.system == "windows":
        define_stack_probe(module, target)
    return module


def use_features(function: ir.Function, target: Target) -> None:
    """Let `function` use the target's instructions, and keep them out of its callers."""
    function.attributes.add("noinline")
    if target.architecture in _WITH_LEVELS:
        core = "generic" if target.is_x86 else target.cpu.partition("+")[0]
        function.attributes.add(f'"tune-cpu"="{core}"')
        function.attributes.target = target


def needed_by(names: Collection[str], target: Target) -> Target:
    """The target without those extensions whose intrinsics are not among these names."""
    intrinsics = dict(_EXTENSIONS)
    if "avx512f" in target.features:
        intrinsics["avxvnni"] = ()  # It has the same instructions, but for narrower vectors.
    used = [
        feature
        for feature in target.features
        if feature not in intrinsics or any(name.startswith(intrinsics[feature]) for name in names)
    ]
    return replace(target, features=ARCHITECTURES[target.architecture].implied_by(used))


@dataclass(frozen=True)
class Unit:
    """A finished module."""

    text: str
    intrinsics: frozenset[str]
    is_main: bool = False

    @staticmethod
    def of(module: ir.Module) -> "Unit":
        """It empties the module's functions."""
        intrinsics = frozenset(name for name in module.globals if name.startswith("llvm."))
        # LLVM would find uses of its own for an extension, which the bundle does not ask for.
        features = cache(lambda own: _features(needed_by(intrinsics, own)))
        for function in module.functions:
            if own := getattr(function.attributes, "target", None):
                function.attributes.add(f'"target-features"="{features(own)}"')
        text = str(module)
        for function in module.functions:  # With no cycles, the instructions are freed at once.
            for block in function.blocks:
                block.instructions.clear()
        return Unit(text, intrinsics)


def _parse(units: Sequence[Unit], is_whole: bool) -> llvm.ModuleRef:
    """The units as one module, in a context of its own. A whole one has its main one last."""
    context = llvm.create_context()
    *others, main = (llvm.parse_assembly(unit.text, context) for unit in units)
    for other in others:
        main.link_in(other)
    for function in main.functions if is_whole else ():
        if function.visibility is llvm.Visibility.hidden:
            function.linkage = llvm.Linkage.internal
    main.verify()
    return main


def _new_passes() -> llvm.ModulePassManager:
    # Kernels are written as vector code already, and unrolled as far as pays, so a little tidying
    # is all that they need. The standard pipelines are slower, and their VectorCombine can abort.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_dead_arg_elimination_pass()
    return passes


class Job:
    """Units on their way to one object file. Jobs may `run` on several threads at once."""

    def __init__(self, units: Sequence[Unit], target: Target, is_whole: bool = True) -> None:
        """Unless it `is_whole`, other jobs' code calls its kernels."""
        intrinsics = frozenset[str]().union(*(unit.intrinsics for unit in units))
        self._machine, self._module = (
            _machine(needed_by(intrinsics, target)),
            _parse(units, is_whole),
        )
        self._passes = _new_passes()
        self._builder = llvm.create_pass_builder(self._machine, llvm.PipelineTuningOptions(1))
        self._error, self._buffer = ffi.OutputString(), None

    def optimized(self) -> llvm.ModuleRef:
        _unlocked().LLVMPY_RunNewModulePassManager(self._passes, self._module, self._builder)
        return self._module

    def assembly(self) -> str:
        return str(self._machine.emit_assembly(self.optimized()))

    def run(self) -> None:
        """It makes only two calls, as each ends in a wait for Python's own lock."""
        emit = _unlocked().LLVMPY_TargetMachineEmitToMemory
        self._buffer = emit(self._machine, self.optimized(), True, self._error)

    def result(self) -> bytes:
        """Once, after `run`."""
        if not self._buffer:
            raise RuntimeError(str(self._error))
        start, size = (
            ffi.lib.LLVMPY_GetBufferStart(self._buffer),
            ffi.lib.LLVMPY_GetBufferSize(self._buffer),
        )
        contents = ctypes.string_at(start, size)
        ffi.lib.LLVMPY_DisposeMemoryBuffer(self._buffer)
        return contents


def _unlocked() -> ctypes.CDLL:
    """llvmlite without its global lock. Calls that share no context or machine need none."""
    library: ctypes.CDLL = ffi.lib._lib
    return library


def emit_units(units: Sequence[Unit], target: Target) -> bytes:
    """One job, on this thread."""
    job = Job(units, target)
    job.run()
    return job.result()


def emit_object(module: ir.Module, target: Target) -> bytes:
    return emit_units([Unit.of(module)], target)
