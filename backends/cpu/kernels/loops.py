"""Element-wise loops and row programs. The first is the second with nothing to reduce.

The axes are put in the order in which the data lies in memory, and vectors run along the innermost.
If that axis is reduced, a row is many vectors and ends in a horizontal step; if not, each lane
holds a row of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from glowpy import ops
from glowpy.backends.cpu.codegen.elementwise import Expression, code_size
from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.formats import register_type, rounded
from glowpy.backends.cpu.codegen.index import Index, ceil_divide, dot
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.reduction import Reduction
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.backends.cpu.kernels.base import CpuKernel, lanes_for
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.tensor import Tensor
from glowpy.graph import Dim, Node, Placeholder, Value, dims
from glowpy.graph.function import topological_order
from glowpy.graph.types import FLOAT32, FLOAT64
from glowpy.ir.strides import coalesce, memory_order
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import Broadcast, Layout

# A long innermost axis is shared between threads in pieces of this many elements.
_CHUNK = 2048
# A lane that adds more terms than this does so in float64, as rounding errors would build up.
_LONG_SUM = 4096


@dataclass(frozen=True)
class Loops(CpuKernel):
    def can_write(self, layout: Layout) -> bool:
        return True

    def emit(self, k: KernelEmitter) -> None:
        _RowProgram(self, k).emit()


@dataclass(frozen=True)
class _Axes:
    """Loops that all tensors run through together, the outermost first."""

    sizes: list[Dim]
    strides: dict[Tensor, list[Dim]]


@dataclass(frozen=True)
class _Place:
    """A span of elements, by its coordinates along the kept and the reduced axes."""

    kept: list[Index]
    reduced: list[Index]
    span: Span


class _RowProgram:
    def __init__(self, kernel: Loops, k: KernelEmitter) -> None:
        self.k, self.group = k, kernel.group
        self.result = self.group.body.results[0]
        self.reductions = [node for node in self.group.body.nodes if isinstance(node.op, Reduce)]
        # The kept axes are the output's, which in a chain are a piece of the group's own.
        whole, reduced = self.group.rows or (self.result.shape, ())
        sizes = enumerate(k.output.layout.shape)
        self.shape = tuple(whole[axis] if axis in reduced else size for axis, size in sizes)
        self.is_per_element = self.result.shape == whole

        order = self._memory_order()
        self.along_rows = bool(order) and order[-1] in reduced
        self.kept = self._axes([axis for axis in order if axis not in reduced])
        self.reduced = self._axes([axis for axis in order if axis in reduced])
        self.inner = self.reduced if self.along_rows else self.kept
        widest = min(k.target.lanes(value.dtype) for value in self.group.body.users)
        self.lanes = lanes_for(self.inner.sizes[-1], widest)
        self.saved = self._worth_saving()

    def _memory_order(self) -> list[int]:
        """By the output's strides, or for a row program by those of its fullest input."""
        candidates = self.k.inputs if self.reductions else []
        lead = max(
            [*candidates, self.k.output], key=lambda t: sum(s != 0 for s in t.layout.strides)
        )
        return [axis for axis in memory_order(lead.layout.strides) if self.shape[axis] != 1]

    def _axes(self, axes: list[int]) -> _Axes:
        tensors = self.k.tensors
        strides = [tuple(tensor.layout.strides[axis] for axis in axes) for tensor in tensors]
        sizes, merged = coalesce(tuple(self.shape[axis] for axis in axes), strides)
        if not sizes:
            return _Axes([1], {tensor: [0] for tensor in tensors})
        return _Axes(sizes, dict(zip(tensors, merged, strict=True)))

    def emit(self) -> None:
        for row in self._rows():
            known: dict[Value, Vector] = {}
            for node in self.reductions:
                known[node.result] = self._reduce(node, row, known)
                known = self._with_row_values(row, known)
            for place in self._elements(row) if self.is_per_element else [row]:
                pointer, stride = self._locate(self.k.output, place)
                saved = (
                    {self.saved: pointer.load(place.span, stride)} if self.saved is not None else {}
                )
                pointer.store(
                    self._expression(place, known | saved)[self.result], place.span, stride
                )

    def _worth_saving(self) -> Value | None:
        """The last reduction's terms, if they are costly and all that the result needs of a row.

        They can then wait in the output, as a softmax's exponentials do.
        """
        if not self.reductions or not self.is_per_element:
            return None
        (terms,) = self.reductions[-1].operands
        known = {terms, *(node.result for node in self.reductions)}
        read = {x for node in topological_order([self.result], known) for x in node.operands}
        is_enough = terms in read and not any(isinstance(x, Placeholder) for x in read)
        is_costly = terms.op is not None and code_size(terms.op) > 1
        return terms if is_enough and is_costly and terms.dtype == self.result.dtype else None

    def _with_row_values(self, row: _Place, known: dict[Value, Vector]) -> dict[Value, Vector]:
        """Add what follows from the reductions so far, so that it is worked out once per row."""
        expression, known = self._expression(row, known), dict(known)
        for node in self.group.body.nodes:
            is_per_row = isinstance(node.op, Broadcast) and node.operands[0].node is not None
            if is_per_row and not any(
                isinstance(n.op, Reduce) for n in topological_order([node.result], known)
            ):
                known[node.result] = expression[node.result]
        return known

    def _rows(self) -> Iterator[_Place]:
        """The start of each row, or of each vector of rows, in this worker's share."""
        k = self.k
        *outer, last = map(k.dim, self.kept.sizes)
        start: list[Index] = [0] * len(self.reduced.sizes)
        if self.along_rows:
            for kept in k.share([*outer, last]):
                yield _Place(kept, start, Span(self.lanes, 1))
            return
        chunk = self.lanes if self.reductions else _CHUNK
        for *kept, piece in k.share([*outer, ceil_divide(last, chunk)]):
            for at, span in k.vectors(last, self.lanes, piece * chunk, (piece + 1) * chunk):
                yield _Place([*kept, at], start, span)

    def _elements(self, row: _Place) -> Iterator[_Place]:
        k = self.k
        *outer, last = map(k.dim, self.reduced.sizes)
        for leading in k.loops([(0, size) for size in outer]):
            if self.along_rows:
                for at, span in k.vectors(last, self.lanes):
                    yield _Place(row.kept, [*leading, at], span)
            else:
                for at in k.loop(0, last):
                    yield _Place(row.kept, [*leading, at], row.span)

    def _reduce(self, node: Node, row: _Place, known: dict[Value, Vector]) -> Vector:
        assert isinstance(node.op, Reduce)
        dtype = register_type(node.result.dtype)
        terms = dims.upper_bound(dims.product(self.reduced.sizes))
        is_long = terms > _LONG_SUM * (self.lanes if self.along_rows else 1)
        wide = FLOAT64 if is_long and dtype == FLOAT32 and node.op.combine == ops.add else dtype
        total = Reduction(self.k, node.op.combine, wide, self.lanes)
        for place in self._elements(row):
            term = self._expression(place, known)[node.operands[0]]
            if self.saved is not None and node is self.reductions[-1]:
                pointer, stride = self._locate(self.k.output, place)
                pointer.store(term, place.span, stride)
            total.add(term.astype(wide), place.span if self.along_rows else None)
        result = total.across_lanes() if self.along_rows else total.by_lane()
        return rounded(result.astype(dtype), node.result.dtype)

    def _expression(self, place: _Place, known: dict[Value, Vector]) -> Expression:
        def load(placeholder: Placeholder) -> Vector:
            pointer, stride = self._locate(self.k.operand_of(self.group, placeholder), place)
            return pointer.load(place.span, stride)

        return self.k.expression(self.group, place.span, load, known)

    def _locate(self, tensor: Tensor, place: _Place) -> tuple[Pointer, Index]:
        """Where the span starts in `tensor`, and how far apart its lanes lie."""
        strides = [*self.kept.strides[tensor], *self.reduced.strides[tensor]]
        offset = dot([*place.kept, *place.reduced], list(map(self.k.dim, strides)))
        return tensor.pointer + offset, self.k.dim(self.inner.strides[tensor][-1])
