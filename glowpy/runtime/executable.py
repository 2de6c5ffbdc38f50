"""What `glowpy.compile` and `glowpy.load_bundle` return, and the contexts in which it runs."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from glowpy.errors import UsageError
from glowpy.graph import Array, DType, TensorType
from glowpy.graph.interface import Growth
from glowpy.runtime.memory import Memory, zero_states, zeros_in_one_region
from glowpy.spelling import spelled


@dataclass(frozen=True)
class UnrankedType:
    """The type of a tensor whose rank, and perhaps element type, only a run's inputs decide."""

    dtype: DType | None = None
    shape: None = None


class Executable(ABC):
    """A compiled model: code and weights, which any number of contexts share."""

    entries: Mapping[str, Executable] = MappingProxyType({})
    """Its entry points by name, if it has several. All else is that of the first."""

    inputs: Mapping[str, TensorType | UnrankedType]
    """Each has a `shape` and a `dtype`. A size that is chosen at run time is not an int."""
    outputs: Mapping[str, TensorType | UnrankedType]

    @abstractmethod
    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs as new arrays, in the model's order. Several threads may call it at once."""

    @abstractmethod
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the code that `run` executes as a bundle. A failure leaves the folder as it was."""

    def context(self) -> Context:
        """A new stream of runs, with its own working memory and state."""
        raise NotImplementedError


class Context:
    """One stream of runs. If several threads call it, they take turns."""

    def __init__(self, executable: Runnable) -> None:
        self._executable, self._memory = executable, Memory()

    def run(self, inputs: Mapping[str, ArrayLike], entry: str | None = None) -> dict[str, Array]:
        """As `Executable.run`, on this context's state. `entry` is one of its `entries`."""
        model = self._executable if entry is None else self._executable.entry(entry)
        return model.run_with_state(self._memory, inputs)

    def reset(self) -> None:
        """Start again from the initial state."""
        state, caches = self._memory.state, self._executable.growth.caches
        with self._memory.lock:
            for name in state.keys() - caches:  # With no length, what a cache holds means nothing.
                del state[name]

    def rewind(self, length: int) -> None:
        """Keep the first `length` rows of the caches: with `kv_cache`, so many tokens."""
        state, names = self._memory.state, self._executable.growth.lengths
        if not names:
            raise UsageError(
                f"the model has no cache to rewind; compile it with {spelled('kv_cache')}"
            )
        with self._memory.lock:
            held = min(int(np.asarray(state.get(name, 0))) for name in names)
            if not isinstance(length, int | np.integer) or not 0 <= length <= held:
                raise UsageError(f"cannot rewind to {length!r}, as the cache holds {held}")
            state.update({name: np.array(length, np.int64) for name in names})


@dataclass(eq=False)
class Shared:
    """What a bundle's entries have in common."""

    weights: Array | None = None
    stateful: Memory = field(default_factory=Memory)
    """For the runs that have no context."""
    idle: list[Memory] = field(default_factory=list)
    """Without state, each concurrent run gets memory of its own."""


class Runnable(Executable):
    """What our executables have in common: all but `execute`."""

    fallback: Callable[[Mapping[str, ArrayLike]], Runnable | None] | None = None
    """For inputs that `execute` refuses, another compilation that takes them, if there is one."""

    growth: Growth
    input_types: Mapping[str, TensorType | UnrankedType]
    """With the caches and their lengths, which `inputs` leaves out."""

    def __init__(self, states: Collection[str], shared: Shared | None = None) -> None:
        self.states, self._state_names = states, set(states)
        self._shared = shared or Shared()
        self._keeps_state = bool(states)

    @abstractmethod
    def execute(self, memory: Memory, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Run on inputs that include the states. Only success changes `memory.state`."""

    @cached_property
    def inputs(self) -> dict[str, TensorType | UnrankedType]:  # type: ignore[override]
        return {name: type for name, type in self.input_types.items() if name not in self.growth}

    @property
    def initial_state(self) -> Mapping[str, Array]:
        """The states that do not start as zeros."""
        return {}

    def entry(self, name: str) -> Runnable:
        raise UsageError(f"the model has no entry named {name!r}; it has only one")

    def context(self) -> Context:
        return Context(self)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        if self._keeps_state:
            return self.run_with_state(self._shared.stateful, inputs)
        # A list's pop and append are atomic, so this needs no lock.
        idle = self._shared.idle
        try:
            memory = idle.pop()
        except IndexError:
            memory = Memory()
        try:
            return self._execute_or_fall_back(memory, inputs)
        finally:
            idle.append(memory)

    def run_with_state(self, memory: Memory, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        with memory.lock:
            if self.states and isinstance(inputs, Mapping):  # `execute` refuses anything else.
                if not memory.state.keys() >= self._state_names:
                    self._allocate_caches(memory)
                inputs = self.with_state(inputs, memory.state)
            return self._execute_or_fall_back(memory, inputs)

    def _allocate_caches(self, memory: Memory) -> None:
        missing = {n: self.input_types[n] for n in self.growth.caches if n not in memory.state}
        memory.state |= zeros_in_one_region(
            {name: x for name, x in missing.items() if isinstance(x, TensorType) and x.is_fixed}
        )

    def _execute_or_fall_back(
        self, memory: Memory, inputs: Mapping[str, ArrayLike]
    ) -> dict[str, Array]:
        try:
            return self.execute(memory, inputs)
        except UsageError:
            if not (other := self.fallback and self.fallback(inputs)):
                raise
        return other._execute_or_fall_back(memory, inputs)

    def with_state(
        self, inputs: Mapping[str, ArrayLike], kept: Mapping[str, Array]
    ) -> Mapping[str, ArrayLike]:
        """The inputs, and the states that they leave out: as kept, or else as they start."""
        if kept.keys() == self._state_names:
            return {**kept, **inputs}
        known = {**self.initial_state, **kept}
        given = {**{name: known[name] for name in self.states if name in known}, **inputs}
        if all(name in given for name in self.states):
            return given
        types = {name: x for name, x in self.input_types.items() if isinstance(x, TensorType)}
        return given | zero_states(types, self.states, given)
