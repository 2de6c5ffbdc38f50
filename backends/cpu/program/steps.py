"""A program's steps as code: a module for each distinct kernel, named by a hash of its text."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from llvmlite import ir

from glowpy.backends.cpu.codegen.formats import bits_type
from glowpy.backends.cpu.codegen.toolchain import Unit, needed_by, new_module
from glowpy.backends.cpu.kernels.base import CpuKernel
from glowpy.backends.cpu.kernels.function import KernelEmitter, Operand
from glowpy.backends.cpu.passes.selection import copy_kernel
from glowpy.backends.cpu.program.regions import Side, Tensor, interface_tensors
from glowpy.backends.cpu.targets.target import Target
from glowpy.errors import UnsupportedError
from glowpy.graph import Dim
from glowpy.ir import Buffer, Call, Program, Region, Step, View
from glowpy.spelling import spelled


@dataclass(frozen=True)
class Address:
    """How a call finds an operand: at an offset from the table, plus `extra` bytes."""

    base: Region | Side
    extra: Dim = 0


@dataclass(frozen=True)
class Callee:
    """All that the code of a call depends on. Steps that differ only in offsets share one."""

    function: ir.Function
    operands: tuple[Address, ...]
    worker_bytes: int
    is_shared: bool
    shares: tuple[Dim, int] | None


@dataclass(frozen=True)
class KernelCall:
    step: Step
    callee: Callee
    workers: int
    offsets: list[int]
    """Of the scratch memory, and then of each operand. A `Tensor`'s two numbers follow its own."""


class Kernels:
    """Writes kernels' modules, hands each over once, and declares them in the main module."""

    def __init__(
        self, main: ir.Module, program: Program, hand_over: Callable[[Unit], None]
    ) -> None:
        self._main, self._program, self._hand_over = main, program, hand_over
        self._tensors = interface_tensors(program)

    def calls(
        self, target: Target, threads: int, is_planned: bool = True
    ) -> tuple[list[KernelCall], Target]:
        """A call for each phase of each step, and the part of the target that they need.

        `is_planned` says whether the program's kernels were chosen for this target.
        """
        _check_size(self._program, target)
        functions: dict[Hashable, ir.Function] = {}
        calls, intrinsics = [], set[str]()
        for step in self._program.steps:
            kernel, views = _kernel_and_views(step, target, threads)
            kernel = kernel if is_planned else kernel.retargeted(target)
            operands = tuple((view.dtype, replace(view.layout, offset=0)) for view in views)
            words, addresses = zip(*(_address(view, self._tensors) for view in views), strict=True)
            scratch = step.scratch.offset if isinstance(step, Call) and step.scratch else 0
            is_shared = kernel.workers > 1
            for phase in kernel.phases:
                key = phase.identity, operands, is_shared
                if (function := functions.get(key)) is None:
                    function = functions[key] = self._write(phase, operands, target, intrinsics)
                callee = Callee(function, addresses, kernel.worker_bytes, is_shared, phase.shares)
                calls.append(KernelCall(step, callee, phase.workers, [scratch, *chain(*words)]))
        return calls, needed_by(intrinsics, target)

    def _write(
        self, kernel: CpuKernel, operands: Sequence[Operand], target: Target, intrinsics: set[str]
    ) -> ir.Function:
        kind, module = type(kernel).__name__.lower(), new_module("", target, is_main=False)
        sizes = self._program.dimensions
        emitter = KernelEmitter(module, target, kind, operands, sizes, is_shared=kernel.workers > 1)
        kernel.emit(emitter)
        emitter.succeed()
        emitter.function.linkage = "hidden"
        unit = Unit.of(module)
        intrinsics |= unit.intrinsics
        stem = f"{kind}.{hashlib.sha256(unit.text.encode()).hexdigest()[:16]}"
        name = emitter.function.name.replace(kind, stem, 1)
        if name not in self._main.globals:
            # Its outlined parts take the name too, so that a profiler shows whose they are.
            self._hand_over(replace(unit, text=unit.text.replace(f'@"{kind}.', f'@"{stem}.')))
            ir.Function(self._main, emitter.function.ftype, name).linkage = "hidden"
        return self._main.globals[name]


def _check_size(program: Program, target: Target) -> None:
    if (size := sum(program.region_sizes.values())) >= 2 ** (8 * target.pointer_bytes - 1):
        raise UnsupportedError(
            f"the model needs {size / 2**30:.1f} GiB, and {target.triple} can index less than 2: "
            f"lower the bounds of its dimensions, or choose a 64-bit {spelled('target')}"
        )


def _kernel_and_views(step: Step, target: Target, threads: int) -> tuple[CpuKernel, list[View]]:
    if isinstance(step, Call):
        assert isinstance(step.kernel, CpuKernel)
        return step.kernel, list(step.views)
    output, source = (replace(view, dtype=bits_type(view.dtype)) for view in step.views)
    return copy_kernel(output, source, target, threads), [output, source]


def _address(view: View, tensors: Mapping[Buffer, Tensor]) -> tuple[list[int], Address]:
    fixed, elements = view.start
    extra = elements * view.dtype.itemsize
    if tensor := tensors.get(view.buffer):
        return [fixed, tensor.position, view.buffer.offset], Address(tensor.side, extra)
    return [fixed], Address(view.buffer.region, extra)
