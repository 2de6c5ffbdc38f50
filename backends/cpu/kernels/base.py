"""What all CPU kernels have in common."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields

from glowpy.backends.cpu.codegen.elementwise import code_size, is_costly
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Dim, dims
from glowpy.graph.text import function_text
from glowpy.ir import Kernel
from glowpy.ops.views import Layout
from glowpy.ops.windows import product_depth
from glowpy.passes import Fused

_NOT_IN_CODE = {"group", "workers", "shares"}


@dataclass(frozen=True)
class CpuKernel(Kernel):
    workers: int = field(default=1, kw_only=True)
    """The most threads that share the work."""
    shares: tuple[Dim, int] | None = field(default=None, kw_only=True)
    """If some calls are too small for all workers: a measure of a call's work, and one's share."""

    def emit(self, k: KernelEmitter) -> None:
        raise NotImplementedError

    @property
    def phases(self) -> Sequence[CpuKernel]:
        """What runs, in turn. All threads end one before any begins the next."""
        return [self]

    def retargeted(self, target: Target) -> CpuKernel:
        """For a CPU whose vectors are no wider: on the same operands, and with no more scratch."""
        return self

    @property
    def most_workers(self) -> int:
        """How many pieces the work has, if they are few."""
        return dims.UNBOUNDED

    @property
    def worker_bytes(self) -> int:
        """The scratch memory that each worker needs: a whole number of cache lines."""
        return 0

    @property
    def scratch_bytes(self) -> int:
        return self.workers * self.worker_bytes

    @property
    def identity(self) -> Hashable:
        """Equal for kernels that emit the same code, though each has a body of its own."""
        body, names = self.group.body, {f.name for f in fields(self)} - _NOT_IN_CODE
        constants = [constant.array.tobytes() for constant in body.constants]
        choices = [getattr(self, name) for name in sorted(names)]
        return type(self), function_text(body), *constants, *choices

    def can_write(self, layout: Layout) -> bool:
        return has_contiguous_rows(layout)


@dataclass(frozen=True)
class SerialKernel(CpuKernel):
    """One thread does all of its work."""

    @property
    def most_workers(self) -> int:
        return 1


def has_contiguous_rows(layout: Layout) -> bool:
    return not layout.shape or layout.shape[-1] in (0, 1) or layout.strides[-1] == 1


def has_short_epilogue(group: Fused, target: Target) -> bool:
    """Whether it is worth repeating for every accumulator."""
    anchor = group.anchor
    steps = [node.op for node in group.body.nodes if node is not anchor]
    is_deep = anchor and len(anchor.operands) > 1 and dims.upper_bound(product_depth(anchor)) >= 256
    if target.vector_bytes == 64 and not is_deep and not any(map(is_costly, steps)):
        # Such vectors end a short sum so soon that a loop over the accumulators would show.
        return sum(code_size(op) > 0 for op in steps) <= 16
    return sum(map(code_size, steps)) <= 6


def lanes_for(extent: Dim, widest: int) -> int:
    """The narrowest vector that holds `extent` elements, or else the widest there is."""
    return min(widest, 1 << (max(dims.upper_bound(extent), 1) - 1).bit_length())
