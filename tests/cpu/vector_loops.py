"""Functions of vectors, compiled into plain loops over arrays, apart from any kernel."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

from glowpy.backends.cpu.codegen import toolchain
from glowpy.backends.cpu.codegen.emitter import I32, I64, POINTER, Emitter, Span, new_function
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.runtime.loading import LoadedObject
from glowpy.backends.cpu.targets.host import host_features
from glowpy.backends.cpu.targets.names import resolve_target
from glowpy.errors import RunError, Status

HOST = resolve_target()
SSE2, SSE4, AVX2, AVX512 = (
    resolve_target("x86_64-linux-gnu", f"x86-64{level}") for level in ("", "-v2", "-v3", "-v4")
)
AARCH64 = resolve_target("aarch64-linux-gnu")
RUNNABLE_TARGETS = [
    *(
        resolve_target(cpu=target.cpu)
        for target in (SSE2, AVX2)
        if HOST.is_x86 and host_features() > set(target.features)
    ),
    HOST,
]
MOST_LANES = 16


def for_each(targets):
    return pytest.mark.parametrize("target", targets, ids=lambda target: target.cpu)


@dataclass(frozen=True)
class Loop:
    function: Callable
    operand_types: tuple
    result_type: np.dtype
    lanes: int

    def emit(self, module, name, target):
        pointers = [POINTER] * (1 + len(self.operand_types))
        function = new_function(module, name, I32, I64, *pointers, exported=True)
        toolchain.use_features(function, target)
        e, span = Emitter(function, target), Span.whole(self.lanes)
        count, *addresses = function.args
        dtypes = self.result_type, *self.operand_types
        result, *operands = (Pointer(e, *pair) for pair in zip(addresses, dtypes, strict=True))
        for i in e.loop(0, e.integer(count), self.lanes):
            (result + i).store(self.function(*((x + i).load(span) for x in operands)), span)
        e.builder.ret(I32(0))


def assembly_of(module, target):
    return toolchain.Job([toolchain.Unit.of(module)], target).assembly()


def module_of(loops, target):
    module = toolchain.new_module("loops", target)
    for number, loop in enumerate(loops):
        loop.emit(module, f"loop{number}", target)
    return module


def object_of(loops, target):
    return toolchain.emit_object(module_of(loops, target), target)


def compile_loops(loops, target):
    """For each loop, a function of one-dimensional arrays. None of them may call a library."""
    contents = object_of(loops, target)
    assert not contents.startswith(b"\x7fELF") or undefined_symbols(contents) == []
    names = [f"loop{number}" for number in range(len(loops))]
    loaded = LoadedObject(contents, names)

    def runner(loop, name):
        def run(*operands):
            size = len(operands[0])
            padded = [np.pad(x, (0, -size % MOST_LANES), "edge") for x in operands]
            result = np.empty(len(padded[0]), loop.result_type)
            pointers = [ctypes.c_void_p(x.ctypes.data) for x in (result, *padded)]
            entry = ctypes.CFUNCTYPE(ctypes.c_int32)(loaded.address(name))
            if status := entry(ctypes.c_int64(len(result)), *pointers):
                raise RunError(Status(status))
            return result[:size]

        return run

    return list(map(runner, loops, names))


def undefined_symbols(elf):
    start, entry_size, count = struct.unpack_from("<Q10xHH", elf, 0x28)
    sections = [struct.unpack_from("<4xI16xQQI", elf, start + entry_size * i) for i in range(count)]
    symbol_table = 2
    _, offset, size, link = next(section for section in sections if section[0] == symbol_table)
    names = elf[sections[link][1] :]
    symbols = struct.iter_unpack("<I2xH16x", elf[offset : offset + size])
    return [names[name:].split(b"\0")[0] for name, section in symbols if name and not section]


def ulps(actual, exact):
    """The errors in units of the last place; infinite for a wrong NaN, infinity or sign of zero."""
    with np.errstate(all="ignore"):
        nearest = exact.astype(actual.dtype)
        limits = ml_dtypes.finfo(actual.dtype)
        exponent = np.where(exact == 0, limits.minexp, np.frexp(exact)[1] - 1)
        last_place = np.maximum(exponent, limits.minexp) - limits.nmant
        errors = np.ldexp(abs(actual.astype(exact.dtype) - exact), -last_place)
        errors = np.where(np.isfinite(errors) & np.isfinite(nearest), errors, np.inf)
        errors = np.where(np.isinf(nearest) & (actual == nearest), 0, errors)
        errors = np.where(np.signbit(actual) == np.signbit(nearest), errors, np.inf)
        return np.where(np.isnan(actual) & np.isnan(exact), 0, errors)
