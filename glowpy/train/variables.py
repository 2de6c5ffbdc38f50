"""Variables, and the pass through a network that reads and assigns them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from glowpy.errors import UsageError
from glowpy.graph import Array, Constant, Dim, Function, Placeholder, TensorType, Value
from glowpy.graph.function import numbered
from glowpy.graph.tracing import current_scope
from glowpy.graph.types import FLOAT32, FLOATS
from glowpy.ops.arrays import random


class Variable(Placeholder):
    """A tensor that lasts from step to step: a weight, or if not `trainable` any other state."""

    __slots__ = ("array", "trainable")

    def __init__(self, initial: ArrayLike, trainable: bool = True) -> None:
        self.array: Array = np.array(initial, order="C")
        """The current value. Under a trainer, this is the memory that each step updates."""
        self.trainable = trainable
        super().__init__(TensorType.of(self.array))

    @property
    def latest(self) -> Value:
        """The value, after whatever this pass has assigned so far."""
        return current_pass().assigned.get(self, self)

    def assign(self, value: Value) -> None:
        """Give the variable this value once a training step ends. Other passes ignore it."""
        if value.type != self.type:
            raise UsageError(f"cannot assign {value.type} to a variable of {self.type}")
        if is_training():
            current_pass().assigned[self] = value


@dataclass
class Pass:
    """One run of a network's Python code."""

    step: Value | None = None
    """The number of the training step, if this is one."""
    seed: int = 0
    assigned: dict[Variable, Value] = field(default_factory=dict)
    draws: int = 0

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def uniform(self, shape: Iterable[Dim]) -> Value:
        """Random numbers that differ with the seed, the step and each call, and nothing else."""
        self.draws += 1
        return random.uniform(f"{self.seed}/{self.draws}", shape, FLOAT32, self.step)


_current: ContextVar[Pass | None] = ContextVar("pass", default=None)


def current_pass() -> Pass:
    return _current.get() or Pass()


def is_in_pass() -> bool:
    return _current.get() is not None


def is_training() -> bool:
    """Whether the network is running as part of a training step."""
    return current_pass().step is not None


def variables_read(function: Function) -> list[Variable]:
    return [value for value in function.users if isinstance(value, Variable)]


def evaluated(values: Sequence[Value]) -> list[Value]:
    """Values that depend on constants and variables alone, computed now."""
    function = Function((), numbered(values), measures=current_scope().measures)
    variables = variables_read(function)
    arrays = function.replace(inputs=variables).evaluate(x.array.copy() for x in variables)
    return list(map(Constant, arrays))


def snapshot(variables: Mapping[str, Variable]) -> dict[str, Array]:
    return {name: variable.array.copy() for name, variable in variables.items()}


def restore(
    variables: Mapping[str, Variable], given: Mapping[str, ArrayLike], partial: bool = False
) -> None:
    """Set every variable, or with an error none. Floats are converted to the variable's type."""
    arrays = {name: np.asarray(given[name]) for name in variables if name in given}
    problems = []
    if not partial:
        problems += [f"{name!r} is missing" for name in variables if name not in given]
        problems += [f"{name!r} is unknown" for name in given if name not in variables]
    elif not arrays:
        problems.append(f"none has one of the names {', '.join(map(repr, variables))}")
    for name, array in arrays.items():
        type = variables[name].type
        converts = array.dtype == type.dtype or (array.dtype in FLOATS and type.dtype in FLOATS)
        if array.shape != type.shape or not converts:
            problems.append(f"{name!r} is {TensorType.of(array)}, not {type}")
    if problems:
        raise UsageError(f"the tensors do not suit the network: {'; '.join(problems)}")
    for name, array in arrays.items():
        variables[name].array[...] = array
