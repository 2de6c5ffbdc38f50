"""State that grows along one axis, as a language model's cache does.

A cache has the type of its capacity. How many of its rows count is another state, its length, which
a call measures first and sets last. Rows past the length mean nothing, so even a call that goes on
to fail may write them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from glowpy.graph import Dim, Function, Placeholder, Symbol, Value, dims
from glowpy.graph.interface import Growth
from glowpy.ops.arrays.shaping import narrow
from glowpy.ops.axes import replaced
from glowpy.ops.joining import Concat, concatenate
from glowpy.ops.views import Slice


def with_first_rows(cache: Value, axis: int, rows: Value) -> Value:
    """`cache`, with `rows` in place of as many of its own."""
    count = rows.shape[axis]
    return concatenate([rows, narrow(cache, axis, count, cache.shape[axis] - count)], axis)


@dataclass(frozen=True)
class CacheUpdate:
    """A state's update that `with_first_rows` made."""

    cache: Placeholder
    axis: int
    rows: Value
    held: Symbol | None
    """The cache's length, if the rows are those that it held, and then more."""

    @property
    def length(self) -> Dim:
        return self.rows.shape[self.axis]


def cache_updates(function: Function) -> Iterator[CacheUpdate]:
    lengths = _lengths(function)
    for cache, update in function.updates.items():
        if not isinstance(update.op, Concat) or len(update.operands) != 2:
            continue
        axis, (rows, rest) = update.op.axis, update.operands
        if _is_part(rest, cache, axis, rows.shape[axis]):
            first = rows.operands[0] if rows.op == update.op else rows
            held = dims.as_symbol(first.shape[axis])
            is_extended = first is not rows and held in lengths and _is_part(first, cache, axis, 0)
            yield CacheUpdate(cache, axis, rows, held if is_extended else None)


def growth_of(function: Function) -> Growth:
    lengths = _lengths(function)
    updates = list(cache_updates(function)) if lengths else []
    added_to = dims.symbols_in(x.length for x in updates if not dims.as_symbol(x.length))
    return Growth(
        tuple(x.cache.name for x in updates),
        {lengths[symbol].name: symbol.high for symbol in added_to if symbol in lengths},
    )


def _lengths(function: Function) -> dict[Symbol, Value]:
    return {symbol: x for symbol, x in function.measures.items() if x in function.updates}


def _is_part(x: Value, cache: Value, axis: int, start: Dim) -> bool:
    """Whether `x` is the cache's own rows from `start` on."""
    part = Slice(replaced((0,) * x.rank, axis, start), x.shape, (1,) * x.rank)
    return (x is cache and start == 0) or (x.op == part and x.operands[0] is cache)
