"""The smallest part of a function that still shows a fault."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from glowpy.graph import Array, Function, Node, Placeholder, Symbol, Value, dims
from glowpy.graph.arrays import sizes_of
from glowpy.graph.function import numbered, topological_order
from glowpy.support.text import unused_name

_MOST_CUTS_TRIED = 64


@dataclass(frozen=True)
class Case:
    """A function with one output, and the inputs to run it on."""

    function: Function
    inputs: Mapping[str, Array]


def shrink(whole: Case, fails: Callable[[Case], bool]) -> Case | None:
    """A part that ends at the same output and fails, or None if not even the whole does.

    A tensor that the part reads from the rest is an input, with its right value. Sizes become
    fixed, unless the fault needs them to vary.
    """
    sizes = _sizes(whole)
    fixed = Case(whole.function.replace(measures={}).bind(sizes), whole.inputs)
    for case in (fixed, whole) if sizes else (whole,):
        cutter = _Cutter(case)
        if (cuts := _grown(cutter, fails)) is not None:
            return cutter.part(_pruned(cutter, cuts, fails))
    return None


def _sizes(case: Case) -> dict[Symbol, int]:
    function = case.function
    types = {value.name: value.type for value in function.inputs}
    measured = map(int, _evaluated(case, function.measures.values()))
    given = sizes_of(types, [case.inputs[name] for name in types])
    return given | dict(zip(function.measures, measured, strict=True))


def _evaluated(case: Case, values: Iterable[Value]) -> list[Array]:
    function = case.function
    arrays = [case.inputs[x.name].astype(x.dtype, copy=False) for x in function.inputs]
    sizes = sizes_of({value.name: value.type for value in function.inputs}, arrays)
    return function.replace(outputs=numbered(values)).evaluate(arrays, sizes)


class _Cutter:
    """Makes the parts of a case. Each is given by the values at which it is cut from the rest."""

    def __init__(self, case: Case) -> None:
        self._case, self._function = case, case.function
        self._arrays: dict[Value, Array] = {x: case.inputs[x.name] for x in case.function.inputs}
        self._plain = {symbol.dim for symbol in case.function.symbols}

    def nodes(self, cuts: Collection[Value]) -> list[Node]:
        return topological_order(self._function.roots, set(cuts))

    def places(self, cuts: Collection[Value]) -> list[Value]:
        """Where that part can be cut, nearest to the output first: at the model's own tensors."""
        found = dict.fromkeys(self._function.roots)
        queue = list(found)
        for value in queue:
            new = [x for x in value.operands if x.node and x not in found and x not in cuts]
            found.update(dict.fromkeys(new))
            queue += new
        return [x for x in found if x not in self._function.roots and self._can_be_input(x)]

    def part(self, cuts: Collection[Value]) -> Case:
        function, nodes = self._function, self.nodes(cuts)
        read = dict.fromkeys(x for node in nodes for x in node.operands)
        edge = [x for x in read if x in cuts or isinstance(x, Placeholder)]
        # An input that is not read may still be the one that gives a size.
        given = set(dims.symbols_in(dim for x in edge for dim in x.shape))
        edge += [x for x in function.inputs if not given.issuperset(dims.symbols_in(x.shape))]
        if missing := [x for x in edge if x not in self._arrays]:
            self._arrays.update(zip(missing, _evaluated(self._case, missing), strict=True))

        taken = set(function.outputs)
        inputs = {x: Placeholder(x.type, _claim(x.name, taken)) for x in edge}
        part = function.substitute(dict(inputs)).replace(inputs=inputs.values())
        return Case(part, {new.name: self._arrays[old] for old, new in inputs.items()})

    def _can_be_input(self, value: Value) -> bool:
        return bool(value.name) and all(isinstance(d, int) or d in self._plain for d in value.shape)


def _claim(name: str, taken: set[str]) -> str:
    taken.add(name := unused_name(name, taken))
    return name


def _grown(cutter: _Cutter, fails: Callable[[Case], bool]) -> Sequence[Value] | None:
    """The cuts of the first part that fails, of those with 0, 1, 3, 7... tensors inside."""
    places, inside = cutter.places(()), 0
    while not fails(cutter.part(set(places[inside:]))):
        if inside >= len(places):
            return None
        inside = 2 * inside + 1
    return places[inside:]


def _pruned(cutter: _Cutter, first: Iterable[Value], fails: Callable[[Case], bool]) -> set[Value]:
    """More cuts, while the part still fails. Each try compiles it, so their number is bounded."""
    cuts, needed = set(first), set[Value]()
    for _ in range(_MOST_CUTS_TRIED):
        places = [value for value in cutter.places(cuts) if value not in needed]
        if not places:
            break
        middle = places[len(places) // 2]
        (cuts if fails(cutter.part(cuts | {middle})) else needed).add(middle)
    return cuts
