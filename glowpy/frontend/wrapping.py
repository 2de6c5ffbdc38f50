"""Models that change another's inputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from glowpy.errors import UsageError
from glowpy.graph import Value
from glowpy.graph.tracing import current_scope
from glowpy.graph.types import INT64
from glowpy.loader import DeclaredInput, Model, Outline, update_name

COUNTER = "random_counter"
NEXT_COUNTER = update_name(COUNTER)


class WrappedModel(Model):
    inputs: dict[str, DeclaredInput]

    def __init__(self, model: Model) -> None:
        self.model, self.name = model, model.name
        self.inputs, self.defaults = dict(model.inputs), model.defaults
        self.internal: set[str] = set(model.internal if isinstance(model, WrappedModel) else ())
        """The outputs that only update a state."""

    def outline(self, outputs: Sequence[str] | None = None) -> Outline:
        return self.model.outline(outputs)


class SeededModel(WrappedModel):
    """A model that counts its runs, so that its random operators draw anew on each."""

    def __init__(self, model: Model, seed: int) -> None:
        super().__init__(model)
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
            raise UsageError(f"the seed must be an integer from 0 to 2**63 - 1, not {seed!r}")
        if COUNTER in model.inputs:
            raise UsageError(f"the model's own input {COUNTER!r} leaves no name for a seed's state")
        self._seed, self.inputs[COUNTER] = int(seed), DeclaredInput(INT64, ())
        self.internal.add(NEXT_COUNTER)

    def convert(
        self, inputs: Mapping[str, Value], outputs: Sequence[str] | None = None
    ) -> dict[str, Value]:
        current_scope().random_counter = inputs[COUNTER] + self._seed
        own = {name: x for name, x in inputs.items() if name != COUNTER}
        wanted = outputs and [name for name in outputs if name != NEXT_COUNTER]
        return self.model.convert(own, wanted) | {NEXT_COUNTER: inputs[COUNTER] + 1}
