"""Rules that move each Dequantize down and each Quantize up, and cancel those that meet."""

from dataclasses import replace

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, DType, Op, Value, dims
from glowpy.graph.types import BYTES, FLOAT32, INT32, extremes
from glowpy.ops.axes import replaced
from glowpy.ops.indexing import Gather
from glowpy.ops.joining import Concat
from glowpy.ops.layers.quantization import Dequantize, FlipSign, Quantize, centred
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import Broadcast, Reshape, Transpose, ViewOp
from glowpy.ops.windows import Convolution, WindowReduce
from glowpy.passes.constants import compact, compact_array, uniform_value
from glowpy.passes.integers.products import LONGEST_SUM
from glowpy.passes.integers.quantized import Quantized, as_quantized
from glowpy.passes.rewrite import Rule, Shared, rule
from glowpy.passes.views import reshape_before_broadcast


def prefer(dtype: DType) -> Rule:
    """The rule that gives activations' integers this 8-bit type."""

    @rule(Dequantize())
    def convert_activations(op: Dequantize, x: Value, scale: Value, zero: Value) -> Value | None:
        if x.dtype not in BYTES or dtype == x.dtype or zero.dtype != x.dtype:
            return None
        return None if compact_array(x) is not None else op(FlipSign()(x), scale, FlipSign()(zero))

    return convert_activations


@rule(Quantize, Dequantize())
def spell_out(op: Quantize | Dequantize, x: Value, scale: Value, *zero: Value) -> Value | None:
    """Give both parameters the tensor's shape, so that later rules meet one form."""
    dtype = op.dtype if isinstance(op, Quantize) else x.dtype
    if dtype not in (*BYTES, INT32) or (isinstance(op, Quantize) and dtype == INT32):
        return op.lower(x, scale, *zero)
    if zero and scale.shape == zero[0].shape == x.shape:
        return None
    parameters = scale, zero[0] if zero else ops.full((), 0, dtype)
    return op(x, *(ops.broadcast_to(parameter, x.shape) for parameter in parameters))


@rule(Quantize, FlipSign)
def fold_weights(op: Quantize | FlipSign, *operands: Value) -> Value | None:
    """Constants get their integers now. So does one number, such as a computed zero point."""
    is_constant = all(compact_array(x) is not None for x in operands)
    return op.lower(*operands) if is_constant or compact(operands[0]).size == 1 else None


@rule(Quantize)
def cancel_pair(op: Quantize, x: Value, scale: Value, zero: Value) -> Value | None:
    """quantize(dequantize(q)) = q, if both have the same scale and zero point."""
    source = as_quantized(x)
    if source is None or not _is_plain(source) or uniform_value(scale) != source.step:
        return None
    shift = extremes(op.dtype)[0] - extremes(source.integers.dtype)[0]
    if scale.dtype != FLOAT32 or uniform_value(zero) != int(uniform_value(source.zero)) + shift:
        return None
    return FlipSign()(source.integers) if shift else source.integers


@rule(FlipSign)
def cancel_flips(op: FlipSign, x: Value) -> Value | None:
    if isinstance(x.op, Quantize) and x.operands[2].dtype == x.dtype:
        source, scale, zero = x.operands
        return replace(x.op, dtype=op(x).dtype)(source, scale, op(zero))
    return x.operands[0] if x.op == op else None


def _is_plain(x: Quantized) -> bool:
    """Whether one zero point and one ordinary positive scale, both known, hold for all of it."""
    step = x.step
    is_known = step is not None and uniform_value(x.zero) is not None
    return is_known and x.scale.dtype == FLOAT32 and 2.0**-100 < step < 2.0**100


def _picks_elements(op: Op) -> bool:
    """Whether an increasing function gives the same if it comes before `op`, and not after."""
    if isinstance(op, WindowReduce):
        window = op.window
        axes = zip(window.pads, window.size, window.dilations, strict=True)
        # No window may lie wholly in the padding.
        sees_input = all(
            dims.upper_bound(pad) < (size if gap == 1 else 1)
            for pads, size, gap in axes
            for pad in pads
        )
        return op.combine in (ops.maximum, ops.minimum) and sees_input
    return isinstance(op, Reshape | Transpose | Broadcast | Concat)


@rule(Quantize, FlipSign)
def quantize_early(
    op: Quantize | FlipSign, x: Value, *parameters: Value, shared: Shared
) -> Value | None:
    """quantize(concat(a, b)) = concat(quantize(a), quantize(b)), and so for views and maxima."""
    if not x.node or not _picks_elements(x.node.op):
        return None
    if any(compact(parameter).size != 1 for parameter in parameters):
        return None
    if isinstance(op, Quantize) and not isinstance(x.op, ViewOp):
        step = uniform_value(parameters[0])
        if x in shared or step is None or not 0 < step < np.inf:
            return None
    scalars = [compact(parameter).reshape(()) for parameter in parameters]
    return x.node.op(*(op(part, *scalars) for part in x.operands))


@rule(ViewOp)
def view_quantized(op: ViewOp, x: Value) -> Value | None:
    """view(dequantize(q)) = dequantize(view(q)), unless a scale would have to be spelled out."""
    if x.op != Dequantize():
        return None
    if isinstance(op, Reshape):
        repeated = [p for p in x.operands[1:] if isinstance(p.op, Broadcast)]
        if any(reshape_before_broadcast.function(op, p) is None for p in repeated):
            return None
    return Dequantize()(*map(op, x.operands))


@rule(Gather)
def gather_quantized(op: Gather, x: Value, indices: Value) -> Value | None:
    """An embedding table stays 8-bit. Only the rows that are looked up are dequantised."""

    def gathered(parameter: Value) -> Value:
        if parameter.shape[op.axis] != 1:
            return op(parameter, indices)
        return parameter.reshape(replaced(parameter.shape, op.axis, *[1] * indices.rank))

    source = as_quantized(x)
    if source is None:
        return None
    scale, zero = (gathered(compact(parameter)) for parameter in (source.scale, source.zero))
    return Dequantize()(op(source.integers, indices), scale, zero)


@rule(WindowReduce)
def pool_quantized(op: WindowReduce, x: Value) -> Value | None:
    """max(dequantize(q)) = dequantize(max(q))"""
    source = as_quantized(x)
    if source is None or not _is_plain(source) or not _picks_elements(op):
        return None
    return source.like(op(source.integers))


@rule(Concat)
def join_quantized(op: Concat, *parts: Value) -> Value | None:
    """Parts that are quantised alike, and borders of zeros, are joined as integers."""
    sources = {part: as_quantized(part) for part in parts if uniform_value(part) != 0}
    plain = {part: x for part, x in sources.items() if x and _is_plain(x)}
    kinds = {(x.integers.dtype, x.step, uniform_value(x.zero)) for x in plain.values()}
    if len(plain) < len(sources) or len(kinds) != 1:
        return None
    ((dtype, _, zero),) = kinds
    integers = [
        plain[x].integers if x in plain else ops.full(x.shape, int(zero), dtype) for x in parts
    ]
    return next(iter(plain.values())).like(op(*integers))


@rule(Reduce, WindowReduce)
def sum_quantized(op: Reduce | WindowReduce, x: Value) -> Value | None:
    """The sums of an average pool are exact, and so the same in any order."""
    source = as_quantized(x)
    if source is None or op.combine != ops.add or not _is_plain(source):
        return None
    if isinstance(op, WindowReduce):
        channels = x.shape[-1]
        if not isinstance(channels, int) or channels == 0:
            return None
        ones = ops.full((*op.window.size, 1, channels), np.ones(channels, np.int8))
        return Convolution(op.window, channels)(x, Dequantize()(ones, ops.full((), 1, FLOAT32)))
    if dims.upper_bound(dims.product(x.shape[axis] for axis in op.axes)) > 255 * LONGEST_SUM:
        return None
    return Dequantize()(op(centred(source.integers, source.zero)), Constant(source.step))


RULES = (
    spell_out,
    fold_weights,
    cancel_pair,
    cancel_flips,
    quantize_early,
    view_quantized,
    gather_quantized,
    pool_quantized,
    join_quantized,
    sum_quantized,
)
