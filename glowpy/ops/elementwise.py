"""Element-wise primitives, and the functions that broadcast operands for them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from glowpy.errors import RunError, Status
from glowpy.graph import (
    Array,
    Constant,
    Dim,
    DType,
    Gradients,
    Primitive,
    TensorType,
    Value,
    dims,
    require,
)
from glowpy.graph.types import (
    BOOL,
    ELEMENT_TYPES,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    NUMBERS,
    extremes,
    widened,
)
from glowpy.ops.arrays.shaping import broadcast_shapes, broadcast_to
from glowpy.ops.sources import dim_value

Operand: TypeAlias = Value | Array | np.generic | Dim | float
"""What may stand for a tensor. Python numbers and dimensions take the other operands' type."""


class Elementwise(Primitive):
    """Each element of the result depends on that element of each operand, all of one shape."""

    def result_dtype(self, *operands: DType) -> DType:
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> TensorType:
        if any(operand.shape != operands[0].shape for operand in operands):
            require(False, f"{self} of {', '.join(map(str, operands))}: the shapes differ")
        return TensorType(self.result_dtype(*(x.dtype for x in operands)), operands[0].shape)


@dataclass(frozen=True)
class Map(Elementwise):
    """A scalar function of operands that have one element type, named as in NumPy or C."""

    function: str
    meaning: Callable[..., Any] = field(compare=False, repr=False)
    domain: tuple[DType, ...] = field(compare=False, repr=False)
    chain_rule: Callable[..., Gradients] | None = field(default=None, compare=False, repr=False)
    """As `gradient`. A function with none is constant between its steps."""
    is_test: bool = field(default=False, compare=False, repr=False)

    def result_dtype(self, *operands: DType) -> DType:
        if operands[0] not in self.domain or len(set(operands)) > 1:
            require(False, f"{self} does not take {' and '.join(map(str, operands))}")
        return BOOL if self.is_test else operands[0]

    def evaluate(self, *operands: Array) -> Any:
        return self.meaning(*map(widened, operands))

    def gradient(self, dy: Value, y: Value, *operands: Value) -> Gradients:
        return self.chain_rule(dy, y, *operands) if self.chain_rule else [None] * len(operands)

    def __call__(self, *operands: Operand) -> Value:
        return super().__call__(*broadcast_together(as_values(operands)))

    @property
    def name(self) -> str:
        return self.function

    def __str__(self) -> str:
        return self.function


@dataclass(frozen=True)
class Where(Elementwise):
    """The second operand where the first is true, and the third elsewhere."""

    def result_dtype(self, *operands: DType) -> DType:
        condition, a, b = operands
        require(condition == BOOL and a == b, f"Where does not take {condition}, {a} and {b}")
        return a

    def evaluate(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

    def gradient(self, dy: Value, y: Value, condition: Value, a: Value, b: Value) -> Gradients:
        return [None, where(condition, dy, 0), where(condition, 0, dy)]


@dataclass(frozen=True)
class Cast(Elementwise):
    """Conversion. Integers wrap; a float becomes the nearest integer towards zero, NaN zero."""

    dtype: DType

    def result_dtype(self, *operands: DType) -> DType:
        if operands[0] not in ELEMENT_TYPES or self.dtype not in ELEMENT_TYPES:
            require(False, f"cannot cast {operands[0]} to {self.dtype}")
        return self.dtype

    def evaluate(self, x: Array) -> Array:
        if x.dtype not in FLOATS or self.dtype not in INTEGERS:
            return widened(x).astype(self.dtype)
        # C leaves the rest undefined, so go through 64 bits, saturating, and then wrap.
        wide = self.dtype if self.dtype.itemsize == 8 else INT64
        low, high = extremes(wide)
        x = x.astype(FLOAT64)
        inside = np.where((x > low) & (x < high), x, 0).astype(wide)
        saturated = np.where(x >= high, wide.type(high), np.where(x <= low, wide.type(low), inside))
        return saturated.astype(self.dtype)

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        return [cast(dy, x.dtype) if x.dtype in FLOATS else None]


@dataclass(frozen=True)
class Bitcast(Elementwise):
    """The same bits as another type of the same size."""

    dtype: DType

    def result_dtype(self, *operands: DType) -> DType:
        fits = operands[0].itemsize == self.dtype.itemsize and BOOL not in (*operands, self.dtype)
        require(fits, f"cannot read {operands[0]} as {self.dtype}")
        return self.dtype

    def evaluate(self, x: Array) -> Array:
        return x.view(self.dtype)


def as_value(operand: Operand, dtype: DTypeLike | None = None) -> Value:
    """`operand` as a tensor. `dtype` is for Python numbers and dimensions, which have none."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, np.ndarray | np.generic):
        return Constant(np.array(operand))
    if isinstance(operand, dims.Expr):
        return cast(dim_value(operand), INT64 if dtype is None else dtype)
    if dtype is None:
        dtype = {bool: BOOL, int: INT64}.get(type(operand), FLOAT32)
    is_exact = np.dtype(dtype) in FLOATS or operand % 1 == 0
    require(is_exact, f"{operand} is not a value of {np.dtype(dtype)}")
    with np.errstate(over="ignore"):
        return Constant(np.array(operand, dtype))


def as_values(operands: Sequence[Operand]) -> list[Value]:
    typed = (x.dtype for x in operands if isinstance(x, Value | np.ndarray | np.generic))
    dtype = next(typed, None)
    return [as_value(operand, dtype) for operand in operands]


def broadcast_together(values: Sequence[Value]) -> list[Value]:
    if all(value.shape == values[0].shape for value in values):
        return list(values)
    shape = broadcast_shapes(*(value.shape for value in values))
    return [broadcast_to(value, shape) for value in values]


def full(shape: Iterable[Dim], fill: Operand, dtype: DTypeLike | None = None) -> Value:
    """A tensor whose every element is `fill`."""
    return broadcast_to(as_value(fill, dtype), shape)


def cast(x: Value, dtype: DTypeLike) -> Value:
    """`x.astype(dtype)`. Integers wrap; a float is rounded towards zero, and NaN becomes zero."""
    return x if x.dtype == np.dtype(dtype) else Cast(np.dtype(dtype))(x)


def bitcast(x: Value, dtype: DTypeLike) -> Value:
    """The same bits, read as another type of the same size."""
    return x if x.dtype == np.dtype(dtype) else Bitcast(np.dtype(dtype))(x)


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    """`a` where `condition` is true, and `b` elsewhere. Both are computed."""
    return Where()(*broadcast_together([as_value(condition), *as_values([a, b])]))


def _check_divisor(b: Array) -> None:
    if b.dtype in INTEGERS and not b.all():
        raise RunError(Status.DIVISION_BY_ZERO)


def _divide(a: Array, b: Array) -> Any:
    _check_divisor(b)
    return a / b if a.dtype in FLOATS else (a - np.fmod(a, b)) // b


def _fmod(a: Array, b: Array) -> Any:
    _check_divisor(b)
    return np.fmod(a, b)


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype in FLOATS:
        return np.power(base, exponent)
    # The reciprocal of an integer power truncates to zero, unless the base is 1 or -1.
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _erf_rule(dy: Value, y: Value, x: Value) -> Gradients:
    return [dy * exp(-x * x) * (2 / math.sqrt(math.pi))]


def _power_rule(dy: Value, y: Value, base: Value, exponent: Value) -> Gradients:
    # x ** 0 and 0 ** x are constant, though the formulas would multiply zero by infinity.
    lowered = where(equal(exponent, 0), 1, exponent - 1)
    return [dy * exponent * base**lowered, where(equal(base, 0), 0, dy * y * log(base))]


def _extreme_rule(dy: Value, y: Value, a: Value, b: Value) -> Gradients:
    share = where(equal(a, b), dy * 0.5, dy)
    return [where(equal(a, y), share, 0), where(equal(b, y), share, 0)]


_BITS = (BOOL, *INTEGERS)

negative = Map("negative", np.negative, NUMBERS, lambda dy, y, x: [-dy])
absolute = Map(
    "absolute", np.abs, NUMBERS, lambda dy, y, x: [where(x < 0, -dy, where(x > 0, dy, 0))]
)
floor = Map("floor", np.floor, FLOATS)
ceil = Map("ceil", np.ceil, FLOATS)
rint = Map("rint", np.rint, FLOATS)  # halves go to the even neighbour
sqrt = Map("sqrt", np.sqrt, FLOATS, lambda dy, y, x: [dy * 0.5 / y])
exp = Map("exp", np.exp, FLOATS, lambda dy, y, x: [dy * y])
expm1 = Map("expm1", np.expm1, FLOATS, lambda dy, y, x: [dy * exp(x)])
log = Map("log", np.log, FLOATS, lambda dy, y, x: [dy / x])
log1p = Map("log1p", np.log1p, FLOATS, lambda dy, y, x: [dy / (1 + x)])
sin = Map("sin", np.sin, FLOATS, lambda dy, y, x: [dy * cos(x)])
cos: Map = Map("cos", np.cos, FLOATS, lambda dy, y, x: [-dy * sin(x)])
arctan = Map("arctan", np.arctan, FLOATS, lambda dy, y, x: [dy / (1 + x * x)])
tanh = Map("tanh", np.tanh, FLOATS, lambda dy, y, x: [dy * (1 - y * y)])
erf = Map("erf", _erf, FLOATS, _erf_rule)

add = Map("add", np.add, NUMBERS, lambda dy, y, a, b: [dy, dy])
subtract = Map("subtract", np.subtract, NUMBERS, lambda dy, y, a, b: [dy, -dy])
multiply = Map("multiply", np.multiply, NUMBERS, lambda dy, y, a, b: [dy * b, dy * a])
# As in C, an integer quotient rounds towards zero, and a remainder has the dividend's sign.
divide = Map("divide", _divide, NUMBERS, lambda dy, y, a, b: [dy / b, -(dy / b) * y])
fmod = Map("fmod", _fmod, NUMBERS, lambda dy, y, a, b: [dy, dy * rint((y - a) / b)])
power = Map("power", _power, NUMBERS, _power_rule)
maximum = Map("maximum", np.maximum, ELEMENT_TYPES, _extreme_rule)  # NaN if either operand is
minimum = Map("minimum", np.minimum, ELEMENT_TYPES, _extreme_rule)

equal = Map("equal", np.equal, ELEMENT_TYPES, is_test=True)
less = Map("less", np.less, ELEMENT_TYPES, is_test=True)
less_equal = Map("less_equal", np.less_equal, ELEMENT_TYPES, is_test=True)

invert = Map("invert", np.invert, _BITS)
bitwise_and = Map("bitwise_and", np.bitwise_and, _BITS)
bitwise_or = Map("bitwise_or", np.bitwise_or, _BITS)
bitwise_xor = Map("bitwise_xor", np.bitwise_xor, _BITS)
# A count that is negative, or the width or more, shifts every bit out.
left_shift = Map("left_shift", np.left_shift, INTEGERS)
right_shift = Map("right_shift", np.right_shift, INTEGERS)


def isnan(x: Value) -> Value:
    """Which elements are NaN."""
    return ~equal(x, x)


def clip(x: Value, low: Operand, high: Operand) -> Value:
    """`x` held within `low` and `high`. A NaN stays."""
    return minimum(maximum(x, low), high)


def mod(a: Operand, b: Operand) -> Value:
    """The remainder that has the sign of the divisor, as in Python."""
    a, b = as_values([a, b])
    remainder = fmod(a, b)
    return where(_signs_differ(remainder, b), remainder + b, remainder)


def floor_divide(a: Operand, b: Operand) -> Value:
    """The quotient, rounded down as in Python."""
    a, b = as_values([a, b])
    if a.dtype in FLOATS:
        return floor(a / b)
    return a / b - cast(_signs_differ(fmod(a, b), b), a.dtype)


def _signs_differ(remainder: Value, divisor: Value) -> Value:
    return ~equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0))
