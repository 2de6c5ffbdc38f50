"""Sorting: a block sorts a run of keys in shared memory, and further launches merge the runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from glowpy.backends.cuda.codegen.formats import wide_type, widen
from glowpy.backends.cuda.codegen.tensor import Counter, Tensor, coordinates
from glowpy.backends.cuda.codegen.writer import WARP, KernelWriter
from glowpy.backends.cuda.kernels.base import CudaKernel, Emit
from glowpy.graph import dims
from glowpy.graph.types import arithmetic_type
from glowpy.ops.indexing import ArgSort

_LONGEST_RUN = 2048
_MOST_THREADS = 512


@dataclass(frozen=True)
class Sorting(CudaKernel):
    """Each merge reads one half of the scratch memory, and writes the other or the result."""

    @property
    def scratch_bytes(self) -> int:
        return min(2, self._merges) * self._half_bytes

    @property
    def launches(self) -> dict[str, Emit]:
        merges = {f"merge{n}": partial(self._merge, level=n) for n in range(self._merges)}
        return {"sort": self._sort_runs, **merges}

    def _sort_runs(self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor]) -> None:
        (x,), run = inputs, max(1, min(self._length, _LONGEST_RUN))
        row, length = self._begin(k, output)
        k.shared_bytes = run * self._item_bytes
        counts = [row.count, dims.ceildiv(x.shape[-1], run)]
        threads = min(_MOST_THREADS, -(-run // (2 * WARP)) * WARP)
        number, which = coordinates(k, k.each_block(dims.product(counts), threads), counts)
        k.let(row.name, number)
        first = k.let("first", f"({which}) * {run}")
        key = widen(x.at(row, x.along(-1, "at")), x.dtype)
        k.let("key", f"[&](Index at) {{ return {key}; }}", "auto")
        keep = self._keep(k, output, row, 0)
        k.line(f"sort_run<Item>({first}, least({run}, {length} - {first}), key, {keep});")

    def _merge(self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor], level: int) -> None:
        row, length = self._begin(k, output)
        counts = [row.count, output.shape[-1]]
        number, own = coordinates(k, k.each_thread("element", dims.product(counts)), counts)
        k.let(row.name, number)
        keep = self._keep(k, output, row, level + 1)
        runs = self._items(row, length, level)
        k.line(f"merge_item({runs}, {length}, {_LONGEST_RUN << level}, {own}, {keep});")

    def _begin(self, k: KernelWriter, output: Tensor) -> tuple[Counter, str]:
        op, dtype = self.anchor.op, self.anchor.operands[0].dtype
        assert isinstance(op, ArgSort)
        k.libraries.add("sort.cuh")
        position = f"int{8 * self._position_bytes}_t"
        k.line(f"using Item = Keyed<{wide_type(dtype)}, {position}, {str(op.descending).lower()}>;")
        row = Counter.over("row", output.shape, range(len(output.shape) - 1))
        return row, k.dim(output.shape[-1])

    def _keep(self, k: KernelWriter, output: Tensor, row: Counter, level: int) -> str:
        """What stores an item at its place, for the merge of this level if there is one."""
        store = f"{output.at(row, output.along(-1, 'at'))} = item.position"
        if level < self._merges:
            store = f"({self._items(row, k.dim(output.shape[-1]), level)})[at] = item"
        return k.let("keep", f"[&](Index at, Item item) {{ {store}; }}", "auto")

    def _items(self, row: Counter, length: str, level: int) -> str:
        half = f"scratch + {level % 2 * self._half_bytes}"
        return f"reinterpret_cast<Item *>({half}) + {row.name} * {length}"

    @property
    def _length(self) -> int:
        return dims.upper_bound(self.anchor.result.shape[-1])

    @property
    def _merges(self) -> int:
        return (max(0, self._length - 1) // _LONGEST_RUN).bit_length()

    @property
    def _position_bytes(self) -> int:
        return 4 if self._length < 2**31 else 8

    @property
    def _item_bytes(self) -> int:
        key = arithmetic_type(self.anchor.operands[0].dtype)
        return 2 * max(key.itemsize, self._position_bytes)

    @property
    def _half_bytes(self) -> int:
        return dims.upper_bound(self.anchor.result.size) * self._item_bytes
