"""A model that remembers its state from one run to the next."""

import os
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from glowpy.frontend import SizedModel
from glowpy.frontend.state import zero_states
from glowpy.graph import Array, TensorType
from glowpy.runtime.executable import Executable, Stateless


@dataclass
class State:
    """What is kept between runs, which the entries of a model share."""

    names: Collection[str]
    arrays: dict[str, Array] = field(default_factory=dict)
    """They may be views of the memory in which the model runs."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class Stateful(Executable):
    """The state is held here, so that it outlives a specialisation and its memory."""

    def __init__(
        self,
        model: Stateless,
        types: Mapping[str, TensorType],
        states: Collection[str],
        shared: State | None = None,
    ) -> None:
        self._model, self._types, self._states = model.resident(), types, states
        self._shared = shared or State(states)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        shared = self._shared
        with shared.lock:
            if isinstance(inputs, Mapping):  # Anything else is for the model to refuse.
                inputs = {**self._carried(inputs), **inputs}
            outputs, states = self._model.advance(inputs)
            shared.arrays |= states
            # An entry that does not read a state sets it with an output of that name.
            for name in outputs.keys() - self._types.keys():
                if name in shared.names:
                    shared.arrays[name] = np.array(outputs[name])
        return outputs

    def _carried(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The states that the caller leaves out."""
        kept = self._shared.arrays
        # Those that it gives are about to be overwritten, and a run that fails must change nothing.
        kept |= {name: np.array(kept[name]) for name in inputs if name in kept}
        known = {**self._model.initial_state, **kept}
        carried = {name: known[name] for name in self._states if name in known}
        if len(carried) < len(self._states):
            carried |= zero_states(self._types, self._states, {**carried, **inputs})
        return carried

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._model.save(folder)

    def __repr__(self) -> str:
        return repr(self._model)


def keeping_state(compiled: Stateless, model: SizedModel) -> Executable:
    """`compiled` as its user sees it, with the state of `model`, whose sizes are settled."""
    if not model.state:
        return compiled
    return Stateful(compiled, model.types, list(model.state.values()))
