"""A model with unbound dimensions, compiled for the sizes that it is run at.

The first size gets a program of its own. From the second, one program serves a range that grows as
needed. What a range cannot take is compiled for its exact size. A size that data decides starts
with a guessed bound, which grows whenever a run needs more.
"""

import logging
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Protocol

from numpy.typing import ArrayLike

from glowpy.backend import BuildOptions
from glowpy.compiler.cache import Cache
from glowpy.compiler.ranges import Choice, Ranges
from glowpy.compiler.shelf import Shelf
from glowpy.device.dlpack import host_or_device_array
from glowpy.errors import GlowError, RunError, Status, UsageError
from glowpy.frontend import SizedModel
from glowpy.frontend.conversion import MOST_DEGREE
from glowpy.graph import Array, Function, TensorType
from glowpy.graph.arrays import as_arrays
from glowpy.graph.dims import range_text
from glowpy.graph.interface import Growth
from glowpy.runtime import Memory, Runnable
from glowpy.runtime.executable import UnrankedType
from glowpy.runtime.workspace import NO_SIZE, SizeOverflowError
from glowpy.spelling import Blank, spelled
from glowpy.support.progress import show_activity

_HEADROOM = 4
"""Generous, as a loop that was cut short asks for only one iteration more."""


class Compiles(Protocol):
    """A `Compiler`, or one for several devices."""

    options: BuildOptions

    def compile(self, function: Function, bounds: Mapping[str, int]) -> Runnable: ...


class Specialising(Runnable):
    def __init__(
        self,
        model: SizedModel,
        compiler: Compiles,
        settled: SizedModel | None = None,
        shelf: Shelf | None = None,
    ) -> None:
        """`settled` spares a caller who has it another conversion."""
        super().__init__(list(model.state.values()))
        self._model, self._compiler, self._given = model, compiler, settled
        self._lock = threading.Lock()
        self._cache = Cache[Runnable]()
        self._shelf, self._ranges = shelf or Shelf(), Ranges(model)
        self._guessed: dict[str, int] = {}
        self._headroom: float = _HEADROOM
        unbound = {symbol.dim for symbol in model.unbound}
        self._unbound_axes = [
            None if shape is None else [axis for axis, dim in enumerate(shape) if dim in unbound]
            for shape in model.shapes.values()
        ]

    @cached_property
    def _settled(self) -> SizedModel:
        return self._given or self._model.settled()

    @cached_property
    def growth(self) -> Growth:  # type: ignore[override]
        return self._settled.growth

    @cached_property
    def input_types(self) -> dict[str, TensorType | UnrankedType]:  # type: ignore[override]
        model = self._settled
        ranked = replace(model, shapes={name: x or () for name, x in model.shapes.items()})
        unranked = {name: UnrankedType(ranked.types[name].dtype) for name in model.unranked}
        return {**ranked.types, **unranked}

    @cached_property
    def outputs(self) -> Mapping[str, TensorType | UnrankedType]:  # type: ignore[override]
        model = self._settled
        if model.draft() is None:
            return dict.fromkeys(model.model.outline(model.outputs).outputs, UnrankedType())
        return {name: value.type for name, value in model.guessing().outputs.items()}

    @property
    def initial_state(self) -> Mapping[str, Array]:
        return self._settled.initial_state

    def execute(self, memory: Memory, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        arrays = as_arrays(self._model.shapes, inputs, host_or_device_array)
        key = tuple(
            array.shape if axes is None else tuple([array.shape[i : i + 1] for i in axes])
            for array, axes in zip(arrays, self._unbound_axes, strict=True)
        )
        while True:
            try:
                if (sizes := self._ranges.sizes_for(key, arrays)) is None:
                    exact = partial(self._compile, partial(self._model.specialised, arrays))
                    return self._cache.get(key, exact).execute(memory, inputs)
                if (outputs := self._execute_within(sizes, memory, inputs)) is not None:
                    return outputs
                self._ranges.refuse(key)
            except SizeOverflowError as error:
                if error.limit not in self._guessed:
                    raise
                self._grow(error.limit, error.needed)

    def _execute_within(
        self, sizes: Choice, memory: Memory, inputs: Mapping[str, ArrayLike]
    ) -> dict[str, Array] | None:
        """None if only these inputs' own program can run them, or say what is wrong with them."""

        def compile() -> Runnable:
            compiled = self._compile(lambda: self._model.bind(dict(sizes)))
            self._cache.drop(self._ranges.outdated(sizes, compiled))
            return compiled

        is_exact = all(isinstance(size, int) for _, size in sizes)
        program = None
        try:
            program = self._cache.get(sizes, compile)
            return program.execute(memory, inputs)
        except GlowError as error:
            if program is None:
                self._ranges.give_up(sizes)
            is_sure = isinstance(error, RunError) and error.status is not Status.BAD_DIMENSION
            if is_exact or is_sure or isinstance(error, SizeOverflowError):
                raise
            return None

    def save(self, folder: str | os.PathLike[str]) -> None:
        model, blank = self._settled, Blank("...")
        guessed = model.guessed if model.draft() else self._guessed
        names = [*(symbol.name for symbol in model.unbound), *guessed]
        missing = {"dims": names, "shapes": model.unranked}
        remedy = " and ".join(spelled(k, dict.fromkeys(v, blank)) for k, v in missing.items() if v)
        raise UsageError(
            f"a bundle needs a bound on every dimension: compile with {remedy}, "
            "where a size is a number or a (low, high) pair"
        )

    def _compile(self, sized: Callable[[], SizedModel]) -> Runnable:
        model = sized()
        model = replace(model, bounds={**model.bounds, **self._guessed}).unified()
        function = model.guessing()
        with self._lock:
            self._guessed = {**model.guessed, **self._guessed}
            self._headroom = _HEADROOM ** (
                MOST_DEGREE / max(model.degree(self._guessed), MOST_DEGREE)
            )
        bounds = {**model.bounds, **model.guessed}
        types = [f"{x.name}: {x.type}" for x in function.inputs]
        ranges = [f"{x} in {range_text(x)}" for x in model.symbols]
        activity = f"Compiling {self._compiler.options.name} for {', '.join(types + ranges)}"

        def compile() -> Runnable:
            logging.getLogger("glowpy").info(activity)
            show_activity(activity)
            try:
                return self._compiler.compile(function, bounds)
            finally:
                show_activity("")

        return self._shelf.get((activity, bounds), compile)

    def _grow(self, name: str, needed: int) -> None:
        with self._lock:
            if needed > self._guessed[name]:  # Another thread may have been here first.
                self._guessed = {
                    **self._guessed,
                    name: min(int(self._headroom * needed), NO_SIZE - 1),
                }
                self._cache = Cache()

    def __repr__(self) -> str:
        return f"<Executable {self._compiler.options.name}, specialised when run>"
