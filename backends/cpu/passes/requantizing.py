"""Codes that never leave a kernel need not become bytes.

A QDQ graph rounds a convolution's result, dequantises it at once and adds the shortcut. Only after
fusion is it known that nothing stores those codes.
"""

from dataclasses import replace

import numpy as np

from glowpy import ops
from glowpy.graph import Node, Value
from glowpy.graph.types import BYTES, FLOAT32, FLOATS, INT32
from glowpy.ops.arrays.storage import integer_range
from glowpy.ops.elementwise import Bitcast, Cast, Map
from glowpy.ops.layers.quantization import ROUNDER
from glowpy.passes import Fused, rewrite, rule
from glowpy.passes.constants import compact_array, uniform_value


def without_passing_bytes(node: Node, group: Fused) -> Fused:
    """Unless it reads computed floats, whose NaN would now stay NaN."""
    if any(x.dtype in FLOATS and compact_array(x) is None for x in node.operands):
        return group
    has_codes = any(isinstance(inner.op, Bitcast) for inner in group.body.nodes)
    return replace(group, body=rewrite(group.body, [_stay_float])) if has_codes else group


@rule(Cast(FLOAT32))
def _stay_float(op: Cast, x: Value) -> Value | None:
    """float(byte(bits(y + ROUNDER) + a) - b) = y + ROUNDER - (ROUNDER - a + b), if y + a fits."""
    x, taken = _without_constant(x, ops.subtract)
    codes = x.operands[0] if x.op == Cast(INT32) else x
    if codes.dtype not in BYTES or not isinstance(codes.op, Cast):
        return None
    bits, added = _without_constant(codes.operands[0], ops.add)
    if bits.op != Bitcast(INT32):
        return None
    (rounded,) = bits.operands
    clipped, rounder = _without_constant(rounded, ops.add)
    raised, high = _without_constant(clipped, ops.minimum)
    steps, low = _without_constant(raised, ops.maximum)
    if rounder != ROUNDER or raised is clipped or steps is raised or abs(taken) > 255:
        return None
    first, last = integer_range(codes.dtype)
    fits = all(first <= bound + added <= last for bound in (low, high)) and abs(added) <= 255
    offset = np.full((1,) * x.rank, ROUNDER - added + taken, FLOAT32)
    return rounded - offset if fits else None


def _without_constant(x: Value, op: Map) -> tuple[Value, float]:
    """The operands of `op`, if the second is one number. Otherwise `x` and zero."""
    number = uniform_value(x.operands[1]) if x.op == op else None
    return (x, 0) if number is None else (x.operands[0], float(number))
