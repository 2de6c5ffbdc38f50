"""Convolutions and pools."""

import math
from collections.abc import Sequence
from dataclasses import replace

from glowpy import ops
from glowpy.errors import UnsupportedError
from glowpy.graph import Dim, Value, dims, require
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops import Window
from glowpy.ops.arrays.selection import put_at
from glowpy.ops.layers.overlapping import overlap_add
from glowpy.ops.layers.pooling import max_pool_indices, pool
from glowpy.ops.layers.transposed_convolution import transposed_extents
from glowpy.ops.precision import widen


def declared_window(node: Call, size: Sequence[int]) -> Window:
    """The window with the node's strides, dilations and explicit pads."""
    amounts = node.get("pads") or [0] * 2 * len(size)
    require(len(amounts) == 2 * len(size), f"pads {amounts} do not suit a {len(size)}-D window")
    pads = list(zip(amounts, amounts[len(size) :], strict=False))
    return Window.of(size, node.get("strides"), node.get("dilations"), pads)


def window_over(node: Call, x: Value, size: Sequence[int]) -> Window:
    """The window with `auto_pad` worked out."""
    require(x.rank == len(size) + 2, f"a {len(size)}-D window does not suit {x.type}")
    window, mode = declared_window(node, size), _auto_pad(node)
    if mode == "NOTSET":
        return window
    totals = [
        0 if mode == "VALID" else dims.maximum((dims.ceildiv(n, stride) - 1) * stride + span - n, 0)
        for n, stride, span in zip(x.shape[2:], window.strides, window.spans, strict=True)
    ]
    return replace(window, pads=tuple(_halves(total, mode) for total in totals))


def filter_size(node: Call, filters: Value) -> tuple[int, ...]:
    if not filters.type.with_shape(filters.shape[2:]).is_fixed:
        raise UnsupportedError(f"its filters, {filters.type}, must have a fixed window")
    size = dims.fixed_shape(filters.shape[2:])
    declared = tuple(node.get("kernel_shape") or size)
    require(declared == size, f"its kernel_shape {declared} does not suit {filters.type}")
    return size


def _auto_pad(node: Call) -> str:
    if not node.get("auto_pad"):
        return "NOTSET"
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _halves(total: Dim, mode: str) -> tuple[Dim, Dim]:
    half = total // 2
    return (half, total - half) if mode == "SAME_UPPER" else (total - half, half)


def rounded_up(node: Call, x: Value, window: Window) -> Window:
    """`ceil_mode` as more padding at the end, but never enough for a window to start in it."""
    if not node.get("ceil_mode") or _auto_pad(node) != "NOTSET":
        return window
    pads = []
    axes = zip(x.shape[2:], window.pads, window.strides, window.spans, strict=True)
    for n, (before, after), stride, span in axes:
        most = dims.minimum(after + stride - 1, span - 1)
        unused = (n + before + most - span) % stride if isinstance(n, int) else 0
        pads.append((before, dims.minimum(dims.maximum(most - unused, after), most)))
    return replace(window, pads=tuple(pads))


@converter("Conv")
def conv(node: Call, x: Value, filters: Value, bias: Value | None = None) -> Value:
    layer = ops.Conv(window_over(node, x, filter_size(node, filters)), node["group"])
    return layer(x, filters) if bias is None else layer(x, filters, bias)


@converter("ConvTranspose")
def conv_transpose(node: Call, x: Value, filters: Value, bias: Value | None = None) -> Value:
    window, mode = declared_window(node, filter_size(node, filters)), _auto_pad(node)
    require(x.rank == window.rank + 2, f"a {window.rank}-D window does not suit {x.type}")
    extras = node.get("output_padding") or [0] * window.rank
    wanted = node.get("output_shape", [])[-window.rank :]
    pads = []
    for axis, (n, stride, span) in enumerate(
        zip(x.shape[2:], window.strides, window.spans, strict=True)
    ):
        full = (n - 1) * stride + span + extras[axis]
        if wanted or mode.startswith("SAME"):
            total = full - (wanted[axis] if wanted else n * stride)
            before, after = _halves(dims.maximum(total, 0), mode)
            after += dims.minimum(total, 0) if wanted else 0
        else:
            before, after = window.pads[axis] if mode == "NOTSET" else (0, 0)
        if not isinstance(before, int):
            raise UnsupportedError("its output_shape needs an input of a fixed size")
        pads.append((before, after - extras[axis]))
    layer = ops.ConvTranspose(replace(window, pads=tuple(pads)), node["group"])
    return layer(x, filters) if bias is None else layer(x, filters, bias)


@converter("MaxPool")
def max_pool(node: Call, x: Value) -> list[Value]:
    window = rounded_up(node, x, window_over(node, x, node["kernel_shape"]))
    pooled = ops.MaxPool(window)(x)
    if not node.wants(1):
        return [pooled]
    indices = max_pool_indices(x, pooled, window)
    if node["storage_order"]:
        spatial = x.shape[2:]
        column_major = ops.arange(x.size).reshape(*x.shape[:2], *reversed(spatial))
        renumbered = column_major.transpose(0, 1, *range(x.rank - 1, 1, -1))
        indices = ops.take(renumbered.reshape(x.size), indices)
    return [pooled, indices]


@converter("AveragePool")
def average_pool(node: Call, x: Value) -> Value:
    window = window_over(node, x, node["kernel_shape"])
    counted = window.pads if node.get("count_include_pad") and window.is_padded else None
    return ops.AveragePool(rounded_up(node, x, window), counted)(x)


@converter("LpPool")
def lp_pool(node: Call, x: Value) -> Value:
    window = rounded_up(node, x, window_over(node, x, node["kernel_shape"]))
    total = pool(ops.add, abs(widen(x)) ** node["p"], window)
    return ops.power(total, 1 / node["p"]).astype(x.dtype)


@converter("GlobalAveragePool")
def global_average_pool(node: Call, x: Value) -> Value:
    return x.mean(range(2, x.rank), keepdims=True)


@converter("GlobalMaxPool")
def global_max_pool(node: Call, x: Value) -> Value:
    return x.max(range(2, x.rank), keepdims=True)


@converter("GlobalLpPool")
def global_lp_pool(node: Call, x: Value) -> Value:
    total = (abs(widen(x)) ** node["p"]).sum(range(2, x.rank), keepdims=True)
    return ops.power(total, 1 / node["p"]).astype(x.dtype)


@converter("MaxUnpool")
def max_unpool(node: Call, x: Value, indices: Value) -> Value:
    if "output_shape" in node:
        shape = node.dims("output_shape")
    else:
        window = declared_window(node, node["kernel_shape"])
        shape = [*x.shape[:2], *transposed_extents(window, x.shape[2:])]
    zeros = ops.full([dims.product(shape)], 0, x.dtype)
    return put_at(zeros, [indices], indices.shape, x).reshape(shape)


@converter("Col2Im")
def columns_to_image(node: Call, columns: Value) -> Value:
    extents = tuple(node.dims("image_shape"))
    window = declared_window(node, node.ints("block_shape"))
    require(columns.rank == 3, f"{columns.type} is not a batch of columns")
    batch, channels = columns.shape[0], columns.shape[1] // math.prod(window.size)
    positions = window.positions(columns.type.with_shape((batch, *extents, channels)))
    return overlap_add(columns.reshape(batch, channels, *window.size, *positions), window, extents)
