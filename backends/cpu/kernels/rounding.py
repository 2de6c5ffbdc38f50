"""Rounding activations to int8 block by block, for a product with packed weights."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Lanes, Vector
from glowpy.backends.cpu.kernels.base import CpuKernel, has_contiguous_rows
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.graph import Array, Function, Primitive, TensorType, dims
from glowpy.graph.types import FLOAT32, INT8, INT32
from glowpy.ops.layers.blocks import LARGEST_CODE, LEAST_REACH, RoundBlocks
from glowpy.ops.layers.quantization import ROUNDER
from glowpy.ops.views import Layout

TRAILER = 8
"""The bytes that follow a block's codes."""
USUAL_ZERO = 8


@dataclass(frozen=True)
class BlockCodes(Primitive):
    """`RoundBlocks` of whole blocks, as bytes.

    A block's codes are followed by two floats: its scale, and what a zero point of `USUAL_ZERO` in
    the weights adds to their product with it.
    """

    block: int

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT8, (*x.shape[:-1], x.shape[-1] // self.block * (self.block + TRAILER)))

    def evaluate(self, x: Array) -> Array:
        rounding = Function.trace(RoundBlocks(self.block).rounded, [TensorType.of(x)])
        codes, scales = rounding.evaluate([x])
        offsets = codes.sum(-1, keepdims=True) * -USUAL_ZERO * scales
        records = np.concatenate([codes.astype(INT8), scales.view(INT8), offsets.view(INT8)], -1)
        return records.reshape(dims.fixed_shape(self.infer(TensorType.of(x)).shape))


@dataclass(frozen=True)
class RoundingKernel(CpuKernel):
    def can_read(self, position: int, layout: Layout) -> bool:
        return has_contiguous_rows(layout)

    def emit(self, k: KernelEmitter) -> None:
        assert isinstance(self.anchor.op, BlockCodes)
        block, (x,), rows = self.anchor.op.block, k.inputs, range(self.anchor.result.rank - 1)
        *frame, depth = x.layout.shape
        for row, at in k.share([k.dim(dims.product(frame)), k.dim(depth // block)]):
            source = x.pointer + (x.offset(row, rows) + at * block)
            record = k.output.pointer + (k.output.offset(row, rows) + at * (block + TRAILER))
            _round(source, record, block)


def _round(source: Pointer, record: Pointer, block: int) -> None:
    lanes = min(block, source.emitter.target.lanes(FLOAT32))
    parts = [(source + at).load(Span.whole(lanes)) for at in range(0, block, lanes)]
    # As integers, magnitudes keep their order, and NaN is the greatest.
    magnitudes = [part.view(INT32) & 0x7FFFFFFF for part in parts]
    least = int(np.float32(LEAST_REACH).view(INT32))
    reach = _larger(_total(_larger, magnitudes), least).view(FLOAT32)
    factor = (LARGEST_CODE / reach).resized(lanes)
    codes = [((part * factor + ROUNDER).view(INT32) << 24 >> 24) for part in parts]
    record.store(Vector.joined(codes).astype(INT8), Span.whole(block))
    scale = reach * (1 / LARGEST_CODE)
    trailer = (record + block).view(FLOAT32)
    trailer.store(scale)
    (trailer + 1).store((_total(operator.add, codes) * -USUAL_ZERO).astype(FLOAT32) * scale)


def _larger(a: Vector, b: Lanes) -> Vector:
    return a.intrinsic("smax", b)


def _total(combine: Callable[[Vector, Vector], Vector], parts: Sequence[Vector]) -> Vector:
    """Of all their lanes, in one."""
    total = functools.reduce(combine, parts)
    while total.lanes > 1:
        total = combine(*total.parts(total.lanes // 2))
    return total
