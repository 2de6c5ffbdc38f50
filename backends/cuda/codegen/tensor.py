"""A kernel's operands, and finding elements in them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from glowpy.backends.cuda.codegen.arithmetic import is_multiple, over, plus, times
from glowpy.backends.cuda.codegen.writer import KernelWriter
from glowpy.graph import Dim, DType, Shape, dims
from glowpy.ir.strides import coalesce
from glowpy.ops.views import Layout

WIDEST_BYTES = 16


@dataclass(frozen=True)
class Counter:
    """A variable that counts through some axes of a shape, the last of them fastest."""

    name: str
    axes: tuple[int, ...]
    sizes: Shape

    @staticmethod
    def over(name: str, shape: Shape, axes: Iterable[int]) -> Counter:
        chosen = tuple(axes)
        return Counter(name, chosen, tuple(shape[axis] for axis in chosen))

    @property
    def count(self) -> Dim:
        return dims.product(self.sizes)

    def named(self, name: str) -> Counter:
        return replace(self, name=name)


def coordinates(k: KernelWriter, flat: str, sizes: Sequence[Dim]) -> list[str]:
    """Those of the `flat`-th element of a row-major shape, which must have that many."""
    found = []
    for axis, size in enumerate(sizes):
        quotient = over(flat, k.dim(dims.product(sizes[axis + 1 :])))
        is_outermost = dims.product(sizes[:axis]) == 1
        found.append(
            "0" if size == 1 else quotient if is_outermost else f"{quotient} % {k.dim(size)}"
        )
    return found


@dataclass(frozen=True, eq=False)
class Tensor:
    k: KernelWriter
    pointer: str
    dtype: DType
    layout: Layout
    start: str = "0"
    """Where the first element is, from `pointer`."""
    memory: str = "global"
    """As product.cuh's `Memory` names it."""

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    def at(self, *places: Counter | str) -> str:
        """The element where these counters stand, further offset by any plain numbers."""
        offsets = (place if isinstance(place, str) else self._offset(place) for place in places)
        return f"{self.pointer}[{plus(self.start, *offsets)}]"

    def along(self, axis: int, coordinate: str) -> str:
        """The offset of a coordinate on one axis."""
        return times(coordinate, self.k.dim(self.layout.strides[axis]))

    def widest(self, counter: Counter, limit: int = WIDEST_BYTES) -> int:
        """How many of the counter's elements one aligned access can always reach."""
        sizes, strides = self._walk(counter)
        if not sizes or strides[-1] != 1:
            return 1
        others = [s for axis, s in enumerate(self.layout.strides) if axis not in counter.axes]
        lengths = [sizes[-1], self.layout.offset, *strides[:-1], *others]
        return common_width(lengths, min(limit, WIDEST_BYTES // self.dtype.itemsize))

    def _walk(self, counter: Counter) -> tuple[list[Dim], list[Dim]]:
        own = tuple(self.layout.strides[axis] for axis in counter.axes)
        sizes, (strides,) = coalesce(counter.sizes, [own])
        return sizes, strides

    def _offset(self, counter: Counter) -> str:
        sizes, strides = self._walk(counter)
        if 0 in sizes or not any(stride != 0 for stride in strides):
            return "0"
        steps = zip(coordinates(self.k, counter.name, sizes), strides, strict=True)
        return plus(*(times(coordinate, self.k.dim(stride)) for coordinate, stride in steps))


def common_width(lengths: Sequence[Dim], limit: int) -> int:
    """The largest power of two, up to `limit`, that divides all these."""
    allowed = (width for width in (16, 8, 4, 2, 1) if width <= limit)
    return next(width for width in allowed if all(is_multiple(n, width) for n in lengths))
