"""Finding the pixels that a window sees."""

from __future__ import annotations

from collections.abc import Sequence

from glowpy.backends.cpu.codegen.index import Index, Truth, all_of, dot, is_within, unravel
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.graph import Op
from glowpy.ops.windows import Convolution, Window


def corner_of(k: KernelEmitter, window: Window, position: Sequence[Index]) -> list[Index]:
    """Where in the input a window starts, which may be in the padding."""
    axes = zip(position, window.strides, window.pads, strict=True)
    return [at * stride - k.dim(before) for at, stride, (before, _) in axes]


class Taps:
    """Of the window that makes one pixel of the result, which is one row of the product."""

    def __init__(self, k: KernelEmitter, op: Op, row: Index, first_channel: Index = 0) -> None:
        assert isinstance(op, Convolution)
        self._k, self._x, self._window, self._fill = k, k.inputs[0], op.window, op.fill
        image, *position = unravel(row, k.output.shape[:-1])
        self._corner = corner_of(k, op.window, position)
        self._start = self._x.at([image, *self._corner, first_channel])

    def is_inside(self, tap: Sequence[Index]) -> Truth:
        if not self._window.is_padded:
            return True
        seen = zip(self._corner, self._shifts(tap), self._x.shape[1:-1], strict=True)
        return all_of([is_within(at + shift, extent) for at, shift, extent in seen])

    def pixel_inside(self, tap: Sequence[Index]) -> Pointer:
        return self._start + dot(self._shifts(tap), self._x.strides[1:-1])

    def pixel(self, tap: Sequence[Index]) -> Pointer:
        """In the padding, a row that holds its value."""
        pixel, is_inside = self.pixel_inside(tap), self.is_inside(tap)
        if is_inside is True:
            return pixel
        return pixel.or_else(self._k.padding(self._x, self._fill), unless=is_inside)

    def _shifts(self, tap: Sequence[Index]) -> list[Index]:
        return [at * gap for at, gap in zip(tap, self._window.dilations, strict=True)]
