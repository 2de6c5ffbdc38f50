"""Quantisation, and products of integer integers."""

from typing import Any

import numpy as np
from onnx import helper

from glowpy import ops
from glowpy.graph import Constant, DType, Shape, Value
from glowpy.graph.types import BYTES, INT32, SMALL_FLOATS, SMALL_INTEGERS
from glowpy.loaders.onnx.export.graph import Graph
from glowpy.loaders.onnx.export.movement import reshaped
from glowpy.loaders.onnx.export.registry import LAYER_FLOATS, writer
from glowpy.ops.arrays.storage import POWER_OF_TWO, bit_width

_CODES: tuple[DType, ...] = (
    *BYTES,
    np.dtype(np.int16),
    np.dtype(np.uint16),
    *SMALL_INTEGERS,
    *(dtype for dtype in SMALL_FLOATS if bit_width(dtype) == 8 and dtype != POWER_OF_TWO),
)


@writer(ops.Quantize, types=LAYER_FLOATS)
def quantize(
    graph: Graph, op: ops.Quantize, x: Value, scale: Value, zero: Value | None = None
) -> Value | None:
    fits = (
        op.dtype in _CODES and scale.dtype == x.dtype and (zero is None or zero.dtype == op.dtype)
    )
    if not fits or op.rounding not in ("even", "either"):
        return None
    code = helper.np_dtype_to_tensor_dtype(op.dtype) if zero is None else None
    saturate = None if op.saturate or op.dtype not in SMALL_FLOATS else 0
    return _linear(
        graph, "QuantizeLinear", op, x, scale, zero, output_dtype=code, saturate=saturate
    )


@writer(ops.Dequantize)
def dequantize(
    graph: Graph, op: ops.Dequantize, x: Value, scale: Value, zero: Value | None = None
) -> Value | None:
    if x.dtype == INT32 and isinstance(zero, Constant) and not zero.array.any():
        zero = None
    fits = x.dtype in (*_CODES, INT32) if zero is None else zero.dtype == x.dtype in _CODES
    if not fits or scale.dtype not in LAYER_FLOATS:
        return None
    return _linear(graph, "DequantizeLinear", op, x, scale, zero)


def _linear(
    graph: Graph,
    operator: str,
    op: ops.Quantize | ops.Dequantize,
    x: Value,
    scale: Value,
    zero: Value | None,
    **attributes: Any,
) -> Value | None:
    """The node, if its parameters vary along one axis at most."""
    parameters = [scale] if zero is None else [scale, zero]
    if op.block:
        if any(p.shape != scale.shape or p.rank != x.rank for p in parameters):
            return None
        return graph.add(operator, x, *parameters, axis=op.axis, block_size=op.block, **attributes)
    axes = {x.rank - p.rank + a for p in parameters for a, size in enumerate(p.shape) if size != 1}
    if len(axes) > 1:
        return None
    shape = tuple(x.shape[axis] for axis in axes)
    vectors = [
        ops.broadcast_to(reshaped(p, ()), shape) if p.size == 1 else reshaped(p, shape)
        for p in parameters
    ]
    return graph.add(operator, x, *vectors, axis=min(axes, default=None), **attributes)


def integer_product(
    graph: Graph, operator: str, left: Value, right: Value, **attributes: Any
) -> Value | None:
    """MatMulInteger or ConvInteger, if both operands are bytes less a zero point that it takes."""
    columns = right.shape[1:] if operator == "MatMulInteger" and right.rank == 2 else ()
    (a, a_zero), (b, b_zero) = _centred_bytes(left, ()), _centred_bytes(right, columns)
    if a is None or b is None:
        return None
    return graph.add(operator, a, b, a_zero, b_zero, **attributes)


def _centred_bytes(x: Value, columns: Shape) -> tuple[Value | None, Value | None]:
    """The integers, and their one zero point or one for each of the `columns`."""
    if x.op != ops.Dequantize() or x.dtype != INT32:
        return None, None
    integers, scale, *zeros = x.operands
    is_unscaled = isinstance(scale, Constant) and (scale.array == 1).all()
    if (
        not is_unscaled
        or integers.dtype not in BYTES
        or any(z.dtype != integers.dtype for z in zeros)
    ):
        return None, None
    if not zeros:
        return integers, None
    zero = reshaped(zeros[0], (zeros[0].size,))
    if isinstance(zero, Constant) and len(np.unique(zero.array)) == 1:
        zero = Constant(zero.array[:1], zero.name)
    if zero.size == 1:
        return integers, reshaped(zero, ())
    return (integers, zero) if zeros[0].shape[-1:] == zero.shape == columns else (None, None)
