"""Converting a model once, with bounds for the sizes that its data decides."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from glowpy.errors import ShapeError, UnboundSizeError
from glowpy.graph import Function, Placeholder, Symbol, TensorType, dims
from glowpy.graph.composite import bodies_within
from glowpy.graph.tracing import Findings, bound_name, measuring
from glowpy.loader import Model
from glowpy.loader.checks import check_shape

FIRST_GUESS = 256
"""The bound of a size that nobody has bounded, until a run shows what it needs."""

MOST_DEGREE = 2
"""Where more guesses than this multiply, each gets less to spare."""


@dataclass(frozen=True)
class Conversion:
    function: Function
    measured: Collection[str]
    """The names of the sizes that data decides."""
    findings: Findings

    def degree(self, names: Collection[str]) -> float:
        """The highest power of these bounds with which any tensor grows."""
        functions = self.function, *bodies_within(self.function)
        symbols = {s for each in functions for s in each.measures if bound_name(s.name) in names}
        shapes = {value.shape for each in functions for value in each.users} if symbols else ()
        sizes = set(map(dims.product, shapes))
        small, large = (dict.fromkeys(symbols, bound) for bound in (2**10, 2**20))
        ends = ([dims.upper_bound(dims.substitute(n, at)) for at in (small, large)] for n in sizes)
        return max((math.log(b / a, 2**10) for a, b in ends if min(a, b) > 0), default=0)

    def unbound_error(self) -> UnboundSizeError:
        return UnboundSizeError(*self.findings.guessed, uses=list(self._uses()))

    def _uses(self) -> Iterator[str]:
        for name in self.findings.guessed:
            sized = [
                f"output {output!r}, {y.type}"
                for output, y in self.function.outputs.items()
                if any(name in self._sources[s] for s in self._measured_in(y.type))
            ]
            yield f"{name} sizes {'; '.join(sized) or 'no output, only what lies on the way'}"

    def _measured_in(self, type: TensorType) -> list[Symbol]:
        return [s for s in dims.symbols_in(type.shape) if s in self.function.measures]

    @cached_property
    def _sources(self) -> dict[Symbol, set[str]]:
        """For each measured size, the names of the sizes of the tensors that it is found from."""
        behind: dict[object, set[str]] = {}
        sources: dict[Symbol, set[str]] = {}
        for item in self.function.schedule:
            if isinstance(item, Symbol):
                sources[item] = {
                    bound_name(item.name),
                    *behind.get(self.function.measures[item], ()),
                }
                continue
            names = {name for x in item.operands for name in behind.get(x, ())}
            for symbol in (
                *item.op.symbols,
                *(s for x in item.operands for s in self._measured_in(x.type)),
            ):
                names |= sources.get(symbol, set())
            behind.update(dict.fromkeys(item.results, names))
        return sources


def convert(
    model: Model,
    types: Mapping[str, TensorType],
    outputs: Sequence[str] | None,
    bounds: Mapping[str, int],
) -> Conversion:
    """A size with no bound gets a guess."""
    for name, type in types.items():
        check_shape(type.shape, f"input {name!r}")
    inputs = {name: Placeholder(type, name) for name, type in types.items()}

    def first_that_suits(guess: int) -> Conversion:
        while True:
            try:
                with measuring(bounds) as scope:
                    scope.guess = guess
                    results = model.convert(inputs, outputs)
            except ShapeError:  # A node may need more than was guessed.
                if not scope.findings.guessed or guess >= FIRST_GUESS**2:
                    raise
                guess *= 2 if guess < FIRST_GUESS else 16
            else:
                function = Function(inputs.values(), results, measures=scope.measures)
                names = sorted(set(map(bound_name, scope.names)))
                return Conversion(function, names, scope.findings)

    conversion = first_that_suits(FIRST_GUESS)
    is_steep = round(conversion.degree(conversion.findings.guessed)) > MOST_DEGREE
    return first_that_suits(1) if is_steep else conversion
