"""A bundle's exported functions: they check their arguments, and run the program."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence

from llvmlite import ir

from glowpy.backend import BuildOptions
from glowpy.backends.cpu.codegen.emitter import (
    I8,
    I32,
    I64,
    POINTER,
    Counter,
    Emitter,
    index_type,
    new_function,
)
from glowpy.backends.cpu.codegen.index import Index, equals, negated, raw
from glowpy.backends.cpu.codegen.toolchain import Unit, new_module
from glowpy.backends.cpu.program.cpuid import choose_arm_level, choose_level
from glowpy.backends.cpu.program.driver import Driver
from glowpy.backends.cpu.program.exports import Exports
from glowpy.backends.cpu.program.instrumenting import Callbacks
from glowpy.backends.cpu.program.regions import Regions, interface_tensors
from glowpy.backends.cpu.program.steps import KernelCall, Kernels
from glowpy.backends.cpu.program.symbol_table import config
from glowpy.backends.cpu.targets.target import Target
from glowpy.errors import Status
from glowpy.graph import Array
from glowpy.ir import Program
from glowpy.ir import weights as image
from glowpy.support.regions import ALIGNMENT

_OPTIONAL = "inputs", "outputs", "pool", "on_step"


def embed_weights(object_file: bytes, weights: Array) -> bytes:
    """Fill in the weights, of which the module holds only the header: LLVM would be slow."""
    header = weights[: image.HEADER_SIZE].tobytes()
    start = object_file.index(header)
    return b"".join([object_file[:start], weights.data, object_file[start + len(weights) :]])


class BundleWriter:
    """Writes all of a bundle's modules. The program was planned for `targets[0]`."""

    def __init__(
        self, program: Program, weights: Array, targets: Sequence[Target], options: BuildOptions
    ) -> None:
        self.program, self.weights, self.targets, self.options = program, weights, targets, options
        self.target = targets[0]
        self.module = new_module(options.name, self.target)
        self.exports = Exports(self.module, self.target)
        self.entries = program.entries or {options.entry_name: program}
        self.levels: dict[Target, list[KernelCall]] = {}
        """The calls of each level, under the target that they need."""

    def write(self, hand_over: Callable[[Unit], None]) -> None:
        options = self.options
        self._write_levels(Kernels(self.module, self.program, hand_over))
        self.embedded = self._define_embedded_weights() if options.embed_weights else None
        run = self._define_run()
        for number, entry in enumerate(self.entries):
            self._export(entry, run, number)
            self._export(f"{entry}_parallel", run, number, "pool")
            self._export(f"{entry}_with_addresses", run, number, "inputs", "outputs", "pool")
            if options.instrument:
                self._export(f"{entry}_instrumented", run, number, "pool", "on_step")
        self._define_verify()
        if options.bundle_api == "dynamic":
            self.exports.data(f"{options.name}_config", config(self.module, self.program))
        hand_over(self.exports.finished())

    def _export(self, name: str, run: ir.Function, entry: int, *more: str) -> None:
        """It takes the three regions, and then these of `run`'s other parameters."""
        e = self.exports.function(name, I32, *[POINTER] * (3 + len(more)))
        regions, given = e.function.args[:3], dict(zip(more, e.function.args[3:], strict=True))
        others = [given.get(parameter, POINTER(None)) for parameter in _OPTIONAL]
        e.builder.ret(e.builder.call(run, [I32(entry), *regions, *others]))

    def _define_embedded_weights(self) -> ir.Value:
        header = bytearray(self.weights[: image.HEADER_SIZE])
        rest = ir.ArrayType(I8, len(self.weights) - len(header))(None)
        value = ir.Constant.literal_struct([ir.ArrayType(I8, len(header))(header), rest])
        return self.exports.data(f"{self.options.name}_weights", value, ALIGNMENT)

    def _write_levels(self, kernels: Kernels) -> None:
        """A target that can run an earlier one's code gets none of its own."""
        for target in self.targets:
            if not any(set(level.features) <= set(target.features) for level in self.levels):
                calls, needed = kernels.calls(target, self.options.threads, not self.levels)
                self.levels[needed] = calls

    def _define_run(self) -> ir.Function:
        """status run(entry, constants, mutable, arena, ...), and then those in `_OPTIONAL`."""
        parameters = [POINTER] * (3 + len(_OPTIONAL))
        e = Emitter(new_function(self.module, "run", I32, I32, *parameters), self.target)
        entry, constants, mutable, arena, inputs, outputs, pool, on_step = e.function.args
        constants = self._or_embedded(e, constants)
        arena = mutable if self.options.share_arena else arena
        for region in (constants, mutable, arena):
            address = e.address(region)
            e.fail_when(equals(address, 0) | (address % ALIGNMENT > 0), Status.MISALIGNED)
        level, token = self._check_cpu(e, arena)
        self._require_fingerprint(e, constants)
        driver = Driver(e, self.program, [*self.levels.values()], level, self.options.instrument)
        regions = Regions(
            e, [constants, mutable, arena, inputs, outputs], interface_tensors(self.program)
        )
        around = Callbacks(e, self.program, regions).around if self.options.instrument_ir else None
        span = range(0)
        for number, program in enumerate(self.entries.values()):
            span = range(span.stop, span.stop + len(program.actions))
            for _ in e.when(len(self.entries) == 1 or equals(e.integer(entry), number)):
                driver.emit(regions, pool, on_step, span, around)
        if token is not None:
            e.write(token, arena)
        e.builder.ret(I32(Status.SUCCESS.value))
        return e.function

    def _check_cpu(self, e: Emitter, arena: ir.Value) -> tuple[Index, ir.Value | None]:
        """The level to run, and perhaps a token that a call should leave in the arena."""
        needs = [level.features for level in self.levels]
        if len(needs) > 1 and not self.target.is_x86:
            return choose_arm_level(e, needs), None
        if not self.target.is_x86 or not any(needs):
            return 0, None
        if len(needs) > 1 or self.options.share_arena:
            # It must work on the older CPUs too, even in an arena that a newer one has used.
            return choose_level(e, needs), None
        # A hypervisor takes microseconds over each cpuid, and a bundle has no globals in which to
        # remember the answer. A token says that this code has run, in an arena at this address.
        key = zlib.crc32(str(needs).encode()) << 31 | 0x676C6F77
        token = e.builder.xor(raw(e.address(arena) + e.address(e.function)), I64(key))
        for _ in e.unless(equals(e.integer(e.read(I64, arena)), e.integer(token))):
            choose_level(e, needs)
        return 0, token

    def _define_verify(self) -> None:
        name = f"{self.options.name}_verify"
        e = self.exports.function(name, I32, POINTER, index_type(self.target))
        builder, (given, size) = e.builder, e.function.args
        weights = self._or_embedded(e, given)
        is_whole = e.is_given(weights) & equals(e.integer(size), len(self.weights))
        e.fail_when(negated(is_whole), Status.WRONG_WEIGHTS)

        def word(offset: Index) -> ir.Value:
            return builder.load(e.offset(weights, offset), align=1, typ=I64)

        header = self.weights[: image.HEADER_SIZE].view("<i8").tolist()
        for position, expected in enumerate(header):
            matches = equals(e.integer(word(8 * position)), expected)
            e.fail_when(negated(matches), Status.WRONG_WEIGHTS)
        total = Counter(e, 0)
        for index in e.loop(0, (len(self.weights) - image.HEADER_SIZE) // 8):
            keyed = e.integer(word(image.HEADER_SIZE + 8 * index)) + index * image.CHECKSUM_STEP
            mixed = builder.mul(raw(keyed), I64(image.CHECKSUM_MULTIPLIER))
            total.value += e.integer(builder.xor(mixed, builder.lshr(mixed, I64(32))))
        e.fail_when(
            negated(equals(total.value, image.fingerprint(self.weights))), Status.WRONG_WEIGHTS
        )
        builder.ret(I32(Status.SUCCESS.value))

    def _require_fingerprint(self, e: Emitter, constants: ir.Value) -> None:
        found = e.integer(e.read(I64, constants, image.FINGERPRINT_OFFSET))
        e.fail_when(negated(equals(found, image.fingerprint(self.weights))), Status.WRONG_WEIGHTS)

    def _or_embedded(self, e: Emitter, weights: ir.Value) -> ir.Value:
        if self.embedded is None:
            return weights
        return e.builder.select(raw(e.is_given(weights)), weights, self.embedded)
