"""Constant folding. A broadcast is never folded: it stays a view of the small constant."""

import math
from typing import Any

import numpy as np

from glowpy.errors import RunError
from glowpy.graph import Array, Composite, Constant, Node, Op, Primitive, Value, dims
from glowpy.graph.composite import Routine
from glowpy.graph.function import evaluate_node
from glowpy.ops.elementwise import full
from glowpy.ops.joining import Concat
from glowpy.ops.linalg import MatMul
from glowpy.ops.views import Broadcast, Sealed, ViewOp
from glowpy.ops.windows import Convolution, WindowReduce
from glowpy.passes.rewrite import rule
from glowpy.support import limits

# Past this many elements, a result that is larger than its operands is left for run time.
_GROWTH_LIMIT = 1 << 20


def compact(value: Value) -> Value:
    """What `value` is a broadcast of, or else itself."""
    return value.operands[0] if isinstance(value.op, Broadcast) else value


def compact_array(value: Value) -> Array | None:
    """The array that broadcasts to `value`, if that is a constant."""
    source = compact(value)
    return source.array if isinstance(source, Constant) else None


def uniform_value(value: Value) -> Any:
    """The NumPy scalar that fills `value`, or None if there is no such constant."""
    array = compact_array(value)
    return array.flat[0] if array is not None and array.size == 1 else None


def evaluated(node: Node) -> Constant | None:
    """The result of `node`, if it has constant operands, fixed shapes and a bearable cost."""
    arrays = []
    for operand in node.operands:
        array = compact_array(operand)
        if array is None or not operand.type.is_fixed:
            return None
        arrays.append(array)
    if not node.result.type.is_fixed or node.op.symbols or isinstance(node.op, Sealed):
        return None
    if folding_cost(node) > limits.FOLDED.most + max((array.size for array in arrays), default=0):
        return None
    shapes = (dims.fixed_shape(operand.shape) for operand in node.operands)
    try:
        (result,) = evaluate_node(node, list(map(np.broadcast_to, arrays, shapes)))
    except RunError:  # The model will report this if it is ever run.
        return None
    return Constant(result, next((compact(operand).name for operand in node.operands), ""))


@rule(Primitive, Routine)
def fold_constants(op: Op, *operands: Value) -> Value | None:
    if isinstance(op, Broadcast) or not all(isinstance(compact(x), Constant) for x in operands):
        return None
    node = Node(op, operands)
    stored = sum(dims.fixed(compact(operand).size) for operand in operands)
    if dims.upper_bound(node.result.size) > max(_GROWTH_LIMIT, stored):
        return None
    return evaluated(node)


@rule(ViewOp, Concat)
def fold_packing(op: Primitive, *operands: Value) -> Value | None:
    """Rearrange a weight as its kernel reads it, even where that makes it grow."""
    return None if isinstance(op, Broadcast) else evaluated(Node(op, operands))


@rule(Primitive, Routine)
def fold_empty(op: Op, *operands: Value) -> Value | None:
    """A tensor with no elements needs no computing."""
    if isinstance(op, Broadcast) or not any(0 in operand.shape for operand in operands):
        return None
    (result,) = op.result_types([operand.type for operand in operands])
    return full(result.shape, np.zeros((), result.dtype)) if 0 in result.shape else None


RULES = (fold_constants, fold_empty)


# In units of the time that NumPy takes to write one element.
_PRODUCTS_PER_ELEMENT = 16
_ELEMENTS_PER_CALL = 4096


def folding_cost(node: Node) -> int:
    """The elements of its largest tensor or, where that is more, its arithmetic in like units."""
    largest = max(map(_size, (*node.operands, *node.results)))
    match node.op:
        case Composite():
            definition = node.op.definition([x.type for x in node.operands])
            return max(largest, sum(map(folding_cost, definition.nodes)))
        case MatMul():
            depth = dims.upper_bound(node.operands[0].shape[-1])
            return max(largest, _size(node.result) * depth // _PRODUCTS_PER_ELEMENT)
        case Convolution(window) | WindowReduce(_, window):
            batch, *extents, channels = map(dims.upper_bound, node.operands[0].shape)
            added = [sum(max(0, dims.upper_bound(end)) for end in ends) for ends in window.pads]
            padded = math.prod([batch, channels, *map(sum, zip(extents, added, strict=True))])
            depth = channels if isinstance(node.op, Convolution) else 1
            tap = _size(node.result) * (1 + depth // _PRODUCTS_PER_ELEMENT) + _ELEMENTS_PER_CALL
            return max(largest, padded, math.prod(window.size) * tap)
    return largest


def _size(value: Value) -> int:
    return dims.upper_bound(value.size)
