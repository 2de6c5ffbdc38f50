"""A model whose states grow, as one that keeps them at their capacity and counts their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from glowpy import ops
from glowpy.frontend.state import updates_of
from glowpy.frontend.wrapping import WrappedModel
from glowpy.graph import Dim, Function, Shape, Symbol, Value, dims
from glowpy.graph.tracing import measure
from glowpy.graph.types import INT64
from glowpy.loader import DeclaredInput, Model, update_name
from glowpy.loader.dynamic_sizes import reserve_size_names
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.axes import replaced
from glowpy.ops.dynamic.growth import with_first_rows
from glowpy.ops.sources import dim_value
from glowpy.support.text import unused_name


@dataclass(frozen=True)
class _Cache:
    output: str
    axis: int
    size: Symbol


def may_grow(size: Dim) -> bool:
    """A cache starts empty, and its bound is its capacity."""
    symbol = dims.as_symbol(size)
    return symbol is not None and symbol.low == 0 and not dims.is_unbound(symbol)


def growing_axes(function: Function, state: Mapping[str, str]) -> dict[str, int]:
    """For each state that a call makes longer or shorter, along which axis."""
    found = {}
    for before, after in updates_of(function, state).items():
        pairs = enumerate(zip(before.shape, after.shape, strict=False))
        axes = [axis for axis, (old, new) in pairs if old != new and may_grow(old)]
        if len(axes) == 1 and (before.dtype, before.rank) == (after.dtype, after.rank):
            found[before.name] = axes[0]
    return found


class GrowingModel(WrappedModel):
    """Each length is a state that is named after its dimension."""

    def __init__(
        self,
        model: Model,
        shapes: Mapping[str, Shape | None],
        state: Mapping[str, str],
        axes: Mapping[str, int],
    ) -> None:
        super().__init__(model)
        self.shapes = dict(shapes)
        self.caches: dict[str, _Cache] = {}
        self._lengths: dict[Symbol, str] = {}
        for output, name in state.items():
            if name not in axes:
                continue
            shape, axis = shapes[name] or (), axes[name]
            (size,) = dims.symbols_in([shape[axis]])
            self.caches[name] = _Cache(output, axis, size)
            self.shapes[name] = replaced(shape, axis, size.high)
            if size not in self._lengths:
                length = self._lengths[size] = unused_name(size.name, self.inputs)
                self.inputs[length], self.shapes[length] = DeclaredInput(INT64, ()), ()
        self._own = {update_name(x): x for x in (*self.caches, *self._lengths.values())}
        self.state = {output: x for output, x in state.items() if x not in axes} | self._own
        self.internal.update(self._own)

    def convert(
        self, inputs: Mapping[str, Value], outputs: Sequence[str] | None = None
    ) -> dict[str, Value]:
        reserve_size_names(inputs.values())
        held = {s: measure(inputs[x], s.name, s.high, s.low) for s, x in self._lengths.items()}
        given = {name: x for name, x in inputs.items() if name not in self._lengths.values()}
        for name, cache in self.caches.items():
            given[name] = ops.narrow(given[name], cache.axis, 0, held[cache.size])
        wanted = outputs and [name for name in outputs if name not in self._own]
        needed = wanted and [*dict.fromkeys([*wanted, *(x.output for x in self.caches.values())])]
        results = self.model.convert(given, needed)

        updates, lengths = {}, dict[Symbol, Dim]()
        for name, cache in self.caches.items():
            rows, axis = results[cache.output], cache.axis
            length = lengths.setdefault(cache.size, rows.shape[axis])
            rows = expect(rows, replaced(inputs[name].shape, axis, length))
            updates[update_name(name)] = with_first_rows(inputs[name], axis, rows)
        updates |= {update_name(self._lengths[s]): dim_value(n) for s, n in lengths.items()}
        return {name: y for name, y in results.items() if not wanted or name in wanted} | updates
