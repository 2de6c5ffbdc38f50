"""The CPU backend: kernels generated for each step's shapes, through LLVM, into one object."""

from collections.abc import Sequence
from dataclasses import replace

from glowpy.backend import Backend, BuildOptions, Code, Engine, Level, Packaging
from glowpy.backends.cpu.codegen import toolchain
from glowpy.backends.cpu.codegen.dots import activation_type
from glowpy.backends.cpu.codegen.objects import build_object
from glowpy.backends.cpu.kernels.packed import panel_columns
from glowpy.backends.cpu.passes.rules import rules_for
from glowpy.backends.cpu.passes.selection import ROUTINES, select_kernels
from glowpy.backends.cpu.program.driver import heeds_stop
from glowpy.backends.cpu.program.entry import BundleWriter, embed_weights
from glowpy.backends.cpu.program.instrumenting import step_info
from glowpy.backends.cpu.runtime import peak
from glowpy.backends.cpu.runtime.engine import NativeEngine
from glowpy.backends.cpu.targets.names import best_first, cpu_names, resolve_target
from glowpy.errors import UsageError
from glowpy.graph import Array, Function
from glowpy.graph.types import FLOAT32
from glowpy.ir import Program
from glowpy.ops.layers.blocks import PackedProduct
from glowpy.passes import FusionRules, Rule
from glowpy.spelling import spelled

# A program's code must reach all its data within 2 GiB, and needs some of that for itself.
_MOST_EMBEDDED_BYTES = 2_000_000_000


class CpuBackend(Backend):
    has_glow_api = has_entries = fuses_conversions = True
    routines = ROUTINES
    fusion = FusionRules((*FusionRules.anchors, PackedProduct))
    packaging = Packaging(portable_cpus={"avx2": "x86-64-v2", "avx512f": "x86-64-v3"})

    def __init__(self, options: BuildOptions) -> None:
        super().__init__(options)
        names = cpu_names(options.cpu)
        self.targets = best_first([resolve_target(options.target, name) for name in names])
        can_pair = self.targets[0].has_spare_adders and len(self.targets) == 1
        self.target = replace(self.targets[0], has_spare_adders=can_pair)
        """The one for which the program is planned. Paired products cannot be retargeted."""
        self.activation_codes = activation_type(self.target)
        self.has_floats = self.target.has_arithmetic(FLOAT32)
        self.block_columns = panel_columns(self.target)

    def rules(self, function: Function) -> Sequence[Rule]:
        return rules_for(function, self.target, self.options)

    def select(self, function: Function) -> Function:
        return select_kernels(function, self.target, self.options)

    def build(self, program: Program, weights: Array) -> Engine:
        if self.options.embed_weights and len(weights) > _MOST_EMBEDDED_BYTES:
            raise UsageError(
                f"the weights take {len(weights):,} bytes, and an object file holds at most "
                f"{_MOST_EMBEDDED_BYTES:,}; leave out {spelled('embed_weights')}"
            )
        writer = BundleWriter(program, weights, self.targets, self.options)
        contents = build_object(writer.write, self.target)
        if self.options.embed_weights:
            contents = embed_weights(contents, weights)
        info = step_info(program) if self.options.instrument_ir else ""
        cpu = ",".join(given.cpu for given in reversed(self.targets))
        needs = list(writer.levels)
        common = tuple(name for name in needs[0].features if all(name in n.features for n in needs))
        levels = tuple(Level(n.cpu, n.features) for n in needs) if len(needs) > 1 else ()
        can_stop = any(heeds_stop(action, self.target) for action in program.actions)
        code = Code({".o": contents}, self.target.triple, cpu, common, info, levels)
        return self.load(
            replace(code, takes_addresses=True, aliases=writer.exports.aliases, can_stop=can_stop)
        )

    def load(self, code: Code) -> Engine:
        return NativeEngine(code, self.options)

    def measure_peak(self) -> float | None:
        return next(filter(None, map(peak.measure_peak, self.targets)), None)

    def listing(self, program: Program, weights: Array, stage: str) -> str:
        if stage not in ("llvm", "asm"):
            return super().listing(program, weights, stage)
        units: list[toolchain.Unit] = []
        BundleWriter(program, weights, self.targets, self.options).write(units.append)
        job = toolchain.Job(units, self.target)
        return str(job.optimized()) if stage == "llvm" else job.assembly()
