"""A model with unbound dimensions, compiled for each size that it is run at.

A size that data decides starts with a guessed bound, which grows whenever a run needs more.
"""

import os
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from numpy.typing import ArrayLike

from glowpy.backend import BuildOptions
from glowpy.dlpack import host_or_device_array
from glowpy.errors import UsageError
from glowpy.frontend import SizedModel, as_arrays
from glowpy.graph import Array, Function
from glowpy.runtime.executable import Stateless
from glowpy.runtime.workspace import NO_SIZE, SizeOverflowError

KEPT_SPECIALISATIONS = 16
"""Each one holds its own copy of the weights, so only the latest are kept."""

_HEADROOM = 4
"""Generous, as a loop that was cut short asks for only one trip more."""


class Compiles(Protocol):
    """A `Compiler`, or one for several devices."""

    options: BuildOptions

    def compile(self, function: Function, bounds: Mapping[str, int]) -> Stateless: ...


class Specialising(Stateless):
    def __init__(self, model: SizedModel, compiler: Compiles, is_resident: bool = False) -> None:
        self._model = model
        self._compiler = compiler
        self._is_resident = is_resident
        self._lock = threading.Lock()
        self._recent: dict[Hashable, Stateless] = {}
        self._guessed: dict[str, int] = {}
        unbound = {symbol.dim for symbol in model.unbound}
        self._unbound_axes = [
            None if shape is None else [axis for axis, dim in enumerate(shape) if dim in unbound]
            for shape in model.shapes.values()
        ]

    def advance(self, inputs: Mapping[str, ArrayLike]) -> tuple[dict[str, Array], dict[str, Array]]:
        arrays = as_arrays(self._model.shapes, inputs, host_or_device_array)
        while True:
            try:
                return self._compiled_for(arrays).advance(inputs)
            except SizeOverflowError as error:
                if error.limit not in self._guessed:
                    raise
                self._grow(error.limit, error.needed)

    def resident(self) -> Stateless:
        return Specialising(self._model, self._compiler, is_resident=True)

    def save(self, folder: str | os.PathLike[str]) -> None:
        guessed = self._model.guessed if self._model.draft() else self._guessed
        names = [*(symbol.name for symbol in self._model.unbound), *guessed]
        dims = ", ".join(f"{name!r}: ..." for name in names)
        shapes = ", ".join(f"{name!r}: ..." for name in self._model.unranked)
        keywords = [f"{k}={{{v}}}" for k, v in (("dims", dims), ("shapes", shapes)) if v]
        raise UsageError(
            f"a bundle needs a bound on every dimension: compile with {' and '.join(keywords)}, "
            "where a size is a number or a (low, high) pair"
        )

    def _compiled_for(self, arrays: Sequence[Array]) -> Stateless:
        key = tuple(
            array.shape if axes is None else tuple([array.shape[i : i + 1] for i in axes])
            for array, axes in zip(arrays, self._unbound_axes, strict=True)
        )
        with self._lock:
            compiled = self._recent.pop(key, None)
            if compiled is None:
                compiled = self._compile(arrays)
            self._recent[key] = compiled
            if len(self._recent) > KEPT_SPECIALISATIONS:
                del self._recent[next(iter(self._recent))]
        return compiled

    def _compile(self, arrays: Sequence[Array]) -> Stateless:
        model = self._model.specialised(arrays)
        model = replace(model, bounds={**model.bounds, **self._guessed}).unified()
        function = model.guessing()
        self._guessed |= model.guessed
        compiled = self._compiler.compile(function, {**model.bounds, **model.guessed})
        return compiled.resident() if self._is_resident else compiled

    def _grow(self, name: str, needed: int) -> None:
        with self._lock:
            if needed > self._guessed[name]:  # Another thread may have been here first.
                self._guessed[name] = min(_HEADROOM * needed, NO_SIZE - 1)
                self._recent.clear()

    def __repr__(self) -> str:
        return f"<Executable {self._compiler.options.name}, specialised when run>"
