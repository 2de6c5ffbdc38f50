"""Element-wise primitives."""

from collections.abc import Collection

import numpy as np
from onnx import helper

from glowpy import ops
from glowpy.graph import Array, Constant, DType, Value
from glowpy.graph.types import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    INTEGERS,
    SMALL_FLOATS,
    SMALL_INTEGERS,
    STORAGE_TYPES,
    UINT8,
)
from glowpy.loaders.onnx.export.graph import Graph
from glowpy.loaders.onnx.export.movement import unbroadcast
from glowpy.loaders.onnx.export.registry import COMMON, ORDERED, PLAIN, writer
from glowpy.ops.arrays.storage import bit_width
from glowpy.ops.dynamic.intervals import interval
from glowpy.ops.elementwise import Bitcast, Cast, Map, Where
from glowpy.ops.layers.fixed_point import multiply_high, shift_down

_UINT64: DType = np.dtype(np.uint64)
_NUMBERS = [dtype for dtype in PLAIN if dtype != BOOL]


def _direct(
    function: Map, operator: str, types: Collection[DType] = _NUMBERS, on_bools: str = ""
) -> None:
    @writer(function, types=types)
    def write(graph: Graph, op: Map, *operands: Value) -> Value:
        is_logical = on_bools and operands[0].dtype == BOOL
        return graph.add(on_bools if is_logical else operator, *unbroadcast(*operands))


_direct(ops.absolute, "Abs")
_direct(ops.add, "Add")
_direct(ops.arctan, "Atan")
_direct(ops.bitwise_and, "BitwiseAnd", PLAIN, "And")
_direct(ops.bitwise_or, "BitwiseOr", PLAIN, "Or")
_direct(ops.bitwise_xor, "BitwiseXor", PLAIN, "Xor")
_direct(ops.ceil, "Ceil")
_direct(ops.cos, "Cos")
_direct(ops.divide, "Div")
_direct(ops.equal, "Equal", PLAIN)
_direct(ops.erf, "Erf")
_direct(ops.exp, "Exp")
_direct(ops.floor, "Floor")
_direct(ops.invert, "BitwiseNot", PLAIN, "Not")
_direct(ops.less, "Less")
_direct(ops.less_equal, "LessOrEqual")
_direct(ops.log, "Log")
_direct(ops.maximum, "Max", ORDERED)
_direct(ops.minimum, "Min", ORDERED)
_direct(ops.multiply, "Mul")
_direct(ops.rint, "Round")
_direct(ops.sin, "Sin")
_direct(ops.sqrt, "Sqrt")
_direct(ops.subtract, "Sub")
_direct(ops.tanh, "Tanh")


@writer(ops.negative, types=_NUMBERS)
def negative(graph: Graph, op: Map, x: Value) -> Value:
    return 0 - x if x.dtype.kind == "u" else graph.add("Neg", x)


@writer(ops.fmod, types=_NUMBERS)
def fmod(graph: Graph, op: Map, a: Value, b: Value) -> Value:
    if a.dtype in INTEGERS:  # ONNX Runtime would go through doubles
        return a - a / b * b
    return graph.add("Mod", *unbroadcast(a, b), fmod=1)


@writer(ops.power, types=_NUMBERS)
def power(graph: Graph, op: Map, base: Value, exponent: Value) -> Value:
    """Integers are squared and multiplied, as ONNX Runtime would go through doubles."""
    if base.dtype not in INTEGERS:
        return graph.add("Pow", *unbroadcast(base, exponent))
    _, exponent = unbroadcast(base, exponent)
    low, high = interval(exponent)
    bits = bit_width(base.dtype)
    result, square = ops.full(base.shape, 1, base.dtype), base
    for bit in range(min(bits, int(high).bit_length()) if 0 <= low <= high < np.inf else bits):
        result, square = (
            ops.where((exponent >> bit & 1) > 0, result * square, result),
            square * square,
        )
    return ops.where((exponent < 0) & ~ops.equal(abs(base), 1), 0, result)


# Runtimes lack the next two. In both formulas, the rounding error of `u` cancels (Kahan).


@writer(ops.log1p, types=(FLOAT32, FLOAT64))
def log1p(graph: Graph, op: Map, x: Value) -> Value:
    u = 1 + x
    return ops.where(ops.equal(u, 1) | ops.equal(u, np.inf), x, ops.log(u) * (x / (u - 1)))


@writer(ops.expm1, types=(FLOAT32, FLOAT64))
def expm1(graph: Graph, op: Map, x: Value) -> Value:
    u = ops.exp(x)
    near_zero = ops.where(ops.equal(u, 1), x, (u - 1) * (x / ops.log(u)))
    return ops.where(abs(x) < 0.5, near_zero, u - 1)


@writer(ops.left_shift, ops.right_shift)
def shift(graph: Graph, op: Map, x: Value, count: Value) -> Value:
    """BitShift takes only unsigned numbers, and counts below their width."""
    if op == ops.right_shift and x.dtype.kind == "i":
        unsigned, signs = (
            np.dtype(f"u{x.dtype.itemsize}"),
            ops.where(x < 0, ops.full((), -1, x.dtype), 0),
        )
        return ((x ^ signs).astype(unsigned) >> count.astype(unsigned)).astype(x.dtype) ^ signs
    direction, bits = "LEFT" if op == ops.left_shift else "RIGHT", bit_width(x.dtype)
    wide = x.astype(_UINT64 if bits == 64 else np.uint32)
    _, count = unbroadcast(x, count)
    steps = (count & bits - 1).astype(wide.dtype)
    shifted = graph.add("BitShift", wide, steps, like=wide.type, direction=direction).astype(
        x.dtype
    )
    if isinstance(count, Constant) and ((count.array >= 0) & (count.array < bits)).all():
        return shifted
    return shifted * ((count >= 0) & (count < bits)).astype(x.dtype)


@writer(shift_down)
def short_shift(graph: Graph, op: Map, x: Value, count: Value) -> Value:
    return x >> count


@writer(multiply_high)
def high_half(graph: Graph, op: Map, a: Value, b: Value) -> Value:
    return (a.astype(INT64) * b.astype(INT64) + 2**31 >> 32).astype(INT32)


@writer(Where, types=(*COMMON, UINT8), first_data=1)
def where(graph: Graph, op: Where, condition: Value, a: Value, b: Value) -> Value:
    if a.dtype == _UINT64:
        return op(condition, a.astype(INT64), b.astype(INT64)).astype(_UINT64)
    return graph.add("Where", *unbroadcast(condition, a, b))


@writer(Cast)
def cast(graph: Graph, op: Cast, x: Value) -> Value:
    return graph.cast(x, op.dtype)


@writer(Bitcast)
def bitcast(graph: Graph, op: Bitcast, x: Value) -> Value:
    """BitCast is recent, and knows no type that takes less than a byte."""
    if x.dtype in INTEGERS and op.dtype in INTEGERS:
        return graph.cast(x, op.dtype)
    if x.dtype in STORAGE_TYPES:
        return ops.bitcast(_codes_of(graph, x), op.dtype)
    if op.dtype in STORAGE_TYPES:
        numbers = ops.take(Constant(_numbers_by_code(op.dtype)), ops.bitcast(x, UINT8))
        return graph.cast(numbers, op.dtype)
    return graph.add("BitCast", x, to=helper.np_dtype_to_tensor_dtype(op.dtype))


def _numbers_by_code(dtype: DType) -> Array:
    codes: Array = np.arange(256, dtype=np.uint8) & 2 ** bit_width(dtype) - 1
    return codes.view(dtype).astype(FLOAT32 if dtype in SMALL_FLOATS else INT32)


def _codes_of(graph: Graph, x: Value) -> Value:
    """The bytes that hold a storage type, from the numbers that they stand for."""
    if isinstance(x, Constant) and x.dtype in SMALL_FLOATS:
        return Constant(x.array.view(UINT8), x.name)
    if x.dtype in SMALL_INTEGERS:
        return graph.cast(x, INT32).astype(UINT8) & (1 << bit_width(x.dtype)) - 1
    numbers = graph.cast(x, FLOAT32)[..., None]
    table = Constant(_numbers_by_code(x.dtype)[: 2 ** bit_width(x.dtype)])
    # Reciprocals tell the two zeros apart.
    is_same = ops.equal(numbers, table) & ops.equal(1 / numbers < 0, 1 / table < 0)
    is_same |= ops.isnan(numbers) & ops.isnan(table)
    return ops.argmax(is_same, -1).astype(UINT8)
