"""Converting a model once, with bounds for the sizes that its data decides."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from glowpy.errors import UnboundSizeError
from glowpy.graph import Function, Placeholder, TensorType
from glowpy.graph.tracing import bound_name, measuring
from glowpy.loader import Model
from glowpy.loader.checks import check_shape
from glowpy.support import limits

FIRST_GUESS = 256
"""The bound of a size that nobody has bounded, until a run shows what it needs."""


@dataclass(frozen=True)
class Conversion:
    function: Function
    measured: Collection[str]
    """The names of the sizes that data decides."""
    guessed: Mapping[str, int]
    """The bounds that neither the user nor an operator gave."""


def convert(
    model: Model,
    types: Mapping[str, TensorType],
    outputs: Sequence[str] | None,
    bounds: Mapping[str, int],
) -> Conversion:
    """A loader stops at the first size with no bound, so guess one and start again."""
    for name, type in types.items():
        check_shape(type.shape, f"input {name!r}")
    inputs = {name: Placeholder(type, name) for name, type in types.items()}
    guessed: dict[str, int] = {}
    while True:
        try:
            with measuring({**bounds, **guessed}) as scope:
                results = model.convert(inputs, outputs)
        except UnboundSizeError as error:
            guessed |= dict.fromkeys(error.names, FIRST_GUESS)
            limits.UNBOUND_SIZES.check(len(guessed), "the model")
        else:
            function = Function(inputs.values(), results, measures=scope.measures)
            return Conversion(function, sorted(set(map(bound_name, scope.names))), guessed)
