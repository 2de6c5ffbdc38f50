"""The loops of a row program: their order, and the axis and width of their vectors.

The axes are put in the order in which the data lies in memory, and vectors run along the innermost.
If that axis is reduced, a row is many vectors and ends in a horizontal step; if not, or if it is
very short, each lane holds a row of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from glowpy.backends.cpu.codegen.elementwise import is_costly
from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.formats import register_type
from glowpy.backends.cpu.codegen.index import Index, ceil_divide, dot, remaining
from glowpy.backends.cpu.codegen.memory import ONE, Pointer
from glowpy.backends.cpu.kernels.base import lanes_for
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.tensor import Tensor
from glowpy.graph import Dim, dims
from glowpy.ir.strides import coalesce, memory_order
from glowpy.passes import Fused

# A long innermost axis is shared between threads in pieces of this many elements.
_CHUNK = 2048
_SHORT_ROW = 4
# A longer expression has enough independent work in it, and more would not fit the registers.
_LONG_EXPRESSION = 16


@dataclass(frozen=True)
class _Axes:
    """Loops that all tensors run through together, the outermost first."""

    sizes: list[Dim]
    strides: dict[Tensor, list[Dim]]


@dataclass(frozen=True)
class Place:
    """A span of elements, by its coordinates along the kept and the reduced axes."""

    kept: list[Index]
    reduced: list[Index]
    span: Span


@dataclass(frozen=True)
class Block:
    """Neighbouring rows."""

    first: Place
    count: Index

    def row(self, at: Index) -> Place:
        *outer, last = self.first.kept
        return replace(self.first, kept=[*outer, last + at])


class Nest:
    def __init__(self, k: KernelEmitter, group: Fused, tensors: Sequence[Tensor]) -> None:
        """`tensors` are all that the loops step through, the output first."""
        self._k, self._group, self._tensors = k, group, tensors
        # The sizes are the output's, which in a chain is a piece of the group's own.
        result = group.body.results[0].shape
        whole, reduced = group.rows or (result, ())
        sizes = zip(k.output.layout.shape, result, whole, strict=True)
        self._shape = tuple(piece if own == full else full for piece, own, full in sizes)

        order = self._memory_order()
        self._kept = self._axes([axis for axis in order if axis not in reduced])
        self._reduced = self._axes([axis for axis in order if axis in reduced])
        is_innermost = bool(order) and order[-1] in reduced
        length, count = (dims.upper_bound(axes.sizes[-1]) for axes in (self._reduced, self._kept))
        self.has_short_rows = is_innermost and length <= _SHORT_ROW < count
        self.along_rows = is_innermost and not self.has_short_rows
        self._inner = self._reduced if self.along_rows else self._kept
        self._is_costly = any(is_costly(node.op) for node in group.body.nodes)
        self._narrow, self.lanes = self._widths(whole)

    @property
    def terms_per_lane(self) -> int:
        """How many elements of a row one lane takes, at most."""
        terms = dims.upper_bound(dims.product(self._reduced.sizes))
        return terms // self.lanes if self.along_rows else terms

    @property
    def neighbouring_rows(self) -> int:
        return dims.upper_bound(self._kept.sizes[-1])

    def _memory_order(self) -> list[int]:
        """By the output's strides, or for a row program by those of its fullest input."""
        output, *inputs = self._tensors
        candidates = [*(inputs if self._group.rows else ()), output]
        lead = max(candidates, key=lambda tensor: sum(s != 0 for s in tensor.layout.strides))
        order = (
            range(len(self._shape)) if self._group.lookups else memory_order(lead.layout.strides)
        )
        return [axis for axis in order if self._shape[axis] != 1]

    def _axes(self, axes: list[int]) -> _Axes:
        tensors = self._tensors
        strides = [tuple(tensor.layout.strides[axis] for axis in axes) for tensor in tensors]
        sizes, merged = coalesce(tuple(self._shape[axis] for axis in axes), strides)
        if not sizes:
            return _Axes([1], {tensor: [0] for tensor in tensors})
        return _Axes(sizes, dict(zip(tensors, merged, strict=True)))

    def _widths(self, whole: dims.Shape) -> tuple[int, int]:
        """The lanes of one register, and those of the several that an iteration takes."""
        target, body = self._k.target, self._group.body
        values = [value for value in body.users if value.shape == whole or not self.along_rows]
        indices = {node.operands[1] for node in self._group.lookups}
        itemsize = max(register_type(x.dtype).itemsize for x in values if x not in indices)
        narrow = target.packed_lanes(itemsize)
        is_long = len(body.nodes) > _LONG_EXPRESSION
        count = min(target.interleaving, 2 if is_long or itemsize < 4 else 4)
        extent = self._inner.sizes[-1]
        if self._goes_lane_by_lane():
            narrow, count = min(narrow, 8), 1
        while count > 1 and narrow * count > dims.upper_bound(extent):
            count //= 2
        narrow = lanes_for(extent, narrow)
        return narrow, narrow * count

    def _goes_lane_by_lane(self) -> bool:
        """Whether some elements are moved singly, so that wider vectors would only be more code."""
        strides = {tensor: steps[-1] for tensor, steps in self._inner.strides.items()}
        indices = (self._k.operand_of(self._group, n.operands[1]) for n in self._group.lookups)
        return not {*strides.values()} <= {0, 1} or any(strides[index] != 0 for index in indices)

    def runs(self) -> Iterator[tuple[Place, Iterator[Place]]]:
        """This worker's share. Each run has its first element, and the rows that start in it."""
        k = self._k
        *outer, last = map(k.dim, self._kept.sizes)
        start: list[Index] = [0] * len(self._reduced.sizes)
        if self.along_rows:
            for kept in k.share([*outer, last]):
                yield Place(kept, start, ONE), iter([Place(kept, start, ONE)])
            return
        chunk = self.lanes if self._group.rows else _CHUNK
        for *kept, piece in k.share([*outer, ceil_divide(last, chunk)]):
            spans = k.vectors(last, self.lanes, piece * chunk, (piece + 1) * chunk, self._narrow)
            rows = (Place([*kept, at], start, span) for at, span in spans)
            yield Place([*kept, 0], start, ONE), rows

    def blocks(self, height: int) -> Iterator[Block]:
        """The same share, if vectors run along the rows, in blocks of up to so many."""
        *outer, last = map(self._k.dim, self._kept.sizes)
        start: list[Index] = [0] * len(self._reduced.sizes)
        for *kept, piece in self._k.share([*outer, ceil_divide(last, height)]):
            first = Place([*kept, piece * height], start, ONE)
            yield Block(first, remaining(last, piece * height, height))

    def elements(self, row: Place) -> Iterator[Place]:
        k = self._k
        *outer, last = map(k.dim, self._reduced.sizes)
        for leading in k.loops([(0, size) for size in outer]):
            if self.along_rows:
                for at, span in k.vectors(last, self.lanes, narrow=self._narrow):
                    yield Place(row.kept, [*leading, at], span)
            else:
                is_short = isinstance(last, int) and last <= _SHORT_ROW and not self._is_costly
                for at in (
                    range(dims.fixed(self._reduced.sizes[-1])) if is_short else k.loop(0, last)
                ):
                    yield Place(row.kept, [*leading, at], row.span)

    def stride(self, tensor: Tensor) -> Index:
        """How far apart a vector's lanes lie in `tensor`."""
        return self._k.dim(self._inner.strides[tensor][-1])

    def start(self, tensor: Tensor, place: Place) -> Pointer:
        strides = [*self._kept.strides[tensor], *self._reduced.strides[tensor]]
        return tensor.pointer + dot([*place.kept, *place.reduced], list(map(self._k.dim, strides)))
