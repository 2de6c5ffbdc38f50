"""Adding up windows where they overlap, with no scatter."""

from functools import reduce

from glowpy.graph import Shape, Value, dims
from glowpy.ops.arrays.shaping import moveaxis, narrow
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import add, maximum
from glowpy.ops.joining import pad
from glowpy.ops.windows import Window
from glowpy.support import limits


def overlap_add(x: Value, window: Window, extents: Shape) -> Value:
    """[batch, channels, window..., positions...] as [batch, channels, extents...].

    An axis is cut into cells of one stride. A window covers a few cells, and so the result is the
    sum of a few shifted slices.
    """
    limits.LIST.check(sum(window.size), "its window")
    combine = maximum if x.dtype == bool else add
    axes = zip(window.strides, window.dilations, window.pads, extents, strict=True)
    for stride, dilation, (before, _), extent in axes:
        # This axis's taps are the first that are left, and so are its positions.
        at = 2 + window.rank
        x = _as_cells(x, at, stride, dilation)
        shifts, cell, count = dims.fixed(x.shape[2]), x.shape[3], x.shape[at + 1]
        reach, first, offset = (shifts - 1) * dilation, before // cell, before % cell
        cells = dims.ceildiv(offset + extent, cell)
        x = pad(x, replaced([(0, 0)] * x.rank, at + 1, (reach - first, first + cells - count)))
        shifted = (
            narrow(narrow(x, 2, shift, 1), at + 1, reach - shift * dilation, cells)
            for shift in range(shifts)
        )
        x = moveaxis(reduce(combine, shifted), 3, at + 1)
        x = x.reshape(*x.shape[:2], *x.shape[3:at], cells * cell, *x.shape[at + 2 :])
        x = narrow(x, at - 1, offset, extent)
    return x


def _as_cells(x: Value, at: int, stride: int, dilation: int) -> Value:
    """Axis 2, of taps, as shifts and a cell's elements. The positions are on axis `at`."""
    if dilation > 1:  # Taps do not fill a cell, so zeros go between the positions.
        count = x.shape[at]
        x = x.reshape(replaced(x.shape, at, count, 1))
        x = pad(x, replaced([(0, 0)] * x.rank, at + 1, (0, stride - 1)))
        x, stride = x.reshape(*x.shape[:at], count * stride, *x.shape[at + 2 :]), 1
    x = pad(x, replaced([(0, 0)] * x.rank, 2, (0, -x.shape[2] % stride)))
    return x.reshape(replaced(x.shape, 2, x.shape[2] // stride, stride))
