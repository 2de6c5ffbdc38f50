"""Evaluating nodes on arrays of dimension expressions.

Such an array holds objects: a `Dim` for an integer, 0 or 1 as a `Dim` for a truth value, and a
`Ratio` or a Python float for a float. An array with no expression in it is an ordinary one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glowpy.graph import Array, Dim, DType, Node, dims
from glowpy.graph.function import evaluate_node
from glowpy.graph.types import BOOL, FLOATS, extremes
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.arrays.storage import float_info
from glowpy.ops.elementwise import Cast, Map, Where
from glowpy.ops.indexing import Gather
from glowpy.ops.joining import Concat
from glowpy.ops.reductions import Reduce
from glowpy.ops.sources import Iota
from glowpy.ops.views import ViewOp

_MOST_ELEMENTS = 1024


class NoExpressionError(Exception):
    """No dimension expression equals the result at every size."""


@dataclass(frozen=True)
class Ratio:
    """The float nearest to `numerator / denominator`, as when a size is scaled for a Resize."""

    numerator: Dim
    denominator: Dim = 1
    """It is positive."""

    @staticmethod
    def of(number: Ratio | float, dtype: DType) -> Ratio:
        """`number`, which must have been spared rounding."""
        if not isinstance(number, Ratio):
            _insist(math.isfinite(number))
            return Ratio(*float(number).as_integer_ratio())
        is_binary = isinstance(number.denominator, int) and number.denominator.bit_count() == 1
        _insist(is_binary and number.fits(dtype))
        return number

    def fits(self, dtype: DType) -> bool:
        """Whether the numerator is so small that rounding cannot reach the next integer."""
        largest = max(dims.upper_bound(self.numerator), -dims.lower_bound(self.numerator))
        return bool(largest <= 2 ** (float_info(dtype).nmant + 1))


def evaluate_symbolically(node: Node, operands: Sequence[Array]) -> Sequence[Array]:
    _insist(all(result.type.is_fixed for result in node.results))
    if not node.op.symbols and all(x.dtype != object for x in operands):
        return evaluate_node(node, operands)
    _insist(len(node.results) == 1 and dims.fixed(node.result.size) <= _MOST_ELEMENTS)
    result = np.asarray(_evaluate(node, operands), object)
    if any(isinstance(element, dims.Expr | Ratio) for element in result.flat):
        return [result]
    if node.result.dtype not in FLOATS:
        low, high = extremes(node.result.dtype)
        _insist(all(low <= element <= high for element in result.flat))
    return [result.astype(node.result.dtype)]


def _evaluate(node: Node, operands: Sequence[Array]) -> Any:
    # Dropping a node must not drop a check that it would have made at run time.
    _insist(not node.conditions())
    match node.op:
        case Iota(int(size), start):
            return [start + offset for offset in range(size)]
        case ViewOp() | Concat() if not node.op.symbols:
            return node.op.evaluate(*map(_objects, operands))
        case Gather() if operands[1].dtype != object:
            return node.op.evaluate(*operands)
        case TakeAlong() if operands[1].dtype != object:
            x, indices = operands
            (chosen,) = node.op.results_of([np.arange(x.size).reshape(x.shape), indices])
            return x.ravel()[chosen]
        case Where():
            return _elementwise(_select, operands)
        case Cast(target):
            return _elementwise(lambda x: _cast(x, node.operands[0].dtype, target), operands)
        case Map(function):
            return _elementwise(_scalar_function(function, node.operands[0].dtype), operands)
        case Reduce(combine, axes):
            scalar = _scalar_function(combine.function, node.result.dtype)
            reduce = np.frompyfunc(scalar, 2, 1).reduce
            return functools.reduce(lambda x, a: reduce(x, a, keepdims=True), axes, operands[0])
    raise NoExpressionError


def _objects(array: Array) -> Array:
    return (array.astype(np.uint8) if array.dtype == BOOL else array).astype(object)


def _elementwise(scalar: Callable[..., Any], operands: Sequence[Array]) -> Any:
    results = [scalar(*row) for row in zip(*(_objects(x).flat for x in operands), strict=True)]
    return np.array(results, object).reshape(operands[0].shape)


def _insist(condition: bool) -> None:
    if not condition:
        raise NoExpressionError


def _absolute(a: Dim) -> Dim:
    return dims.maximum(a, -a)


def _less(a: Dim, b: Dim) -> Dim:
    return dims.minimum(dims.maximum(b - a, 0), 1)


def _select(condition: Dim, a: Any, b: Any) -> Any:
    if isinstance(condition, int):
        return a if condition else b
    _insist(isinstance(a, int | dims.Expr) and isinstance(b, int | dims.Expr))
    return b + condition * (a - b)


def _truncated(a: Dim, b: Dim) -> Dim:
    _insist(dims.lower_bound(b) > 0 or dims.upper_bound(b) < 0)
    if dims.upper_bound(b) < 0:
        a, b = -a, -b
    return dims.maximum(a, 0) // b - dims.maximum(-a, 0) // b


_ON_INTEGERS: dict[str, Callable[..., Dim]] = {
    "negative": lambda a: -a,
    "absolute": _absolute,
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": _truncated,
    "fmod": lambda a, b: a - _truncated(a, b) * b,
    "maximum": dims.maximum,
    "minimum": dims.minimum,
    "less": _less,
    "less_equal": lambda a, b: _less(a, b + 1),
    "equal": lambda a, b: 1 - dims.minimum(_absolute(a - b), 1),
}

_ON_TRUTHS: dict[str, Callable[..., Dim]] = {
    **_ON_INTEGERS,
    "invert": lambda a: 1 - a,
    "bitwise_and": dims.minimum,
    "bitwise_or": dims.maximum,
    "bitwise_xor": lambda a, b: _absolute(a - b),
}


def _scalar_function(function: str, dtype: DType) -> Callable[..., Any]:
    if dtype in FLOATS:
        return lambda *operands: _on_floats(function, dtype, *operands)
    table = _ON_TRUTHS if dtype == BOOL else _ON_INTEGERS
    _insist(function in table)
    return table[function]


def _on_floats(function: str, dtype: DType, *operands: Ratio | float) -> Any:
    if not any(isinstance(x, Ratio) for x in operands):
        _insist(isinstance(ufunc := getattr(np, function, None), np.ufunc))
        assert ufunc is not None
        with np.errstate(all="ignore"):
            result = ufunc(*map(dtype.type, operands))
        return int(result) if result.dtype == BOOL else float(result)
    if function in ("floor", "ceil"):
        (x,) = operands
        assert isinstance(x, Ratio)
        _insist(x.fits(dtype))
        rounding = x.denominator - 1 if function == "ceil" else 0
        return Ratio((x.numerator + rounding) // x.denominator)
    _insist(len(operands) == 2)
    a, b = (Ratio.of(x, dtype) for x in operands)
    left, right = a.numerator * b.denominator, b.numerator * a.denominator
    if function == "multiply":
        return _ratio(a.numerator * b.numerator, a.denominator * b.denominator)
    if function == "divide":
        _insist(dims.lower_bound(right) > 0)
        return _ratio(left, right)
    if function in ("less", "less_equal", "equal"):
        return _ON_INTEGERS[function](left, right)
    _insist(function in ("add", "subtract", "maximum", "minimum"))
    return _ratio(_ON_INTEGERS[function](left, right), a.denominator * b.denominator)


def _ratio(numerator: Dim, denominator: Dim) -> Ratio | float:
    if isinstance(numerator, int) and isinstance(denominator, int):
        return numerator / denominator
    quotient = dims.exact_quotient(numerator, denominator)
    return float(quotient) if isinstance(quotient, int) else Ratio(numerator, denominator)


def _cast(x: Any, source: DType, target: DType) -> Any:
    if not isinstance(x, dims.Expr | Ratio):
        return _objects(np.asarray(Cast(target).evaluate(np.array(x, source)))).item()
    if isinstance(x, Ratio):
        if target in FLOATS:
            return Ratio.of(x, source)
        _insist(target != BOOL and x.fits(source))
        x = _truncated(x.numerator, x.denominator)
    if target in FLOATS:
        return Ratio(x)
    if target == BOOL:
        return dims.minimum(_absolute(x), 1)
    low, high = extremes(target)
    _insist(target.itemsize == 8 or low <= dims.lower_bound(x) <= dims.upper_bound(x) <= high)
    return x
