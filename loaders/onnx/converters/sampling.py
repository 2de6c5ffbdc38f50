"""Operators that read an image at points that data decides."""

import functools
import math
from collections.abc import Callable

import numpy as np

from glowpy import ops
from glowpy.graph import Dim, Value, dims, require
from glowpy.graph.types import FLOAT32, FLOATS, INT64
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.loaders.onnx.converters.windows import declared_window, filter_size
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.arrays.tiling import along, positions_along
from glowpy.ops.dynamic.flexible_control import iterate
from glowpy.ops.layers.resampling import LINEAR, Outside, cubic, sample, sample_terms
from glowpy.ops.precision import widen

# Opset 20 dropped the "bi".
_FILTERS = {"linear": LINEAR, "nearest": None, "cubic": cubic(-0.75)}
_FILTERS |= {"bilinear": _FILTERS["linear"], "bicubic": _FILTERS["cubic"]}


@converter("GridSample")
def grid_sample(node: Call, x: Value, grid: Value) -> Value:
    extents, is_aligned = x.shape[2:], node["align_corners"]
    require(x.rank == grid.rank > 2, f"the grid {grid.type} does not suit {x.type}")
    grid = widen(expect(grid, (x.shape[0], *grid.shape[1:-1], len(extents))))
    filter = _FILTERS[node.choice("mode", *_FILTERS)]
    outsides: dict[str, Outside] = {
        "zeros": "zeros",
        "border": "edge",
        "reflection": "reflect" if is_aligned else "symmetric",
    }
    # As one long row, the points fill vectors whatever the grid's shape.
    frame, at = grid.shape[1:-1], []
    grid = grid.reshape(grid.shape[0], dims.product(frame), len(extents))
    for axis, extent in enumerate(extents):
        shifted = grid[..., -1 - axis] + 1
        at.append(shifted / 2 * (extent - 1) if is_aligned else (shifted * extent - 1) / 2)
    image = widen(x) if x.dtype in FLOATS or not filter else x.astype(grid.dtype)
    at = [coordinate.astype(image.dtype) for coordinate in at] if filter else at
    outside = outsides[node.choice("padding_mode", *outsides)]
    points = sample(image, None, at, filter, outside)
    return ops.moveaxis(points, -1, 1).reshape(*x.shape[:2], *frame).astype(x.dtype)


@converter("DeformConv")
def deformable_conv(
    node: Call,
    x: Value,
    filters: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
) -> Value:
    window = declared_window(node, filter_size(node, filters))
    positions = window.positions(ops.moveaxis(x, 1, -1).type)
    (batch, channels), sets, taps = x.shape[:2], node["offset_group"], math.prod(window.size)
    frame, groups = (batch * sets, *positions, taps), node["group"]
    offsets = expect(widen(offsets), (batch, sets * taps * window.rank, *positions))
    offsets = offsets.reshape(batch * sets, taps, window.rank, *positions)
    at = []
    for axis, tap in enumerate(np.indices(window.size, INT64).reshape(window.rank, taps)):
        start = positions_along(frame, axis + 1) * window.strides[axis] - window.pads[axis][0]
        regular = start + ops.as_value(tap * window.dilations[axis])
        at.append(regular.astype(offsets.dtype) + ops.moveaxis(offsets[:, :, axis], 1, -1))
    images = widen(x).reshape(batch * sets, channels // sets, *x.shape[2:])
    seen = sample(images, None, at, LINEAR, "zeros")
    if mask is not None:
        mask = widen(mask).reshape(batch * sets, taps, *positions)
        seen = seen * ops.moveaxis(mask, 1, -1)[..., None]
    # With each tap of each channel as a channel, the rest is a pointwise convolution.
    seen = ops.moveaxis(seen.reshape(batch, sets, *seen.shape[1:]), 1, -2)
    by_group = ops.moveaxis(seen.reshape(batch, *frame[1:], groups, channels // groups), -2, -3)
    columns = ops.moveaxis(by_group.reshape(batch, *positions, channels * taps), -1, 1)
    ones = [1] * window.rank
    matrix = ops.moveaxis(widen(filters), 1, -1)
    matrix = matrix.reshape(filters.shape[0], filters.shape[1] * taps, *ones)
    layer = ops.Conv(ops.Window.of(ones), groups)
    return layer(columns, matrix, *([] if bias is None else [widen(bias)])).astype(x.dtype)


@converter("RoiAlign")
def roi_align(node: Call, x: Value, boxes: Value, images: Value) -> Value:
    require(x.rank == 4, f"{x.type} is not a batch of images")
    transform = node.choice("coordinate_transformation_mode", "output_half_pixel", "half_pixel")
    corners = widen(expect(boxes, (images.size, 4))) * node["spatial_scale"]
    starts, lengths = corners[:, 1::-1], corners[:, :1:-1] - corners[:, 1::-1]
    if transform == "half_pixel":
        starts -= 0.5
    else:
        lengths = ops.maximum(lengths, 1)
    cells = node["output_height"], node["output_width"]
    cell_sizes = lengths / ops.as_value(np.array(cells)).astype(lengths.dtype)
    batch = along(ops.take(ops.arange(x.shape[0]), images), 0, 5)
    is_mean = node.choice("mode", "avg", "max") == "avg"
    combine = ops.add if is_mean else ops.maximum

    def read(*fractions: Value) -> Value:
        """The points so far into each cell: [boxes, *cells, rows, columns, channels]."""
        at, inside = [], []
        for axis, (extent, fraction) in enumerate(zip(x.shape[2:], fractions, strict=True)):
            cell = along(ops.arange(cells[axis]), axis + 1, 5).astype(corners.dtype)
            start, size = (along(y[:, axis], 0, 5) for y in (starts, cell_sizes))
            coordinate = start + (cell + fraction) * size
            inside.append((coordinate >= -1) & (coordinate <= extent))
            at.append(ops.clip(coordinate, 0, extent - 1))
        points = functools.reduce(combine, sample_terms(widen(x), batch, at, LINEAR, "edge"))
        return ops.where((inside[0] & inside[1])[..., None], points, 0)

    if (samples := node["sampling_ratio"]) > 0:
        fractions = (ops.arange(samples).astype(corners.dtype) + 0.5) / samples
        points = read(along(fractions, 3, 5), along(fractions, 4, 5))
        pooled = points.mean((3, 4)) if is_mean else points.max((3, 4))
    else:
        zeros = ops.full((images.size, *cells, 1, 1, x.shape[1]), 0, corners.dtype)
        pooled = _pool_adaptively(read, cell_sizes, zeros, is_mean, node.size_name)[:, :, :, 0, 0]
    return ops.moveaxis(pooled, -1, 1).astype(x.dtype)


def _pool_adaptively(
    read: Callable[[Value, Value], Value], cell_sizes: Value, zeros: Value, is_mean: bool, name: str
) -> Value:
    """About one point for each pixel of a cell, one in each iteration, so that no size varies."""
    grid = ops.maximum(ops.ceil(cell_sizes).astype(INT64), 0)
    rows, columns = (along(grid[:, axis], 0, 5) for axis in range(2))
    counts = (rows * columns)[..., None]
    rows, columns = ops.maximum(rows, 1), ops.maximum(columns, 1)

    def fraction(position: Value, count: Value) -> Value:
        return ops.divide(position.astype(zeros.dtype) + 0.5, count.astype(zeros.dtype))

    def step(index: Dim, pooled: Value) -> tuple[None, list[Value]]:
        at = ops.as_value(index)
        point = read(fraction(at / columns, rows), fraction(ops.fmod(at, columns), columns))
        more = pooled + point if is_mean else ops.where(at > 0, ops.maximum(pooled, point), point)
        return None, [ops.where(at < counts, more, pooled)]

    (pooled,) = iterate(step, [zeros], name, counts.max())
    return pooled / ops.maximum(counts, 1).astype(zeros.dtype) if is_mean else pooled


@converter("MaxRoiPool")
def max_roi_pool(node: Call, x: Value, boxes: Value) -> Value:
    require(x.rank == 4, f"{x.type} is not a batch of images")
    boxes = widen(expect(boxes, (boxes.shape[0], 5)))
    scaled = boxes[:, 1:] * node["spatial_scale"]
    corners = ops.sign(scaled) * ops.floor(abs(scaled) + 0.5)
    (top, height), (left, width) = (
        _cell_range(corners[:, 1 - axis], corners[:, 3 - axis], cells, x.shape[axis + 2])
        for axis, cells in enumerate(node["pooled_shape"])
    )
    top, height, left, width = top[:, :, None], height[:, :, None], left[:, None], width[:, None]
    images = ops.take(ops.arange(x.shape[0]), boxes[:, 0].astype(INT64))[:, None, None]
    columns = ops.maximum(width.max(), 1)

    def step(index: Dim, pooled: Value) -> tuple[None, list[Value]]:
        """One pixel of each cell. A smaller cell reads its last again."""
        steps = ops.as_value(index) / columns, ops.fmod(ops.as_value(index), columns)
        at = top + ops.minimum(steps[0], height - 1), left + ops.minimum(steps[1], width - 1)
        pixels = sample(x, images, [c.astype(FLOAT32) for c in at], None, "edge")
        return None, [ops.maximum(pooled, pixels)]

    is_filled = ((height > 0) & (width > 0))[..., None]
    nothing = ops.full((*is_filled.shape[:-1], x.shape[1]), -math.inf, x.dtype)
    (pooled,) = iterate(step, [nothing], node.size_name, ops.maximum(height.max(), 0) * columns)
    return ops.moveaxis(ops.where(is_filled, pooled, 0), -1, 1)


def _cell_range(first: Value, last: Value, cells: int, extent: Dim) -> tuple[Value, Value]:
    """Along one axis, where each cell of each box starts, and its length: [boxes, cells]."""
    first = first.astype(FLOAT32)[:, None]
    width = ops.maximum(last.astype(FLOAT32)[:, None] - first + 1, 1) / cells
    cell = ops.arange(cells).astype(FLOAT32)
    ends = ops.floor(cell * width), ops.ceil((cell + 1) * width)
    start, stop = (ops.clip((end + first).astype(INT64), 0, extent) for end in ends)
    return start, stop - start


@converter("AffineGrid")
def affine_grid(node: Call, theta: Value) -> Value:
    """ONNX's function body fails on an axis of one. Aligned, ONNX Runtime puts that at the end."""
    batch, _, *extents = node.dims("size")
    wide = widen(expect(theta, (batch, len(extents), len(extents) + 1)))
    frame = (batch, *extents, len(extents))

    def column(at: int) -> Value:
        return wide[..., at].reshape(batch, *[1] * len(extents), len(extents))

    grid = column(-1)
    for axis, extent in enumerate(extents, 1):
        doubled = positions_along(frame, axis).astype(wide.dtype) * 2
        if node["align_corners"]:
            coordinates = ops.where(ops.equal(extent, 1), 1, doubled / (extent - 1) - 1)
        else:
            coordinates = (doubled + 1) / extent - 1
        grid = grid + coordinates * column(len(extents) - axis)
    return grid.astype(theta.dtype)
