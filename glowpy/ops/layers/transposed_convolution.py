"""The transpose of a convolution, without multiplying by inserted zeros."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from glowpy.graph import Composite, Dim, Shape, Value, dims, require
from glowpy.ops.arrays.blocking import from_tiles, to_tiles
from glowpy.ops.arrays.shaping import expect, moveaxis, narrow
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import full
from glowpy.ops.joining import pad, stack
from glowpy.ops.windows import Convolution, Window

# The outputs of one phase would not fill the vectors of a product.
_FEW_OUTPUTS = 16


@dataclass(frozen=True)
class _Phase:
    """On one axis, the convolution that gives every stride-th output."""

    last_tap: int
    tap_count: int
    tap_step: int
    dilation: int
    pads: tuple[Dim, Dim]


@dataclass(frozen=True)
class ConvTranspose(Composite):
    """Each input adds a scaled filter to the output, from which the window's pads are cut.

    Filters are [channels, outputs / groups, window...]; the bias is optional.
    """

    window: Window
    groups: int = 1

    def lower(self, x: Value, filters: Value, bias: Value | None = None) -> Value:
        window, groups = self.window, self.groups
        fits = x.rank == window.rank + 2 and filters.shape[2:] == window.size and groups > 0
        require(fits, f"filters {filters.type} do not suit {x.type}")
        channels, width = filters.shape[:2]
        x = moveaxis(expect(x, replaced(x.shape, 1, channels)), 1, -1)
        filters = filters.reshape(groups, channels // groups, width, *window.size)
        filters = filters.transpose(*range(3, filters.rank), 1, 0, 2)
        filters = filters.reshape(*window.size, channels // groups, groups * width)
        is_regular = window.size == window.spans and groups == 1
        is_whole = not any(k % s for k, s in zip(window.size, window.strides, strict=True))
        pays = window.size == window.strides or dims.upper_bound(width) < _FEW_OUTPUTS
        is_tiling = is_regular and is_whole and pays
        result = self._as_tiles(x, filters) if is_tiling else self._as_phases(x, filters, ())
        if bias is not None:
            result = result + expect(bias, result.shape[-1:])
        return moveaxis(result, -1, 1)

    def _as_tiles(self, x: Value, filters: Value) -> Value:
        """Each window is whole tiles of the strides' size, so one convolution gives all phases."""
        rank, size, outputs = self.window.rank, self.window.strides, filters.shape[-1]
        taps = [k // stride for k, stride in zip(self.window.size, size, strict=True)]
        split = moveaxis(to_tiles(filters, 0, size), -2, rank)
        matrix = split[(slice(None, None, -1),) * rank].reshape(
            *taps, x.shape[-1], math.prod(size) * outputs
        )
        flat = Convolution(Window.of(taps, pads=[(n - 1, n - 1) for n in taps]))(x, matrix)
        whole = from_tiles(flat.reshape(*flat.shape[:-1], *size, outputs), 1, rank)
        return pad(whole, [(0, 0), *((-a, -b) for a, b in self.window.pads), (0, 0)])

    def _as_phases(self, x: Value, filters: Value, remainders: tuple[int, ...]) -> Value:
        """The outputs whose leading coordinates leave these remainders by the strides."""
        axis, extents = len(remainders), self._extents(x)
        counts = list(map(dims.ceildiv, extents, self.window.strides))
        if remainders and not self._taps(axis - 1, remainders[-1]):
            return full(
                (x.shape[0], *counts[:axis], *extents[axis:], filters.shape[-1]), 0, x.dtype
            )
        if axis == self.window.rank:
            return self._one_phase(x, filters, remainders, counts)
        stride = self.window.strides[axis]
        parts = [self._as_phases(x, filters, (*remainders, r)) for r in range(stride)]
        shape = parts[0].shape
        woven = stack(parts, axis + 2).reshape(replaced(shape, axis + 1, shape[axis + 1] * stride))
        return narrow(woven, axis + 1, 0, extents[axis])

    def _one_phase(
        self, x: Value, filters: Value, remainders: tuple[int, ...], counts: Sequence[Dim]
    ) -> Value:
        phases = []
        for axis, remainder in enumerate(remainders):
            phase = self._phase(axis, remainder, x.shape[axis + 1], counts[axis])
            filters = narrow(filters, axis, phase.last_tap, phase.tap_count, -phase.tap_step)
            phases.append(phase)
        window = Window.of(
            [phase.tap_count for phase in phases],
            dilations=[phase.dilation for phase in phases],
            pads=[phase.pads for phase in phases],
        )
        return Convolution(window, self.groups)(x, filters)

    def _taps(self, axis: int, remainder: int) -> list[int]:
        # Output q*stride + remainder reads input q + (shift - tap*dilation) / stride, if whole.
        stride, dilation = self.window.strides[axis], self.window.dilations[axis]
        shift = remainder + dims.fixed(self.window.pads[axis][0])
        return [t for t in range(self.window.size[axis]) if (shift - t * dilation) % stride == 0]

    def _phase(self, axis: int, remainder: int, extent: Dim, count: Dim) -> _Phase:
        stride, dilation = self.window.strides[axis], self.window.dilations[axis]
        shift, taps = remainder + dims.fixed(self.window.pads[axis][0]), self._taps(axis, remainder)
        first, last = ((shift - tap * dilation) // stride for tap in (taps[-1], taps[0]))
        common = math.gcd(stride, dilation)
        pads = -first, count + last - extent
        return _Phase(taps[-1], len(taps), stride // common, dilation // common, pads)

    def _extents(self, x: Value) -> Shape:
        return transposed_extents(self.window, x.shape[1:-1])


def transposed_extents(window: Window, positions: Shape) -> Shape:
    """The least spatial sizes in which the window fits so many times."""
    axes = zip(positions, window.strides, window.spans, window.pads, strict=True)
    return tuple((n - 1) * stride + span - sum(pads) for n, stride, span, pads in axes)
