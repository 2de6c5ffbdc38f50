"""Depthwise convolutions of bytes, in which a dot product takes four neighbouring taps at once.

Four pixels are interleaved, so that each lane holds one channel of all four. A group starts at an
even column, and serves the windows that start there or a column on. Weights are stored for both.
"""

from __future__ import annotations

from dataclasses import dataclass

from glowpy import ops
from glowpy.backends.cpu.codegen.dots import INT16, Words, words_at
from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.index import Index
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.backends.cpu.kernels.channelwise import Channelwise, ChannelwiseEmitter, Pixel, Strip
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Node, Value, dims
from glowpy.graph.types import INT8, INT32, UINT8
from glowpy.ops.windows import Convolution
from glowpy.passes import Fused
from glowpy.passes.constants import compact_array

_LANES = 16


@dataclass(frozen=True)
class TapDots(Channelwise):
    @staticmethod
    def plan(node: Node, group: Fused, target: Target) -> Value | None:
        assert group.anchor
        op, (x, *rest) = group.anchor.op, node.operands
        if not isinstance(op, Convolution) or "dotprod" not in target.features or x.dtype != INT8:
            return None
        filters, *others = rest
        *outer, taps, depth, channels = dims.fixed_shape(filters.shape)
        is_depthwise = (depth, channels) == (1, op.groups) and op.groups % (_LANES // 2) == 0
        if not is_depthwise or op.window.dilations[-1] > 1 or compact_array(filters) is None:
            return None
        words, kept = taps // 4 + 1, [(0, 0)] * len(outer)
        shifted = [
            ops.pad(filters[..., 0, :], [*kept, (n, 4 * words - taps - n), (0, -channels % _LANES)])
            for n in (0, 1)
        ]
        table = ops.moveaxis(ops.stack(shifted, -3).reshape(*outer, 2, words, 4, -1), -2, -1)
        operands = [x, table.reshape(*outer, 2, words, -1), *others]
        return node.with_operands(operands, TapDots(group)).result

    def emit(self, k: KernelEmitter) -> None:
        _Emitter(self, k).emit()


class _Emitter(ChannelwiseEmitter):
    def __init__(self, kernel: TapDots, k: KernelEmitter) -> None:
        super().__init__(kernel, k)
        self.lanes, self.longest_strip = _LANES, 4

    def add_taps(
        self,
        sums: list[Accumulator],
        strip: Strip,
        pixels: list[Pixel],
        tap: list[Index],
        channel: Index,
        span: Span,
    ) -> None:
        assert self.filters and isinstance(self.dot, Words)
        stride, table, dot = self.window.strides[-1], self.filters, self.dot
        seen = {
            readers[0][0] * stride + readers[0][1]: pixel.load(span) for pixel, readers in pixels
        }

        def add(total: Accumulator, words: list[Vector], shift: int, word: Index) -> None:
            start = table.at([*tap[:-1], shift, word, 4 * channel])
            weights = (words_at(start + 16 * n, 4, is_spread=False) for n in range(4))
            total.value = Vector.joined(
                [
                    dot.add(part, dot.split(x, INT8), dot.split(w, INT8))
                    for part, x, w in zip(total.value.parts(4), words, weights, strict=True)
                ]
            )

        if not strip.is_unrolled:  # One tap, alone in its word.
            for index, total in enumerate(sums):
                place = Vector.of_index(self.k, tap[-1] % 4 * 8, _LANES).astype(INT32)
                add(
                    total,
                    (seen[index * stride].view(UINT8).astype(INT32) << place).parts(4),
                    0,
                    tap[-1] // 4,
                )
            return
        zeros, groups = Vector.constant(self.k, 0, INT8, _LANES), {}
        for index, total in enumerate(sums):
            first, shift = index * stride // 2 * 2, index * stride % 2
            for word, start in enumerate(range(first, first + shift + self.window.size[-1], 4)):
                if start not in groups:
                    groups[start] = _interleaved([seen.get(start + n, zeros) for n in range(4)])
                add(total, groups[start], shift, word)


def _interleaved(pixels: list[Vector]) -> list[Vector]:
    """Four vectors of words, each word one channel's four bytes."""

    def zipped(a: Vector, b: Vector) -> list[Vector]:
        order = [lane + side for lane in range(a.lanes) for side in (0, a.lanes)]
        return [a.shuffle(order[: a.lanes], b), a.shuffle(order[a.lanes :], b)]

    pairs = zip(zipped(*pixels[:2]), zipped(*pixels[2:]), strict=True)
    return [x.recut(INT32) for a, b in pairs for x in zipped(a.recut(INT16), b.recut(INT16))]
