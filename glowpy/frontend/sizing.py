"""Joining the shapes that a model declares with the sizes that the user chooses."""

import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from glowpy.errors import UsageError
from glowpy.frontend.batching import leading_input
from glowpy.graph import Dim, Shape, Symbol
from glowpy.graph.dims import UNBOUNDED, range_text
from glowpy.loader import DeclaredInput, Model
from glowpy.ops.axes import replaced
from glowpy.options import ModelOptions, Size
from glowpy.spelling import spelled
from glowpy.support.text import unused_name

_Axes: TypeAlias = tuple[int | str, ...]


@dataclass(frozen=True)
class Choice:
    shapes: Mapping[str, Shape | None]
    """A shape is None if its rank is still unknown."""
    bounds: Mapping[str, int]
    """For the names that no input has. They may be those of sizes that data decides."""
    clashes: Sequence[str]
    """Where inputs that share a dimension's name were given different sizes, in words."""


def choose_shapes(model: Model, options: ModelOptions, own: Iterable[Symbol] = ()) -> Choice:
    """What the user leaves open has the model's `own` range, or else no upper bound."""
    shapes, dims = options.shapes or {}, options.dims or {}
    check_names(shapes, model.inputs, "input")
    given = {name: _as_shape(name, shape) for name, shape in shapes.items()}
    axes = _name_axes(model.inputs, given)
    names = [size for shape in axes.values() for size in shape if isinstance(size, str)]

    chosen = {name: _as_symbol(name, size, f"dimension {name!r}") for name, size in dims.items()}
    clashes = [x for name in given for x in _choose_from_shape(name, axes, given[name], chosen)]
    if options.batch is not None:
        _choose_batch(model.inputs, axes, options.batch, chosen)
    symbols = {symbol.name: symbol for symbol in own} | chosen

    def dim(size: int | str) -> Dim:
        return size if isinstance(size, int) else symbols.get(size, Symbol(size)).dim

    return Choice(
        {name: tuple(map(dim, axes[name])) if name in axes else None for name in model.inputs},
        {name: chosen[name].high for name in dims if name not in names},
        clashes,
    )


def _choose_batch(
    inputs: Mapping[str, DeclaredInput],
    axes: Mapping[str, _Axes],
    size: Size,
    chosen: dict[str, Symbol],
) -> None:
    """It is the leading input's first axis, and any other first axis that has no name."""
    leading = leading_input(inputs)
    if leading not in axes:
        raise UsageError(
            f"{leading!r} has an unknown rank; give its batch with {spelled('shapes')}"
        )
    for name, shape in axes.items():
        if shape and (name == leading or (inputs[name].shape or [None])[0] is None):
            batch = _as_symbol(str(shape[0]), size, "the batch")
            earlier = chosen.setdefault(batch.name, batch)
            if not batch.low <= earlier.low <= earlier.high <= batch.high:
                raise UsageError(
                    f"the batch is given as {range_text(batch)}, and as {range_text(earlier)}"
                )


def _name_axes(
    inputs: Mapping[str, DeclaredInput], given: Mapping[str, Sequence[Size]]
) -> dict[str, _Axes]:
    """The shapes of known rank, with a new name, such as `x_0`, for each size that has none."""
    taken = {size for declared in inputs.values() for size in declared.shape or ()}

    def new_name(stem: str) -> str:
        taken.add(name := unused_name(stem, taken))
        return name

    axes = {}
    for name, declared in inputs.items():
        shape = declared.shape
        if shape is None and name in given:
            shape = (None,) * len(given[name])
        if shape is not None:
            axes[name] = tuple(
                new_name(f"{name}_{axis}") if size is None else size
                for axis, size in enumerate(shape)
            )
    return axes


def _choose_from_shape(
    name: str, all_axes: dict[str, _Axes], shape: Sequence[Size], chosen: dict[str, Symbol]
) -> Iterator[str]:
    """An axis whose name already has another size gets a new name, and a line on that."""
    axes = all_axes[name]
    declared = f"input {name!r} has the shape [{', '.join(map(str, axes))}]"
    if len(shape) != len(axes):
        raise UsageError(f"{declared}, so it takes {len(axes)} sizes, not {len(shape)}")
    for axis, (own, size) in enumerate(zip(axes, shape, strict=True)):
        symbol = _as_symbol(str(own), size, f"axis {axis} of input {name!r}")
        if isinstance(own, int):
            if symbol.dim != own:
                raise UsageError(
                    f"{declared}: the model fixes axis {axis}, which cannot be {range_text(symbol)}"
                )
        elif chosen.setdefault(own, symbol) != symbol:
            taken = {*chosen, *(size for shape in all_axes.values() for size in shape)}
            apart = unused_name(f"{name}_{axis}", taken)
            chosen[apart], all_axes[name] = (
                replace(symbol, name=apart),
                replaced(all_axes[name], axis, apart),
            )
            yield (
                f"dimension {own!r} is given as {range_text(chosen[own])}, "
                f"but as {range_text(symbol)} in the shape of input {name!r}"
            )


def _as_shape(name: str, shape: object) -> list[Size]:
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise UsageError(f"the shape of input {name!r} must be a sequence of sizes, not {shape!r}")
    return list(shape)


def _as_symbol(name: str, size: Any, subject: str) -> Symbol:
    try:
        low, high = map(operator.index, size if isinstance(size, tuple | list) else (size, size))
    except (TypeError, ValueError):
        raise UsageError(f"{subject} needs a size or a (low, high) pair, not {size!r}") from None
    symbol = Symbol(name, low, high)
    if not 0 <= low <= high < UNBOUNDED:
        problem = "is empty" if low > high else "is negative" if low < 0 else "is too large"
        raise UsageError(f"{subject} cannot be {range_text(symbol)}, which {problem}")
    return symbol


def check_names(given: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in given:
        if name not in known:
            choices = f"it has {', '.join(map(repr, known))}" if known else "it has none"
            raise UsageError(f"the model has no {kind} named {name!r}; {choices}")
