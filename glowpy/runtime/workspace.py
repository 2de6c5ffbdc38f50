"""A stream's memory, seen as one program's tensors."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from glowpy.bundle import Signature, Tensor
from glowpy.engine import Engine
from glowpy.errors import RunError, Status
from glowpy.graph import Array, Sizes, Symbol, TensorType, dims
from glowpy.graph.arrays import sizes_of
from glowpy.graph.types import INT64
from glowpy.runtime.memory import Memory, aligned_copy
from glowpy.spelling import Blank, spelled

_REMEMBERED_SHAPES = 1024
# Copying a smaller tensor takes less time than Python needs to find its address.
_LEAST_IN_PLACE = 1 << 15
_shape_and_type = attrgetter("shape", "dtype")
NO_SIZE = 2**31 - 1
"""From here up, a data-dependent size comes from data that is wrong, and no bound would help."""


@dataclass(frozen=True)
class Views:
    """The mutable region, as arrays of one run's sizes."""

    sizes: Sizes
    dimensions: list[tuple[Array, int]]
    inputs: dict[str, Array]
    outputs: dict[str, Array] | None
    """None if their sizes must wait for the run."""
    in_place: bool
    """Whether any tensor is large enough to be used where it lies."""


class SizeOverflowError(RunError):
    """A data-dependent size is above its bound. If a larger one would help, `limit` names it."""

    def __init__(self, symbol: Symbol, needed: int, limit: str | None) -> None:
        detail = f"{symbol} reached {needed}, above its bound of {symbol.high}"
        remedy = f"; compile with a larger {spelled('dims', {limit: (0, Blank('N'))})}"
        super().__init__(Status.BAD_DIMENSION, detail + remedy * bool(limit))
        self.args = symbol, needed, limit
        self.needed, self.limit = needed, limit


class Workspace:
    """A mutable region, seen as a signature's tensors."""

    def __init__(
        self, signature: Signature, mutable: Array, least_in_place: float = math.inf
    ) -> None:
        self._signature, self.least_in_place = signature, least_in_place
        self._views: dict[Hashable, Views] = {}
        self.mutable = mutable
        self._slots = {
            symbol: self._view(Tensor(TensorType(INT64, ()), offset), {})
            for symbol, offset in signature.dimensions.items()
        }

    def views_for(self, arrays: Sequence[Array]) -> Views:
        """The tensors at the sizes of these inputs, which are written into their slots."""
        # Checking the arrays takes longer than a small model runs, so it is done once per shape.
        key = tuple(map(_shape_and_type, arrays))
        views = self._views.get(key)
        if views is None:
            if len(self._views) >= _REMEMBERED_SHAPES:
                self._views.clear()
            views = self._views[key] = self._new_views(arrays)
        for slot, size in views.dimensions:
            slot[...] = size
        return views

    def output_views(self, views: Views) -> dict[str, Array]:
        """After a run, at the sizes that it measured."""
        if views.outputs is not None:
            return views.outputs
        measured = {symbol: int(self._slots[symbol]) for symbol in self._signature.measured}
        return self._views_of(self._signature.outputs, {**views.sizes, **measured})

    def overflow(self) -> SizeOverflowError | None:
        """What a failed run says of a size that was too large, if one was."""
        for symbol in self._signature.measured:
            if (needed := int(self._slots[symbol])) > symbol.high:
                limit = self._signature.limits.get(symbol) if needed < NO_SIZE else None
                return SizeOverflowError(symbol, needed, limit)
        return None

    def _new_views(self, arrays: Sequence[Array]) -> Views:
        signature = self._signature
        sizes = sizes_of(signature.input_types, arrays)
        slots = [(self._slots[symbol], size) for symbol, size in sizes.items()]
        # A run may fail before it writes these, and `overflow` reads them.
        slots += [(self._slots[symbol], 0) for symbol in signature.measured]
        inputs = self._views_of(signature.inputs, sizes)
        outputs = None if signature.measured else self._views_of(signature.outputs, sizes)
        tensors = [*inputs.values(), *(outputs or {}).values()]
        in_place = any(tensor.nbytes >= self.least_in_place for tensor in tensors)
        return Views(sizes, slots, inputs, outputs, in_place)

    def _views_of(self, tensors: Mapping[str, Tensor], sizes: Sizes) -> dict[str, Array]:
        return {name: self._view(tensor, sizes) for name, tensor in tensors.items()}

    def _view(self, tensor: Tensor, sizes: Sizes) -> Array:
        # A negative size comes from dimensions that the code is about to refuse.
        shape = [max(size, 0) for size in dims.fixed_shape(tensor.type.shape, sizes)]
        if tensor.absent_axes:
            absent = dims.fixed(sizes[tensor.absent_axes])
            shape = [size for axis, size in enumerate(shape) if not absent >> axis & 1]
        return np.ndarray(shape, tensor.type.dtype, self.mutable, tensor.offset)


class HostWorkspace(Workspace):
    def __init__(
        self,
        signature: Signature,
        memory: Memory,
        engine: Engine,
        weights: Array | None,
        threads: int,
        in_place: bool,
    ) -> None:
        """With `in_place`, the engine is given large tensors where they lie."""
        mutable, arena = memory.regions(signature)
        super().__init__(signature, mutable, _LEAST_IN_PLACE if in_place else math.inf)
        self._state = memory.state
        self._run = engine.bind(weights, mutable, arena, threads)
        self._run_in_steps = partial(engine.run, weights, mutable, arena, threads)

    def run(
        self, arrays: list[Array], on_step: Callable[[Array, int], None] | None
    ) -> dict[str, Array]:
        views, states = self.views_for(arrays), self._signature.states
        if states:
            arrays = list(map(self._own_if_state, views.inputs, arrays))
        if views.in_place:
            outputs = self._run_in_place(views, arrays)
        else:
            # Plain loops, as each comprehension or keyword costs as much as a call.
            for view, array in zip(views.inputs.values(), arrays):  # noqa: B905
                view[...] = array
            if on_step:
                self._run_in_steps(partial(on_step, self.mutable))
            else:
                self._run()
            outputs = {}
            for name, view in self.output_views(views).items():
                outputs[name] = view.copy()
        if states:
            for (name, view), array in zip(views.inputs.items(), arrays, strict=True):
                if name in states:
                    if view.nbytes < self.least_in_place:
                        array[...] = view
                    self._state[name] = array
        return outputs

    def _own_if_state(self, name: str, array: Array) -> Array:
        """A run overwrites a state, and so must not be given the caller's array."""
        is_callers = name in self._signature.states and array is not self._state.get(name)
        return aligned_copy(array) if is_callers else array

    def _run_in_place(self, views: Views, arrays: list[Array]) -> dict[str, Array]:
        least = self.least_in_place
        inputs: list[Array | None] = []
        for view, array in zip(views.inputs.values(), arrays):  # noqa: B905
            if (
                view.nbytes >= least
                and (flags := array.flags).c_contiguous
                and flags.aligned
                and array.dtype.isnative
            ):
                inputs.append(array)
            else:
                view[...] = array
                inputs.append(None)
        outputs: list[Array | None] = [None] * len(self._signature.outputs)
        for at, view in enumerate((views.outputs or {}).values()):
            if view.nbytes >= least:
                outputs[at] = np.empty(view.shape, view.dtype)
        self._run(inputs, outputs)
        results = {}
        for (name, view), y in zip(self.output_views(views).items(), outputs):  # noqa: B905
            results[name] = view.copy() if y is None else y
        return results
