"""GGUF's block formats that hold 32 elements to a block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from glowpy import ops
from glowpy.errors import UnsupportedError
from glowpy.graph import Constant, DType, Function, TensorType, Value, dims, require
from glowpy.graph.types import FLOAT16, FLOAT32, INT8
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter

_BLOCK = 32
_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(FLOAT32) * 2
_HALF_POWERS = 2.0 ** np.arange(-128, 128)


def _half(blocks: Value, at: int) -> Value:
    low, high = (blocks[:, byte, None].astype(np.uint16) for byte in (at, at + 1))
    return ops.bitcast(low | high << 8, FLOAT16).astype(FLOAT32)


def _nibbles(blocks: Value) -> Value:
    return ops.concatenate([blocks[:, -16:] & 15, blocks[:, -16:] >> 4], 1)


def _five_bits(blocks: Value) -> Value:
    tops = blocks[:, -20:-16, None] >> np.arange(8, dtype=np.uint8) & 1
    return _nibbles(blocks) | tops.reshape(blocks.shape[0], _BLOCK) << 4


def _eight_bits(blocks: Value) -> Value:
    return ops.bitcast(blocks[:, -_BLOCK:], INT8)


def _look_up(table: object, dtype: DType, codes: Value) -> Value:
    return ops.take(Constant(np.array(table, dtype)), codes)


@dataclass(frozen=True)
class _Format:
    """An element is `scale * (code - zero) + least`. Each function reads [blocks, bytes]."""

    size: int
    codes: Callable[[Value], Value]
    zero: int = 0
    has_least: bool = False
    scale: Callable[[Value], Value] = lambda blocks: _half(blocks, 0)

    def parts(self, blocks: Value) -> list[Value]:
        return [self.codes(blocks), self.scale(blocks), *[_half(blocks, 2)] * self.has_least]


_FORMATS = {
    "gguf:q4_0": _Format(18, _nibbles, zero=8),
    "gguf:q4_1": _Format(20, _nibbles, has_least=True),
    "gguf:q5_0": _Format(22, _five_bits, zero=16),
    "gguf:q5_1": _Format(24, _five_bits, has_least=True),
    "gguf:q8_0": _Format(34, _eight_bits),
    "gguf:q8_1": _Format(36, _eight_bits),
    "gguf:iq4_nl": _Format(18, lambda b: _look_up(_IQ4_LEVELS, INT8, _nibbles(b))),
    "gguf:mxfp4": _Format(
        17,
        lambda b: _look_up(_TWICE_FLOAT4, FLOAT32, _nibbles(b)),
        scale=lambda b: _look_up(_HALF_POWERS, FLOAT32, b[:, :1]),
    ),
}


@converter("DequantizePacked")
def dequantize_packed(node: Call, x: Value) -> Value:
    if node["format"] not in _FORMATS:
        raise UnsupportedError(f"its format {node['format']} is not one of {', '.join(_FORMATS)}")
    format, shape, dtype = _FORMATS[node["format"]], node["shape"], node.dtype("output_dtype")
    require(x.dtype == np.uint8 and shape[-1] % _BLOCK == 0, f"{x.type} cannot hold {shape}")
    blocks = x.reshape(dims.product(shape) // _BLOCK, format.size)
    if isinstance(x, Constant) and len(shape) == 2 and 0 not in shape:
        return _in_blocks(format, x, shape).astype(dtype)
    codes, scale, *least = format.parts(blocks)
    elements = scale * (codes.astype(FLOAT32) - format.zero)
    return sum(least, elements).reshape(shape).astype(dtype)


def _in_blocks(format: _Format, stored: Constant, shape: Sequence[int]) -> Value:
    """A matrix of weights, in the form that the compiler keeps packed."""
    blocks = stored.array.reshape(-1, format.size)
    codes, scales, *least = Function.trace(format.parts, [TensorType.of(blocks)]).evaluate([blocks])
    codes = codes.astype(INT8) if codes.dtype == FLOAT32 else codes
    zeros = np.array(format.zero, codes.dtype)
    if least:  # A block whose elements are all equal has no scale.
        is_flat = scales == 0
        codes, scales = np.where(is_flat, 0, codes), np.where(is_flat, 1, scales)
        zeros = (-least[0] / scales).reshape(shape[0], -1)
    operands = Constant(codes.reshape(shape), stored.name), Constant(scales.reshape(shape[0], -1))
    return ops.Dequantize(block=_BLOCK, axis=1)(*operands, Constant(zeros))
