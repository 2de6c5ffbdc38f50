"""Packing the weights that are quantised in blocks, for the products and lookups that read them."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from glowpy import ops
from glowpy.graph import Array, Constant, DType, Value, dims
from glowpy.graph.types import BYTES, FLOAT16, FLOAT32, FLOATS, HALVES, INT8, SMALL_INTEGERS, UINT8
from glowpy.ops.arrays.storage import bit_width, integer_range
from glowpy.ops.elementwise import Cast
from glowpy.ops.indexing import Gather
from glowpy.ops.layers.blocks import BlockFormat, PackedProduct
from glowpy.ops.layers.quantization import Dequantize
from glowpy.ops.linalg import MatMul
from glowpy.ops.views import Broadcast, Layout, Reshape, Sealed, Transpose, ViewOp
from glowpy.passes.constants import compact_array
from glowpy.passes.rewrite import Rule, rule

# A kernel unrolls one block, so a longer one repeats its scale.
_LONGEST_BLOCK = 128
_SHORTEST_BLOCK = 16


def packed_block(block: int) -> int | None:
    """The length of the blocks in which weights of this one are stored, if they can be."""
    common = math.gcd(block, _LONGEST_BLOCK)
    return common if block and common >= _SHORTEST_BLOCK else None


@dataclass(frozen=True)
class BlockWeights:
    """A matrix whose blocks lie along one of its axes, the depth."""

    layer: Dequantize
    operands: tuple[Value, ...]

    @staticmethod
    def of(x: Value, depth_axis: int) -> BlockWeights | None:
        """If `x` shows such a matrix on its last two axes, with the depth along this one."""
        views: list[ViewOp] = []
        source = x
        while isinstance(source.op, Reshape | Transpose | Broadcast | Cast):
            if isinstance(source.op, ViewOp):
                views.insert(0, source.op)
            elif source.dtype != x.dtype or x.dtype not in (FLOAT32, *HALVES):
                return None
            (source,) = source.operands
        layer = source.op
        if not isinstance(layer, Dequantize) or not packed_block(layer.block):
            return None
        codes = source.operands[0]
        is_matrix = (
            source.rank == 2 and source.dtype in (FLOAT32, *HALVES) and 0 not in source.shape
        )
        are_known = all(compact_array(operand) is not None for operand in source.operands)
        if not (is_matrix and are_known and codes.dtype in (*BYTES, *SMALL_INTEGERS)):
            return None
        seen: Layout | None = Layout.dense(source.shape)
        for view in views:
            seen = seen and view.view(seen)
        turns = Transpose((0, 1) if (layer.axis, depth_axis) in ((0, -2), (1, -1)) else (1, 0))
        own = turns.view(Layout.dense(source.shape))
        is_whole = seen and (seen.shape[-2:], seen.strides[-2:]) == (own.shape, own.strides)
        return BlockWeights(layer, source.operands) if is_whole else None

    @property
    def shape(self) -> tuple[int, int]:
        """The width and the depth."""
        shape = dims.fixed_shape(self.operands[0].shape)
        return shape[1 - self.layer.axis], shape[self.layer.axis]

    def packed(self, columns: int) -> tuple[BlockFormat, Array]:
        block = packed_block(self.layer.block)
        assert block
        (width, depth), (codes, scales, *given) = self.shape, self._arrays()
        blocks = np.arange(0, depth, block) // self.layer.block

        def by_block(x: Array) -> Array:
            return np.broadcast_to(x, (width, blocks[-1] + 1))[:, blocks].astype(FLOAT32)

        least, bits = _span(codes, block)
        scales, zeros = (
            by_block(scales),
            (by_block(given[0]) if given else np.zeros((1, 1))) - least,
        )
        is_uniform = zeros.min() == zeros.max() and zeros.min() % 1 == 0
        zero_type = int(zeros.min()) if is_uniform else _narrowest(zeros, UINT8, FLOAT16)
        format = BlockFormat(bits, block, columns, _narrowest(scales, FLOAT16), zero_type)
        return format, format.pack(codes, scales, zeros, least)

    def _arrays(self) -> list[Array]:
        """With the depth last."""
        arrays = [np.atleast_2d(np.asarray(compact_array(x))) for x in self.operands]
        arrays[0] = np.broadcast_to(arrays[0], dims.fixed_shape(self.operands[0].shape))
        return [x if self.layer.axis else x.T for x in arrays]


def _span(codes: Array, block: int) -> tuple[int, int]:
    """The least code to store, and the bits that hold those above it."""
    least, bits = integer_range(codes.dtype)[0], bit_width(codes.dtype)
    if bits == 8:  # Formats of 5 or 6 bits have no type of their own.
        reach = max(int(codes.max()), ~int(codes.min()))
        needed = reach.bit_length() + (codes.dtype == INT8)
        bits = next(n for n in (2, 4, 5, 6, 8) if n >= needed and block * (n & -n) >= 32)
    return -(2 ** (bits - 1)) if least else 0, bits


def _narrowest(numbers: Array, *types: DType) -> DType:
    """The first of these that holds them exactly, or else float32."""
    with np.errstate(all="ignore"):
        return next((x for x in types if (numbers.astype(x) == numbers).all()), FLOAT32)


class Packer:
    """It stores equal weights once, such as an embedding that is also the last layer."""

    def __init__(self, columns: int) -> None:
        self._columns = columns
        self._by_place: dict[Hashable, tuple[BlockFormat, Constant]] = {}
        self._by_contents: dict[Hashable, Constant] = {}

    def rules(self, has_kernel: bool) -> list[Rule]:
        @rule(MatMul)
        def pack_product(op: MatMul, a: Value, b: Value) -> Value | None:
            if a.dtype not in FLOATS or not (weights := BlockWeights.of(b, -2)):
                return None
            format, packed = self._packed(weights)
            product = PackedProduct(format, weights.shape[0])
            return product(a, packed) if has_kernel else product.lower(a, packed)

        @rule(Gather)
        def pack_rows(op: Gather, table: Value, indices: Value) -> Value | None:
            if not (weights := looked_up(op, table)):
                return None
            (format, packed), (width, depth) = self._packed(weights), weights.shape
            return ops.narrow(format.unpack(packed, width, indices), -1, 0, depth).astype(
                table.dtype
            )

        return [pack_product, pack_rows]

    def _packed(self, weights: BlockWeights) -> tuple[BlockFormat, Value]:
        if weights not in self._by_place:
            format, array = weights.packed(self._columns)
            key = array.shape, hashlib.sha256(array.data).digest()
            stored = self._by_contents.setdefault(key, Constant(array, weights.operands[0].name))
            self._by_place[weights] = format, stored
        format, stored = self._by_place[weights]
        return format, Sealed()(stored)


def looked_up(op: Gather, table: Value) -> BlockWeights | None:
    return BlockWeights.of(table, -1) if (op.axis, table.rank) == (0, 2) else None
