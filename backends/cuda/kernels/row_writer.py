"""A team's passes over its row: one for each reduction, and one to store the result."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TypeAlias

from glowpy.backends.cuda.codegen.arithmetic import plus, times
from glowpy.backends.cuda.codegen.expressions import Expression
from glowpy.backends.cuda.codegen.formats import c_type
from glowpy.backends.cuda.codegen.lanes import Lanes
from glowpy.backends.cuda.codegen.tensor import Counter, Tensor
from glowpy.backends.cuda.kernels.totals import Normaliser, Team, Total, sum_of_exponentials
from glowpy.graph import Node, Value, dims
from glowpy.graph.function import topological_order
from glowpy.ops.reductions import Reduce
from glowpy.passes import Fused

Pieces: TypeAlias = Callable[[Collection[Value], bool], AbstractContextManager[tuple[str, str]]]
"""Loops over a row that is never whole in memory, and gives each piece's first column and end.

It is told which inputs the pass reads, and whether this pass is the one that stores.
"""


@dataclass(frozen=True)
class Part:
    """A block's share of rows that are split."""

    number: str
    count: int
    length: int
    most_rows: int


def reductions_in(group: Fused) -> list[Node]:
    return [node for node in group.body.nodes if isinstance(node.op, Reduce)]


@dataclass
class RowWriter:
    """A team whose row does not exist goes through the shuffles and barriers too."""

    group: Fused
    output: Tensor
    inputs: Sequence[Tensor]
    row: Sequence[Counter]
    column: Counter
    width: int
    team: Team
    exists: str
    pieces: Pieces | None = None

    def __post_init__(self) -> None:
        k = self._k = self.output.k
        self._tensors: dict[Value, Tensor]
        self._tensors = dict(zip(self.group.body.inputs, self.inputs, strict=True))
        self._known: dict[Value, str] = {}
        self._held: dict[Value, str] = {}
        self._held_packs = 0
        self._member = k.let("member", self.team.member)
        self._length = k.let("length", f"{self.exists} ? {k.dim(self.column.count)} : 0")

    def hold(self, packs: int) -> None:
        """Load each thread's packs of the whole row into registers, so that they wait together."""
        k, self._held_packs = self._k, packs
        for x, tensor in self._tensors.items():
            if any(tensor.layout.strides[axis] != 0 for axis in self.column.axes):
                self._held[x] = k.name("held")
                k.line(f"Pack<{c_type(x.dtype)}, {self.width}> {self._held[x]}[{packs}];")
        with self._own_packs("0", self._length) as lanes:
            for x, array in self._held.items():
                k.line(f"{array}[turn] = {lanes.pack(self._tensors[x])};")

    def emit(self) -> None:
        terms = dims.upper_bound(self.column.count)
        for node in reductions_in(self.group):
            if node.result in self._known:
                continue
            # An online softmax takes more exponentials, so it pays only where a pass is dear.
            if self.pieces and (sum := sum_of_exponentials(node, self.group.body)):
                self._reduce(node, Normaliser(self._k, node, sum, self.team, terms))
            else:
                self._reduce(node, Total(self._k, node, self.team, terms))
        self._store()

    def emit_part(self, part: Part, stage: int | None) -> None:
        """Join the earlier reductions' parts. Then reduce this part for `stage`, or store it."""
        k, (row,) = self._k, self.row
        first = k.let("first_column", times(part.number, str(part.length)))
        self.pieces = lambda *_: nullcontext((first, f"{first} + {part.length}"))
        for number, node in enumerate(reductions_in(self.group)):
            total = Total(k, node, self.team, part.length)
            slots = k.let("slots", f"({number * part.most_rows} + {row.name}) * {part.count}")
            if number == stage:
                self._reduce(node, total)
                with k.block(f"if ({self.exists} && {self._member} == 0)"):
                    k.line(f"{total.slot(plus(slots, part.number))} = {total.name};")
                return
            count = f"({self.exists} ? {part.count} : 0)"
            with k.loop("other", count, self._member, self.team.size) as other:
                total.add_partial(plus(slots, other))
            self._known |= total.finish()
        self._store()

    def _reduce(self, node: Node, total: Total) -> None:
        with self.each_pack(node.operands[0]) as (lanes, element), lanes.each():
            total.add(element())
        self._known |= total.finish()

    def _store(self) -> None:
        k, (result,) = self._k, self.group.body.results
        assert self.group.rows
        if result.shape == self.group.rows[0]:
            with self.each_pack(result, is_last=True) as (lanes, element):
                lanes.write(self.output, element)
        else:
            with k.block(f"if ({self.exists} && {self._member} == 0)"):
                row = Expression(k, lambda x: self._tensors[x].at(*self.row), self._known)
                k.line(f"{self.output.at(*self.row)} = {row[result]};")

    @contextmanager
    def each_pack(
        self, value: Value, is_last: bool = False
    ) -> Iterator[tuple[Lanes, Callable[[], str]]]:
        """This thread's lanes of the row in turn, and what computes an element of `value`."""
        k, nodes = self._k, topological_order([value], self._known)
        needed = {value, *(x for node in nodes for x in node.operands)}
        reads = dict.fromkeys(x for x in self._tensors if x in needed)
        pieces = self.pieces(reads, is_last) if self.pieces else nullcontext(("0", ""))
        with pieces as (first, end):
            end = k.let("end", f"least({end}, {self._length})") if end else self._length
            with self._own_packs(first, end) as lanes:
                elements = {
                    x: f"{self._held[x]}[turn].lanes[{lanes.lane}]"
                    if x in self._held
                    else lanes.read(self._tensors[x])
                    for x in reads
                }
                yield lanes, lambda: Expression(k, elements.__getitem__, self._known)[value]

    @contextmanager
    def _own_packs(self, first: str, end: str) -> Iterator[Lanes]:
        k, stride = self._k, self.team.size * self.width
        start = plus(first, times(self._member, str(self.width)))
        if not self._held_packs:
            k.line("#pragma unroll 4")
            with k.loop(self.column.name, end, start, stride) as at:
                yield Lanes(k, [*self.row, self.column.named(at)], self.width)
            return
        k.line("#pragma unroll")
        with k.block(f"for (int turn = 0; turn < {self._held_packs}; ++turn)"):
            at = k.let(self.column.name, plus(start, f"turn * {stride}"))
            with k.block(f"if ({at} < {end})"):
                yield Lanes(k, [*self.row, self.column.named(at)], self.width)
