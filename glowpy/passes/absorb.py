"""Work that a convolution or a matrix product can take over for nothing.

BatchNorm lowers to a constant scale and shift per channel, so folding those into the weights and
the bias folds it however the model spelled it. An integer product's scales take the place of the
weights. This changes the rounding, and so is done only where that stays a matter of last bits.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, ControlFlow, Dim, Function, Node, Value, dims
from glowpy.graph.types import FLOAT32, FLOAT64, FLOATS, INT32
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import Cast, Map
from glowpy.ops.indexing import ArgSort
from glowpy.ops.joining import Concat
from glowpy.ops.layers.quantization import Conversion, Dequantize
from glowpy.ops.layers.suppression import Suppress
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import identity_of
from glowpy.ops.windows import Convolution, WindowReduce
from glowpy.passes.constants import compact, compact_array, uniform_value
from glowpy.passes.rewrite import Rule, Shared, rewrite, rule
from glowpy.support import mapped

# A larger factor could make terms overflow whose sum does not.
_LARGEST_FACTOR = 2**10
# A larger bias could cancel against the product, and leave little but their rounding errors.
_LARGEST_BIAS = 2**6

_STEPS = (ops.floor, ops.ceil, ops.rint, ops.fmod)


def absorb(function: Function, simplify: Sequence[Rule]) -> Function:
    return rewrite(function, (*simplify, *RULES), whole=_before_steps(function))


def _before_steps(function: Function) -> set[Value]:
    """The values whose last bit could tip a step or a comparison, with no product between."""
    found: set[Value] = set()
    for node in reversed(function.nodes):
        passes_on = not isinstance(node.op, MatMul | Convolution) and not found.isdisjoint(
            node.results
        )
        if passes_on or _is_step(node):
            found.update(x for x in node.operands if x.dtype in FLOATS)
    return found


def _is_step(node: Node) -> bool:
    if isinstance(node.op, Map):
        is_nan_test = node.op == ops.equal and node.operands[0] is node.operands[1]
        return node.op in _STEPS or (node.op.is_test and not is_nan_test)
    if isinstance(node.op, Cast):
        return node.result.dtype not in FLOATS
    return isinstance(node.op, ArgSort | Suppress | ControlFlow)


def _largest(x: Value) -> float:
    return float(np.abs(np.asarray(compact_array(x))).max(initial=0))


def _is_per_channel(x: Value) -> bool:
    array = compact_array(x)
    return array is not None and set(array.shape[:-1]) <= {1} and bool(np.isfinite(array).all())


def _is_product(x: Value) -> bool:
    """Of floats, or of integers and then dequantised. Either is linear in its second operand."""
    if x.op == Conversion(Dequantize()):
        return x.operands[0].dtype == INT32
    return isinstance(x.op, Convolution | MatMul)


def _product_and_bias(x: Value, shared: Shared) -> tuple[Value, Value | None] | None:
    """Match `product` or `product + bias`, of which nothing else reads any part."""
    product, bias = x.operands if x.op == ops.add else (x, None)
    matches = (
        _is_product(product)
        and x.dtype in (FLOAT32, FLOAT64)
        and x not in shared
        and product not in shared
        and (bias is None or _is_per_channel(bias))
    )
    return (product, bias) if matches else None


@rule(ops.multiply, ops.divide)
def scale_weights(op: Map, x: Value, scale: Value, *, shared: Shared) -> Value | None:
    """(a @ w + b) * s = a @ (w * s) + b * s"""
    match = _product_and_bias(x, shared)
    if match is None or not _is_per_channel(scale):
        return None
    product, bias = match
    data, weights, *zero = product.operands
    if not isinstance(source := compact(weights), Constant):
        return None
    factors = np.asarray(compact_array(scale))
    with np.errstate(all="ignore"):
        gains = np.abs(factors if op == ops.multiply else 1 / factors)
    shifts = 0 if bias is None else np.abs(np.asarray(compact_array(bias))) * np.maximum(gains, 1)
    if gains.max(initial=0) > _LARGEST_FACTOR or np.max(shifts, initial=0) > _LARGEST_BIAS:
        return None
    scaled = mapped.empty(np.broadcast_shapes(source.array.shape, factors.shape), x.dtype)
    try:
        with np.errstate(all="raise"):
            (np.multiply if op == ops.multiply else np.divide)(source.array, factors, out=scaled)
    except FloatingPointError:
        return None
    assert product.node
    new_weights = ops.broadcast_to(Constant(scaled, source.name), weights.shape)
    product = product.node.with_operands([data, new_weights, *zero]).result
    return product if bias is None else product + op(bias, scale)


@rule(ops.add, ops.subtract)
def merge_biases(op: Map, x: Value, shift: Value, *, shared: Shared) -> Value | None:
    """(a @ w + b) + c = a @ w + (b + c)"""
    match = _product_and_bias(x, shared)
    if match is None or not _is_per_channel(shift):
        return None
    product, bias = match
    if bias is None:
        return product + -shift if op == ops.subtract else None
    return product + op(bias, shift) if max(map(_largest, (bias, shift))) <= _LARGEST_BIAS else None


@rule(Convolution, WindowReduce)
def absorb_padding(op: Convolution | WindowReduce, x: Value, *others: Value) -> Value | None:
    """A border of the value that the window's own padding stands for becomes such padding."""
    if not isinstance(x.op, Concat) or not 1 <= x.op.axis <= op.window.rank:
        return None
    axis, parts = x.op.axis, list(x.operands)
    fill = identity_of(op.combine if isinstance(op, WindowReduce) else ops.add, x.dtype)
    if isinstance(op, Convolution) and op.fill:
        fill = op.fill
    pads: list[Dim] = list(op.window.pads[axis - 1])
    if min(map(dims.lower_bound, pads)) < 0:
        return None
    for end in (0, -1):
        if len(parts) > 1 and uniform_value(parts[end]) == fill:
            pads[end] += parts.pop(end).shape[axis]
    if len(parts) == len(x.operands):
        return None
    window = replace(op.window, pads=replaced(op.window.pads, axis - 1, tuple(pads)))
    return replace(op, window=window)(ops.concatenate(parts, axis), *others)


RULES = (scale_weights, merge_biases, absorb_padding)
