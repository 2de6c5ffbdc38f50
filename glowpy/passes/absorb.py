"""Work that a convolution or a matrix product can take over for nothing.

BatchNorm lowers to a constant scale and shift per channel, so folding those into the weights and
the bias folds it however the model spelled it. An integer product's scales take the place of the
weights. This changes the rounding.
"""

from dataclasses import replace

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, Dim, Value, dims
from glowpy.graph.types import FLOAT32, FLOAT64, INT32
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import Map
from glowpy.ops.joining import Concat
from glowpy.ops.layers.quantization import Conversion, Dequantize
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import identity_of
from glowpy.ops.windows import Convolution, WindowReduce
from glowpy.passes.constants import compact, compact_array, uniform_value
from glowpy.passes.rewrite import Shared, rule
from glowpy.support import mapped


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
    scaled = mapped.empty(np.broadcast_shapes(source.array.shape, factors.shape), x.dtype)
    with np.errstate(all="ignore"):
        (np.multiply if op == ops.multiply else np.divide)(source.array, factors, out=scaled)
    if not np.isfinite([scaled.min(initial=0), scaled.max(initial=0)]).all():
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
    return product + op(bias, shift)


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
