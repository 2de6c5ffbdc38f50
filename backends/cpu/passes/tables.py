"""A costly function of one byte, as a table of its 256 values."""

import numpy as np

from glowpy.backends.cpu.codegen.elementwise import is_costly
from glowpy.backends.cpu.kernels.loops import Loops
from glowpy.graph import Constant, Function, Node, Placeholder, Value, dims
from glowpy.graph.function import numbered
from glowpy.graph.types import BYTES, UINT8
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.views import Broadcast
from glowpy.passes import Fused

_CODES = 256


def tabulated(node: Node, group: Fused) -> Value | None:
    body = group.body
    is_of_a_byte = [x.dtype in BYTES for x in body.inputs] == [True] and not group.rows
    is_worth_it = any(is_costly(inner.op) for inner in body.nodes) and node.result.rank > 0
    if not is_of_a_byte or not is_worth_it or dims.upper_bound(node.result.size) < 4 * _CODES:
        return None
    (codes,), shape = node.operands, (1,) * (node.result.rank - 1) + (_CODES,)
    every = Constant(np.arange(_CODES, dtype=UINT8).view(codes.dtype).reshape(shape))
    values: dict[Value, Value] = {body.inputs[0]: every}
    for inner in body.nodes:
        op = Broadcast(shape) if isinstance(inner.op, Broadcast) else inner.op
        values[inner.result] = op(*(values.get(x, x) for x in inner.operands))
    table = Constant(Function([], numbered([values[body.results[0]]])).evaluate([])[0])
    inputs = [Placeholder(table.type), Placeholder(codes.type)]
    lookup = TakeAlong(codes.rank - 1, in_bounds=True)(*inputs)
    return node.with_operands(
        [table, codes], Loops(Fused(Function(inputs, numbered([lookup]))))
    ).result
