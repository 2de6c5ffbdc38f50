"""What a caller may give a model, which is more than one compilation takes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, replace

from glowpy.errors import UsageError
from glowpy.frontend.sized_model import SizedModel
from glowpy.graph import Array, TensorType
from glowpy.graph.arrays import sizes_of


@dataclass(frozen=True)
class Arguments:
    types: Mapping[str, TensorType]
    """Of the inputs whose ranks are known, before any sizes are unified."""
    names: Set[str]
    defaults: Collection[str]

    @staticmethod
    def of(model: SizedModel) -> Arguments:
        ranked = {name: shape for name, shape in model.shapes.items() if shape is not None}
        return Arguments(
            replace(model, shapes=ranked).types, set(model.shapes), model.model.defaults
        )

    def shapes_to_fix(self, arrays: Mapping[str, Array]) -> dict[str, tuple[int, ...]]:
        """The shapes of the defaults that are given, or else of all, if each suits by itself."""
        if fed := {name: x.shape for name, x in arrays.items() if name in self.defaults}:
            return fed
        if arrays.keys() != self.names:
            return {}
        try:
            for name, type in self.types.items():
                sizes_of({name: type}, [arrays[name]])
        except UsageError:
            return {}
        return {name: arrays[name].shape for name, type in self.types.items() if not type.is_fixed}
