"""Computing a value again for each reader, where that is cheaper than storing it.

It comes just before fusion, as a rewrite would merge the copies again.
"""

import functools
from collections.abc import Callable, Container, Sequence

from glowpy import ops
from glowpy.graph import Constant, Function, Node, Op, Placeholder, Value, dims
from glowpy.graph.function import numbered
from glowpy.graph.types import BYTES
from glowpy.ops.elementwise import Cast, Elementwise, Map, Where
from glowpy.ops.layers.quantization import Conversion
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import ViewOp
from glowpy.passes import constants, views
from glowpy.passes.constants import compact
from glowpy.passes.rewrite import Replacement, replace_nodes, rewrite

# A smaller mask stays in cache, where reading it costs less than making it.
_LEAST_MASK_ELEMENTS = 2**20 + 1
_LEAST_GROWTH = 16
_MOST_OPERATIONS = 12
_CHEAP = (
    *(ops.add, ops.subtract, ops.multiply, ops.negative, ops.absolute, ops.maximum, ops.minimum),
    *(ops.invert, ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor),
)


def rematerialize(function: Function) -> Function:
    """Each reader widens 8-bit values itself, and makes its own part of a large mask."""
    widened = {n.result for n in function.nodes if _widens(n) and len(function.users[n.result]) > 1}
    masks = _masks(function)

    def replace(node: Node, new: Callable[[Value], Value]) -> Replacement:
        def own(value: Value) -> Value:
            if value.node and value in widened:
                return value.node.with_operands(map(new, value.operands)).result
            made = _remade(value, (), masks, new) if value in masks else None
            return new(value) if made is None else made

        is_reader = isinstance(node.op, Elementwise | Reduce) and node.results[0] not in masks
        if not is_reader or not any(x in widened or x in masks for x in node.operands):
            return None
        return node.with_operands(map(own, node.operands)).result

    return replace_nodes(function, replace) if widened or masks else function


def _widens(node: Node) -> bool:
    is_conversion = isinstance(node.op, Cast | Conversion) and node.operands[0].dtype in BYTES
    return is_conversion and node.result.dtype.itemsize > 1


def _masks(function: Function) -> dict[Value, int]:
    """The large values that a few operations make of small ones, with the number of those."""
    costs: dict[Value, int] = {}
    for node in function.nodes:
        op, operands = node.op, node.operands
        if isinstance(op, ViewOp) and operands[0] in costs:
            costs[node.result] = costs[operands[0]]
        elif isinstance(op, Cast | Where) or op in _CHEAP or (isinstance(op, Map) and op.is_test):
            is_large = dims.upper_bound(node.result.size) >= _LEAST_MASK_ELEMENTS
            if is_large and all(x in costs or _is_small(x, x) for x in operands):
                costs[node.result] = 1 + sum(costs.get(x, 0) for x in operands)
        if costs.get(node.results[0], 0) > _MOST_OPERATIONS:
            del costs[node.result]
    return costs


def _is_small(x: Value, mask: Value) -> bool:
    return dims.upper_bound(compact(x).size) * _LEAST_GROWTH <= dims.upper_bound(mask.size)


def _remade(
    value: Value, seen: Sequence[Op], masks: Container[Value], new: Callable[[Value], Value]
) -> Value | None:
    """The mask through these views, which go to its small operands, unless one would copy."""
    op = value.op
    assert op
    if value not in masks:
        source = new(compact(value))
        given = source if isinstance(source, Constant) else Placeholder(source.type)
        viewed = functools.reduce(lambda x, view: view(x), [op, *seen], given)
        merged = rewrite(Function((), numbered([viewed])), (*views.RULES, *constants.RULES))
        (result,) = merged.substitute({given: source}).results
        return result if _is_small(result, value) else None
    if isinstance(op, ViewOp):
        return _remade(value.operands[0], [op, *seen], masks, new)
    operands = [_remade(x, seen, masks, new) for x in value.operands]
    return None if None in operands else op(*(x for x in operands if x is not None))
