"""Cumulative sums, products, maxima and minima."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from glowpy import ops
from glowpy.backends.cuda.codegen.expressions import apply_map
from glowpy.backends.cuda.codegen.formats import literal, narrow, wide_type, widen
from glowpy.backends.cuda.codegen.tensor import Counter, Tensor, coordinates
from glowpy.backends.cuda.codegen.writer import BLOCK, WARP, KernelWriter
from glowpy.backends.cuda.kernels.base import CudaKernel, Emit
from glowpy.graph import dims
from glowpy.graph.types import FLOATS, arithmetic_type
from glowpy.ops.reductions import Cumulate, identity_of

_THREAD_TERMS = 8
_SHORT_LINE = 128
# So many threads fill a GPU, with a line each or in blocks that share lines.
_MANY_THREADS = 1 << 16


@dataclass(frozen=True)
class Cumulating(CudaKernel):
    """Short or many lines have a thread each. Others are cut into parts, each with a block: one
    launch leaves the parts' totals in scratch memory, and the next starts from those before it.
    """

    @property
    def scratch_bytes(self) -> int:
        total = arithmetic_type(self.anchor.result.dtype).itemsize
        return self._lines * self._parts * total if self._parts > 1 else 0

    @property
    def launches(self) -> dict[str, Emit]:
        if not self._suits_blocks:
            return {"scan": self._by_thread}
        totals = {"totals": partial(self._by_block, stores=False)} if self._parts > 1 else {}
        return {**totals, "scan": partial(self._by_block, stores=True)}

    def _by_thread(self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor]) -> None:
        op, (x,), line = self._op, inputs, self._line
        k.each_thread(line.name, line.count)
        k.line(f"{wide_type(x.dtype)} total = 0;")
        with k.loop("at", k.dim(x.shape[op.axis])) as at:
            term = k.let("term", widen(x.at(line, x.along(op.axis, at)), x.dtype), "auto")
            k.line(f"total = {at} == 0 ? {term} : {apply_map(op.combine, x.dtype, 'total', term)};")
            k.line(f"{output.at(line, output.along(op.axis, at))} = {narrow('total', x.dtype)};")

    def _by_block(
        self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor], stores: bool
    ) -> None:
        op, (x,), line, parts = self._op, inputs, self._line, self._parts
        k.libraries.add("scan.cuh")
        length, wide, type = -(-self._length // parts), arithmetic_type(x.dtype), wide_type(x.dtype)
        threads = min(BLOCK, -(-length // (_THREAD_TERMS * WARP)) * WARP)
        k.shared_bytes = threads // WARP * wide.itemsize
        block = k.each_block(line.count * parts, threads)
        number, part = coordinates(k, block, [line.count, parts])
        k.let(line.name, number)
        k.let("part", part)

        # Only -0.0 leaves the sign of every zero as it is.
        nothing = (
            -0.0 if op.combine == ops.add and wide in FLOATS else identity_of(op.combine, wide)
        )
        combined = apply_map(op.combine, x.dtype, "a", "b")
        k.let("combine", f"[]({type} a, {type} b) -> {type} {{ return {combined}; }}", "auto")
        scan = f"BlockScan<{type}, {threads}, {_THREAD_TERMS}, decltype(combine)>"
        k.line(f"{scan} scan = {{combine, {literal(nothing, wide)}}};")
        k.let("dropped", f"[](Index, {type}) {{}}", "auto")
        if parts > 1:
            k.line(f"auto *totals = reinterpret_cast<{type} *>(scratch) + {line.name} * {parts};")
        if parts > 1 and stores:
            k.line("scan.add(0, part, [&](Index at) { return totals[at]; }, dropped);")

        term = widen(x.at(line, x.along(op.axis, "at")), x.dtype)
        result = f"{output.at(line, output.along(op.axis, 'at'))} = {narrow('total', x.dtype)}"
        k.let("term", f"[&](Index at) {{ return {term}; }}", "auto")
        keep = f"[&](Index at, {type} total) {{ {result}; }}" if stores else "dropped"
        end = f"least((part + 1) * {length}, {k.dim(x.shape[op.axis])})"
        k.line(f"scan.add(part * {length}, {end}, term, {keep});")
        if not stores:
            k.line("if (threadIdx.x == 0) totals[part] = scan.total;")

    @property
    def _op(self) -> Cumulate:
        assert isinstance(self.anchor.op, Cumulate)
        return self.anchor.op

    @property
    def _line(self) -> Counter:
        shape = self.anchor.result.shape
        return Counter.over("line", shape, (a for a in range(len(shape)) if a != self._op.axis))

    @property
    def _lines(self) -> int:
        return dims.upper_bound(self._line.count)

    @property
    def _length(self) -> int:
        return dims.upper_bound(self.anchor.result.shape[self._op.axis])

    @property
    def _suits_blocks(self) -> bool:
        op, result = self._op, self.anchor.result
        # In another order, a product of floats could overflow before it meets its zero.
        if self._length < _SHORT_LINE or (op.combine == ops.multiply and result.dtype in FLOATS):
            return False
        return self._lines < _MANY_THREADS // 8 or dims.product(result.shape[op.axis + 1 :]) == 1

    @property
    def _parts(self) -> int:
        if not self._suits_blocks:
            return 1
        wanted = 2 * _MANY_THREADS // (BLOCK * max(1, self._lines))
        return max(1, min(wanted, self._length // (2 * BLOCK * _THREAD_TERMS)))
