"""Reductions over a row: of each thread's terms, and then across the threads that share it."""

from dataclasses import dataclass

from glowpy import ops
from glowpy.backends.cuda.codegen.arithmetic import over
from glowpy.backends.cuda.codegen.formats import c_type, literal, narrow, wide_type, widen
from glowpy.backends.cuda.codegen.writer import WARP, KernelWriter
from glowpy.graph import Function, Node, Value
from glowpy.graph.types import FLOAT32, FLOATS, HALVES, arithmetic_type
from glowpy.ops.elementwise import Cast
from glowpy.ops.reductions import Reduce, identity_of
from glowpy.passes.constants import compact

# A thread that adds more terms than this does so in float64, as rounding errors would build up.
_LONG_SUM = 1024
PARTIAL_BYTES = 8


@dataclass(frozen=True)
class Team:
    """The threads that share a row: so many neighbouring lanes, in each of so many warps."""

    lanes: int
    warps: int = 1

    @property
    def size(self) -> int:
        return self.lanes * self.warps

    @property
    def member(self) -> str:
        """This thread's number in its team."""
        if self.lanes == 1:
            return "0" if self.warps == 1 else f"threadIdx.x / {WARP}"
        return f"threadIdx.x % {self.size}"

    @property
    def number(self) -> str:
        """The team's number in its block."""
        is_spread = self.lanes == 1 and self.warps > 1
        return f"threadIdx.x % {WARP}" if is_spread else over("threadIdx.x", str(self.size))


class Total:
    def __init__(self, k: KernelWriter, node: Node, team: Team, terms: int) -> None:
        assert isinstance(node.op, Reduce)
        k.libraries.add("rows.cuh")
        self._k, self._team, self._result = k, team, node.result
        self._combine, dtype = node.op.combine.function, node.result.dtype
        is_long = node.op.combine == ops.add and terms > _LONG_SUM * team.size
        self._type = "double" if is_long and dtype in FLOATS else wide_type(dtype)
        self.name = k.name("total")
        wide = arithmetic_type(dtype)
        k.line(f"{self._type} {self.name} = {literal(identity_of(node.op.combine, wide), wide)};")

    def add(self, element: str) -> None:
        term = f"{self._type}({widen(element, self._result.dtype)})"
        self._k.line(f"{self.name} = {self._combine}({self.name}, {term});")

    def slot(self, number: str) -> str:
        """A place in scratch memory for a block's total, where a row is split between blocks."""
        return f"*reinterpret_cast<{self._type} *>(scratch + {PARTIAL_BYTES} * ({number}))"

    def add_partial(self, number: str) -> None:
        self._k.line(f"{self.name} = {self._combine}({self.name}, {self.slot(number)});")

    def finish(self) -> dict[Value, str]:
        """The values that every thread of the team then has."""
        k, total, team, dtype = self._k, self.name, self._team, self._result.dtype
        combine = f"[](auto a, auto b) {{ return {self._combine}(a, b); }}"
        if team.lanes > 1:
            k.line(f"{total} = across_lanes<{team.lanes}>({total}, {combine});")
        if team.warps > 1:
            partials = k.name("partials")
            k.line(f"__shared__ {self._type} {partials}[{team.warps * WARP}];")
            k.line(f"{total} = across_warps({total}, {partials}, {combine});")
        result = narrow(f"{wide_type(dtype)}({total})", dtype)
        return {self._result: k.let("reduced", result, c_type(dtype))}


class Normaliser(Total):
    """A softmax's maximum and its sum of exponentials, in one pass: online softmax."""

    def __init__(self, k: KernelWriter, peak: Node, sum: Node, team: Team, terms: int) -> None:
        super().__init__(k, peak, team, terms)
        self._sum = Total(k, sum, team, terms)

    def add(self, element: str) -> None:
        self._k.line(f"add_exponential({element}, {self.name}, {self._sum.name});")

    def finish(self) -> dict[Value, str]:
        own, sum = self._k.let("own_peak", self.name, "float"), self._sum.name
        peak = super().finish()
        self._k.line(f"{sum} = under_final_peak({sum}, {own}, {self.name});")
        return peak | self._sum.finish()


def sum_of_exponentials(peak: Node, body: Function) -> Node | None:
    """The node that is sum(exp(x - max(x))), if `peak` is that max(x)."""
    if not _reduces_by(peak, ops.maximum) or peak.result.dtype != FLOAT32:
        return None
    for node in body.nodes:
        if _reduces_by(node, ops.add) and node.operands[0].op == ops.exp:
            (shifted,) = node.operands[0].operands
            if shifted.op == ops.subtract:
                x, shift = shifted.operands
                if x is peak.operands[0] and compact(shift) is peak.result:
                    return node
    return None


def softmax_logits(body: Function) -> Value | None:
    """What the row program is the softmax of, if it does no more but a cast to fewer bits."""
    reductions = [node for node in body.nodes if isinstance(node.op, Reduce)]
    if len(reductions) != 2 or sum_of_exponentials(reductions[0], body) is not reductions[1]:
        return None
    (peak, sum), (weights,) = reductions, body.results
    if isinstance(weights.op, Cast) and weights.dtype in HALVES:
        (weights,) = weights.operands
    if weights.op != ops.divide or weights.operands[0] is not sum.operands[0]:
        return None
    return peak.operands[0] if compact(weights.operands[1]) is sum.result else None


def _reduces_by(node: Node, combine: object) -> bool:
    return isinstance(node.op, Reduce) and node.op.combine == combine
