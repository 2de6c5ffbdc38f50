"""Functions of two tensors, and conversions between types."""

import functools
from collections.abc import Callable

from glowpy import ops
from glowpy.graph import Value
from glowpy.graph.types import BOOL, BYTES
from glowpy.loader.broadcasting import stretched
from glowpy.loaders.tflite.call import Call
from glowpy.loaders.tflite.converters.registry import converter
from glowpy.loaders.tflite.numbers import Operand
from glowpy.ops.layers.fixed_point import rescale

_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "EQUAL": ops.equal,
    "NOT_EQUAL": lambda a, b: ~ops.equal(a, b),
    "LESS": ops.less,
    "LESS_EQUAL": ops.less_equal,
    "GREATER": lambda a, b: b < a,
    "GREATER_EQUAL": lambda a, b: b <= a,
}
_OTHERS: dict[str, Callable[[Value, Value], Value]] = {
    "POW": ops.power,
    "FLOOR_DIV": ops.floor_divide,
    "FLOOR_MOD": ops.mod,
    "LOGICAL_AND": ops.bitwise_and,
    "LOGICAL_OR": ops.bitwise_or,
    "BITWISE_XOR": ops.bitwise_xor,
    "RIGHT_SHIFT": lambda a, b: a >> ops.clip(b, 0, 8 * a.dtype.itemsize - 1),
}


def scaled(x: Value, factor: float) -> Value:
    return rescale(x, ops.as_value(factor, "float64"))


def _in_one_scale(a: Operand, b: Operand, bits: int) -> tuple[Value, Value, float]:
    """Both in int32 with so many more bits, and what a step then stands for."""
    common = 2 * max(a.scale, b.scale)
    first, second = stretched(*(scaled(x.centred << bits, x.scale / common) for x in (a, b)))
    return first, second, common / 2**bits


@converter("ADD", "SUB", options="activation:i1")
def add(op: Call, a: Operand, b: Operand) -> Value:
    combine = ops.add if op.operator.kind == "ADD" else ops.subtract
    if not op.result.is_quantized:
        return op.finished(combine(*stretched(a.real, b.real)))
    first, second, step = _in_one_scale(a, b, 20 if a.dtype in BYTES else 15)
    return op.result.requantize(combine(first, second), step / op.result.scale, op.bounds)


@converter("ADD_N")
def add_all(op: Call, *terms: Operand) -> Value:
    return op.finished(functools.reduce(ops.add, (x.real for x in terms)))


@converter("MUL", options="activation:i1")
def multiply(op: Call, a: Operand, b: Operand) -> Value:
    if not op.result.is_quantized:
        return op.finished(ops.multiply(*stretched(a.real, b.real)))
    product = ops.multiply(*stretched(a.centred, b.centred))
    return op.result.requantize(product, a.scale * b.scale / op.result.scale, op.bounds)


@converter("DIV", options="activation:i1")
def divide(op: Call, a: Operand, b: Operand) -> Value:
    return op.finished(ops.divide(*stretched(a.real, b.real)))


@converter("SQUARED_DIFFERENCE")
def squared_difference(op: Call, a: Operand, b: Operand) -> Value:
    if not op.result.is_quantized:
        return (gap := ops.subtract(*stretched(a.real, b.real))) * gap
    first, second, step = _in_one_scale(a, b, 7 if a.dtype in BYTES else 0)
    return op.result.requantize((gap := first - second) * gap, step * step / op.result.scale)


@converter("MAXIMUM", "MINIMUM")
def extreme(op: Call, a: Value, b: Value) -> Value:
    """TFLite compares the integers themselves, as its converter gives all three one scale."""
    return (ops.maximum if op.operator.kind == "MAXIMUM" else ops.minimum)(*stretched(a, b))


@converter(*_COMPARISONS)
def compare(op: Call, a: Operand, b: Operand) -> Value:
    are_bytes = a.is_quantized and a.dtype in BYTES
    sides = (scaled(x.centred << 8, x.scale) if are_bytes else x.real for x in (a, b))
    return _COMPARISONS[op.operator.kind](*stretched(*sides))


@converter(*_OTHERS)
def binary(op: Call, a: Operand, b: Operand) -> Value:
    return op.finished(_OTHERS[op.operator.kind](*stretched(a.real, b.real)))


@converter("SELECT", "SELECT_V2")
def select(op: Call, condition: Value, a: Value, b: Value) -> Value:
    if op.operator.kind == "SELECT" and condition.rank == 1:  # It then chooses whole rows.
        condition = ops.expand_dims(condition, range(1, a.rank))
    return ops.where(*stretched(condition.astype(BOOL), a, b))


@converter("QUANTIZE", "DEQUANTIZE")
def convert(op: Call, x: Operand) -> Value:
    return x.converted(op.result)


@converter("CAST")
def cast(op: Call, x: Value) -> Value:
    return x.astype(op.result.dtype)


@converter("DENSIFY")
def densify(op: Call, x: Value) -> Value:
    """A sparse tensor is made dense as it is read."""
    return x
