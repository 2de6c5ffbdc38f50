"""Sizes that the user has left open: a default for the batch, and what to say of the rest."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from glowpy.errors import GlowError, UsageError
from glowpy.frontend.sized_model import SizedModel
from glowpy.graph import Dim, Function, Symbol, dims
from glowpy.graph.dims import is_unbound
from glowpy.spelling import Blank, spelled

_SIZE = Blank("SIZE")
_EXAMPLES = 128, 32, 224, 512, 1


def with_defaults(model: SizedModel) -> tuple[SizedModel, list[str]]:
    """The model with the sizes that follow from others, and a batch of 1. Notes tell of that."""
    model = model.unified().deduced()
    notes = [
        f"The unbound batch became 1. To choose it, add {_options_for(model, [batch], (1, 8))}"
        for batch in model.unbound_batches
    ]
    return model.bind(dict.fromkeys(model.unbound_batches, 1)), list(dict.fromkeys(notes))


def bounded(model: SizedModel) -> tuple[Function, list[str]]:
    """The model's function, after `with_defaults`, or an error with the options that it needs."""
    model, notes = with_defaults(model)
    if not model.is_bounded:
        model.verified()  # So that nobody chooses sizes for a model that would fail anyway.
        more = f"\nAlso, {model.unbound_error()}" if model.draft() and model.guessed else ""
        raise UsageError(missing_sizes(model) + more)
    return model.function, notes + list(filter(None, [model.repeats_draws]))


def with_examples(model: SizedModel) -> tuple[Function, list[str]]:
    """As `bounded`, for showing a model: what is left open gets the first size that works."""
    chosen, notes = with_defaults(model)
    for size in _EXAMPLES if not chosen.unranked else ():
        with suppress(GlowError):
            function = chosen.bind(dict.fromkeys(chosen.unbound, size)).guessing()
            if chosen.unbound:
                remedy = _options_for(chosen, chosen.unbound, _SIZE)
                notes.append(f"Unbound sizes became {size}. To choose them, add {remedy}")
            return function, notes + list(filter(None, [chosen.repeats_draws]))
    return bounded(model)


def missing_sizes(model: SizedModel) -> str:
    lines = ["the model leaves some sizes open:", *(f"  {line}" for line in _open_inputs(model))]
    remedy = _options_for(model, model.unbound, _SIZE, model.unranked)
    example = spelled("", (1, 512))
    return "\n".join(
        [*lines, f"Add {remedy}, where SIZE is a number, or a range such as {example}."]
    )


def _open_inputs(model: SizedModel) -> Iterator[str]:
    for name, shape in model.shapes.items():
        if shape is None:
            yield f"input {name!r} has an unknown rank"
        elif any(map(is_unbound, dims.symbols_in(shape))):
            yield f"input {name!r} has the shape {list(shape)}"


def _options_for(
    model: SizedModel, symbols: Iterable[Symbol], size: object, unranked: Iterable[str] = ()
) -> str:
    options = options_for(model, dict.fromkeys(symbols, size), unranked)
    return " ".join(spelled(name, value) for name, value in options.items())


def options_for(
    model: SizedModel, sizes: Mapping[Symbol, object], unranked: Iterable[str] = ()
) -> dict[str, dict[str, object]]:
    """`dims` where the model has a name for a symbol, or else the shape of an input with it."""

    def chosen(dim: Dim) -> object:
        symbol = dims.as_symbol(dim)
        if symbol is None:
            return dim
        return sizes.get(symbol, _SIZE) if is_unbound(symbol) else (symbol.low, symbol.high)

    named, shapes = dict[str, object](), dict[str, object]()
    for symbol, size in sizes.items():
        if symbol.name in model.declared_names:
            named[symbol.name] = size
        else:
            name, shape = next((n, s) for n, s in model.shapes.items() if s and symbol.dim in s)
            shapes[name] = list(map(chosen, shape))
    shapes |= {name: [_SIZE, Blank("...")] for name in unranked}
    return {name: given for name, given in (("dims", named), ("shapes", shapes)) if given}
