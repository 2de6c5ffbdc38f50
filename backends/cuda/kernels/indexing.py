"""Kernels that count, or whose addresses depend on data."""

from collections.abc import Sequence
from dataclasses import dataclass

from glowpy.backends.cuda.codegen.arithmetic import plus
from glowpy.backends.cuda.codegen.expressions import apply_map
from glowpy.backends.cuda.codegen.formats import c_type, narrow, widen
from glowpy.backends.cuda.codegen.tensor import Counter, Tensor, coordinates
from glowpy.backends.cuda.codegen.writer import KernelWriter
from glowpy.backends.cuda.kernels.base import CudaKernel
from glowpy.graph import dims
from glowpy.ops.indexing import Gather, Scatter
from glowpy.ops.sources import Iota


@dataclass(frozen=True)
class Counting(CudaKernel):
    def emit(self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor]) -> None:
        op = self.anchor.op
        assert isinstance(op, Iota)
        at = k.each_thread("element", op.size)
        k.line(f"{output.at(output.along(0, at))} = {plus(f'int64_t({at})', k.exact(op.start))};")


@dataclass(frozen=True)
class Gathering(CudaKernel):
    def emit(self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor]) -> None:
        op, (x, indices) = self.anchor.op, inputs
        assert isinstance(op, Gather)
        outer = Counter.over("outer", x.shape, range(op.axis))
        entry = Counter.over("entry", indices.shape, range(len(indices.shape)))
        inner = Counter.over("inner", x.shape, range(op.axis + 1, len(x.shape)))
        parts = outer, entry, inner
        element = Counter.over("element", output.shape, range(len(output.shape)))
        width = min(x.widest(inner), output.widest(element))
        k.each_thread(element.name, element.count, width)
        places = coordinates(k, element.name, [part.count for part in parts])
        for part, place in zip(parts, places, strict=True):
            k.let(part.name, place)
        row = k.let("row", f"checked_index(run, {indices.at(entry)}, {k.dim(x.shape[op.axis])})")
        source = x.at(outer, x.along(op.axis, row), inner)
        k.line(f"if ({row} >= 0) store(&{output.at(element)}, load<{width}>(&{source}));")


@dataclass(frozen=True)
class SortedScatter(Scatter):
    """A scatter whose indices rise, and are negative only if they are wild."""


@dataclass(frozen=True)
class Scattering(CudaKernel):
    """Indices may repeat, and then their order matters. So each element has a thread, which finds
    its own updates: by bisection if the indices are sorted, and otherwise by trying them all.
    """

    @property
    def updated_operand(self) -> int:
        return 0

    def emit(self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor]) -> None:
        op, (x, indices, updates) = self.anchor.op, inputs
        assert isinstance(op, Scatter)
        column = Counter.over("column", x.shape, range(1, len(x.shape)))
        # Even with no rows, some thread must find that the indices are wild.
        counts = [dims.maximum(x.shape[0], 1), column.count]
        row, place = coordinates(k, k.each_thread("element", dims.product(counts)), counts)
        row, extent, entries = k.let("row", row), k.dim(x.shape[0]), k.dim(indices.shape[0])
        k.let(column.name, place)
        k.let("index", f"[&](Index at) {{ return {indices.at(indices.along(0, 'at'))}; }}", "auto")
        k.line(f"{c_type(x.dtype)} value{{}};")
        k.line(f"if ({row} < {extent}) value = {x.at(x.along(0, row), column)};")
        first, end = "0", entries
        if isinstance(op, SortedScatter):
            with k.block(f"if ({entries} > 0)"):
                k.line(f"checked_index(run, index(0), {extent});")
                k.line(f"checked_index(run, index({entries} - 1), {extent});")
            end = k.let("end", f"bisect({entries}, [&](Index at) {{ return index(at) <= {row}; }})")
            earlier = f"bisect({end}, [&](Index at) {{ return index(at) < {row}; }})"
            first = k.let("first", earlier if op.combine else f"greatest({end} - 1, 0)")
        with k.loop("entry", end, first) as entry:
            k.line(f"if (checked_index(run, index({entry}), {extent}) != {row}) continue;")
            update = updates.at(updates.along(0, entry), column)
            if op.combine:
                old, new = widen("value", x.dtype), widen(update, x.dtype)
                update = narrow(apply_map(op.combine, x.dtype, old, new), x.dtype)
            k.line(f"value = {update};")
        k.line(f"if ({row} < {extent}) {output.at(output.along(0, row), column)} = value;")
