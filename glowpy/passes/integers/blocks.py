"""Weights that are quantised in blocks. They stay whole until a backend's rules have seen them."""

from dataclasses import replace

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, Value
from glowpy.graph.types import UINT8
from glowpy.ops.arrays.storage import bit_width
from glowpy.ops.indexing import Gather
from glowpy.ops.layers.blocks import RoundBlocks
from glowpy.ops.layers.quantization import Dequantize, Quantize, per_element
from glowpy.passes.constants import compact_array
from glowpy.passes.integers.packing import looked_up
from glowpy.passes.rewrite import rule


@rule(Quantize, Dequantize)
def unblock_activations(op: Quantize | Dequantize, x: Value, *parameters: Value) -> Value | None:
    is_weight = all(compact_array(operand) is not None for operand in (x, *parameters))
    if not op.block or (isinstance(op, Dequantize) and is_weight):
        return None
    return replace(op, block=0, axis=0)(x, *(per_element(op, x, p) for p in parameters))


@rule(Gather)
def gather_blocks(op: Gather, table: Value, indices: Value) -> Value | None:
    """An embedding table stays quantised. Only the rows that are looked up are dequantised."""
    layer = table.op
    if not isinstance(layer, Dequantize) or not layer.block or layer.axis <= op.axis:
        return None
    if looked_up(op, table):  # It will be packed.
        return None
    rows = (x if x.size == 1 else op(x, indices) for x in table.operands)
    return replace(layer, axis=layer.axis + indices.rank - 1)(*rows)


@rule(Dequantize, RoundBlocks)
def lower_blocks(op: Dequantize | RoundBlocks, *operands: Value) -> Value:
    return op.lower(*operands)


@rule(RoundBlocks)
def skip_rounding(op: RoundBlocks, x: Value) -> Value:
    return x


@rule(Gather)
def pack_table(op: Gather, table: Value, indices: Value) -> Value | None:
    """A 4-bit table is stored two elements to a byte, the first in the low half."""
    if not isinstance(table, Constant) or bit_width(table.dtype) != 4:
        return None
    if op.axis == table.rank - 1 or table.array.shape[-1] % 2:
        return None
    bits = table.array.view(UINT8)
    packed = op(Constant(bits[..., ::2] & 15 | bits[..., 1::2] << 4, table.name), indices)
    halves = ops.expand_dims(packed, -1) >> np.array([0, 4], UINT8) & 15
    return ops.bitcast(halves.reshape(op(table, indices).shape), table.dtype)


RULES = (unblock_activations, gather_blocks)
