"""What the integers of a function's inputs and outputs stand for, which a caller must know."""

import math

from glowpy import ops
from glowpy.graph import Function, Node
from glowpy.graph.interface import Quantization
from glowpy.graph.types import INTEGERS
from glowpy.ops.layers.quantization import Scaled
from glowpy.passes.constants import uniform_value


def input_scales(function: Function) -> dict[str, Quantization]:
    """For the inputs that are only dequantised, and all in one way."""
    scales = {}
    for x in function.inputs:
        ways = {_parameters(user, ops.Dequantize) for user in function.users[x]}
        if x.dtype in INTEGERS and len(ways) == 1 and (way := ways.pop()):
            scales[x.name] = way
    return scales


def output_scales(function: Function) -> dict[str, Quantization]:
    integers = {name: y for name, y in function.outputs.items() if y.dtype in INTEGERS}
    return {name: way for name, y in integers.items() if (way := _parameters(y.node, ops.Quantize))}


def _parameters(node: Node | None, kind: type) -> Quantization | None:
    if node and isinstance(node.op, Scaled):
        return Quantization(node.op.scale, node.op.zero_point)
    if node is None or not isinstance(node.op, kind):
        return None
    scale, zero = [*map(uniform_value, node.operands[1:]), 0][:2]
    if scale is None or zero is None or not 0 < float(scale) < math.inf:
        return None
    return Quantization(float(scale), int(zero))
