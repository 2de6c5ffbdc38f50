"""Checking the caller's arrays against a model's inputs."""

from collections.abc import Callable, Collection, Container, Mapping

import numpy as np
from numpy.typing import ArrayLike

from glowpy.errors import UsageError
from glowpy.graph import Array, Symbol, TensorType, dims
from glowpy.graph.dims import is_unbound, range_text
from glowpy.graph.types import tensor_type_named
from glowpy.spelling import spelled


def as_arrays(
    names: Collection[str],
    given: Mapping[str, ArrayLike],
    convert: Callable[[ArrayLike], Array] = np.asarray,
) -> list[Array]:
    """One array for each name, in order."""
    try:
        if len(given) == len(names):
            return [convert(given[name]) for name in names]
    except (LookupError, TypeError):
        pass
    except ValueError as error:
        raise UsageError(f"an input is not an array: {error}") from None

    expected = f"the model takes {', '.join(map(repr, names)) or 'no input'}"
    if not isinstance(given, Mapping):
        raise UsageError(f"inputs must be a dict of arrays by name; {expected}")
    problems = [f"there is no input named {name!r}" for name in given if name not in names]
    problems += [f"input {name!r} is missing" for name in names if name not in given]
    raise UsageError(f"{', '.join(problems) or 'an input is not an array'}; {expected}")


def sizes_of(
    types: Mapping[str, TensorType], arrays: Collection[Array], guessed: Container[str] = ()
) -> dict[Symbol, int]:
    """The size of each dimension, if the arrays suit the inputs' types.

    `guessed` names the inputs whose element types the model's file does not give.
    """
    sizes: dict[Symbol, int] = {}
    decided_by: dict[Symbol, str] = {}
    for (name, type), array in zip(types.items(), arrays, strict=True):
        if array.dtype.name != type.dtype.name:  # Names, because byte order does not matter.
            remedy = "convert it with astype()"
            if name in guessed and tensor_type_named(array.dtype.name) is not None:
                remedy += f", or add {spelled('dtypes', {name: array.dtype.name})}"
            raise UsageError(
                f"input {name!r} has the element type {array.dtype.name}, "
                f"but the model takes {type.dtype.name}; {remedy}"
            )
        wrong_shape = (
            f"input {name!r} has the shape {list(array.shape)}, but the model takes {type}"
        )
        if array.ndim != type.rank:
            raise UsageError(wrong_shape)
        for dim, size in zip(type.shape, array.shape, strict=True):
            symbol = dims.as_symbol(dim)
            if symbol is None:
                if isinstance(dim, int) and size != dim:
                    raise UsageError(wrong_shape)
            elif not is_unbound(symbol) and not symbol.low <= size <= symbol.high:
                raise UsageError(f"{wrong_shape} with {symbol} in {range_text(symbol)}")
            elif sizes.setdefault(symbol, size) != size:
                earlier = f"input {decided_by[symbol]!r} makes {symbol} {sizes[symbol]}"
                raise UsageError(f"{wrong_shape}, and {earlier}")
            else:
                decided_by.setdefault(symbol, name)
    # Only a part of a model has inputs whose sizes are expressions.
    for (name, type), array in zip(types.items(), arrays, strict=True):
        if array.shape != type.bind(sizes).shape:
            raise UsageError(f"input {name!r} has the shape {list(array.shape)}, not {type}")
    return sizes
