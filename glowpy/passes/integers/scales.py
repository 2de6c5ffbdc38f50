"""Folding a Quantize's division into the scales and the constants before it."""

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, Value
from glowpy.graph.types import FLOAT32
from glowpy.ops.elementwise import Map
from glowpy.ops.layers.quantization import Dequantize, Quantize
from glowpy.ops.views import ViewOp
from glowpy.passes.constants import compact_array, uniform_value
from glowpy.passes.integers.quantized import as_quantized
from glowpy.passes.rewrite import Shared, rule

# How far above a Quantize to look for the scales that can take over its division.
_DEEPEST = 12
_HOMOGENEOUS = (ops.add, ops.subtract, ops.maximum, ops.minimum)


@rule(Quantize)
def divide_early(
    op: Quantize, x: Value, scale: Value, zero: Value, *, shared: Shared
) -> Value | None:
    """(q * a + b) / s = q * (a / s) + b / s, which rounds differently."""
    step = uniform_value(scale)
    if step is None or step == 1 or not 0 < step < np.inf or not x.dtype == scale.dtype == FLOAT32:
        return None
    steps = _divided(x, step, shared, _DEEPEST)
    return None if steps is None else op(steps, ops.full(x.shape, 1, FLOAT32), zero)


def _divided(x: Value, step: np.float32, shared: Shared, depth: int) -> Value | None:
    """`x / step`, if that changes only constants, and all else in `x` is dequantised."""
    if (array := compact_array(x)) is not None:
        with np.errstate(over="ignore"):
            quotient = array / step
        overflows = (np.isfinite(array) != np.isfinite(quotient)).any()
        return None if overflows else ops.broadcast_to(Constant(quotient), x.shape)
    if x.op == Dequantize() and (as_quantized(x) or x not in shared):
        integers, scale, zero = x.operands
        scaled = _divided(scale, step, shared, 0)
        return None if scaled is None else Dequantize()(integers, scaled, zero)
    if not x.node or x in shared or depth == 0:
        return None
    if x.op in (ops.multiply, ops.divide) and compact_array(x.operands[1]) is not None:
        first = _divided(x.operands[0], step, shared, depth - 1)
        return None if first is None else x.node.op(first, x.operands[1])
    if isinstance(x.op, ViewOp) or (isinstance(x.op, Map) and x.op in _HOMOGENEOUS):
        operands = [_divided(operand, step, shared, depth - 1) for operand in x.operands]
        found = [operand for operand in operands if operand is not None]
        return x.node.op(*found) if len(found) == len(operands) else None
    return None
