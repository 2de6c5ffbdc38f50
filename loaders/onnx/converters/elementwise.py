"""Arithmetic, comparisons, logic and the functions of one variable."""

import functools
from collections.abc import Callable

import numpy as np

from glowpy import ops
from glowpy.graph import Value
from glowpy.graph.types import FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS
from glowpy.loader.broadcasting import stretched
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.arrays.storage import decode
from glowpy.ops.precision import widen


def _direct(operator: str, function: Callable[..., Value], since: int = 1) -> None:
    converter(operator, since=since)(lambda node, *operands: function(*stretched(*operands)))


def _chained(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda *operands: functools.reduce(function, operands)


_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": ops.absolute,
    "Acos": ops.arccos,
    "Acosh": ops.arccosh,
    "Asin": ops.arcsin,
    "Asinh": ops.arcsinh,
    "Atan": ops.arctan,
    "Atanh": ops.arctanh,
    "BitwiseNot": ops.invert,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Erf": lambda x: ops.erf(x if x.dtype in FLOATS else x.astype(FLOAT32)).astype(x.dtype),
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "IsNaN": lambda x: ops.isnan(decode(x)),
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Neg": ops.negative,
    "Not": ops.invert,
    "Reciprocal": lambda x: 1 / x,
    "Round": ops.rint,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Sqrt": ops.sqrt,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
}

_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": ops.add,
    "And": ops.bitwise_and,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Div": ops.divide,
    "Equal": ops.equal,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Mul": ops.multiply,
    "Or": ops.bitwise_or,
    "Sub": ops.subtract,
    "Xor": ops.bitwise_xor,
}

for _operator, _function in _UNARY.items():
    _direct(_operator, _function)
for _operator, _binary in _BINARY.items():
    _direct(_operator, _binary, since=7)
_direct("Max", _chained(ops.maximum))
_direct("Min", _chained(ops.minimum))
_direct("Where", ops.where)


@converter("Sum")
def total(node: Call, *terms: Value) -> Value:
    return functools.reduce(ops.add, map(widen, stretched(*terms))).astype(terms[0].dtype)


@converter("Mean")
def mean(node: Call, *terms: Value) -> Value:
    return (total(node, *map(widen, terms)) / len(terms)).astype(terms[0].dtype)


@converter("Pow", since=7)
def power(node: Call, base: Value, exponent: Value) -> Value:
    base, exponent = stretched(base, exponent)
    if base.dtype == exponent.dtype:
        return base**exponent
    if base.dtype in INTEGERS:
        common = INT64 if exponent.dtype in INTEGERS else FLOAT64
    else:
        common = FLOAT64 if exponent.dtype == FLOAT64 else widen(base).dtype
    return (base.astype(common) ** exponent.astype(common)).astype(base.dtype)


@converter("Mod")
def modulo(node: Call, a: Value, b: Value) -> Value:
    a, b = stretched(a, b)
    if node["fmod"]:
        return ops.fmod(a, b)
    remainder = a % b
    if a.dtype in FLOATS:  # even a zero has the divisor's sign
        return ops.where(b < 0, -abs(remainder), abs(remainder))
    return remainder


@converter("BitShift")
def bit_shift(node: Call, x: Value, count: Value) -> Value:
    x, count = stretched(x, count)
    return x << count if node.choice("direction", "LEFT", "RIGHT") == "LEFT" else x >> count


@converter("Clip")
def clip(node: Call, x: Value) -> Value:
    for bound, limit in (("min", ops.maximum), ("max", ops.minimum)):
        if bound in node:
            x = limit(x, node.tensor(bound, x.dtype).reshape(()))
    return x


@converter("IsInf")
def is_infinite(node: Call, x: Value) -> Value:
    x = decode(x)
    if node["detect_positive"] and node["detect_negative"]:
        return ops.equal(abs(x), np.inf)
    if node["detect_positive"] or node["detect_negative"]:
        return ops.equal(x, np.inf if node["detect_positive"] else -np.inf)
    return ops.full(x.shape, False)
