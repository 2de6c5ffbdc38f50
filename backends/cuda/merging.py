"""Products of one tensor with several weights, such as Q, K and V, as one wider product."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, Function, Node, Placeholder, Value, dims, origin
from glowpy.graph.function import numbered
from glowpy.graph.node import joint_origin
from glowpy.ops.arrays.shaping import narrow
from glowpy.ops.linalg import MatMul
from glowpy.ops.views import Broadcast
from glowpy.passes import Fused
from glowpy.passes.constants import compact_array, uniform_value
from glowpy.passes.rewrite import replace_nodes

# Every product's columns should start where the widest load can.
_ALIGNED_COLUMNS = 16


def merge_products(function: Function) -> Function:
    """Those whose epilogues differ only in their constants. Each result becomes a slice."""
    families: dict[Hashable, list[Node]] = {}
    for node in function.nodes:
        if (key := _family_of(node)) and None not in function.users[node.result]:
            families.setdefault(key, []).append(node)
    siblings = {node: family for family in families.values() if len(family) > 1 for node in family}
    slices: dict[Node, Value] = {}

    def replace(node: Node, new: Callable[[Value], Value]) -> Value | None:
        if node in siblings and node not in slices:
            merged, start = _merged(siblings[node], new(node.operands[0])), 0
            for sibling in siblings[node]:
                columns = dims.fixed(sibling.result.shape[-1])
                slices[sibling] = narrow(merged, merged.rank - 1, start, columns)
                start += columns
        return slices.get(node)

    return replace_nodes(function, replace) if siblings else function


def _family_of(node: Node) -> Hashable:
    """What is equal for the products that can merge, and None for any other node."""
    group = node.op
    if not isinstance(group, Fused) or not group.anchor or not isinstance(group.anchor.op, MatMul):
        return None
    body, _ = _unscaled(node)
    left, *others = node.operands
    columns, arrays = node.result.shape[-1], [compact_array(x) for x in others]
    if not isinstance(columns, int) or columns % _ALIGNED_COLUMNS:
        return None
    names: dict[Value, Hashable] = {x: at for at, x in enumerate(body.inputs)}
    names |= {x: (x.dtype, x.array.tobytes()) for x in body.constants}
    steps = []
    for inner in body.nodes:
        op = Broadcast if isinstance(inner.op, Broadcast) else inner.op
        steps.append((op, *(names[x] for x in inner.operands)))
        names[inner.result] = -len(steps)
    if any(array is None for array in arrays):
        return None
    constants = tuple((array.dtype, array.shape[:-1]) for array in arrays if array is not None)
    return left, constants, tuple(steps), group.most_scratch


def _unscaled(node: Node) -> tuple[Function, float]:
    """Its body without a last multiplication by one number, as Q and K have and V has not."""
    assert isinstance(node.op, Fused)
    body, (result,) = node.op.body, node.op.body.results
    factor = uniform_value(result.operands[1]) if result.op == ops.multiply else None
    if factor is None:
        return body, 1
    return Function(body.inputs, numbered(result.operands[:1])), factor


def _merged(family: Sequence[Node], left: Value) -> Value:
    first, widths = family[0], [dims.fixed(node.result.shape[-1]) for node in family]
    assert isinstance(first.op, Fused)
    (body, *_), factors = zip(*map(_unscaled, family), strict=True)
    operands = [left]
    for parts in zip(*(node.operands[1:] for node in family), strict=True):
        arrays = [np.asarray(compact_array(part)) for part in parts]
        wide = [np.broadcast_to(a, (*a.shape[:-1], n)) for a, n in zip(arrays, widths, strict=True)]
        joined = Constant(np.concatenate(wide, -1), parts[0].name)
        operands.append(ops.broadcast_to(joined, (*parts[0].shape[:-1], sum(widths))))

    inputs = [Placeholder(operand.type) for operand in operands]
    inside: dict[Value, Value] = dict(zip(body.inputs, inputs, strict=True))
    with origin(""):
        for node in body.nodes:
            op = node.op
            if isinstance(op, Broadcast):
                op = Broadcast((*op.shape[:-1], sum(widths)))
            inside[node.result] = op(*(inside.get(x, x) for x in node.operands))
        result = inside[body.results[0]]
        if set(factors) != {1}:
            scales = Constant(np.repeat(factors, widths).astype(result.dtype))
            operands.append(ops.broadcast_to(scales, result.shape))
            inputs.append(Placeholder(result.type))
            result = result * inputs[-1]
    group = Fused(Function(inputs, numbered([result])), first.op.most_scratch)
    return Node(group, operands, joint_origin(family)).result
