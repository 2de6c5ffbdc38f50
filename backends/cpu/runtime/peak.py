"""The most float32 arithmetic that a core can do with a target's instructions, by experiment."""

import ctypes
from time import perf_counter

from glowpy.backends.cpu.codegen.emitter import I64, POINTER, VOID, Emitter, new_function
from glowpy.backends.cpu.codegen.toolchain import emit_object, new_module, use_features
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.backends.cpu.runtime.loading import LoadedObject
from glowpy.backends.cpu.targets.host import host_features, is_native
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph.types import FLOAT32
from glowpy.support.regions import new_region

# Each trial takes a few milliseconds, so that some of them escape every interruption.
_TRIPS, _TRIALS = 1 << 19, 30


def measure_peak(target: Target) -> float | None:
    """Operations per second, or None if this machine cannot run the target's code."""
    if not is_native(target.triple) or not host_features().issuperset(target.features):
        return None
    # As many independent sums as the registers hold beside two operands: latency then hides.
    sums = target.vector_registers - 2
    code = LoadedObject(_multiply_adds(target, sums), ["peak"])
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code.address("peak"))
    memory = new_region((sums + 2) * target.vector_bytes).view(FLOAT32)
    memory[:] = 0.5  # x = x / 2 + 1 / 2 settles at one, far from the slow subnormals.

    def trial() -> float:
        start = perf_counter()
        run(memory.ctypes.data, _TRIPS)
        return perf_counter() - start

    return 2 * sums * target.lanes(FLOAT32) * _TRIPS / min(trial() for _ in range(_TRIALS))


def _multiply_adds(target: Target, sums: int) -> bytes:
    """void peak(vectors, trips). Its numbers come from memory, so that LLVM can fold nothing."""
    module = new_module("peak", target)
    e = Emitter(new_function(module, "peak", VOID, POINTER, I64, exported=True), target)
    use_features(e.function, target)
    memory, trips = e.function.args
    type = Vector.constant(e, 0, FLOAT32, target.lanes(FLOAT32)).value.type
    offsets = [position * target.vector_bytes for position in range(sums + 2)]
    *starts, factor, addend = (Vector(e, e.read(type, memory, at), FLOAT32) for at in offsets)
    totals = list(map(Accumulator, starts))
    for _ in e.loop(0, e.integer(trips)):
        for total in totals:
            total.value = total.value.fma(factor, addend)
    for total, offset in zip(totals, offsets, strict=False):
        e.write(total.value.value, memory, offset)
    e.builder.ret_void()
    return emit_object(module, target)
