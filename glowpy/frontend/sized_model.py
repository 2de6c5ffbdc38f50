"""A model on its way to a function, as more of its sizes become known."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from glowpy.errors import GlowError, ShapeError, UnboundSizeError, UsageError
from glowpy.frontend.batching import BatchedModel, has_fixed_batch
from glowpy.frontend.conversion import Conversion, convert
from glowpy.frontend.decoders import CachingModel, DecoderModel
from glowpy.frontend.growing import GrowingModel, growing_axes, may_grow
from glowpy.frontend.module_model import ModuleModel
from glowpy.frontend.pytorch import from_pytorch
from glowpy.frontend.sizing import check_names, choose_shapes
from glowpy.frontend.sources import described, parse_model
from glowpy.frontend.state import check_state, expanded, updates_of, with_state
from glowpy.frontend.wrapping import COUNTER, NEXT_COUNTER, SeededModel, WrappedModel
from glowpy.graph import Array, Dim, DType, Function, Shape, Sizes, Symbol, TensorType, dims
from glowpy.graph.arrays import sizes_of
from glowpy.graph.composite import weights_of
from glowpy.graph.dims import is_unbound, range_text
from glowpy.graph.interface import Growth
from glowpy.loader import Model
from glowpy.ops.dynamic.growth import growth_of
from glowpy.options import ModelOptions
from glowpy.spelling import spelled
from glowpy.support.mapped import spilling


class Variant:
    """A change to a model, made anew to its function at each size. This one changes nothing."""

    def input_type(self, declared: DType) -> DType:
        return declared

    def cache_type(self, declared: DType) -> DType:
        return declared

    def check(self, function: Function) -> None:
        """Report what `apply` would, before the sizes are known."""

    def apply(self, function: Function) -> Function:
        return function


@dataclass(frozen=True)
class SizedModel:
    model: Model
    shapes: Mapping[str, Shape | None]
    """Each size is an integer or a symbol. A shape is None while its rank is unknown."""
    outputs: Sequence[str] | None = None
    state: Mapping[str, str] = field(default_factory=dict)
    """For each output that is state, the input that it becomes."""
    bounds: Mapping[str, int] = field(default_factory=dict)
    """For sizes that data decides."""
    unverified: Sequence[str] = ()
    """The names in `bounds` that the model may turn out not to have."""
    variant: Variant = field(default_factory=Variant)
    clashes: Sequence[str] = ()
    origin: tuple[Model, ModelOptions] | None = None
    """The model as it was parsed, and the options that made this of it."""

    @staticmethod
    def open(source: object, options: ModelOptions) -> SizedModel:
        if isinstance(outputs := options.outputs, str) or (outputs is not None and not outputs):
            raise UsageError(f"outputs must be a list of at least one name, not {outputs!r}")
        source = from_pytorch(source, options)
        source = (source, options.init_net) if options.init_net else source
        return SizedModel._of(parse_model(source), options)

    @staticmethod
    def _of(parsed: Model, options: ModelOptions) -> SizedModel:
        options = replace(options, state=expanded(options.state or {}, parsed.inputs))
        model = _with_cache(described(parsed, options), options)
        outputs, state, own = options.outputs, options.state or {}, []
        if declared := {x.update: name for name, x in model.inputs.items() if x.update}:
            outputs, state = outputs or model.outline().outputs, {**declared, **state}
        axes = None
        if isinstance(model, CachingModel):
            state, axes = {**model.state, **state}, model.growing_axes
        if isinstance(model, ModuleModel | CachingModel):
            own = model.symbols
        check_state(state, model.inputs)
        if options.batch is not None and has_fixed_batch(model.inputs):
            model = BatchedModel(model, model.inputs)
        if options.seed is not None:
            model, state = SeededModel(model, options.seed), {**state, NEXT_COUNTER: COUNTER}
        choice = choose_shapes(model, options, own)
        outputs = outputs and tuple(dict.fromkeys(outputs))
        sized = SizedModel(
            model, choice.shapes, outputs, state, choice.bounds, tuple(choice.bounds)
        )
        return replace(sized, clashes=choice.clashes, origin=(parsed, options))._grown(axes)

    def _grown(self, axes: Mapping[str, int] | None) -> SizedModel:
        """This model with caches for the states that grow. Unless given, converting shows which."""
        sizes = (dim for name in self.state.values() for dim in self.shapes[name] or ())
        if axes is None and any(map(may_grow, sizes)) and (draft := self.draft()):
            axes = growing_axes(draft, self.state)
        if not axes:
            return self
        model = GrowingModel(self.model, self.shapes, self.state, axes)
        return replace(self, model=model, shapes=model.shapes, state=model.state)

    def with_shapes(self, shapes: Mapping[str, Sequence[int]]) -> SizedModel:
        """The model as it was opened, had these inputs been given these shapes too."""
        if not shapes:
            return self
        assert self.origin
        parsed, options = self.origin
        given = replace(options, shapes={**(options.shapes or {}), **shapes})
        return SizedModel._of(parsed, given).varied(self.variant)

    @property
    def preparation(self) -> str:
        return self.origin[0].preparation if self.origin else ""

    @property
    def companions(self) -> Sequence[Path] | None:
        return self.origin[0].companions if self.origin else None

    @property
    def symbols(self) -> list[Symbol]:
        return dims.symbols_in(dim for shape in self.shapes.values() for dim in shape or ())

    @property
    def declared_names(self) -> set[str]:
        """The names that the model itself gives to dimensions."""
        shapes = (declared.shape or () for declared in self.model.inputs.values())
        return {size for shape in shapes for size in shape if isinstance(size, str)}

    @property
    def unbound(self) -> list[Symbol]:
        return [symbol for symbol in self.symbols if is_unbound(symbol)]

    @property
    def unranked(self) -> list[str]:
        return [name for name, shape in self.shapes.items() if shape is None]

    @property
    def is_bounded(self) -> bool:
        """Whether the inputs' memory can be planned."""
        return not self.unbound and not self.unranked

    @property
    def unbound_batches(self) -> list[Symbol]:
        firsts = dims.symbols_in(shape[0] for shape in self.shapes.values() if shape)
        return [symbol for symbol in firsts if is_unbound(symbol)]

    @property
    def types(self) -> dict[str, TensorType]:
        """What the caller gives."""
        types = self._declared_types()
        for name in types.keys() - self.state.values():
            types[name] = replace(types[name], dtype=self.variant.input_type(types[name].dtype))
        for name in self.model.caches if isinstance(self.model, GrowingModel) else ():
            types[name] = replace(types[name], dtype=self.variant.cache_type(types[name].dtype))
        return types

    @property
    def guessed(self) -> Mapping[str, int]:
        """A trial bound for each size that data decides and that has none."""
        return self._conversion.findings.guessed

    @property
    def growth(self) -> Growth:
        draft = self.draft() if self.state else None
        return (
            growth_of(draft.replace(updates=updates_of(draft, self.state))) if draft else Growth()
        )

    @property
    def repeats_draws(self) -> str | None:
        """A warning, if it has random operators that will draw the same numbers on each run."""
        nodes = self._conversion.findings.random_nodes if self.draft() else ()
        if not nodes or COUNTER in self.state.values():
            return None
        return (
            f"Node {nodes[0]!r} draws the same random numbers on every run. "
            f"For new ones, add {spelled('seed', 0)}"
        )

    def degree(self, names: Collection[str]) -> float:
        return self._conversion.degree(names)

    def unbound_error(self) -> UnboundSizeError:
        return self._conversion.unbound_error()

    @cached_property
    def function(self) -> Function:
        if self.guessed:
            self._verify_names()
            raise self.unbound_error()
        return self.guessing()

    def guessing(self) -> Function:
        """The function, with the bounds in `guessed`."""
        function = self.original()
        with spilling(weights_of(function)):
            return self.variant.apply(function)

    def original(self) -> Function:
        """That function before the variant changes it."""
        self._verify_names()
        function = with_state(self._conversion.function, self.state)
        unwanted = set(self.state).difference(self.outputs or self.state)
        if isinstance(self.model, WrappedModel):
            unwanted |= self.model.internal.difference(self.outputs or ())
        outputs = {name: y for name, y in function.outputs.items() if name not in unwanted}
        return function.replace(outputs=outputs, initial=self.initial_state)

    @property
    def initial_state(self) -> dict[str, Array]:
        """For the states of a known size that do not start as zeros."""
        arrays = {name: x.initial for name, x in self.model.inputs.items() if x.initial is not None}
        return {
            name: np.broadcast_to(array, dims.fixed_shape(shape)).copy()
            for name, array in arrays.items()
            if (shape := self.shapes[name]) is not None and not dims.symbols_in(shape)
        }

    def verified(self) -> SizedModel:
        """This model, after reporting any fault that no choice of sizes can mend."""
        if self.draft() is None:
            return self
        self._verify_names()
        self.variant.check(self._conversion.function)
        return replace(self, unverified=())

    def draft(self) -> Function | None:
        """The function as converted, or None if that must wait until more sizes are known."""
        if self.unranked:
            return None
        try:
            return self._conversion.function
        except GlowError as error:
            # An error that is the same at another size, such as an unknown operator, is final.
            smallest = self.bind({symbol: symbol.low for symbol in self.unbound})
            if smallest is self or smallest._failure() == str(error):
                raise
            return None

    def varied(self, variant: Variant) -> SizedModel:
        return replace(self, variant=variant)

    def bind(self, sizes: Sizes) -> SizedModel:
        """This model with symbols replaced.

        It will be converted anew, as a loader can do more with a size that it knows: broadcast
        a one, for example.
        """
        if not sizes:
            return self
        shapes = {
            name: shape and tuple(dims.substitute(dim, sizes) for dim in shape)
            for name, shape in self.shapes.items()
        }
        return replace(self, shapes=shapes)

    def specialised(self, arrays: Sequence[Array]) -> SizedModel:
        """This model with whatever is unbound fixed as it is in the arrays, one for each input."""
        shapes = {
            name: array.shape if shape is None else shape
            for (name, shape), array in zip(self.shapes.items(), arrays, strict=True)
        }
        ranked = replace(self, shapes=shapes)
        guessed = [name for name, declared in self.model.inputs.items() if declared.is_guessed]
        sizes = sizes_of(ranked.types, arrays, guessed)
        return ranked.bind({symbol: sizes[symbol] for symbol in ranked.unbound})

    def unified(self) -> SizedModel:
        """This model with one symbol for sizes that its operators need to be equal.

        Exporters often leave each input's batch unnamed, though all of them are the same. Sizes
        that may broadcast count as equal too, unless the user has bounded each by its name.
        """
        if len(self.symbols) < 2:
            return self
        merged: dict[Symbol, Dim] = {symbol: symbol.dim for symbol in self.symbols}
        for left, right in self._equalities(self._named_apart):
            a, b = (dims.as_symbol(dims.substitute(side, merged)) for side in (left, right))
            if a and b and a != b:
                both = self._intersection(a, b).dim
                merged = {s: both if dim in (a.dim, b.dim) else dim for s, dim in merged.items()}
        return self.bind({symbol: dim for symbol, dim in merged.items() if dim != symbol.dim})

    def settled(self) -> SizedModel:
        """This model unified and, as no caller need give the state's sizes, with those deduced."""
        return self.unified().deduced() if self.state else self.unified()

    def deduced(self) -> SizedModel:
        """This model with the unbound sizes fixed that its operators need to be one number."""
        sizes: dict[Symbol, Dim] = {}
        for sides in self._equalities() if self.unbound else ():
            for dim, size in sides, sides[::-1]:
                symbol = dims.as_symbol(dim)
                if symbol and is_unbound(symbol) and isinstance(size, int):
                    sizes.setdefault(symbol, size)
        return self.bind(sizes)

    @cached_property
    def _conversion(self) -> Conversion:
        wanted = self.outputs and list(dict.fromkeys([*self.outputs, *self.state]))
        try:
            conversion = convert(self.model, self._declared_types(), wanted, self.bounds)
        except ShapeError as error:
            if self.clashes:
                raise UsageError(f"{self.clashes[0]}, and then {error}") from error
            raise
        check_names(self.state, conversion.function.outputs, "output")
        return conversion

    def _declared_types(self) -> dict[str, TensorType]:
        types = {}
        for name, shape in self.shapes.items():
            if shape is None:
                raise UsageError(f"the model does not say the rank of {name!r}; give its shape")
            types[name] = TensorType(self.model.inputs[name].dtype, shape)
        return types

    def _verify_names(self) -> None:
        declared = sorted(self.declared_names | {symbol.name for symbol in self.symbols})
        check_names(self.unverified, [*declared, *self._conversion.measured], "dimension")

    def _failure(self) -> str | None:
        try:
            self.draft()
        except GlowError as error:
            return str(error)
        return None

    @property
    def _named_apart(self) -> set[str]:
        """The dimensions that the user bounded by name, or set apart from their namesakes."""
        named = set(self.origin[1].dims or ()) if self.origin else set()
        return {symbol.name for symbol in self.symbols} if self.clashes else named

    def _equalities(self, apart: Container[str] = ()) -> Iterator[tuple[Dim, Dim]]:
        draft = self.draft()
        if draft is None:
            return
        conditions = (condition for node in draft.nodes for condition in node.conditions())
        broadcasts = self._conversion.findings.broadcasts
        pairs = [x for x in broadcasts if not all(s.name in apart for s in dims.symbols_in(x))]
        pairs += [(c.left, c.right) for c in conditions if c.relation == "=="]
        for before, after in updates_of(draft, self.state).items():
            pairs += zip(before.shape, after.shape, strict=False)
        own = set(self.symbols)
        yield from (pair for pair in pairs if own.issuperset(dims.symbols_in(pair)))

    def _intersection(self, a: Symbol, b: Symbol) -> Symbol:
        """The range that both allow, under a name of the model's own if either has one."""
        declared, order = self.declared_names, [symbol.name for symbol in self.symbols]
        name = min(a.name, b.name, key=lambda name: (name not in declared, order.index(name)))
        # An unbound symbol's lower bound is only a default.
        limits = [symbol for symbol in (a, b) if not is_unbound(symbol)] or [a, b]
        low, high = max(s.low for s in limits), min(s.high for s in limits)
        if low > high:
            raise UsageError(
                f"the model needs dimensions {a.name!r} and {b.name!r} to be equal, "
                f"but their ranges are {range_text(a)} and {range_text(b)}"
            )
        return Symbol(name, low, high)


def _with_cache(model: Model, options: ModelOptions) -> Model:
    if options.kv_cache is None:
        for name in ("all_logits", "encoder"):
            if getattr(options, name):
                raise UsageError(f"{spelled(name)} needs {spelled('kv_cache')}")
        return model
    if isinstance(model, CachingModel):
        return model
    return DecoderModel(model, options.kv_cache, options.all_logits)
