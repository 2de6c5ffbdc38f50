"""Quantize and Dequantize as single element-wise steps, until kernels are chosen."""

from collections.abc import Sequence
from dataclasses import replace

from glowpy.graph import Composite, Function, Node, Value
from glowpy.graph.composite import Routine
from glowpy.graph.types import BYTES, FLOAT32, FLOATS
from glowpy.ops.layers.quantization import Conversion, Dequantize, Quantize, requantized
from glowpy.passes.constants import compact_array, uniform_value
from glowpy.passes.fusion import Fused
from glowpy.passes.rewrite import Replacement, Rule, rebuild, rewrite, rule


@rule(Composite)
def hold_or_lower(op: Composite, *operands: Value) -> Replacement:
    """A zero point that varies is better prepared once, outside the kernel, and so is lowered."""
    if isinstance(op, Routine) or (isinstance(op, Dequantize) and op.block):
        return None
    if isinstance(op, Quantize | Dequantize) and len(operands) == 3:
        x, scale, zero = operands
        is_float32 = scale.dtype == FLOAT32 and (isinstance(op, Dequantize) or x.dtype == FLOAT32)
        if is_float32 and uniform_value(zero) is not None and compact_array(x) is None:
            return Conversion(op)(*operands)
    return op.lower(*operands)


@rule(Conversion)
def lower_conversion(op: Conversion, *operands: Value) -> Value:
    return op.op.lower(*operands)


def lower_in_groups(function: Function, simplify: Sequence[Rule]) -> Function:
    """Only now is it known which quantised values nothing stores."""

    def lower(node: Node) -> Value | None:
        group = node.op
        if not isinstance(group, Fused):
            return None
        if not any(isinstance(inner.op, Conversion) for inner in group.body.nodes):
            return None
        # A computed float may be NaN, which only the cast to an integer would remove.
        reads_floats = any(x.dtype in FLOATS and compact_array(x) is None for x in node.operands)
        body = group.body if reads_floats else rewrite(group.body, [_stay_float])
        body = rewrite(body, (lower_conversion, *simplify))
        return node.with_operands(node.operands, replace(group, body=body)).result

    return rebuild(function, lower)


@rule(Conversion(Dequantize()))
def _stay_float(op: Conversion, x: Value, scale: Value, zero: Value) -> Value | None:
    """Skip the cast to int8 when the value stays in registers, as before a shortcut is added."""
    if not isinstance(x.op, Conversion) or not isinstance(x.op.op, Quantize):
        return None
    source, step, own_zero = x.operands
    zeros = int(uniform_value(own_zero)), int(uniform_value(zero))
    return requantized(x.op.op, source, step, *zeros) * scale if zero.dtype in BYTES else None
