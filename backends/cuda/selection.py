"""Choosing a kernel for each fused group."""

from glowpy.backends.cuda.attending import join_attention
from glowpy.backends.cuda.kernels.base import CudaKernel
from glowpy.backends.cuda.kernels.elementwise import Elements
from glowpy.backends.cuda.kernels.indexing import Counting, Gathering, Scattering, SortedScatter
from glowpy.backends.cuda.kernels.products import Gemm
from glowpy.backends.cuda.kernels.rows import Rows
from glowpy.backends.cuda.kernels.scans import Cumulating
from glowpy.backends.cuda.kernels.sorting import Sorting
from glowpy.backends.cuda.kernels.windows import Channelwise, Pool
from glowpy.backends.cuda.merging import merge_products
from glowpy.backends.cuda.target import Target
from glowpy.graph import Function, Node, Op, Value, dims
from glowpy.ops.indexing import ArgSort, Gather, Scatter
from glowpy.ops.layers.blocks import PackedProduct
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import Cumulate
from glowpy.ops.sources import Iota
from glowpy.ops.windows import Convolution, WindowReduce
from glowpy.passes import Fused, rebuild

_KERNELS: dict[type[Op], type[CudaKernel]] = {
    Convolution: Channelwise,
    WindowReduce: Pool,
    Iota: Counting,
    Gather: Gathering,
    Scatter: Scattering,
    SortedScatter: Scattering,
    Cumulate: Cumulating,
    ArgSort: Sorting,
}

# A group with fewer outputs than this would leave most of a tile empty.
_NARROW_GROUP = 8


def select_kernels(function: Function, target: Target, shares_weights: bool) -> Function:
    def select(node: Node) -> Value | None:
        group, operands = node.op, list(node.operands)
        if not isinstance(group, Fused):
            return None
        kernel: CudaKernel
        if group.anchor is None:
            kernel = Rows.choose(group, target) if group.rows else Elements(group)
        elif _suits_tiles(group.anchor):
            kernel, operands[1] = Gemm.choose(group, operands, target, shares_weights)
        else:
            kernel = _KERNELS[type(group.anchor.op)](group)
        return node.with_operands(operands, kernel).result

    return join_attention(rebuild(merge_products(function), select))


def _suits_tiles(anchor: Node) -> bool:
    if not isinstance(anchor.op, Convolution):
        return isinstance(anchor.op, MatMul | PackedProduct)
    groups = anchor.op.groups
    return groups == 1 or dims.upper_bound(anchor.result.shape[-1]) >= _NARROW_GROUP * groups
