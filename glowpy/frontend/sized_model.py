"""A model on its way to a function, as more of its sizes become known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from glowpy.errors import GlowError, UnboundSizeError, UsageError
from glowpy.frontend.conversion import Conversion, convert
from glowpy.frontend.module_model import ModuleModel
from glowpy.frontend.sizing import check_names, choose_shapes
from glowpy.frontend.sources import open_model
from glowpy.frontend.state import check_state, updates_of, with_state
from glowpy.graph import Array, Dim, DType, Function, Shape, Sizes, Symbol, TensorType, dims
from glowpy.graph.arrays import sizes_of
from glowpy.graph.composite import weights_of
from glowpy.graph.dims import is_unbound, range_text
from glowpy.loader import Model
from glowpy.options import ModelOptions
from glowpy.support.mapped import spilling


class Variant:
    """A change to a model, made anew to its function at each size. This one changes nothing."""

    def input_type(self, declared: DType) -> DType:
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

    @staticmethod
    def open(source: object, options: ModelOptions) -> SizedModel:
        shapes, outputs, state = options.shapes, options.outputs, options.state
        if isinstance(outputs, str) or (outputs is not None and not outputs):
            raise UsageError(f"outputs must be a list of at least one name, not {outputs!r}")
        source = (source, options.init_net) if options.init_net else source
        wanted = outputs and [*outputs, *(state or ())]
        model = open_model(source, shapes or (), options.dtypes, wanted)
        state = state or {}
        if isinstance(model, ModuleModel) and model.state:
            outputs, state = outputs or model.outputs, {**model.state, **state}
        check_state(state, model.inputs)
        chosen, bounds = choose_shapes(model, shapes or {}, options.dims or {})
        outputs = outputs and tuple(dict.fromkeys(outputs))
        return SizedModel(model, chosen, outputs, state, bounds, tuple(bounds))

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
        return types

    @property
    def guessed(self) -> Mapping[str, int]:
        """A trial bound for each size that data decides and that has none."""
        return self._conversion.guessed

    @cached_property
    def function(self) -> Function:
        function = self.guessing()
        if self.guessed:
            raise UnboundSizeError(*self.guessed)
        return function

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
        outputs = {name: y for name, y in function.outputs.items() if name not in unwanted}
        return function.replace(outputs=outputs)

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

        Exporters often leave each input's batch unnamed, though all of them are the same.
        """
        if len(self.symbols) < 2:
            return self
        merged: dict[Symbol, Dim] = {symbol: symbol.dim for symbol in self.symbols}
        for left, right in self._equalities():
            a, b = (dims.as_symbol(dims.substitute(side, merged)) for side in (left, right))
            if a and b and a != b and dims.as_symbol(left) and dims.as_symbol(right):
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
        conversion = convert(self.model, self._declared_types(), wanted, self.bounds)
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

    def _equalities(self) -> Iterator[tuple[Dim, Dim]]:
        draft = self.draft()
        if draft is None:
            return
        conditions = (condition for node in draft.nodes for condition in node.conditions())
        pairs = [(c.left, c.right) for c in conditions if c.relation == "=="]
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
