"""Rewrites that suit the CPU's kernels."""

from dataclasses import replace

from glowpy import ops
from glowpy.backend import BuildOptions
from glowpy.backends.cpu.codegen.elementwise import is_less_its_maximum
from glowpy.backends.cpu.passes import windows
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Constant, Function, Value, dims
from glowpy.graph.types import FLOAT32
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.arrays.shaping import broadcast_to
from glowpy.ops.axes import replaced
from glowpy.ops.dynamic.intervals import interval
from glowpy.ops.elementwise import Map
from glowpy.ops.indexing import ArgSort, Gather
from glowpy.ops.layers.quantization import Dequantize
from glowpy.ops.linalg import MatMul, has_wide_sums
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import Reshape, Slice, Transpose, layout_of
from glowpy.passes import Rule, layout, rule
from glowpy.passes.constants import compact, compact_array, uniform_value
from glowpy.passes.rewrite import Shared

_FEW_ROWS = 16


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
def read_large_operand_in_place(op: MatMul, a: Value, b: Value) -> Value | None:
    """a @ b = (b.T @ a.T).T, where few rows meet a `b` that would have to be turned and packed."""
    matrices = dims.product(compact(b).shape[:-2])
    rows = dims.upper_bound(dims.product(a.shape[:-1])) // max(1, dims.upper_bound(matrices))
    is_lopsided = rows <= _FEW_ROWS and dims.upper_bound(b.shape[-1]) > _FEW_ROWS
    if not is_lopsided or compact_array(b) is not None or has_wide_sums(a.dtype, b.dtype):
        return None
    return _flipped(_flipped(b) @ _flipped(a)) if layout_of(b).strides[-2] == 1 else None


@rule(MatMul)
def share_repeated_matrices(op: MatMul, a: Value, b: Value) -> Value | None:
    """Where several heads have one key or value, their queries meet it without its being copied."""
    once = _unrepeated(b)
    if once is None:
        return None
    groups, _, depth, columns = once.shape[-4:]
    heads, rows = a.shape[-3:-1]
    if dims.upper_bound(rows) <= _FEW_ROWS:
        queries = a.reshape(*a.shape[:-3], groups, 1, heads // groups * rows, depth)
    else:  # A chain needs the rows as the softmax has them.
        queries = a.reshape(*a.shape[:-3], groups, heads // groups, rows, depth)
    shared = broadcast_to(once, (*queries.shape[:-2], depth, columns))
    return op(queries, shared).reshape(*a.shape[:-1], columns)


def _unrepeated(b: Value) -> Value | None:
    """As [..., groups, 1, depth, columns], if `b` has each of those matrices several times."""
    if isinstance(b.op, Reshape):
        (repeated,), source = b.operands, compact(b.operands[0])
        is_merge = repeated.shape[:-4] == b.shape[:-3] and repeated.rank == b.rank + 1 > 3
        is_repeat = is_merge and source.shape == replaced(repeated.shape, b.rank - 2, 1)
        fits = is_repeat and source is not repeated and source.shape[-2:] == b.shape[-2:]
        return source if fits and isinstance(source.shape[-4], int) and 0 not in b.shape else None
    is_flip = b.op == Transpose((*range(b.rank - 2), b.rank - 1, b.rank - 2))
    factor = uniform_value(b.operands[1]) if b.op == ops.multiply else None
    once = _unrepeated(b.operands[0]) if is_flip or factor is not None else None
    if once is None:
        return None
    return _flipped(once) if is_flip else once * factor


def _flipped(x: Value) -> Value:
    *batch, rows, columns = x.shape
    return x.reshape(*batch, columns, rows) if 1 in (rows, columns) else ops.moveaxis(x, -1, -2)


def rules_for(function: Function, target: Target, options: BuildOptions) -> list[Rule]:
    rules = [multiply_in_softmax, gather_in_loops, trust_indices, select_in_place_of_sorting]
    if options.optimize == "size":
        rules.append(read_tied_weights_in_place(function))
    else:
        rules += [
            share_repeated_matrices,
            read_large_operand_in_place,
            layout.sink_through_elementwise,
        ]
        if options.memory_limit is None and target.interleaving > 1:
            rules += windows.RULES_FOR_SPEED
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
