"""The gradients of convolutions and pools, channels last. None inserts zeros or scatters."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from glowpy.graph import Dim, Gradients, Value, dims
from glowpy.graph.node import NoGradientError, attach
from glowpy.graph.types import INT32
from glowpy.ops.arrays.shaping import moveaxis
from glowpy.ops.elementwise import Operand, add, as_value, equal, full, multiply, where
from glowpy.ops.joining import pad, stack
from glowpy.ops.layers.pooling import taps
from glowpy.ops.layers.transposed_convolution import ConvTranspose, transposed_extents
from glowpy.ops.reductions import identity_of
from glowpy.ops.views import Slice
from glowpy.ops.windows import Convolution, Window, WindowReduce


@attach(Convolution)
def convolution_gradient(
    op: Convolution, dy: Value, y: Value, x: Value, filters: Value
) -> Gradients:
    return [_image_gradient(op, dy, x, filters), _filters_gradient(op, dy, x)]


def _image_gradient(op: Convolution, dy: Value, x: Value, filters: Value) -> Value:
    window = _without_slack(op.window, dy, x)
    filters = filters.transpose(-1, -2, *range(window.rank))
    # The phases of a transposed convolution must be known, so a varying pad is cut off afterwards.
    late = [0 if isinstance(before, int) else before for before, _ in window.pads]
    early = tuple((a - cut, b) for (a, b), cut in zip(window.pads, late, strict=True))
    dx = ConvTranspose(replace(window, pads=early), op.groups)(moveaxis(dy, -1, 1), filters)
    return pad(moveaxis(dx, 1, -1), [(0, 0), *((-cut, 0) for cut in late), (0, 0)])


def _filters_gradient(op: Convolution, dy: Value, x: Value) -> Value:
    """A convolution of the image by `dy`, in which batch and channels change places."""
    window, groups = _without_slack(op.window, dy, x), op.groups
    batch, *positions, outputs = dy.shape
    depth, spatial = x.shape[-1] // groups, range(1, window.rank + 1)
    is_fixed = all(isinstance(count, int) and count > 0 for count in positions)
    if is_fixed and math.prod(window.size) > 1:
        x = x.reshape(*x.shape[:-1], groups, depth).transpose(-1, *spatial, -2, 0)
        x = x.reshape(*x.shape[:-2], groups * batch)
        swapped = Window(dims.fixed_shape(positions), window.dilations, window.strides, window.pads)
        return moveaxis(Convolution(swapped, groups)(x, moveaxis(dy, 0, -2)), 0, -2)

    # No window has a size that varies, so each tap is a product. That suits a lone tap best, too.
    pixels = dims.product(dy.shape[:-1])
    columns = dy.reshape(pixels, groups, outputs // groups).transpose(1, 0, 2)
    rows = (seen.reshape(pixels, groups, depth).transpose(1, 2, 0) for seen in _taps(x, window, 0))
    products = stack([row @ columns for row in rows])
    return products.transpose(0, 2, 1, 3).reshape(*window.size, depth, outputs)


@attach(WindowReduce)
def pool_gradient(op: WindowReduce, dy: Value, y: Value, x: Value) -> Gradients:
    """Each element collects from the windows that cover it, or that it is the first to win.

    The image is cut into cells of one stride. A window covers a few neighbouring cells, so the
    result is a sum of a few shifted copies of `dy`, each spread over a cell and masked.
    """
    if op.combine == multiply:
        raise NoGradientError
    window, (batch, *positions, channels) = op.window, dy.shape
    axes = zip(positions, window.strides, window.spans, strict=True)
    cell = [span if count == 1 else stride for count, stride, span in axes]
    reach = [-(-span // size) for span, size in zip(window.spans, cell, strict=True)]
    cells = [count + n - 1 for count, n in zip(positions, reach, strict=True)]

    numbers = np.full([n * size for n, size in zip(reach, cell, strict=True)], -1, INT32)
    places = np.ix_(*(np.arange(n) * d for n, d in zip(window.size, window.dilations, strict=True)))
    numbers[places] = np.arange(math.prod(window.size)).reshape(window.size)

    def shifts_of(z: Value) -> Iterator[Value]:
        z = pad(z, [(0, 0), *((n - 1, n - 1) for n in reach), (0, 0)])
        for starts in itertools.product(*(range(n)[::-1] for n in reach)):
            part = Slice((0, *starts, 0), (batch, *cells, channels), (1,) * z.rank)(z)
            yield part.reshape(batch, *_interleaved(cells, [1] * window.rank), channels)

    tables = [
        as_value(
            numbers[tuple(slice(at * n, at * n + n) for at, n in zip(shift, cell, strict=True))]
        ).reshape(1, *_interleaved([1] * window.rank, cell), 1)
        for shift in np.ndindex(*reach)
    ]
    if op.combine == add:
        masks = [table >= 0 for table in tables]
    else:
        masks = list(map(equal, tables, shifts_of(_winning_taps(op, y, x))))
    terms = (where(mask, part, 0) for mask, part in zip(masks, shifts_of(dy), strict=True))
    extents = [count * size for count, size in zip(cells, cell, strict=True)]
    dx = functools.reduce(operator.add, terms).reshape(batch, *extents, channels)
    edges = zip(window.pads, x.shape[1:-1], extents, strict=True)
    return [pad(dx, [(0, 0), *((-a, size + a - extent) for (a, _), size, extent in edges), (0, 0)])]


def _winning_taps(op: WindowReduce, y: Value, x: Value) -> Value:
    *others, _ = _taps(x, op.window, identity_of(op.combine, x.dtype))
    winner = full(y.shape, len(others), INT32)
    for number, seen in reversed(list(enumerate(others))):
        winner = where(equal(seen, y), number, winner)
    return winner


def _taps(x: Value, window: Window, fill: Operand) -> Iterator[Value]:
    return (moveaxis(seen, 1, -1) for seen in taps(moveaxis(x, -1, 1), window, fill))


def _without_slack(window: Window, y: Value, x: Value) -> Window:
    """The same window, with padding that ends where its last position does."""
    axes = zip(window.pads, transposed_extents(window, y.shape[1:-1]), x.shape[1:-1], strict=True)
    return replace(window, pads=tuple((a, b + least - size) for (a, b), least, size in axes))


def _interleaved(first: Sequence[Dim], second: Sequence[Dim]) -> list[Dim]:
    return [size for pair in zip(first, second, strict=True) for size in pair]
