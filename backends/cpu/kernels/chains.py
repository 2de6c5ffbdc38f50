"""Kernels that run in turn on a few rows at a time, so that what they pass on stays in cache.

Attention is such a chain (a product, a row program and a product), however it was spelled, and so
needs no buffer for all of its scores. A normalisation ahead of a pointwise convolution is another.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TypeAlias

from glowpy.backends.cpu.codegen.index import Index, ceil_divide, choose, equals, remaining
from glowpy.backends.cpu.codegen.memory import CACHE_LINE, Pointer
from glowpy.backends.cpu.kernels.base import CpuKernel
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.masks import count_visible, is_masked_attention
from glowpy.backends.cpu.kernels.products import Gemm
from glowpy.backends.cpu.kernels.streaming import Streamed
from glowpy.backends.cpu.kernels.tensor import Tensor
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Dim, Shape, Symbol, TensorType, dims
from glowpy.ops.axes import replaced
from glowpy.ops.views import Layout
from glowpy.support.regions import aligned

# With so many, an odd one hardly matters.
_PIECES_PER_WORKER = 8

_Cut: TypeAlias = Callable[[Shape, Dim], Shape]
"""The shape of the part of a tensor that has so many rows."""


@dataclass(frozen=True)
class Stage:
    kernel: CpuKernel
    operands: tuple[int | TensorType, ...]
    """Each a position among the chain's operands, or the last stage's result as this type."""

    @property
    def result(self) -> TensorType:
        return self.kernel.group.body.results[0].type

    @property
    def reads_last_result_first(self) -> bool:
        """Whether that is its first operand, and no other."""
        first, *others = (isinstance(x, TensorType) for x in self.operands)
        return first and not any(others)


@dataclass(frozen=True)
class Chain(CpuKernel):
    stages: tuple[Stage, ...]
    axis: int
    """Counted from the end. A piece is some rows of this axis, and one of each axis before it."""
    rows: int
    heads: int = 1
    """Along the axis before that one, so many share a right operand and are in one piece."""
    phase: int = 0

    @property
    def identity(self) -> Hashable:
        stages = tuple((stage.kernel.identity, stage.operands) for stage in self.stages)
        phase = (self.phase, self.workers) if self._has_phases else None
        return stages, self.axis, self.rows, self.heads, phase

    @property
    def most_workers(self) -> int:
        if self._may_be_one_query:
            return dims.UNBOUNDED
        extent = self.stages[-1].result.shape[self.axis]
        return self._outer_pieces * dims.upper_bound(dims.ceildiv(extent, self.rows))

    @property
    def worker_bytes(self) -> int:
        own = max(stage.kernel.worker_bytes for stage in self.stages)
        return own + self._offsets(self._piece)[-1]

    @property
    def scratch_bytes(self) -> int:
        """What the phases pass on follows the workers' own."""
        return super().scratch_bytes + self._offsets(self._one_query)[-1] * self._has_phases

    @property
    def phases(self) -> Sequence[CpuKernel]:
        if not self._has_phases:
            return [self]
        return [replace(self, phase=phase) for phase in range(len(self.stages))]

    @property
    def _rows_symbol(self) -> Symbol:
        return Symbol("rows of a piece", 1, self.rows)

    @property
    def _outer_pieces(self) -> int:
        outer = dims.product(self.stages[-1].result.shape[: self.axis])
        return dims.upper_bound(outer) // self.heads

    @property
    def _may_be_one_query(self) -> bool:
        first = self.stages[0]
        may_be_one = dims.lower_bound(first.result.shape[self.axis]) <= 1
        return may_be_one and isinstance(first.kernel, Streamed)

    @property
    def _has_phases(self) -> bool:
        """Whether one query would leave threads idle. They then share each stage in turn."""
        pieces = self._outer_pieces
        is_uneven = pieces % self.workers != 0 and pieces < _PIECES_PER_WORKER * self.workers
        return is_uneven and self._may_be_one_query

    def can_read(self, position: int, layout: Layout) -> bool:
        return all(
            stage.kernel.can_read(stage.operands.index(position), layout)
            for stage in self.stages
            if position in stage.operands
        )

    def can_write(self, layout: Layout) -> bool:
        return self.stages[-1].kernel.can_write(layout)

    def can_overwrite(self, position: int) -> bool:
        last = self.stages[-1]
        return position in last.operands and last.kernel.can_overwrite(
            last.operands.index(position)
        )

    def retargeted(self, target: Target) -> Chain:
        stages = (replace(stage, kernel=stage.kernel.retargeted(target)) for stage in self.stages)
        return replace(self, stages=tuple(stages))

    def emit(self, k: KernelEmitter) -> None:
        is_one_query = self._has_phases and equals(k.dim(k.output.layout.shape[self.axis]), 1)
        for _ in k.when(is_one_query):
            passed = k.scratch + (self.workers - k.worker) * self.worker_bytes
            self._run(k, self._tensors(k, self._one_query, passed, 0, 0, 1), 1, self.phase)
        for _ in k.unless(self.phase > 0 or is_one_query):
            self._emit_pieces(k)

    def _emit_pieces(self, k: KernelEmitter) -> None:
        shape = k.output.layout.shape
        extent = k.dim(shape[self.axis])
        pieces = ceil_divide(extent, self.rows)
        for outer, turn in k.share([k.dim(dims.product(shape[: self.axis])) // self.heads, pieces]):
            if any(map(self._masked_scores, range(len(self.stages)))) and pieces != 1:
                # Later queries see more keys, so each thread takes from both ends.
                turn = choose(equals(turn % 2, 0), turn // 2, pieces - 1 - turn // 2)
            first = turn * self.rows
            count = remaining(extent, first, self.rows) if pieces != 1 else extent
            rows = count if isinstance(count, int) else self._rows_symbol.dim
            stages = self._tensors(k, self._piece, k.scratch, outer * self.heads, first, rows)
            self._run(k, stages, count)

    def _run(
        self,
        k: KernelEmitter,
        stages: list[list[Tensor]],
        count: Index,
        only: int | None = None,
    ) -> None:
        """All the stages, or this thread's share of one."""
        sizes, scratch = {self._rows_symbol: count}, k.scratch + self._offsets(self._piece)[-1]
        for at, stage in enumerate(self.stages):
            if scores := self._masked_scores(at):
                keys = Symbol("visible keys", 0, dims.upper_bound(stage.result.shape[-1]))
                sizes[keys] = count_visible(scores, k, stages[at][1:], count)
                _keep_keys(stages[at : at + 3], keys.dim)
            if only in (None, at):
                k.outline(
                    stage.kernel.emit,
                    tensors=stages[at],
                    scratch=scratch,
                    sizes=sizes,
                    is_shared=only is not None,
                )

    def _masked_scores(self, at: int) -> Gemm | None:
        """This stage's kernel, if it starts an attention that has a mask."""
        kernels = [stage.kernel for stage in self.stages[at : at + 3]]
        if self.axis != -2 or len(kernels) < 3 or not isinstance(kernels[0], Gemm):
            return None
        is_first = all(stage.reads_last_result_first for stage in self.stages[at + 1 : at + 3])
        return kernels[0] if is_first and is_masked_attention(*kernels) else None

    def _tensors(
        self, k: KernelEmitter, part: _Cut, passed: Pointer, outer: Index, first: Index, rows: Dim
    ) -> list[list[Tensor]]:
        """The output and the operands of each stage, cut down to one part."""
        offsets = self._offsets(part)

        def in_scratch(type: TensorType, producer: int) -> Tensor:
            pointer = (passed + offsets[producer]).view(type.dtype)
            lines = Layout.dense(self._in_whole_lines(type, part).shape)
            return Tensor(pointer, replace(lines, shape=part(type.shape, rows)), k.dim)

        def cut(tensor: Tensor, shape: Shape) -> Tensor:
            axis = len(shape) + self.axis
            start = tensor.offset(outer, range(axis), shape) + first * tensor.strides[axis]
            layout = replace(tensor.layout, shape=part(tensor.layout.shape, rows))
            return Tensor(tensor.pointer + start, layout, k.dim)

        def panels(tensor: Tensor, shape: Shape) -> Tensor:
            """They have the result's batch axes, if any, but no rows."""
            axis = len(shape) + self.axis
            if len(tensor.shape) - 3 < axis or part == self._one_query:
                return tensor
            layout = replace(tensor.layout, shape=(1,) * axis + tensor.layout.shape[axis:])
            return Tensor(tensor.pointer + tensor.offset(outer, range(axis), shape), layout, k.dim)

        def tensors_of(position: int, stage: Stage) -> Iterator[Tensor]:
            shape, is_last = stage.result.shape, position == len(self.stages) - 1
            yield cut(k.output, shape) if is_last else in_scratch(stage.result, position)
            for index, operand in enumerate(stage.operands):
                if isinstance(operand, TensorType):
                    yield in_scratch(operand, position - 1)
                elif index == 1 and isinstance(stage.kernel, Gemm):
                    yield panels(k.inputs[operand], shape)
                else:
                    yield cut(k.inputs[operand], shape)

        return [list(tensors_of(*each)) for each in enumerate(self.stages)]

    def _piece(self, shape: Shape, rows: Dim) -> Shape:
        outer = (1,) * (len(shape) + self.axis)
        return (*outer[1:], *(self.heads,)[: len(outer)], rows, *shape[self.axis :][1:])

    def _one_query(self, shape: Shape, rows: Dim) -> Shape:
        return replaced(shape, len(shape) + self.axis, 1)

    def _in_whole_lines(self, type: TensorType, part: _Cut) -> TensorType:
        """A part as scratch memory holds it: no vector of a long row straddles cache lines."""
        extent = dims.upper_bound(type.shape[self.axis])
        *leading, last = part(type.shape, min(self.rows, extent))
        line = CACHE_LINE // type.dtype.itemsize if dims.upper_bound(last) > CACHE_LINE else 1
        return type.with_shape((*leading, dims.ceildiv(last, line) * line))

    def _offsets(self, part: _Cut) -> Sequence[int]:
        """In scratch memory, of each result but the last, and then of what follows them."""
        parts = (self._in_whole_lines(stage.result, part) for stage in self.stages[:-1])
        return list(accumulate((aligned(each.max_bytes) for each in parts), initial=0))

    def __str__(self) -> str:
        return " | ".join(str(stage.kernel) for stage in self.stages)


def _keep_keys(attention: list[list[Tensor]], keys: Dim) -> None:
    """Shorten the scores and chances, wherever they appear, and the panels of the values."""
    scores, softmax, mixing = attention
    places = [(scores, 0, -1), (softmax, 0, -1), (softmax, 1, -1), (mixing, 1, -1), (mixing, 2, -2)]
    for tensors, position, axis in places:
        layout = tensors[position].layout
        shape = replaced(layout.shape, len(layout.shape) + axis, keys)
        tensors[position] = replace(tensors[position], layout=replace(layout, shape=shape))
