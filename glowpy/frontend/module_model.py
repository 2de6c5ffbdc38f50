"""A Module, seen as a model that a loader has opened."""

from collections.abc import Mapping, Sequence

from glowpy.errors import UnsupportedError, UsageError
from glowpy.graph import Dim, Function, Module, Symbol, Value, dims
from glowpy.graph.tracing import current_scope
from glowpy.loader import DeclaredInput, Model, Outline, update_name


class ModuleModel(Model):
    def __init__(self, module: Module) -> None:
        self.name = module.name
        self._function = module.main
        self.inputs = {value.name: _declared(value, self._function) for value in module.main.inputs}
        self.symbols = self._function.symbols
        self.outputs = list(self._function.outputs)

    def outline(self, outputs: Sequence[str] | None = None) -> Outline:
        return Outline(outputs or self.outputs)

    def convert(
        self, inputs: Mapping[str, Value], outputs: Sequence[str] | None = None
    ) -> dict[str, Value]:
        function = self._function if outputs is None else self._cut_at(outputs)
        sizes: dict[Symbol, Dim] = {}
        for value in function.inputs:
            given = inputs[value.name]
            if (given.dtype, given.rank) != (value.dtype, value.rank):
                raise UsageError(f"input {value.name!r} must be {value.type}, not {given.type}")
            for own, size in zip(value.shape, given.shape, strict=True):
                if symbol := dims.as_symbol(own):
                    sizes[symbol] = _within_range(symbol, size)
        copy = function.substitute({value: inputs[value.name] for value in function.inputs}, sizes)
        scope = current_scope()
        for symbol in copy.measures:
            if symbol.name in scope.bounds:
                raise UsageError(f"the module already bounds {symbol.name!r}, at {symbol.high}")
            if symbol in scope.measures:
                raise UnsupportedError(f"data decides {symbol.name!r}, so use the module only once")
        scope.measures.update(copy.measures)
        return copy.outputs

    def _cut_at(self, outputs: Sequence[str]) -> Function:
        whole = self._function
        named = {value.name: value for value in whole.users if value.name} | whole.outputs
        named |= {update_name(state.name): value for state, value in whole.updates.items()}
        for name in outputs:
            if name not in named:
                raise UsageError(f"the module has no tensor named {name!r}")
        return whole.replace(outputs={name: named[name] for name in outputs}, updates={})


def _declared(value: Value, function: Function) -> DeclaredInput:
    for size in value.shape:
        if not isinstance(size, int) and not dims.as_symbol(size):
            raise UnsupportedError(
                f"input {value.name!r} has the size {size}; give that axis a dimension of its own"
            )
    shape = tuple(size if isinstance(size, int) else str(size) for size in value.shape)
    update = update_name(value.name) if value in function.updates else None
    return DeclaredInput(
        value.dtype, shape, update=update, initial=function.initial.get(value.name)
    )


def _within_range(symbol: Symbol, size: Dim) -> Dim:
    # The module's shapes were simplified on the strength of its own ranges.
    if dims.lower_bound(size) < symbol.low:
        raise UsageError(f"the module needs dimension {symbol.name!r} to be at least {symbol.low}")
    if dims.upper_bound(size) > symbol.high:
        raise UsageError(f"the module needs dimension {symbol.name!r} to be at most {symbol.high}")
    return size
