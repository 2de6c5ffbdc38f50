"""A frame of many pages, for which Windows needs a probe."""

from types import SimpleNamespace

import numpy as np
from llvmlite import ir

from glowpy.backends.cpu.codegen import toolchain
from glowpy.backends.cpu.codegen.emitter import I32, POINTER, Emitter, new_function
from glowpy.backends.cpu.targets.names import resolve_target
from tests.targets.machines import Engine, on_each

WORDS = 20_000


@on_each(["windows", "mingw", "windows-arm"])
def test_a_large_frame_needs_no_library(machine):
    target = resolve_target(machine.triple)
    module = toolchain.new_module("frames", target)
    verify = Emitter(new_function(module, "model_verify", I32, exported=True), target)
    verify.builder.ret(I32(0))
    e = Emitter(new_function(module, "model_parallel", I32, *[POINTER] * 3, exported=True), target)
    _, given, reversed = e.function.args
    frame = e.stack(ir.ArrayType(I32, WORDS))
    for i in e.loop(0, WORDS):
        e.write(e.read(I32, given, 4 * i), frame, 4 * i)
    for i in e.loop(0, WORDS):
        e.write(e.read(I32, frame, 4 * i), reversed, 4 * (WORDS - 1 - i))
    e.builder.ret(I32(0))
    units = [toolchain.Unit.of(module)]
    assert "chkstk" in toolchain.Job(units, target).assembly().partition("model_parallel:")[2]

    code = SimpleNamespace(files={".o": toolchain.emit_units(units, target)})
    numbers, result = np.arange(WORDS, dtype=np.int32), np.zeros(WORDS, np.int32)
    Engine(machine, code).run(
        np.zeros(64, np.uint8), numbers.view(np.uint8), result.view(np.uint8), 1
    )
    np.testing.assert_array_equal(result, np.arange(WORDS)[::-1])
