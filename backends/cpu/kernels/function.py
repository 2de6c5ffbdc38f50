"""The function that a kernel is emitted into.

    status kernel(mutable, worker, workers, scratch, output, inputs..., indices...)

A call does share number `worker` of the work, out of `workers` equal shares. The mutable region is
there for its dimensions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from llvmlite import ir

from glowpy.backends.cpu.codegen.dimensions import Dimensions
from glowpy.backends.cpu.codegen.elementwise import Expression
from glowpy.backends.cpu.codegen.emitter import (
    I8,
    I32,
    POINTER,
    Emitter,
    Span,
    constant_global,
    index_type,
    new_function,
)
from glowpy.backends.cpu.codegen.formats import rounded
from glowpy.backends.cpu.codegen.index import Index, Int, greatest, least, unravel
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.toolchain import use_features
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.backends.cpu.kernels.tensor import Tensor
from glowpy.backends.cpu.targets.target import Target
from glowpy.errors import Status
from glowpy.graph import DType, Placeholder, Symbol, Value, dims
from glowpy.graph.types import BYTES
from glowpy.ir import Buffer
from glowpy.ops.views import Layout
from glowpy.passes import Fused

Operand = tuple[DType, Layout]


class KernelEmitter(Emitter):
    def __init__(
        self,
        module: ir.Module,
        target: Target,
        name: str,
        operands: Sequence[Operand],
        slots: Mapping[Symbol, Buffer],
        local_symbols: Sequence[Symbol] = (),
        index_count: int = 0,
        is_shared: bool = False,
    ) -> None:
        """The first indices are the values of `local_symbols`, which have no slot.

        Unless it `is_shared` between threads, a call does all of the work.
        """
        index = index_type(target)
        parameters = [POINTER] * len(operands) + [index] * (len(local_symbols) + index_count)
        unique = f"{name}.{len(module.globals)}"
        function = new_function(module, unique, I32, POINTER, index, index, POINTER, *parameters)
        use_features(function, target)
        super().__init__(function, target)
        self._name, self._slots = name, slots
        self._mutable, worker, worker_count, scratch, *rest = function.args
        self.worker: Index = self.integer(worker) if is_shared else 0
        self._worker_count: Index = self.integer(worker_count) if is_shared else 1
        self.scratch = Pointer(self, scratch, np.dtype(np.uint8))
        indices = [self.integer(argument) for argument in rest[len(operands) :]]
        self._local_sizes: dict[Symbol, Index] = dict(zip(local_symbols, indices, strict=False))
        self._indices = indices[len(local_symbols) :]
        self.dim = Dimensions(self, self._mutable, slots, self._local_sizes)
        self.tensors = [
            Tensor(Pointer(self, address, dtype), layout, self.dim)
            for address, (dtype, layout) in zip(rest, operands, strict=False)
        ]
        self.output, *self.inputs = self.tensors

    def succeed(self) -> None:
        self.builder.ret(I32(Status.SUCCESS.value))

    def outline(
        self,
        emit: Callable[..., None],
        *indices: Index,
        tensors: Sequence[Tensor] | None = None,
        scratch: Pointer | None = None,
        sizes: Mapping[Symbol, Index] | None = None,
        is_shared: bool = False,
    ) -> None:
        """Call `emit(emitter, *indices)` as a function of its own, for all of its work or a share.

        It has this kernel's operands and scratch memory, unless it is given others.
        """
        tensors, sizes = tensors or self.tensors, {**self._local_sizes, **(sizes or {})}
        passed = [index for index in indices if isinstance(index, Int)]
        operands = [(tensor.pointer.dtype, tensor.layout) for tensor in tensors]
        parameters = operands, self._slots, list(sizes), len(passed)
        inner = KernelEmitter(self.module, self.target, self._name, *parameters, is_shared)
        received = iter(inner._indices)
        emit(inner, *(next(received) if isinstance(index, Int) else index for index in indices))
        inner.succeed()
        pointers = [scratch or self.scratch, *(tensor.pointer for tensor in tensors)]
        arguments = [*(p.address for p in pointers), *sizes.values(), *passed]
        share = (self.worker, self._worker_count) if is_shared else (0, 1)
        self.return_failure(self.invoke(inner.function, self._mutable, *share, *arguments))

    def share(self, shape: Sequence[Index]) -> Iterator[list[Index]]:
        """Loop over this worker's share of a grid of work. Its last axis runs fastest."""
        long_axes = [axis for axis, size in enumerate(shape) if size != 1]
        if self._worker_count == 1:
            yield from self.loops([(0, size) for size in shape])
            return
        rank = max(long_axes, default=-1) + 1
        for leading, first, last in self.share_in_runs([1, *shape[:rank]]):
            for at in self.loop(first, last):
                yield [*leading, at, *[0] * (len(shape) - rank)][1:]

    def share_in_runs(self, shape: Sequence[Index]) -> Iterator[tuple[list[Index], Index, Index]]:
        """The same share, as the other coordinates and a range of the last axis."""
        start, stop = self._share_of(shape)
        length = greatest(shape[-1], 1)
        for run in self.loop(start // length, (stop + length - 1) // length):
            first, last = greatest(start - run * length, 0), least(stop - run * length, length)
            for _ in self.when(first < last):
                yield unravel(run, shape[:-1]), first, last

    def _share_of(self, shape: Sequence[Index]) -> tuple[Index, Index]:
        total: Index = math.prod(shape, start=1)
        worker, count = self.worker, self._worker_count
        # This is total * worker // count, whose product might not fit in a 32-bit target's index.
        each, rest = total // count, total % count
        return each * worker + rest * worker // count, each * (worker + 1) + rest * (
            worker + 1
        ) // count

    def operand_of(self, group: Fused, placeholder: Value) -> Tensor:
        assert isinstance(placeholder, Placeholder)
        return self.inputs[group.body.inputs.index(placeholder)]

    def expression(
        self,
        group: Fused,
        span: Span,
        load: Callable[[Value], Vector],
        known: Mapping[Value, Vector],
    ) -> Expression:
        """The group's element-wise work. If it reads bytes, it rounds alike on every CPU."""
        if self.target.may_fuse and any(x.dtype in BYTES for x in group.body.inputs):
            self.target = replace(self.target, may_fuse=False)
        return Expression(self, span, load, known)

    def finish(
        self, group: Fused, total: Vector, span: Span, locate: Callable[[Tensor], Pointer]
    ) -> None:
        """Apply the epilogue to a span along the last axis of the anchor's result, and store."""

        def load(placeholder: Value) -> Vector:
            tensor = self.operand_of(group, placeholder)
            return locate(tensor).load(span, tensor.strides[-1])

        anchor = group.anchor
        assert anchor is not None
        known = {anchor.result: rounded(total, anchor.result.dtype)}
        result = self.expression(group, span, load, known)[group.body.results[0]]
        locate(self.output).store(result, span, self.output.strides[-1])

    def padding(self, like: Tensor, fill: int = 0) -> Pointer:
        """A row of `fill` as long as the tensor's last axis."""
        row = np.full(dims.upper_bound(like.layout.shape[-1]), fill, like.pointer.dtype).tobytes()
        contents = ir.ArrayType(I8, len(row))(bytearray(row) if fill else None)
        name = f"padding{len(row)}.{row[: like.pointer.dtype.itemsize].hex() if fill else 0}"
        return Pointer(self, constant_global(self.module, name, contents), like.pointer.dtype)
