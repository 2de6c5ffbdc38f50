"""Operators that combine the elements along axes."""

from glowpy import ops
from glowpy.graph import Value, dims
from glowpy.loaders.tflite import fixed_functions as fixed
from glowpy.loaders.tflite.call import Call
from glowpy.loaders.tflite.converters.registry import converter
from glowpy.loaders.tflite.numbers import Operand, fixed_point
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.layers.fixed_point import rounded_shift
from glowpy.ops.reductions import reduce

_EXTREMES = {
    "REDUCE_MAX": ops.maximum,
    "REDUCE_ANY": ops.maximum,
    "REDUCE_MIN": ops.minimum,
    "REDUCE_ALL": ops.minimum,
}
_KEEP = "keep_dims:?"


def _axes(op: Call, x: Value, listed: Value) -> list[int]:
    """One may be listed twice."""
    return (
        sorted({normalize_axis(axis, x.rank) for axis in op.ints(listed, "axes")}) if x.rank else []
    )


@converter(*_EXTREMES, options=_KEEP)
def extreme(op: Call, x: Value, axes: Value) -> Value:
    return reduce(_EXTREMES[op.operator.kind], x, _axes(op, x, axes), op["keep_dims"])


@converter("REDUCE_PROD", options=_KEEP)
def product(op: Call, x: Operand, axes: Value) -> Value:
    return op.finished(x.real.prod(_axes(op, x.value, axes), op["keep_dims"]))


@converter("SUM", options=_KEEP)
def total(op: Call, x: Operand, axes: Value) -> Value:
    sums = (x.centred if x.is_quantized else x.value).sum(_axes(op, x.value, axes), op["keep_dims"])
    return op.result.requantize(sums, x.scale / op.result.scale) if x.is_quantized else sums


@converter("MEAN", options=_KEEP)
def mean(op: Call, x: Operand, axes: Value) -> Value:
    """TFLite divides the mantissa by the count, and does not normalise it again."""
    chosen, y = _axes(op, x.value, axes), op.result
    count = dims.product(x.value.shape[axis] for axis in chosen)
    if not x.is_quantized or not isinstance(count, int) or not count:
        return op.finished(x.real.mean(chosen, op["keep_dims"]))
    mantissa, exponent = map(int, fixed_point(x.scale / y.scale))
    shift = min(count.bit_length() - 1, 31 + exponent)
    sums = x.centred.sum(chosen, op["keep_dims"]) << max(exponent - shift, 0)
    steps = fixed.times(sums, (mantissa << shift) // count)
    return y.saturate(rounded_shift(steps, shift - exponent, y.zero))


@converter("ARG_MAX", "ARG_MIN")
def position_of_extreme(op: Call, x: Value, axis: Value) -> Value:
    find = ops.argmax if op.operator.kind == "ARG_MAX" else ops.argmin
    return find(x, op.ints(axis, "axis")[0]).astype(op.result.dtype)


@converter("TOPK_V2")
def top_k(op: Call, x: Value, k: Value) -> list[Value]:
    (count,) = op.sizes(k, "k", dims.upper_bound(x.shape[-1]))
    values, indices = ops.top_k(x, count, -1)
    return [values, indices.astype(op.operator.outputs[-1].dtype)]


@converter("CUMSUM", options="exclusive:? reverse:?")
def cumulative_sum(op: Call, x: Operand, axis: Value) -> Value:
    (chosen,) = _axes(op, x.value, axis)
    step = -1 if op["reverse"] else 1
    terms = ops.slice_axis(x.real, chosen, None, None, step)
    if op["exclusive"]:
        terms = ops.pad(terms, replaced([(0, 0)] * terms.rank, chosen, (1, -1)))
    return op.finished(
        ops.slice_axis(ops.cumulate(ops.add, terms, chosen), chosen, None, None, step)
    )
