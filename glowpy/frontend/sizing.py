"""Joining the shapes that a model declares with the sizes that the user chooses."""

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from glowpy.errors import UsageError
from glowpy.frontend.module_model import ModuleModel
from glowpy.graph import Dim, Shape, Symbol
from glowpy.graph.dims import UNBOUNDED, range_text
from glowpy.loader import DeclaredInput, Model
from glowpy.options import Size
from glowpy.support.text import unused_name

_Axes: TypeAlias = tuple[int | str, ...]


def choose_shapes(
    model: Model, shapes: Mapping[str, Sequence[Size]], dims: Mapping[str, Size]
) -> tuple[dict[str, Shape | None], dict[str, int]]:
    """Each input's shape, or None if its rank is still unknown; and the other names' upper bounds.

    What the user leaves open becomes a symbol with no upper bound. A name that no input has may be
    that of a size that data decides, which only converting the model can tell.
    """
    check_names(shapes, model.inputs, "input")
    given = {name: _as_shape(name, shape) for name, shape in shapes.items()}
    axes = _name_axes(model.inputs, given)
    names = [size for shape in axes.values() for size in shape if isinstance(size, str)]

    chosen = {name: _as_symbol(name, size, f"dimension {name!r}") for name, size in dims.items()}
    for name, shape in given.items():
        _choose_from_shape(name, axes[name], shape, chosen)

    own = model.symbols if isinstance(model, ModuleModel) else []
    symbols = {symbol.name: symbol for symbol in own} | chosen

    def dim(size: int | str) -> Dim:
        return size if isinstance(size, int) else symbols.get(size, Symbol(size)).dim

    return (
        {name: tuple(map(dim, axes[name])) if name in axes else None for name in model.inputs},
        {name: chosen[name].high for name in dims if name not in names},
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
    name: str, axes: _Axes, shape: Sequence[Size], chosen: dict[str, Symbol]
) -> None:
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
            raise UsageError(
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
