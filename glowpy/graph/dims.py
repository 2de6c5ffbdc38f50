"""Dimensions: integers, or expressions over named, bounded symbols.

An expression is kept as a polynomial whose variables are symbols, floor divisions, minima and
maxima. Equal normal forms mean equal values, so `==` proves equality and `!=` proves nothing.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from glowpy.errors import RunError, Status
from glowpy.support import limits

UNBOUNDED = 2**62
"""The upper bound of a symbol that has none yet."""

# Up to this many combinations of symbol values, an interval is found by trying them all.
_ENUMERATION_LIMIT = 1 << 16


@dataclass(frozen=True)
class Symbol:
    """A size that is known only at run time, and lies in `low..high`."""

    name: str
    low: int = 1
    high: int = UNBOUNDED

    @property
    def dim(self) -> Dim:
        return self.low if self.low == self.high else _from_atom(self)

    def checked(self, size: int) -> int:
        if not self.low <= size <= self.high:
            detail = f"{self.name} is {size}, not in {self.low}..{self.high}"
            raise RunError(Status.BAD_DIMENSION, detail)
        return size

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _Call:
    """The part of an expression that is no polynomial."""

    function: Literal["floordiv", "min", "max"]
    left: Dim
    right: Dim

    def __str__(self) -> str:
        if self.function == "floordiv":
            return f"({_grouped(self.left)}//{_grouped(self.right)})"
        return f"{self.function}({self.left}, {self.right})"


_Atom: TypeAlias = Symbol | _Call
_Monomial: TypeAlias = tuple[_Atom, ...]


@dataclass(frozen=True, repr=False)
class Expr:
    """A dimension that depends on symbols. Build one from `Symbol.dim` with operators."""

    terms: tuple[tuple[_Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return self if other == 0 else _polynomial([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        if other == 1:
            return self
        if isinstance(other, Expr):
            factors = self.factors * len(other.terms) + other.factors * len(self.terms)
            limits.SIZE_FACTORS.check(factors, "a size")
        return _polynomial((m + n, a * b) for m, a in self.terms for n, b in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def factors(self) -> int:
        """How many symbols and calls it has, written out in full."""
        own = sum(len(monomial) for monomial, _ in self.terms)
        return own + sum(inner.factors for inner in self._arguments())

    @cached_property
    def depth(self) -> int:
        return 1 + max((inner.depth for inner in self._arguments()), default=0)

    def _arguments(self) -> list[Expr]:
        calls = [atom for atoms, _ in self.terms for atom in atoms if isinstance(atom, _Call)]
        return [x for call in calls for x in (call.left, call.right) if isinstance(x, Expr)]

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    @cached_property
    def _text(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [str(atom) for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            text += ("-" if coefficient < 0 else "+") + "*".join(factors)
        return text.removeprefix("+")


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]
Sizes: TypeAlias = Mapping[Symbol, Dim]


def floordiv(numerator: Dim, denominator: Dim) -> Dim:
    """Division that rounds down. A divisor cancels even where it is zero; else x // 0 is 0."""
    if denominator == 0 or numerator == 0:
        return 0
    if isinstance(denominator, int):
        if isinstance(numerator, int):
            return numerator // denominator
        if denominator < 0:
            return floordiv(-numerator, -denominator)
        return _divide_by_constant(numerator, denominator)
    quotient = exact_quotient(numerator, denominator)
    return _call("floordiv", numerator, denominator) if quotient is None else quotient


def ceildiv(numerator: Dim, denominator: int) -> Dim:
    return (numerator + (denominator - 1)) // denominator


def exact_quotient(numerator: Dim, denominator: Dim) -> Dim | None:
    """The quotient, if long division of the polynomials leaves no remainder."""
    if denominator == 0:
        return None
    divisor, divisor_coefficient = _terms(denominator)[0]
    quotient: Dim = 0
    while numerator != 0:
        leading, coefficient = _terms(numerator)[0]
        if coefficient % divisor_coefficient or Counter(divisor) - Counter(leading):
            return None
        factors = tuple((Counter(leading) - Counter(divisor)).elements())
        step = _polynomial([(factors, coefficient // divisor_coefficient)])
        quotient, numerator = quotient + step, numerator - step * denominator
    return quotient


def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else _call("min", *sorted((a, b), key=str))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return b
    return a if at_most(b, a) else _call("max", *sorted((a, b), key=str))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` is sure to hold."""
    return a == b or lower_bound(b - a) >= 0


def lower_bound(dim: Dim) -> int:
    return dim if isinstance(dim, int) else _interval(dim)[0]


def upper_bound(dim: Dim) -> int:
    return dim if isinstance(dim, int) else _interval(dim)[1]


def symbols_in(dims: Iterable[Dim]) -> list[Symbol]:
    """The symbols that the dimensions mention, in order of first mention."""
    found: dict[Symbol, None] = {}
    for dim in dims:
        for monomial, _ in dim.terms if isinstance(dim, Expr) else ():
            for atom in monomial:
                inner = [atom] if isinstance(atom, Symbol) else symbols_in((atom.left, atom.right))
                found.update(dict.fromkeys(inner))
    return list(found)


def is_unbound(symbol: Symbol) -> bool:
    return symbol.high == UNBOUNDED


def range_text(symbol: Symbol) -> str:
    return str(symbol.low) if symbol.low == symbol.high else f"{symbol.low}..{symbol.high}"


def as_symbol(dim: Dim) -> Symbol | None:
    """The symbol, if the dimension is nothing but one."""
    return next((symbol for symbol in symbols_in([dim]) if symbol.dim == dim), None)


def compute(dim: Dim, lookup: Callable[[Symbol], Any], functions: Mapping[str, Any]) -> Any:
    """Work out `dim` in any arithmetic: `functions` gives its floordiv, min and max."""

    def atom_value(atom: _Atom) -> Any:
        if isinstance(atom, Symbol):
            return lookup(atom)
        operands = (compute(side, lookup, functions) for side in (atom.left, atom.right))
        return functions[atom.function](*operands)

    if isinstance(dim, int):
        return dim
    return sum(math.prod(map(atom_value, monomial), start=c) for monomial, c in dim.terms)


def substitute(dim: Dim, sizes: Sizes) -> Dim:
    """`dim` with some of its symbols replaced."""
    functions = {"floordiv": floordiv, "min": minimum, "max": maximum}
    result: Dim = compute(dim, lambda symbol: sizes.get(symbol, symbol.dim), functions)
    return result


def fixed(dim: Dim, sizes: Sizes | None = None) -> int:
    """The integer that `dim` must be, given `sizes`."""
    value = substitute(dim, sizes) if sizes else dim
    if not isinstance(value, int):
        raise ValueError(f"{value} is not a fixed size")
    return value


def fixed_shape(shape: Iterable[Dim], sizes: Sizes | None = None) -> tuple[int, ...]:
    return tuple(fixed(dim, sizes) for dim in shape)


def _terms(dim: Dim) -> tuple[tuple[_Monomial, int], ...]:
    return dim.terms if isinstance(dim, Expr) else (((), dim),)


def _from_atom(atom: _Atom) -> Expr:
    return Expr((((atom,), 1),))


def _grouped(dim: Dim) -> str:
    (monomial, coefficient), *others = _terms(dim)
    is_simple = not others and len(monomial) + (coefficient != 1) <= 1
    return str(dim) if is_simple else f"({dim})"


def _polynomial(terms: Iterable[tuple[_Monomial, int]]) -> Dim:
    """The normal form: like terms merged, in graded lexicographic order as division needs."""
    merged: Counter[_Monomial] = Counter()
    for monomial, coefficient in terms:
        merged[tuple(sorted(monomial, key=str))] += coefficient
    kept = [term for term in merged.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return merged[()]
    return Expr(tuple(sorted(kept, key=lambda term: (-len(term[0]), [*map(str, term[0])]))))


def _call(function: Literal["floordiv", "min", "max"], left: Dim, right: Dim) -> Dim:
    expr = _from_atom(_Call(function, left, right))
    limits.SIZE_FACTORS.check(expr.factors, "a size")
    limits.SIZE_NESTING.check(expr.depth, "a size")
    low, high = _interval(expr)
    return low if low == high else expr


def _divide_by_constant(numerator: Expr, denominator: int) -> Dim:
    whole = _polynomial((m, c // denominator) for m, c in numerator.terms)
    rest = numerator - whole * denominator
    if isinstance(rest, int):
        return whole
    # (g*a + c) // (g*b) = (a + c//g) // b
    common = math.gcd(denominator, *(c for monomial, c in rest.terms if monomial))
    if common > 1:
        reduced = _polynomial((m, c // common) for m, c in rest.terms)
        return whole + reduced // (denominator // common)
    # (a//b + c) // d = (a + b*c) // (b*d), for positive b
    for monomial, coefficient in rest.terms:
        match monomial:
            case (_Call("floordiv", inner, int(divisor)) as call,) if coefficient == 1:
                others = rest - _from_atom(call)
                return whole + (inner + others * divisor) // (divisor * denominator)
    return whole + _call("floordiv", rest, denominator)


@lru_cache(maxsize=1 << 14)
def _interval(expr: Expr) -> tuple[int, int]:
    low = high = 0
    for monomial, coefficient in expr.terms:
        ends = [coefficient]
        for atom in monomial:
            ends = [end * bound for end in (min(ends), max(ends)) for bound in _atom_interval(atom)]
        low, high = low + min(ends), high + max(ends)

    # Interval arithmetic forgets that terms share symbols, which matters once they can cancel.
    symbols = symbols_in([expr])
    can_cancel = len({c > 0 for monomial, c in expr.terms if monomial}) > 1
    combinations = math.prod(symbol.high - symbol.low + 1 for symbol in symbols)
    if can_cancel and combinations <= _ENUMERATION_LIMIT and high - low < 2**40:
        grid = np.ix_(*(np.arange(symbol.low, symbol.high + 1) for symbol in symbols))
        functions = {"floordiv": np.floor_divide, "min": np.minimum, "max": np.maximum}
        with np.errstate(divide="ignore"):
            values = compute(expr, dict(zip(symbols, grid, strict=True)).__getitem__, functions)
        return int(values.min()), int(values.max())
    return low, high


def _atom_interval(atom: _Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    left = lower_bound(atom.left), upper_bound(atom.left)
    right = lower_bound(atom.right), upper_bound(atom.right)
    if atom.function != "floordiv":
        pick = min if atom.function == "min" else max
        return pick(left[0], right[0]), pick(left[1], right[1])
    divisors = [d for d in (*right, -1, 0, 1) if right[0] <= d <= right[1]]
    quotients = [n // d if d else 0 for n in left for d in divisors]
    return min(quotients), max(quotients)
