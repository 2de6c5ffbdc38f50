"""Weights of a few bits, quantised in blocks."""

import ml_dtypes
import numpy as np

from glowpy import ops
from glowpy.graph import Array, Constant, Value, dims, require
from glowpy.graph.types import FLOAT32, INT64, UINT8
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.onnx_runtime.declaring import INT, contributed
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.layers.blocks import RoundBlocks
from glowpy.passes.integers.packing import packed_block

_CODE_TYPES = {2: np.dtype(ml_dtypes.uint2), 4: np.dtype(ml_dtypes.uint4), 8: UINT8}
_MAY_ROUND = 4

# What bitsandbytes' sixteen codes stand for: a 4-bit float, or the quantiles of a normal.
_MAGNITUDES = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_QUANTILES = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)
_LEVELS = np.array([[*_MAGNITUDES, *-_MAGNITUDES], _QUANTILES], FLOAT32)


@contributed(
    "MatMulNBits",
    "A B scales zero_points? g_idx? bias?",
    K=INT,
    N=INT,
    accuracy_level=0,
    bits=4,
    block_size=INT,
    weight_prepacked=0,
)
def low_bit_product(node: Call, a: Value, b: Value, scales: Value) -> Value:
    node.refuse("g_idx", weight_prepacked=0)
    depth, columns, block = node["K"], node["N"], _block(node)
    a = expect(a, (*a.shape[:-1], depth))
    if b.size == 0:  # The projection is left out.
        y = ops.full((*a.shape[:-1], columns), 0, a.dtype)
    else:
        codes = _unpacked(node, node.array("B").reshape(columns, -1), depth)
        scales = scales.reshape(columns, dims.ceildiv(depth, block))
        if node["accuracy_level"] == _MAY_ROUND and (rounded := packed_block(block)):
            a = RoundBlocks(rounded)(a)
        y = a @ _dequantized(node, Constant(codes, b.name), scales, 1).transpose()
    return y + expect(node.tensor("bias"), (columns,)) if "bias" in node else y


@contributed(
    "GatherBlockQuantized",
    "data indices scales zero_points?",
    bits=4,
    block_size=128,
    gather_axis=0,
    quantize_axis=1,
)
def low_bit_gather(node: Call, data: Value, indices: Value, scales: Value) -> Value:
    """An index that is out of range gives zeros."""
    gathered, blocked = (
        normalize_axis(node[f"{n}_axis"], data.rank) for n in ("gather", "quantize")
    )
    if data.dtype == UINT8:
        data = Constant(_unpacked(node, node.array("data")), data.name)
    extent, indices = data.shape[gathered], indices.astype(INT64)
    is_inside = (indices >= -extent) & (indices < extent)
    table = _dequantized(node, data, scales, blocked)
    rows = ops.take(table, ops.where(is_inside, indices, 0), gathered)
    return ops.where(is_inside.reshape(*indices.shape, *[1] * (data.rank - gathered - 1)), rows, 0)


@contributed(
    "MatMulBnb4",
    "A B absmax",
    K=INT,
    N=INT,
    block_size=INT,
    quant_type=INT,
    training_mode=0,
    transB=1,
)
def bitsandbytes_product(node: Call, a: Value, b: Value) -> Value:
    """Blocks run on from row to row, and a byte's high half comes first."""
    require(node["quant_type"] in (0, 1), "its quant_type must be 0 or 1")
    packed, count = node.array("B").reshape(-1, 1), node["N"] * node["K"]
    levels = _LEVELS[node["quant_type"]][np.hstack([packed >> 4, packed & 15]).ravel()[:count]]
    scales = node.array("absmax").ravel()[np.arange(len(levels)) // _block(node)]
    weights = (levels * scales).astype(a.dtype).reshape(node["N"], node["K"])
    return a @ Constant(weights.T if node["transB"] else weights, b.name)


def _block(node: Call) -> int:
    block: int = node["block_size"]
    require(block > 0, f"its block_size is {block}")
    return block


def _unpacked(node: Call, packed: Array, count: int | None = None) -> Array:
    """The first `count` codes along the last axis. A byte's lowest bits come first."""
    bits = node["bits"]
    require(bits in _CODE_TYPES and packed.dtype == UINT8, "its codes must be 2, 4 or 8 bits")
    codes: Array = packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8)
    codes &= 2**bits - 1
    codes = codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)
    require((count or 0) <= codes.shape[-1], f"it has too few codes for rows of {count}")
    return np.asarray(codes[..., :count].view(_CODE_TYPES[bits]))


def _dequantized(node: Call, codes: Value, scales: Value, axis: int) -> Value:
    """Zero points are packed as the codes were, or else are floats."""
    block = node["block_size"] or dims.fixed(codes.shape[axis])
    shape = replaced(codes.shape, axis, dims.ceildiv(codes.shape[axis], block))
    layer, scales = ops.Dequantize(block=block, axis=axis), ops.broadcast_to(scales, shape)
    was_packed = node.tensor("B" if "B" in node else "data").dtype == UINT8
    if "zero_points" not in node:
        middle = 2 ** (node["bits"] - 1) * was_packed
        return layer(codes, scales, Constant(np.array(middle, FLOAT32).astype(codes.dtype)))
    zeros = node.array("zero_points")
    if zeros.dtype == UINT8:
        zeros = _unpacked(node, zeros.reshape(*shape[:-1], -1), shape[-1])
    return layer(codes, scales, Constant(zeros.reshape(shape)))
