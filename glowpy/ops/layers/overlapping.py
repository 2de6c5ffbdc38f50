"""Adding up windows where they overlap, with no scatter."""

from functools import reduce
from itertools import pairwise

from glowpy.graph import Dim, Shape, Value, dims
from glowpy.ops.arrays.shaping import moveaxis, narrow
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import add, maximum
from glowpy.ops.joining import concatenate, pad
from glowpy.ops.windows import Window
from glowpy.support import limits


def overlap_add(x: Value, window: Window, extents: Shape) -> Value:
    """[batch, channels, window..., positions...] as [batch, channels, extents...].

    An axis is cut into cells of one stride. A window covers a few cells, and so the result is the
    sum of a few shifted slices.
    """
    limits.LIST.check(sum(window.size), "its window")
    axes = zip(window.strides, window.dilations, window.pads, extents, strict=True)
    # Each axis's taps are the first that are left, and so are its positions.
    at = 2 + window.rank
    for stride, dilation, (before, _), extent in axes:
        x = _as_cells(x, at, stride, dilation)
        cell = dims.fixed(x.shape[3])
        first, offset = before // cell, before % cell
        cells = dims.ceildiv(offset + extent, cell)
        # Only the cells near the ends, which some shifts miss, need a padded copy.
        end, count = first + cells, x.shape[at + 1]
        inner = dims.minimum(dims.maximum((x.shape[2] - 1) * dilation, first), end)
        cuts = first, inner, dims.minimum(dims.maximum(count, inner), end), end
        parts = [_sum_of_shifts(x, at + 1, dilation, *ends) for ends in pairwise(cuts)]
        x = moveaxis(concatenate(parts, at + 1), 3, at + 1)
        x = x.reshape(*x.shape[:2], *x.shape[3:at], cells * cell, *x.shape[at + 2 :])
        x = narrow(x, at - 1, offset, extent)
    return x


def _sum_of_shifts(x: Value, axis: int, dilation: int, start: Dim, stop: Dim) -> Value:
    """The cells from `start` to `stop` on this axis. The shifts are on axis 2."""
    shifts, count = dims.fixed(x.shape[2]), x.shape[axis]
    reach = (shifts - 1) * dilation
    x = pad(x, replaced([(0, 0)] * x.rank, axis, (reach - start, stop - count)))
    shifted = (
        narrow(narrow(x, 2, shift, 1), axis, reach - shift * dilation, stop - start)
        for shift in range(shifts)
    )
    return reduce(maximum if x.dtype == bool else add, shifted)


def _as_cells(x: Value, at: int, stride: int, dilation: int) -> Value:
    """Axis 2, of taps, as shifts and a cell's elements. The positions are on axis `at`."""
    if dilation > 1:  # Taps do not fill a cell, so zeros go between the positions.
        count = x.shape[at]
        x = x.reshape(replaced(x.shape, at, count, 1))
        x = pad(x, replaced([(0, 0)] * x.rank, at + 1, (0, stride - 1)))
        x, stride = x.reshape(*x.shape[:at], count * stride, *x.shape[at + 2 :]), 1
    x = pad(x, replaced([(0, 0)] * x.rank, 2, (0, -x.shape[2] % stride)))
    return x.reshape(replaced(x.shape, 2, x.shape[2] // stride, stride))
