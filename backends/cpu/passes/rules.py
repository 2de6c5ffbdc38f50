"""Rewrites that suit the CPU's kernels."""

import functools
from dataclasses import replace

from glowpy import ops
from glowpy.backend import BuildOptions
from glowpy.backends.cpu.codegen.elementwise import is_less_its_maximum
from glowpy.backends.cpu.kernels.packed import RoundedProduct
from glowpy.backends.cpu.kernels.rounding import BlockCodes
from glowpy.backends.cpu.kernels.streaming import streamed_kind
from glowpy.backends.cpu.passes import windows
from glowpy.backends.cpu.passes.strides import fold_strides
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Constant, Function, Value, dims
from glowpy.graph.types import FLOAT32, HALVES, INT8
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.axes import replaced
from glowpy.ops.dynamic.intervals import interval
from glowpy.ops.elementwise import Cast, Map
from glowpy.ops.indexing import ArgSort, Gather
from glowpy.ops.layers.blocks import PackedProduct, RoundBlocks, padded_to
from glowpy.ops.layers.quantization import Dequantize
from glowpy.ops.linalg import MatMul, has_wide_sums
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import Reshape, Slice, ViewOp
from glowpy.passes import Rule, layout, rule
from glowpy.passes.constants import compact, compact_array, uniform_value
from glowpy.passes.rewrite import Shared


@rule(ops.divide)
def multiply_in_softmax(op: Map, x: Value, divisor: Value) -> Value | None:
    """exp(a) / sum(exp(a)) takes one division for each row, and not for each element."""
    total = compact(divisor)
    is_sum = isinstance(total.op, Reduce) and total.op.combine == ops.add
    if x.op != ops.exp or x.dtype != FLOAT32 or not is_sum or total.operands != (x,):
        return None
    (power,) = x.operands
    if is_less_its_maximum(power) and compact(power.operands[1]).shape == total.shape:
        return x * (1 / total)
    # The reciprocal of a tiny sum would overflow.
    scale = ops.where(total < 2.0**-64, 2.0**64, 1.0)
    return x * scale * (1 / (total * scale))


@rule(Gather)
def gather_in_loops(op: Gather, x: Value, indices: Value) -> Value | None:
    """A lookup shares a kernel with the arithmetic that follows it."""
    if isinstance(x.op, Dequantize):  # A table in blocks is still to be lowered.
        return None
    axis, rank = op.axis, max(indices.rank, 1)
    table = x.reshape(replaced(x.shape, axis, x.shape[axis], *[1] * (rank - 1)))
    chosen = indices.reshape(replaced((1,) * x.rank, axis, *(indices.shape or [1])))
    return TakeAlong(axis)(table, chosen).reshape(replaced(x.shape, axis, *indices.shape))


@rule(TakeAlong)
def trust_indices(op: TakeAlong, x: Value, indices: Value) -> Value | None:
    if op.in_bounds:
        return None
    low, high = interval(indices)
    is_safe = 0 <= low <= high < dims.lower_bound(x.shape[op.axis])
    return replace(op, in_bounds=True)(x, indices) if is_safe else None


@rule(Slice)
def select_in_place_of_sorting(op: Slice, x: Value, *, shared: Shared) -> Value | None:
    if not isinstance(x.op, ArgSort) or x.op.count is not None or x in shared or op.steps[-1] != 1:
        return None
    count = dims.minimum(op.starts[-1] + op.shape[-1], x.shape[-1])
    return None if count == x.shape[-1] else op(replace(x.op, count=count)(*x.operands))


@rule(MatMul)
def read_cache_untouched(op: MatMul, a: Value, b: Value) -> Value | None:
    """a @ (b * c) = (a @ b) * c, and a kernel widens `b` itself, if it reads that where it lies."""
    if a.dtype != FLOAT32 or not streamed_kind(a, b):
        return None
    views = []
    while isinstance(b.op, ViewOp):
        views.append(b.op)
        (b,) = b.operands
    factor = uniform_value(b.operands[1]) if b.op == ops.multiply else None
    is_widened = isinstance(b.op, Cast) and b.operands[0].dtype in HALVES
    if not is_widened and (factor is None or not 2.0**-10 <= abs(factor) <= 1):
        return None
    source = functools.reduce(lambda x, view: view(x), reversed(views), b.operands[0])
    return op(a, source) if factor is None else op(a, source) * factor


@rule(PackedProduct)
def multiply_codes(op: PackedProduct, x: Value, packed: Value) -> Value | None:
    """Kernels take whole blocks, and rounded ones as the integers that they are."""
    source, block = x, op.format.block
    while isinstance(source.op, Reshape) and source.operands[0].shape[-1:] == x.shape[-1:]:
        (source,) = source.operands
    if source.op != RoundBlocks(block):
        is_short = x.dtype != INT8 and x.shape[-1] != op.depth(packed)
        return op(padded_to(x, op.depth(packed)), packed) if is_short else None
    codes = BlockCodes(block)(padded_to(source.operands[0], op.depth(packed)))
    product = RoundedProduct(op.format, op.width, x.dtype)
    return product(codes.reshape(*x.shape[:-1], codes.shape[-1]), packed)


def _flipped(x: Value) -> Value:
    *batch, rows, columns = x.shape
    return x.reshape(*batch, columns, rows) if 1 in (rows, columns) else ops.moveaxis(x, -1, -2)


def rules_for(function: Function, target: Target, options: BuildOptions) -> list[Rule]:
    rules = [multiply_in_softmax, gather_in_loops, trust_indices, select_in_place_of_sorting]
    rules += [read_cache_untouched, multiply_codes]
    if options.optimize == "size":
        rules.append(read_tied_weights_in_place(function))
    else:
        rules.append(layout.sink_through_elementwise)
        if options.memory_limit is None and target.interleaving > 1:
            rules += windows.RULES_FOR_SPEED
            rules += [fold_strides(target)] * (not options.plain_arithmetic)
    return [*rules, windows.pad_shallow_input]


def read_tied_weights_in_place(function: Function) -> Rule:
    """a @ w.T = (w @ a.T).T, where the function reads `w` anyway, as an embedding table.

    A left operand is not packed, so the weights are stored once. It is slower. Bytes cannot change
    sides, as only the left may be unsigned.
    """
    stored = {constant.place: constant for constant in function.constants}

    @rule(MatMul)
    def swap_operands(op: MatMul, a: Value, b: Value) -> Value | None:
        array = None if has_wide_sums(a.dtype, b.dtype) else compact_array(b)
        if array is None or array.shape[-2:] != b.shape[-2:] or set(array.shape[:-2]) - {1}:
            return None
        table = stored.get(Constant(array.mT).place)
        if table is None or table is compact(b) or compact_array(a) is not None:
            return None
        return _flipped(table.reshape(array.mT.shape) @ _flipped(a))

    return swap_operands
