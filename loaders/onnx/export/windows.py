"""Convolutions and pools. What ONNX Runtime has no kernel for is summed tap by tap."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, Value, dims
from glowpy.graph.types import BFLOAT16, BYTES, FLOAT64, INT32
from glowpy.loaders.onnx.export.graph import Graph
from glowpy.loaders.onnx.export.quantization import integer_product
from glowpy.loaders.onnx.export.registry import LAYER_FLOATS, PLAIN, writer
from glowpy.ops import Window
from glowpy.ops.layers.pooling import taps
from glowpy.ops.precision import widen
from glowpy.ops.reductions import identity_of
from glowpy.ops.views import Transpose
from glowpy.ops.windows import Convolution, WindowReduce

_MOST_POOLED_AXES = 3


def _attributes(window: Window) -> dict[str, Any]:
    befores, afters = zip(*window.pads, strict=True)
    return {
        "kernel_shape": window.size,
        "strides": window.strides,
        "dilations": window.dilations,
        "pads": [*befores, *afters],
    }


def _has_plain_pads(window: Window, is_pool: bool = False) -> bool:
    """Whether the pads can be an attribute. A pool's must be smaller than its window."""
    return all(
        isinstance(amount, int) and amount >= 0 and (amount < size or not is_pool)
        for amounts, size in zip(window.pads, window.size, strict=True)
        for amount in amounts
    )


def _padded_first(x: Value, window: Window, fill: Any) -> tuple[Value, Window]:
    bare = replace(window, pads=((0, 0),) * window.rank)
    return ops.pad(x, [(0, 0), (0, 0), *window.pads], fill), bare


@writer(ops.Conv)
def conv(graph: Graph, op: ops.Conv, x: Value, filters: Value, *bias: Value) -> Value | None:
    if x.dtype == INT32 and _has_plain_pads(op.window) and not bias:
        attributes = _attributes(op.window)
        return integer_product(graph, "ConvInteger", x, filters, group=op.groups, **attributes)
    if x.dtype not in LAYER_FLOATS:
        return None
    if isinstance(filters.op, Transpose) and isinstance(stored := filters.operands[0], Constant):
        filters = Constant(filters.op.evaluate(stored.array), stored.name)  # tools expect a weight
    x, window = (x, op.window) if _has_plain_pads(op.window) else _padded_first(x, op.window, 0)
    return graph.add("Conv", x, filters, *bias, group=op.groups, **_attributes(window))


@writer(ops.ConvTranspose, types=LAYER_FLOATS)
def conv_transpose(graph: Graph, op: ops.ConvTranspose, *operands: Value) -> Value | None:
    if op.symbols:
        return None
    extras = [max(-dims.fixed(after), 0) for _, after in op.window.pads]
    pads = tuple(
        (before, after + n) for (before, after), n in zip(op.window.pads, extras, strict=True)
    )
    window = replace(op.window, pads=pads)
    if not _has_plain_pads(window) or np.greater_equal(extras, window.strides).any():
        return None
    attributes = {"group": op.groups, "output_padding": extras, **_attributes(window)}
    return graph.add("ConvTranspose", *operands, **attributes)


@writer(Convolution)
def convolution(graph: Graph, op: Convolution, x: Value, filters: Value) -> Value:
    dtype, images = op.infer(x.type, filters.type).dtype, ops.moveaxis(x, -1, 1)
    if op.fill:
        bare, padded = op.unpadded(x)
        return bare(padded, filters)
    if dtype == BFLOAT16:
        return op(widen(x), widen(filters)).astype(dtype)
    if dtype in LAYER_FLOATS:
        layer = ops.Conv(op.window, op.groups)
        return ops.moveaxis(layer(images, filters.transpose(-1, -2, *range(x.rank - 2))), 1, -1)
    # [groups, pixels, depth] times [groups, depth, width], for each tap.
    shape, depth = op.infer(x.type, filters.type).shape, filters.shape[-2]
    columns = filters.astype(dtype).reshape(math.prod(op.window.size), depth, op.groups, -1)
    products = (
        ops.moveaxis(seen, 1, -1)
        .reshape(dims.product(shape[:-1]), op.groups, depth)
        .transpose(1, 0, 2)
        @ columns[tap].transpose(1, 0, 2)
        for tap, seen in enumerate(taps(images.astype(dtype), op.window, 0))
    )
    return functools.reduce(ops.add, products).transpose(1, 0, 2).reshape(shape)


def _is_poolable(x: Value, *types: Any) -> bool:
    return x.dtype in (*LAYER_FLOATS, *types) and 0 < x.rank - 2 <= _MOST_POOLED_AXES


@writer(ops.MaxPool)
def max_pool(graph: Graph, op: ops.MaxPool, x: Value) -> Value | None:
    if not _is_poolable(x, FLOAT64, *BYTES):
        return None
    window = op.window
    if not _has_plain_pads(window, is_pool=True):
        x, window = _padded_first(x, window, identity_of(ops.maximum, x.dtype))
    return graph.add("MaxPool", x, **_attributes(window))


@writer(ops.AveragePool)
def average_pool(graph: Graph, op: ops.AveragePool, x: Value) -> Value | None:
    window, counts_all = op.window, op.counted_pads == op.window.pads
    if not _is_poolable(x) or not (counts_all or op.counted_pads is None):
        return None
    if not _has_plain_pads(window, is_pool=True):
        if not counts_all:
            return None
        x, window = _padded_first(x, window, 0)
    return graph.add("AveragePool", x, count_include_pad=counts_all, **_attributes(window))


@writer(WindowReduce, types=PLAIN)
def window_reduce(graph: Graph, op: WindowReduce, x: Value) -> Value:
    x, window = ops.moveaxis(x, -1, 1), op.window
    if op.combine == ops.maximum and _is_poolable(x, FLOAT64, *BYTES):
        result = ops.MaxPool(window)(x)
    elif op.combine == ops.add and _is_poolable(x):
        means = ops.AveragePool(window, window.pads)(widen(x))
        result = (means * math.prod(window.size)).astype(x.dtype)
    else:
        result = functools.reduce(op.combine, taps(x, window, identity_of(op.combine, x.dtype)))
    return ops.moveaxis(result, 1, -1)
