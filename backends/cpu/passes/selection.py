"""Choosing a kernel for each fused group."""

from collections.abc import Hashable
from dataclasses import replace

from glowpy.backend import BuildOptions
from glowpy.backends.cpu.kernels.base import CpuKernel
from glowpy.backends.cpu.kernels.channelwise import Channelwise, is_channelwise
from glowpy.backends.cpu.kernels.indexing import (
    CumulateKernel,
    IotaKernel,
    ScatterKernel,
    TruePositionsKernel,
)
from glowpy.backends.cpu.kernels.loops import Loops
from glowpy.backends.cpu.kernels.packed import PackedGemm
from glowpy.backends.cpu.kernels.pairing import plan_paired
from glowpy.backends.cpu.kernels.patches import PatchGemm
from glowpy.backends.cpu.kernels.products import Gemm, plan_gemm
from glowpy.backends.cpu.kernels.rounding import BlockCodes, RoundingKernel
from glowpy.backends.cpu.kernels.sorting import SortKernel
from glowpy.backends.cpu.kernels.streaming import streamed_kind
from glowpy.backends.cpu.kernels.suppression import SuppressionKernel
from glowpy.backends.cpu.kernels.tap_dots import TapDots
from glowpy.backends.cpu.kernels.transposing import Transposing, contiguous_axis
from glowpy.backends.cpu.kernels.widening import widened
from glowpy.backends.cpu.kernels.winograd import plan_winograd
from glowpy.backends.cpu.passes.chaining import form_chains
from glowpy.backends.cpu.passes.tables import tabulated
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Constant, Function, Node, Op, Value, dims
from glowpy.ir import View
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.dynamic.filtering import TruePositions
from glowpy.ops.indexing import ArgSort, Scatter
from glowpy.ops.layers.blocks import PackedProduct, RoundBlocks
from glowpy.ops.layers.suppression import Suppress
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import Cumulate
from glowpy.ops.sources import Iota
from glowpy.ops.windows import Convolution
from glowpy.passes import Fused, rebuild
from glowpy.passes.constants import compact, compact_array

_KERNELS: dict[type[Op], type[CpuKernel]] = {
    Iota: IotaKernel,
    Scatter: ScatterKernel,
    Cumulate: CumulateKernel,
    ArgSort: SortKernel,
    TruePositions: TruePositionsKernel,
    Suppress: SuppressionKernel,
    BlockCodes: RoundingKernel,
}
ROUTINES = (TakeAlong, TruePositions, Suppress, PackedProduct, RoundBlocks)

# Handing out work and waiting for it takes about a microsecond, so a share should take longer.
_LEAST_CYCLES_PER_WORKER = 8000
_BYTES_PER_CYCLE = 16
# A longer formula for the work would be more code than it is worth.
_MOST_FACTORS = 32


def select_kernels(function: Function, target: Target, options: BuildOptions) -> Function:
    packed: dict[Hashable, Value] = {}

    def select(node: Node) -> Value | None:
        if not isinstance(node.op, Fused):
            return None
        return _select(node, node.op, target, options, packed)

    def give_workers(node: Node) -> Value | None:
        if not isinstance(node.op, CpuKernel):
            return None
        return node.with_operands(
            node.operands, _with_workers(node.op, target, options.threads)
        ).result

    return rebuild(form_chains(rebuild(function, select), target), give_workers)


def copy_kernel(output: View, source: View, target: Target, threads: int) -> CpuKernel:
    axes = {contiguous_axis(view.layout) for view in (output, source)}
    kind = Transposing if len(axes - {None}) == 2 else Loops
    return _with_workers(kind(Fused.copying(output.type)), target, threads)


def _select(
    node: Node, group: Fused, target: Target, options: BuildOptions, packed: dict[Hashable, Value]
) -> Value:
    """`packed` has the weights so far, so that layers that share some store them once."""
    anchor = group.anchor
    if anchor is None:
        table = tabulated(node, group) if options.optimize == "speed" else None
        return Loops.replacing(node) if table is None else table
    if isinstance(anchor.op, PackedProduct):
        return node.with_operands(node.operands, PackedGemm.plan(group, target)).result
    if is_channelwise(anchor, target):
        by_dots = TapDots.plan(node, group, target) if options.optimize == "speed" else None
        return Channelwise.replacing(node) if by_dots is None else by_dots
    if not isinstance(anchor.op, MatMul | Convolution):
        return _KERNELS[type(anchor.op)].replacing(node)
    left, right, *others = node.operands
    if isinstance(anchor.op, MatMul) and (kind := streamed_kind(left, right)):
        streamed, matrices = kind.plan(group, right, target)
        return node.with_operands([left, matrices, *others], streamed).result
    may_grow = options.optimize == "speed"
    is_shared = options.shares_weights and compact_array(right) is not None
    may_transform = may_grow and not options.plain_arithmetic
    planned = plan_winograd(group, right, target, options.threads) if may_transform else None
    patched = None if is_shared else PatchGemm.plan(group, right, target)
    kernel, panels = planned or patched or plan_gemm(group, right, target, may_grow, is_shared)
    if isinstance(kernel, Gemm) and may_transform and not is_shared:
        kernel, panels = plan_paired(kernel, right, target) or (kernel, panels)
    if isinstance(kernel, Gemm) and may_grow:
        kernel = widened(kernel, target)
    if isinstance(kernel, Gemm) and kernel.worker_bytes * options.threads > group.most_scratch:
        kernel = replace(kernel, block=1, prefetches=False)
    if isinstance(source := compact(right), Constant):
        key = source.place, source.shape, right.shape, kernel.weights_form, panels.type
        panels = packed.setdefault(key, panels)
    return node.with_operands([left, panels, *others], kernel).result


def _with_workers(kernel: CpuKernel, target: Target, threads: int) -> CpuKernel:
    """The kernel, shared between as many threads as it has work for."""
    body, per_cycle = kernel.group.body, target.vector_bytes
    if isinstance(kernel, Gemm):
        per_cycle *= kernel.packing.depth // kernel.tile.dot.registers
    read = body.inputs[: 2 if isinstance(kernel, Gemm) else 1] if not kernel.group.lookups else ()
    traffic = sum(value.size * value.dtype.itemsize for value in (*read, *body.results))
    # Both in units that make a cycle a whole number of them.
    work = kernel.flops * _BYTES_PER_CYCLE + traffic * per_cycle
    share = _LEAST_CYCLES_PER_WORKER * _BYTES_PER_CYCLE * per_cycle
    room = kernel.group.most_scratch // kernel.worker_bytes if kernel.worker_bytes else threads
    workers = max(1, min(threads, dims.upper_bound(work) // share, room, kernel.most_workers))
    varies = workers > 1 and dims.lower_bound(work) < workers * share
    is_simple = not isinstance(work, int) and work.factors <= _MOST_FACTORS
    return replace(kernel, workers=workers, shares=(work, share) if varies and is_simple else None)
