"""Branches and loops whose tensors change size, on top of those whose types are fixed.

A tensor crosses the edge of a body padded to its bound, with its true size beside it. On the other
side that size is measured and the padding is sliced off.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from glowpy.errors import ShapeError, UnsupportedError
from glowpy.graph import Condition, Dim, Function, Symbol, TensorType, Value, dims, require
from glowpy.graph.function import numbered
from glowpy.graph.node import next_serial
from glowpy.graph.tracing import close_over, measure, size_bound, trace_open
from glowpy.ops.arrays.shaping import expect, narrow
from glowpy.ops.axes import replaced
from glowpy.ops.control import If, loop
from glowpy.ops.elementwise import as_value, equal, full, maximum, where
from glowpy.ops.joining import pad

ENDLESS = 2**31 - 1
"""A count from here up stands for no limit at all."""

_MOST_TRIPS = dims.UNBOUNDED - 1

_Place: TypeAlias = tuple[int, int]
"""A tensor's position in a list, and one of its axes."""

Branch: TypeAlias = Callable[[], Sequence[Value]]
Step: TypeAlias = Callable[..., tuple[Value | None, Sequence[Value]]]


class RankVariesError(UnsupportedError):
    """Two paths that give tensors of different ranks."""


def choose(
    test: Value, if_true: Branch, if_false: Branch, name: str, truth: Dim | None = None
) -> list[Value]:
    """`cond`, for branches that may give different sizes. `truth` is the test as 0 or 1.

    A branch that its operands' shapes do not suit ends the run with an error, if it is taken.
    """
    since = next_serial()
    bodies = _trace_branches(if_true, if_false, name)
    local = {symbol for body in bodies for symbol in body.measures}
    _require_alike(bodies[0].results, bodies[1].results, "its branches give")
    if truth is not None:
        bodies = _with_shared_sizes(bodies, truth)
    first, second = (body.results for body in bodies)
    pairs = {
        (position, axis): pair
        for position, (a, b) in enumerate(zip(first, second, strict=True))
        for axis, pair in enumerate(zip(a.shape, b.shape, strict=True))
        if pair[0] != pair[1] or local.intersection(dims.symbols_in(pair))
    }
    bounds = {place: max(map(dims.upper_bound, pair)) for place, pair in pairs.items()}
    distinct = list(dict.fromkeys(pairs.values()))
    for side, body in enumerate(bodies):
        counts = [as_value(pair[side]) for pair in distinct]
        bodies[side] = body.replace(outputs=numbered([*_padded(body.results, bounds), *counts]))

    closed, captured = close_over(bodies, since)
    results = If(tuple(closed)).apply(test, *captured)
    sizes: dict[tuple[Dim, Dim], Dim] = {}
    for place, pair in pairs.items():
        if pair not in sizes:
            count = results[len(first) + distinct.index(pair)]
            low = max(0, min(map(dims.lower_bound, pair)))
            sizes[pair] = measure(count, _size_name(name, place), bounds[place], low)
            if bounds[place] >= ENDLESS and local.isdisjoint(dims.symbols_in(pair)):
                # An enclosing loop's survey must see how little a size can grow.
                gap = pair[1] - pair[0]
                least, most = min(0, dims.lower_bound(gap)), max(0, dims.upper_bound(gap))
                sizes[pair] = pair[0] + measure(count - pair[0], name, most, least)
    return _trimmed(results[: len(first)], {place: sizes[pair] for place, pair in pairs.items()})


def _with_shared_sizes(bodies: Sequence[Function], truth: Dim) -> list[Function]:
    """Where one branch's size also holds whenever the other is taken, both have it."""
    local = {symbol for body in bodies for symbol in body.measures}

    def shared(a: Dim, b: Dim) -> tuple[Dim, Dim]:
        if local.isdisjoint(dims.symbols_in((a, b))):
            for is_taken, size in (truth, b), (1 - truth, a):
                if Condition(is_taken * (a - b), "==", 0).always:
                    return size, size
        return a, b

    pairs = zip(bodies[0].results, bodies[1].results, strict=True)
    shapes = [list(map(shared, a.shape, b.shape)) for a, b in pairs]
    return [
        body.replace(
            outputs=numbered(
                expect(x, tuple(pair[side] for pair in shape))
                for x, shape in zip(body.results, shapes, strict=True)
            )
        )
        for side, body in enumerate(bodies)
    ]


def _trace_branches(if_true: Branch, if_false: Branch, name: str) -> list[Function]:
    try:
        first = trace_open(if_true)
    except ShapeError:
        second = trace_open(if_false)
        return [_failing_like(second, name), second]
    try:
        return [first, trace_open(if_false)]
    except ShapeError:
        return [first, _failing_like(first, name)]


def _failing_like(other: Function, name: str) -> Function:
    def fail() -> list[Value]:
        measure(as_value(1), f"{name}_unsuitable_branch", high=0)
        largest = {symbol: symbol.high for symbol in other.measures}
        return [full(x.type.bind(largest).shape, 0, x.dtype) for x in other.results]

    return trace_open(fail)


def iterate(
    step: Step,
    initial: Sequence[Value],
    name: str,
    limit: Dim | Value = dims.UNBOUNDED,
    going: Value | None = None,
) -> list[Value]:
    """`loop`, for at most `limit` trips, with carried values that may change size.

    `step(index, *carried)` returns whether to go on, or None for always, and then the new carried
    values and any rows. No iteration is made if `going` is false. Where nothing bounds the number
    of rows, or a size that grows, the user's bound for `name` or for that size is used.
    """
    most = ENDLESS if isinstance(limit, Value) else min(ENDLESS, max(0, dims.upper_bound(limit)))
    most = size_bound(name, most)
    survey = _survey(step, initial, most, name)
    if survey.has_rows and most == ENDLESS:
        most = size_bound(name)
    is_counted = not isinstance(limit, Value) and dims.at_most(limit, most)
    if is_counted and going is None and not survey.may_stop:
        assert not isinstance(limit, Value)
        return _resizing_loop(lambda *at: step(*at)[1], limit, initial, survey, name)

    def counting(index: Dim, _: Value, count: Value, *carried: Value) -> list[Value]:
        again, results = step(index, *carried)
        return [_both(again, count + 1 < limit), count + 1, *results]

    own = [_both(going, as_value(0) < limit), as_value(0)]
    trips = most if most < ENDLESS else _MOST_TRIPS
    unfinished, count, *results = _resizing_loop(counting, trips, initial, survey, name, own)
    if trips == _MOST_TRIPS or (is_counted and not survey.has_rows):
        return results
    made = measure(count + unfinished.astype(count.dtype), name, trips)
    return [*results[: len(initial)], *(narrow(x, 0, 0, made) for x in results[len(initial) :])]


@dataclass(frozen=True)
class _Survey:
    """What trial traces of a loop's body have shown."""

    carried_bounds: Mapping[_Place, int]
    """For the sizes that change from iteration to iteration."""
    row_bounds: Mapping[_Place, int]
    """For the rows' sizes that only the body knows."""
    has_rows: bool
    may_stop: bool


def _survey(step: Step, initial: Sequence[Value], trips: int, name: str) -> _Survey:
    """Trace with a symbol for each size that is seen to change, until no further one does."""
    index = Symbol(f"iteration{next_serial()}", 0, max(0, trips - 1))
    changing: dict[_Place, Symbol] = {}
    tests: list[Value | None] = []

    def trial(*carried: Value) -> Sequence[Value]:
        again, results = step(index.dim, *carried)
        tests.append(again)
        return results

    while True:
        types = _resized(initial, {place: symbol.dim for place, symbol in changing.items()})
        body = trace_open(trial, types)
        carried, rows = body.results[: len(initial)], body.results[len(initial) :]
        _require_alike(initial, carried, "its body turns one into the other of")
        found = {
            (position, axis): Symbol(f"size{next_serial()}", 0, ENDLESS)
            for position, (before, after) in enumerate(zip(types, carried, strict=True))
            for axis in range(before.rank)
            if before.shape[axis] != after.shape[axis] and (position, axis) not in changing
        }
        if not found:
            break
        changing |= found

    bounds: dict[_Place, int] = {}
    twins: dict[tuple[Dim, Dim], int] = {}
    for place, symbol in changing.items():
        start, end = (_size_at(values, place) for values in (initial, carried))
        reach = twins.get((start, end)) or _reach(start, symbol.dim, end, trips)
        bounds[place] = twins[start, end] = size_bound(_size_name(name, place), reach)
    largest = {symbol: bounds[place] for place, symbol in changing.items()}
    local = {index, *changing.values(), *body.measures}
    row_bounds = {
        (position, axis): _row_bound(size, largest, _size_name(name, (position, axis), "row"))
        for position, row in enumerate(rows)
        for axis, size in enumerate(row.shape)
        if local.intersection(dims.symbols_in([size]))
    }
    return _Survey(bounds, row_bounds, bool(rows), tests[-1] is not None)


def _reach(start: Dim, before: Dim, after: Dim, trips: int) -> int | None:
    """The most that a size can become, if each iteration turns `before` into `after`."""
    growth = max(0, dims.upper_bound(after - before))
    first = dims.upper_bound(start)
    reach = min(max(first, dims.upper_bound(after)), first + trips * growth)
    return reach if reach < ENDLESS // 2 else None


def _row_bound(size: Dim, bounds: Mapping[Symbol, int], name: str) -> int:
    ranges = {symbol: Symbol(symbol.name, 0, high).dim for symbol, high in bounds.items()}
    most = dims.upper_bound(dims.substitute(size, ranges))
    return size_bound(name, most if most < ENDLESS // 2 else None)


def _resizing_loop(
    step: Callable[..., Sequence[Value]],
    trips: Dim,
    initial: Sequence[Value],
    survey: _Survey,
    name: str,
    own: Sequence[Value] = (),
) -> list[Value]:
    """`own` are further carried values, of fixed types, that go first. The first one is a test."""
    bounds, row_bounds = survey.carried_bounds, survey.row_bounds

    def split(values: Sequence[Value], *counts: int) -> list[Sequence[Value]]:
        parts = []
        for count in counts:
            parts.append(values[:count])
            values = values[count:]
        return [*parts, values]

    def pack(values: Sequence[Value]) -> list[Value]:
        return [*_padded(values, bounds), *(as_value(_size_at(values, at)) for at in bounds)]

    def unpack(padded: Sequence[Value], counts: Sequence[Value]) -> list[Value]:
        sizes = {
            place: measure(count, _size_name(name, place), bound)
            for (place, bound), count in zip(bounds.items(), counts, strict=True)
        }
        return _trimmed(padded, sizes)

    def body(index: Dim, *state: Value) -> list[Value]:
        head, padded, counts, widths = split(state, len(own), len(initial), len(bounds))
        results = step(index, *head, *unpack(padded, counts))
        head, carried, rows = split(results, len(own), len(initial))
        # Rows that differ in size cannot be stacked, so they leave a size that is out of range.
        agreed = [
            where((width < 0) | equal(width, _size_at(rows, at)), _size_at(rows, at), ENDLESS)
            for at, width in zip(row_bounds, widths, strict=True)
        ]
        return [*head, *pack(carried), *agreed, *_padded(rows, row_bounds)]

    state = [*own, *pack(initial), *(as_value(-1) for _ in row_bounds)]
    results = loop(body, trips, state, stops_early=bool(own))
    parts = split(results, len(own), len(initial), len(bounds), len(row_bounds))
    head, padded, counts, widths, stacks = parts
    row_sizes = {
        (place[0], place[1] + 1): measure(maximum(width, 0), _size_name(name, place, "row"), bound)
        for (place, bound), width in zip(row_bounds.items(), widths, strict=True)
    }
    return [*head, *unpack(padded, counts), *_trimmed(stacks, row_sizes)]


def _both(test: Value | None, other: Value) -> Value:
    return other if test is None else test & other


def _require_alike(first: Sequence[Value], second: Sequence[Value], subject: str) -> None:
    require(len(first) == len(second), f"{subject} {len(first)} and {len(second)} tensors")
    for a, b in zip(first, second, strict=True):
        require(a.dtype == b.dtype, f"{subject} {a.type} and {b.type}")
        if a.rank != b.rank:
            raise RankVariesError(f"{subject} {a.type} and {b.type}, but a rank cannot vary")


def _size_name(name: str, place: _Place, kind: str = "output") -> str:
    return f"{name}_{kind}{place[0]}_axis{place[1]}"


def _size_at(values: Sequence[Value], place: _Place) -> Dim:
    return values[place[0]].shape[place[1]]


def _resized(values: Sequence[Value], sizes: Mapping[_Place, Dim]) -> list[TensorType]:
    types = [value.type for value in values]
    for (position, axis), size in sizes.items():
        types[position] = types[position].with_shape(replaced(types[position].shape, axis, size))
    return types


def _padded(values: Sequence[Value], bounds: Mapping[_Place, int]) -> list[Value]:
    return [
        pad(x, [(0, new - old) for old, new in zip(x.shape, type.shape, strict=True)])
        for x, type in zip(values, _resized(values, bounds), strict=True)
    ]


def _trimmed(values: Sequence[Value], sizes: Mapping[_Place, Dim]) -> list[Value]:
    trimmed = list(values)
    for (position, axis), size in sizes.items():
        trimmed[position] = narrow(trimmed[position], axis, 0, size)
    return trimmed
