"""Element-wise loops and row programs. The first is the second with nothing to reduce.

Either may look elements up in a table, so that a gather and the arithmetic behind it are one pass.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from glowpy import ops
from glowpy.backends.cpu.codegen.elementwise import Expression, code_size
from glowpy.backends.cpu.codegen.formats import bits_type, register_type, rounded
from glowpy.backends.cpu.codegen.index import Index
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.reduction import Reduction
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.backends.cpu.kernels.base import CpuKernel, has_contiguous_rows
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.indexing import checked_index, checked_indices
from glowpy.backends.cpu.kernels.nests import Block, Nest, Place
from glowpy.backends.cpu.kernels.tensor import Tensor
from glowpy.graph import Function, Node, Placeholder, Value, dims
from glowpy.graph.function import topological_order
from glowpy.graph.types import FLOAT32, FLOAT64
from glowpy.ops.arrays.selection import TakeAlong, rereads_rows
from glowpy.ops.axes import replaced
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import Broadcast, Layout

# A lane that adds more terms than this does so in float64, as rounding errors would build up.
_LONG_SUM = 4096
# Rows with no more terms for each lane go in blocks, which then stay in L1.
_BRIEF_ROW, _BLOCK = 12, 12


@dataclass(frozen=True)
class Loops(CpuKernel):
    def can_read(self, position: int, layout: Layout) -> bool:
        operand = self.group.body.inputs[position]
        if _rereads_columns(layout) and not self.group.lookups and not self.group.rows:
            return False
        return has_contiguous_rows(layout) or not any(
            node.operands[0] is operand and rereads_rows(node) for node in self.group.lookups
        )

    def can_write(self, layout: Layout) -> bool:
        return not self.group.lookups or has_contiguous_rows(layout)

    def emit(self, k: KernelEmitter) -> None:
        _RowProgram(self, k).emit()


def _rereads_columns(layout: Layout) -> bool:
    """Whether it is a transposed table that would be read lane by lane, and over and over."""
    repeats = dims.product(
        n for n, step in zip(layout.shape, layout.strides, strict=True) if step == 0
    )
    is_turned = 1 in layout.strides[:-1] and layout.strides[-1] != 0
    return is_turned and dims.lower_bound(repeats) > 2 and dims.lower_bound(layout.shape[-1]) >= 16


@dataclass(frozen=True)
class _Lookup:
    table: Tensor
    """Without a stride along the axis that the indices choose on."""
    indices: Tensor
    extent: Index
    stride: Index
    in_bounds: bool


class _RowProgram:
    def __init__(self, kernel: Loops, k: KernelEmitter) -> None:
        self.k, self.group = k, kernel.group
        self.result = self.group.body.results[0]
        self.passes = _passes(self.group.body)
        self.is_per_element = not self.group.rows or self.result.shape == self.group.rows[0]
        self.lookups = {node.result: self._lookup(node) for node in self.group.lookups}
        tables = {k.operand_of(self.group, node.operands[0]) for node in self.group.lookups}
        stepped = [tensor for tensor in k.tensors if tensor not in tables]
        self.nest = Nest(k, self.group, [*stepped, *(x.table for x in self.lookups.values())])
        self.saved = self._worth_saving()
        self.chosen: dict[Value, Index] = {}
        """The lookups' indices that hold for a whole run."""

    def _lookup(self, node: Node) -> _Lookup:
        assert isinstance(node.op, TakeAlong)
        axis, (table, indices) = node.op.axis, (self._operand(x) for x in node.operands)
        layout = replace(table.layout, strides=replaced(table.layout.strides, axis, 0))
        # What is only moved keeps its bits.
        dtype = bits_type(table.pointer.dtype) if node.result is self.result else node.result.dtype
        rows = replace(table, pointer=table.pointer.view(dtype), layout=layout)
        return _Lookup(rows, indices, table.shape[axis], table.strides[axis], node.op.in_bounds)

    def _operand(self, value: Value) -> Tensor:
        return self.k.operand_of(self.group, value)

    def emit(self) -> None:
        nest = self.nest
        is_brief = nest.along_rows and nest.terms_per_lane <= _BRIEF_ROW
        if is_brief and nest.neighbouring_rows >= 2 * _BLOCK and self.k.target.interleaving > 1:
            for block in nest.blocks(_BLOCK):
                self._emit_block(block)
            return
        for first, rows in nest.runs():
            self.chosen = {
                value: self._index(lookup, first)
                for value, lookup in self.lookups.items()
                if not self.passes and nest.stride(lookup.indices) == 0
            }
            for row in rows:
                self._emit_row(row)

    def _emit_row(self, row: Place) -> None:
        known: dict[Value, Vector] = {}
        for together in self.passes:
            known = self._with_row_values(row, known | self._reduce(together, row, known))
        self._finish_row(row, known)

    def _emit_block(self, block: Block) -> None:
        """Each pass goes over all the rows, so that none waits for its own horizontal step."""
        kept: dict[Value, Pointer] = {}

        def rows() -> Iterator[tuple[Index, dict[Value, Vector]]]:
            for at in self.k.loop(0, block.count):
                yield at, {value: (slots + at).load() for value, slots in kept.items()}

        for together in self.passes:
            for at, known in rows():
                row = block.row(at)
                more = self._with_row_values(row, known | self._reduce(together, row, known))
                for value in [x for x in more if x not in known]:
                    kept[value] = Pointer.to_stack(self.k, more[value].dtype, _BLOCK)
                    (kept[value] + at).store(more[value])
        for at, known in rows():
            self._finish_row(block.row(at), known)

    def _finish_row(self, row: Place, known: dict[Value, Vector]) -> None:
        output = self.k.output
        for place in self.nest.elements(row) if self.is_per_element else [row]:
            saved = {} if self.saved is None else {self.saved: self._load(output, place)}
            self._store(self._expression(place, known | saved)[self.result], place)

    def _worth_saving(self) -> Value | None:
        """The last reduction's terms, if they are costly and all that the result needs of a row.

        They can then wait in the output, as a softmax's exponentials do.
        """
        if not self.passes or not self.is_per_element or self.nest.has_short_rows:
            return None
        (terms,) = self.passes[-1][-1].operands
        known = {terms, *(node.result for together in self.passes for node in together)}
        read = {x for node in topological_order([self.result], known) for x in node.operands}
        is_enough = terms in read and not any(isinstance(x, Placeholder) for x in read)
        is_costly = terms.op is not None and code_size(terms.op) > 1
        return terms if is_enough and is_costly and terms.dtype == self.result.dtype else None

    def _with_row_values(self, row: Place, known: dict[Value, Vector]) -> dict[Value, Vector]:
        """Add what follows from the reductions so far, so that it is worked out once per row."""
        expression, known = self._expression(row, known), dict(known)
        for node in self.group.body.nodes:
            is_per_row = isinstance(node.op, Broadcast) and node.operands[0].node is not None
            if is_per_row and not any(
                isinstance(n.op, Reduce) for n in topological_order([node.result], known)
            ):
                known[node.result] = expression[node.result]
        return known

    def _reduce(
        self, together: list[Node], row: Place, known: dict[Value, Vector]
    ) -> dict[Value, Vector]:
        totals = {node: self._reduction(node, row) for node in together}
        for place in self.nest.elements(row):
            expression = self._expression(place, known)
            for node, total in totals.items():
                total.add(
                    expression[node.operands[0]], place.span if self.nest.along_rows else None
                )
            if self.saved is not None and together is self.passes[-1]:
                self._store(expression[self.saved], place)
        return {
            node.result: rounded(
                total.result().astype(register_type(node.result.dtype)), node.result.dtype
            )
            for node, total in totals.items()
        }

    def _reduction(self, node: Node, row: Place) -> Reduction:
        assert isinstance(node.op, Reduce)
        nest, dtype = self.nest, register_type(node.result.dtype)
        is_long = nest.terms_per_lane > _LONG_SUM
        wide = FLOAT64 if is_long and dtype == FLOAT32 and node.op.combine == ops.add else dtype
        lanes = nest.lanes if nest.along_rows else row.span.lanes
        return Reduction(self.k, node.op.combine, wide, lanes, by_lane=not nest.along_rows)

    def _expression(self, place: Place, known: dict[Value, Vector]) -> Expression:
        def load(value: Value) -> Vector:
            if value in self.lookups:
                return self._look_up(value, place)
            return self._load(self._operand(value), place)

        return self.k.expression(self.group, place.span, load, known)

    def _load(self, tensor: Tensor, place: Place) -> Vector:
        return self.nest.start(tensor, place).load(place.span, self.nest.stride(tensor))

    def _store(self, vector: Vector, place: Place) -> None:
        output = self.k.output
        self.nest.start(output, place).store(vector, place.span, self.nest.stride(output))

    def _look_up(self, value: Value, place: Place) -> Vector:
        lookup, nest, span = self.lookups[value], self.nest, place.span
        start, step = nest.start(lookup.table, place), nest.stride(lookup.table)
        indices, index_step = nest.start(lookup.indices, place), nest.stride(lookup.indices)
        if index_step == 0:
            index = self.chosen[value] if value in self.chosen else self._index(lookup, place)
            return (start + index * lookup.stride).load(span, step)
        if not lookup.in_bounds:
            given = indices.load(span, index_step)
            indices, index_step = checked_indices(given, span, lookup.extent), 1

        def offset(lane: Index) -> Index:
            return lane * step + (indices + lane * index_step).load_index() * lookup.stride

        return start.gather(span, offset)

    def _index(self, lookup: _Lookup, place: Place) -> Index:
        pointer = self.nest.start(lookup.indices, place)
        return pointer.load_index() if lookup.in_bounds else checked_index(pointer, lookup.extent)


def _passes(body: Function) -> list[list[Node]]:
    """The reductions, each in the first pass over a row that has all that it needs."""
    passes: list[list[Node]] = []
    behind: dict[Value, int] = {}
    for node in body.nodes:
        count = max(behind.get(operand, 0) for operand in node.operands)
        if isinstance(node.op, Reduce):
            if count == len(passes):
                passes.append([])
            passes[count].append(node)
        behind[node.result] = count + isinstance(node.op, Reduce)
    return passes
