"""Products of dequantised operands, as products of their integers.

    sum((x - a) * (w - b)) = sum(x * w) - a * sum(w) - b * sum(x - a)

Padding holds `a`, so that the same holds at the borders. Sums wrap, so only the total need fit.
"""

from __future__ import annotations

from dataclasses import replace

from glowpy import ops
from glowpy.graph import Constant, Value, dims
from glowpy.graph.types import INT8, INT32
from glowpy.ops.layers.quantization import Dequantize, FlipSign
from glowpy.ops.linalg import MatMul, has_wide_sums
from glowpy.ops.precision import widen
from glowpy.ops.windows import Convolution
from glowpy.passes.constants import compact, compact_array, uniform_value
from glowpy.passes.integers.quantized import Quantized, as_quantized
from glowpy.passes.rewrite import rule

LONGEST_SUM = (2**31 - 1) // 255**2
"""So many products of two differences of bytes fit in an int32."""


@rule(MatMul, Convolution)
def multiply_quantized(op: MatMul | Convolution, left: Value, right: Value) -> Value | None:
    x, w = as_quantized(left), as_quantized(right)
    if x is None or w is None or 0 in (*left.shape, *right.shape):
        return None
    is_window = isinstance(op, Convolution)
    summed = tuple(range(right.rank - 1)) if is_window else (right.rank - 2,)
    depth = dims.product(right.shape[axis] for axis in summed)
    if not x.is_alike_along(range(left.rank) if is_window else [-1]):
        return None
    if not w.is_alike_along(summed):
        return None
    if left.dtype != INT32 and dims.upper_bound(depth) > LONGEST_SUM:
        return None

    integers, zero = x.integers, compact(x.zero).astype(INT32)
    if isinstance(op, Convolution) and op.window.is_padded:
        op, integers = _padded_with(op, integers, compact(x.zero).astype(integers.dtype))
    weights, weight_zero = _as_int8(w)
    sums = op(integers, weights)
    if uniform_value(x.zero) != 0:
        sums = sums + _column_sums(weights, summed) * -zero
    if weight_zero is not None:
        sums = sums - (_row_sums(op, integers, weights) - zero * depth) * weight_zero
    scale = widen(compact(x.scale)) * widen(compact(w.scale))
    return Dequantize()(sums, scale).astype(left.dtype)


def _padded_with(op: Convolution, integers: Value, zero: Value) -> tuple[Convolution, Value]:
    if (fill := uniform_value(zero)) is not None:
        return replace(op, fill=int(fill)), integers
    return op.unpadded(integers, zero)


def _as_int8(w: Quantized) -> tuple[Value, Value | None]:
    """The weights, and their int32 zero points unless they can do without."""
    integers, zeros = compact_array(w.integers), compact_array(w.zero)
    if integers is not None and zeros is not None:
        if integers.dtype == INT8 and not zeros.any():
            return w.integers, None
        difference = integers.astype(INT32) - zeros.astype(INT32)
        if difference.min() >= -128 and difference.max() <= 127:
            weights = Constant(difference.astype(INT8), compact(w.integers).name)
            return ops.broadcast_to(weights, w.integers.shape), None
    zero = compact(w.zero).astype(INT32)
    if w.integers.dtype == INT8:
        return w.integers, None if uniform_value(w.zero) == 0 else zero
    return FlipSign()(w.integers), None if uniform_value(w.zero) == 128 else zero - 128


def _column_sums(weights: Value, axes: tuple[int, ...]) -> Value:
    source = compact(weights)
    shape = [weights.shape[axis] if axis in axes else n for axis, n in enumerate(source.shape)]
    if isinstance(source, Constant) and list(source.shape) == shape:  # with no wide copy
        return Constant(source.array.sum(axes, INT32, keepdims=True))
    return ops.broadcast_to(source, shape).astype(INT32).sum(axes, keepdims=True)


def _row_sums(op: MatMul | Convolution, integers: Value, weights: Value) -> Value:
    """For each element of the product, the sum of the integers that went into it."""
    if isinstance(op, MatMul):
        return integers.astype(INT32).sum(-1, keepdims=True)
    sums = op(integers, ops.full((*weights.shape[:-1], op.groups), 1, INT8))
    if op.groups == 1:
        return sums
    return ops.repeat(sums, [*[1] * (sums.rank - 1), weights.shape[-1] // op.groups])


@rule(MatMul, Convolution)
def widen_product(op: MatMul | Convolution, x: Value, w: Value) -> Value | None:
    """The same sums from int32 operands, for a backend that cannot multiply bytes."""
    if not has_wide_sums(x.dtype, w.dtype):
        return None
    if isinstance(op, Convolution) and op.fill:
        op, x = op.unpadded(x)
    return op(x.astype(INT32), w.astype(INT32))


RULES = (multiply_quantized,)
