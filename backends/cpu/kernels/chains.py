"""Kernels that run in turn on a few rows at a time, so that what they pass on stays in cache.

Attention is such a chain (a product, a row program and a product), however it was spelled, and so
needs no buffer for all of its scores. A normalisation ahead of a pointwise convolution is another.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from glowpy.backends.cpu.codegen.index import Index, ceil_divide, remaining
from glowpy.backends.cpu.codegen.memory import CACHE_LINE
from glowpy.backends.cpu.kernels.base import CpuKernel
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.masks import count_visible, is_masked_attention
from glowpy.backends.cpu.kernels.products import Gemm
from glowpy.backends.cpu.kernels.tensor import Tensor
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Dim, Shape, Symbol, TensorType, dims
from glowpy.ir.program import aligned
from glowpy.ops.axes import replaced
from glowpy.ops.views import Layout


@dataclass(frozen=True)
class Stage:
    kernel: CpuKernel
    operands: tuple[int | TensorType, ...]
    """Each a position among the chain's operands, or the last stage's result as this type."""

    @property
    def result(self) -> TensorType:
        return self.kernel.group.body.results[0].type


@dataclass(frozen=True)
class Chain(CpuKernel):
    stages: tuple[Stage, ...]
    axis: int
    """Counted from the end. A piece is some rows of this axis, and one of each axis before it."""
    rows: int

    @property
    def identity(self) -> Hashable:
        stages = tuple((stage.kernel.identity, stage.operands) for stage in self.stages)
        return stages, self.axis, self.rows

    @property
    def most_workers(self) -> int:
        shape = self.stages[-1].result.shape
        pieces = dims.product(shape[: self.axis]) * dims.ceildiv(shape[self.axis], self.rows)
        return dims.upper_bound(pieces)

    @property
    def worker_bytes(self) -> int:
        own = max(stage.kernel.worker_bytes for stage in self.stages)
        return own + self._piece_offsets[-1]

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
        shape = k.output.layout.shape
        extent = k.dim(shape[self.axis])
        grid = [k.dim(dims.product(shape[: self.axis])), ceil_divide(extent, self.rows)]
        for outer, piece in k.share(grid):
            first = piece * self.rows
            count = remaining(extent, first, self.rows)
            symbol = Symbol("rows of a piece", 1, self.rows)
            rows = count if isinstance(count, int) else symbol.dim
            stages = [self._tensors(k, at, outer, first, rows) for at in range(len(self.stages))]
            sizes, scratch = {symbol: count}, k.scratch + self._piece_offsets[-1]
            for at, stage in enumerate(self.stages):
                if scores := self._masked_scores(at):
                    keys = Symbol("visible keys", 0, dims.upper_bound(stage.result.shape[-1]))
                    sizes[keys] = count_visible(scores, k, stages[at][1:], count)
                    _keep_keys(stages[at : at + 3], keys.dim)
                k.outline(stage.kernel.emit, tensors=stages[at], scratch=scratch, sizes=sizes)

    def _masked_scores(self, at: int) -> Gemm | None:
        """This stage's kernel, if it starts an attention that has a mask."""
        kernels = [stage.kernel for stage in self.stages[at : at + 3]]
        if self.axis != -2 or len(kernels) < 3 or not isinstance(kernels[0], Gemm):
            return None
        left, *others = (isinstance(x, TensorType) for x in self.stages[at + 2].operands)
        return kernels[0] if left and not any(others) and is_masked_attention(*kernels) else None

    def _tensors(
        self, k: KernelEmitter, position: int, outer: Index, first: Index, rows: Dim
    ) -> list[Tensor]:
        """The output and the operands of one stage, cut down to one piece."""
        stage = self.stages[position]
        shape = stage.result.shape
        axis = len(shape) + self.axis

        def in_scratch(type: TensorType, producer: int) -> Tensor:
            pointer = (k.scratch + self._piece_offsets[producer]).view(type.dtype)
            lines = Layout.dense(self._in_whole_lines(type).shape)
            return Tensor(pointer, replace(lines, shape=self._piece(type.shape, rows)), k.dim)

        def cut(tensor: Tensor) -> Tensor:
            start = tensor.offset(outer, range(axis), shape) + first * tensor.strides[axis]
            layout = replace(tensor.layout, shape=self._piece(tensor.layout.shape, rows))
            return Tensor(tensor.pointer + start, layout, k.dim)

        def panels(tensor: Tensor) -> Tensor:
            """They have the result's batch axes, if any, but no rows."""
            batch = range(min(axis, len(tensor.shape) - 3))
            layout = replace(
                tensor.layout, shape=(1,) * len(batch) + tensor.layout.shape[len(batch) :]
            )
            start = tensor.offset(outer, batch, shape) if len(batch) == axis else 0
            return Tensor(tensor.pointer + start, layout, k.dim)

        is_last = position == len(self.stages) - 1
        tensors = [cut(k.output) if is_last else in_scratch(stage.result, position)]
        for index, operand in enumerate(stage.operands):
            if isinstance(operand, TensorType):
                tensors.append(in_scratch(operand, position - 1))
            elif index == 1 and isinstance(stage.kernel, Gemm):
                tensors.append(panels(k.inputs[operand]))
            else:
                tensors.append(cut(k.inputs[operand]))
        return tensors

    def _piece(self, shape: Shape, rows: Dim) -> Shape:
        return (1,) * (len(shape) + self.axis) + (rows, *shape[self.axis :][1:])

    def _in_whole_lines(self, type: TensorType) -> TensorType:
        """A piece as scratch memory holds it: no vector of a long row straddles cache lines."""
        *leading, last = self._piece(type.shape, self.rows)
        line = CACHE_LINE // type.dtype.itemsize if dims.upper_bound(last) > CACHE_LINE else 1
        return type.with_shape((*leading, dims.ceildiv(last, line) * line))

    @property
    def _piece_offsets(self) -> Sequence[int]:
        """In scratch memory, of each result but the last, and then of what follows them."""
        pieces = (self._in_whole_lines(stage.result) for stage in self.stages[:-1])
        return list(accumulate((aligned(piece.max_bytes) for piece in pieces), initial=0))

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
