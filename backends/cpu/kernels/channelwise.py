"""Windows that keep channels apart: pools, and convolutions whose groups fit in a vector.

Vectors run along the channels. A strip of neighbouring pixels is computed at once, so that each
input vector is loaded once for all the windows of the strip that cover it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from operator import methodcaller

from glowpy import ops
from glowpy.backends.cpu.codegen.dots import Dot, Factor, choose_dot
from glowpy.backends.cpu.codegen.elementwise import MAPS
from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.formats import register_type
from glowpy.backends.cpu.codegen.index import (
    Index,
    Truth,
    all_of,
    ceil_divide,
    choose,
    greatest,
    is_within,
    least,
)
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.backends.cpu.kernels.base import (
    CpuKernel,
    has_contiguous_rows,
    has_short_epilogue,
    lanes_for,
)
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.taps import corner_of
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Node, dims
from glowpy.graph.types import BYTES
from glowpy.ops.reductions import identity_of
from glowpy.ops.views import Layout
from glowpy.ops.windows import Convolution, WindowReduce

# A strip unrolls the window's last axis, unless that is wider than this.
WIDEST_UNROLLED = 9
# Eight sums hide the latency of two multipliers.
_LONGEST_STRIP = 8


def is_channelwise(node: Node, target: Target) -> bool:
    if not isinstance(node.op, Convolution):
        return isinstance(node.op, WindowReduce)
    depth, outputs = node.operands[1].shape[-2:]
    narrow = (1, *(n for n in (2, 4, 8) if n < target.lanes(node.result.dtype)))
    width = outputs // node.op.groups
    return depth in narrow and width in narrow and width >= depth


@dataclass(frozen=True)
class Channelwise(CpuKernel):
    def can_read(self, position: int, layout: Layout) -> bool:
        return position >= len(self.anchor.operands) or has_contiguous_rows(layout)

    def emit(self, k: KernelEmitter) -> None:
        ChannelwiseEmitter(self, k).emit()


Pixel = tuple[Pointer, list[tuple[int, int]]]
"""A pixel of the input, with the strip's pixels and the taps that see it."""


@dataclass(frozen=True)
class Strip:
    start: Index
    """A known one tells which taps fall in the padding. Otherwise none does, if it is unrolled."""
    length: int
    is_unrolled: bool = True


class ChannelwiseEmitter:
    def __init__(self, kernel: Channelwise, k: KernelEmitter) -> None:
        op = kernel.anchor.op
        assert isinstance(op, Convolution | WindowReduce)
        self.k, self.group, self.window = k, kernel.group, op.window
        self.x = k.inputs[0]
        self.filters = k.inputs[1] if isinstance(op, Convolution) else None
        self.depth = self.width = 1
        if isinstance(op, Convolution):
            depth, outputs = dims.fixed_shape(kernel.anchor.operands[1].shape[-2:])
            self.depth, self.width = depth, outputs // op.groups
        """How many outputs a group has. It has `depth` inputs."""
        self.combine = op.combine if isinstance(op, WindowReduce) else ops.add
        self.fill = op.fill if isinstance(op, Convolution) else 0
        self.dtype = register_type(kernel.anchor.result.dtype)
        types = [operand.dtype for operand in kernel.anchor.operands]
        self.dot = (
            choose_dot(k.target, types[0], types[1])
            if self.filters and types[0] in BYTES
            else Dot()
        )
        lanes = lanes_for(k.output.layout.shape[-1], k.target.lanes(self.dtype))
        self.lanes = max(lanes, self.dot.fewest_lanes)
        if self.lanes < self.width:  # Planned for wider vectors. LLVM cuts plain arithmetic up.
            self.lanes, self.dot = self.width, Dot()
        spare = k.target.vector_registers - op.window.size[-1] - 3
        self.longest_strip = max(2, min(_LONGEST_STRIP, spare))

    def emit(self) -> None:
        for row in self.k.share(self.k.output.shape[:-2]):
            for strip in self._strips():
                self._emit_strip(row, strip)

    def _strips(self) -> Iterator[Strip]:
        """Cover one row of the output."""
        k, window = self.k, self.window
        width, stride = k.output.shape[-2], window.strides[-1]
        before = k.dim(window.pads[-1][0])
        # The windows from `first` to `last` lie wholly inside the input.
        first = least(ceil_divide(greatest(before, 0), stride), width)
        room = greatest(self.x.shape[-2] + before - window.spans[-1] + stride, 0)
        last = greatest(least(room // stride, width), first)

        if window.size[-1] > WIDEST_UNROLLED:
            inside = last - first
            lengths = range(_LONGEST_STRIP, _LONGEST_STRIP // 2, -1)
            length = min(lengths, key=lambda n: inside % n if isinstance(inside, int) else 0)
            last -= inside % length
            yield from (Strip(at, length, is_unrolled=False) for at in k.loop(first, last, length))
        elif isinstance(width, int) and isinstance(first, int) and isinstance(last, int):
            length = -(-width // -(-width // self.longest_strip))
            first += -first % length
            last = max(first, last // length * length)
            edges = [*range(0, min(first, width), length), *range(last, width, length)]
            if len(edges) <= 3:
                yield from (Strip(at, length) for at in k.loop(first, last, length))
                yield from (Strip(at, min(length, width - at)) for at in edges)
                return
            last = first = 0
        else:
            last -= (last - first) % 4
            yield from (Strip(at, 4) for at in k.loop(first, last, 4))
        for edge in k.loop(0, width - (last - first)):
            yield Strip(choose(edge < first, edge, edge + (last - first)), 1, is_unrolled=False)

    def _emit_strip(self, row: list[Index], strip: Strip) -> None:
        k, window = self.k, self.window
        image, *position = *row, strip.start
        corner = corner_of(k, window, position)
        ranges = [self._taps_inside(axis, start) for axis, start in enumerate(corner)]
        if strip.is_unrolled:
            ranges[-1] = (0, 1)
        nothing = Vector.constant(k, identity_of(self.combine, self.dtype), self.dtype, self.lanes)

        for channel, span in k.vectors(k.output.shape[-1], self.lanes):
            sums = [Accumulator(nothing) for _ in range(strip.length)]
            for tap in k.loops(ranges):
                axes_seen = zip(corner, tap, window.dilations, strict=True)
                seen = [start + at * gap for start, at, gap in axes_seen]
                pixels = self._pixels(strip, [image, *seen, channel // (self.width // self.depth)])
                self.add_taps(sums, strip, pixels, tap, channel, span)
            for index, total in self._each_of(sums):
                place = [*row, strip.start + index, channel]
                k.finish(self.group, total, span, methodcaller("at", place))

    def _taps_inside(self, axis: int, start: Index) -> tuple[Index, Index]:
        size, gap = self.window.size[axis], self.window.dilations[axis]
        if self.window.pads[axis] == (0, 0) or self.fill:
            return 0, size
        room = greatest(self.x.shape[axis + 1] - start, 0)
        return ceil_divide(greatest(-start, 0), gap), least(ceil_divide(room, gap), size)

    def _pixels(self, strip: Strip, first: list[Index]) -> list[Pixel]:
        """What a row of taps sees. Padding is skipped, unless it holds a zero point."""
        stride, gap = self.window.strides[-1], self.window.dilations[-1]
        columns: dict[int, list[tuple[int, int]]] = {}
        for index in range(strip.length):
            for tap in range(self.window.size[-1] if strip.is_unrolled else 1):
                columns.setdefault(index * stride + tap * gap, []).append((index, tap))
        start, corner, extent = self.x.at(first), first[-2], self.x.shape[-2]
        is_known = strip.is_unrolled and isinstance(corner, int) and isinstance(extent, int)
        inside: Truth = True
        if self.fill:
            unsure = slice(1, -2 if strip.is_unrolled else -1)
            inside = all_of(list(map(is_within, first[unsure], self.x.shape[unsure])))
        pixels = []
        for column, readers in columns.items():
            is_padding = is_known and not is_within(corner + column, extent)
            pointer = start + column * self.x.strides[-2]
            if self.fill:
                padding = self.k.padding(self.x, self.fill)
                pointer = padding if is_padding else pointer.or_else(padding, unless=inside)
            if self.fill or not is_padding:
                pixels.append((pointer, readers))
        return pixels

    def add_taps(
        self,
        sums: list[Accumulator],
        strip: Strip,
        pixels: list[Pixel],
        first: list[Index],
        channel: Index,
        span: Span,
    ) -> None:
        """Add a row of taps to each pixel of the strip."""
        totals, growth = [total.value for total in sums], self.width // self.depth
        inputs = Span(span.lanes // growth, span.count // growth)
        for member in range(self.depth):
            weights = self._weights(pixels, [*first, 0, channel], member, span)
            for pixel, readers in pixels:
                seen = pixel.load(inputs)
                if self.width > 1:  # Every lane takes this member of its own group.
                    groups = (lane // self.width for lane in range(self.lanes))
                    seen = seen.shuffle([group * self.depth + member for group in groups])
                factor = self.dot.single(seen)
                for index, tap in readers:
                    if self.filters:
                        totals[index] = self.dot.add(totals[index], factor, weights[tap])
                    else:
                        totals[index] = MAPS[self.combine](totals[index], seen)
        for total, value in zip(sums, totals, strict=True):
            total.value = value

    def _weights(
        self, pixels: list[Pixel], first: list[Index], member: int, span: Span
    ) -> dict[int, Factor]:
        if not self.filters:
            return {}
        start, (*_, tap_step, member_step, _) = self.filters.at(first), self.filters.strides
        taps = sorted({tap for _, readers in pixels for _, tap in readers})
        places = {tap: start + (tap * tap_step + member * member_step) for tap in taps}
        return {tap: self.dot.single(place.load(span)) for tap, place in places.items()}

    def _each_of(self, sums: list[Accumulator]) -> Iterator[tuple[Index, Vector]]:
        """From the registers, or by way of the stack so that a long epilogue appears once."""
        if len(sums) == 1 or has_short_epilogue(self.group, self.k.target):
            yield from enumerate(total.value for total in sums)
            return
        whole = Span.whole(self.lanes)
        spilled = Pointer.to_stack(self.k, self.dtype, len(sums) * self.lanes)
        for index, total in enumerate(sums):
            (spilled + index * self.lanes).store(total.value, whole)
        for at in self.k.loop(0, len(sums)):
            yield at, (spilled + at * self.lanes).load(whole)
