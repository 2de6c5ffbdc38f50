"""Activations, arithmetic, comparisons and casts."""

import functools
from collections.abc import Callable

from glowpy import ops
from glowpy.graph import Value, require
from glowpy.graph.types import FLOAT32, INTEGERS
from glowpy.loader.shapes import as_matrix
from glowpy.loaders.caffe2.call import Call
from glowpy.loaders.caffe2.converters.registry import Halves, Indices, Truths, converter
from glowpy.ops.arrays.shaping import expect

_Binary = Callable[[Value, Value], Value]

_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": ops.absolute,
    "Ceil": ops.ceil,
    "Exp": ops.exp,
    "Floor": ops.floor,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Neg": ops.negative,
    "Negative": ops.negative,
    "Reciprocal": lambda x: 1 / x,
    "Relu": ops.Relu(),
    "Sigmoid": ops.Sigmoid(),
    "Sign": lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),
    "Softplus": ops.Softplus(),
    "Sqr": lambda x: x * x,
    "Sqrt": ops.sqrt,
    "Swish": ops.Swish(),
    "Tanh": ops.tanh,
}


def _unary(operator: str, function: Callable[[Value], Value]) -> None:
    converter(operator)(lambda op, x: function(x))


def _binary(operator: str, function: _Binary) -> None:
    converter(operator)(lambda op, a, b: function(a, _aligned(op, a, b)))


def _logical(operator: str, function: _Binary) -> None:
    @converter(operator)
    def convert(op: Call, a: Truths, b: Truths) -> Value:
        return function(a, _aligned(op, a, b))


def _chained(operator: str, function: _Binary) -> None:
    converter(operator)(lambda op, *terms: functools.reduce(function, terms))


for _operator, _function in _UNARY.items():
    _unary(_operator, _function)
_binary("Add", ops.add)
_binary("Div", ops.divide)
_binary("EQ", ops.equal)
_binary("Less", ops.less)
_binary("Mul", ops.multiply)
_binary("Sub", ops.subtract)
_logical("And", ops.bitwise_and)
_logical("Or", ops.bitwise_or)
_logical("Xor", ops.bitwise_xor)
_chained("Max", ops.maximum)
_chained("Min", ops.minimum)
_chained("Sum", ops.add)


def _aligned(op: Call, a: Value, b: Value) -> Value:
    """With `broadcast=1`, the axes of `b` are those of `a` from `axis` on."""
    if not op.flag("broadcast"):
        return b
    if b.size == 1:
        return b.reshape(())
    axis = op.integer("axis", -1)
    if letter := op.text("axis_str", ""):
        axis = op.text("order", "NCHW").index(letter)
    spare = 0 if axis == -1 else a.rank - axis - b.rank
    require(axis >= -1 and spare >= 0, f"{b.type} does not fit in {a.type} from axis {axis} on")
    return b.reshape(*b.shape, *[1] * spare)


@converter("Pow")
def power(op: Call, base: Value, exponent: Value | None = None) -> Value:
    return base ** (op.number("exponent") if exponent is None else _aligned(op, base, exponent))


@converter("Mean")
def mean(op: Call, *terms: Value) -> Value:
    return functools.reduce(ops.add, terms) / len(terms)


@converter("Mod")
def modulo(op: Call, x: Indices) -> Value:
    divisor = op.integer("divisor")
    require(divisor != 0 and x.dtype in INTEGERS, f"cannot divide {x.type} by {divisor}")
    return x % divisor if op.flag("sign_follow_divisor") else ops.fmod(x, divisor)


@converter("Scale")
def scale(op: Call, x: Value) -> Value:
    return x * op.number("scale", 1)


@converter("Not")
def negation(op: Call, x: Truths) -> Value:
    return ~x


@converter("Gelu")
def gelu(op: Call, x: Value) -> Value:
    return ops.Gelu(op.flag("fast_gelu"))(x)


@converter("Logit")
def logit(op: Call, x: Value) -> Value:
    margin = op.number("eps", 1e-6)
    x = ops.clip(x, margin, 1 - margin)
    return ops.log(x / (1 - x))


@converter("Clip")
def clip(op: Call, x: Value) -> Value:
    for bound, limit in (("min", ops.maximum), ("max", ops.minimum)):
        if bound in op:
            x = limit(x, op.number(bound))
    return x


@converter("ReplaceNaN")
def replace_nan(op: Call, x: Value) -> Value:
    return ops.where(ops.isnan(x), op.number("value", 0), x)


@converter("BatchBoxCox")
def box_cox(op: Call, x: Value, exponents: Value, shifts: Value) -> Value:
    rows = as_matrix(x, 1)
    exponents, shifts = (expect(v.reshape(-1), rows.shape[1:]) for v in (exponents, shifts))
    logarithm = ops.log(ops.maximum(rows + shifts, 1e-6))
    powers = ops.expm1(logarithm * exponents) / exponents
    return ops.where(ops.equal(exponents, 0), logarithm, powers).reshape(x.shape)


@converter("Cast")
def cast(op: Call, x: Value) -> Value:
    return x.astype(op.dtype("to"))


@converter("HalfToFloat")
def half_to_float(op: Call, x: Halves) -> Value:
    return x.astype(FLOAT32)
