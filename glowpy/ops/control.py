"""Control flow: a choice between two bodies, and a loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glowpy.graph import (
    Array,
    ControlFlow,
    Dim,
    Shape,
    Sizes,
    Symbol,
    TensorType,
    Value,
    dims,
    require,
)
from glowpy.graph.function import numbered
from glowpy.graph.node import next_serial
from glowpy.graph.tracing import close_over, trace_open
from glowpy.graph.types import BOOL
from glowpy.ops.views import Reshape, Slice, ViewOp

_TEST = TensorType(BOOL, ())


@dataclass(frozen=True)
class If(ControlFlow):
    """The first body's results if the first operand is true, and otherwise the second's."""

    def result_types(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        first, second = ([value.type for value in body.results] for body in self.bodies)
        require(operands[0] == _TEST, f"a condition must be one bool, not {operands[0]}")
        given = " and ".join(f"({', '.join(map(str, types))})" for types in (first, second))
        require(first == second, f"the branches give {given}")
        return first

    def results_at(self, operands: Sequence[Array], sizes: Sizes) -> Sequence[Array]:
        test, *inputs = operands
        return self.bodies[0 if test else 1].evaluate(inputs, sizes)


@dataclass(frozen=True)
class Loop(ControlFlow):
    """The body, for each `index` below `trips`.

    The body's first `carried` inputs start as the operands, and then are its own first results. Its
    other results are stacked along a new first axis. The index is a dimension, so taking a tensor's
    row for this iteration is a view. A loop that `stops_early` also ends when the first carried
    value is false; the rows of the iterations that were not made then hold anything.
    """

    index: Symbol
    trips: Dim
    carried: int
    stops_early: bool = False

    @property
    def own_symbols(self) -> Sequence[Symbol]:
        return [self.index]

    @property
    def varying_inputs(self) -> int:
        return self.carried

    def place_of(self, row: Shape) -> Sequence[ViewOp]:
        """The views that lead from a stacked result to this iteration's row, of this shape."""
        starts = (self.index.dim, *(0,) * len(row))
        return [Slice(starts, (1, *row), (1,) * len(starts)), Reshape(row)]

    def result_types(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        (body,) = self.bodies
        results = [value.type for value in body.results]
        carried, rows = results[: self.carried], results[self.carried :]
        for before, after in zip(operands[: self.carried], carried, strict=True):
            require(before == after, f"a loop's body turns {before} into {after}")
        require(not self.stops_early or carried[:1] == [_TEST], "a loop's test must be one bool")
        for row in rows:
            varying = {self.index, *body.measures}.intersection(dims.symbols_in(row.shape))
            require(not varying, f"a loop cannot stack rows of the changing type {row}")
        return [*carried, *(row.with_shape((self.trips, *row.shape)) for row in rows)]

    def results_at(self, operands: Sequence[Array], sizes: Sizes) -> Sequence[Array]:
        (body,) = self.bodies
        carried, others = list(operands[: self.carried]), operands[self.carried :]
        trips, rows = dims.fixed(self.trips, sizes), body.results[self.carried :]
        stacks = [np.zeros((trips, *dims.fixed_shape(x.shape, sizes)), x.dtype) for x in rows]
        for index in range(trips):
            if self.stops_early and not carried[0]:
                break
            results = body.evaluate([*carried, *others], {**sizes, self.index: index})
            carried = results[: self.carried]
            for stack, row in zip(stacks, results[self.carried :], strict=True):
                stack[index] = row
        return [*carried, *stacks]

    @cached_property
    def recording(self) -> "Loop":
        """The same loop, with further results: what it carried into each iteration."""
        return self.with_bodies(
            lambda body: body.replace(
                outputs=numbered([*body.results, *body.inputs[: self.carried]])
            )
        )


def cond(
    test: Value, if_true: Callable[[], Sequence[Value]], if_false: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    """The values that one of two functions builds. Only the chosen one's nodes run."""
    since = next_serial()
    bodies, captured = close_over([trace_open(if_true), trace_open(if_false)], since)
    return If(tuple(bodies)).apply(test, *captured)


def loop(
    step: Callable[..., Sequence[Value]],
    trips: Dim,
    initial: Sequence[Value] = (),
    stops_early: bool = False,
) -> Sequence[Value]:
    """Repeat `step(index, *carried)`, which returns the new carried values and then any rows.

    The result is the last carried values, and then each kind of row stacked. See `Loop`.
    """
    since, trips = next_serial(), dims.maximum(trips, 0)
    index = Symbol(f"step{since}", 0, max(0, dims.upper_bound(trips) - 1))
    body = trace_open(lambda *carried: step(index.dim, *carried), [x.type for x in initial])
    bodies, captured = close_over([body], since)
    return Loop(tuple(bodies), index, trips, len(initial), stops_early).apply(*initial, *captured)
