"""The memory that one run writes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from glowpy.backend import Engine
from glowpy.bundle import Signature, Tensor
from glowpy.device import DeviceEngine, Session
from glowpy.errors import BundleError, RunError, Status
from glowpy.frontend import sizes_of
from glowpy.graph import Array, Sizes, Symbol, TensorType, dims
from glowpy.graph.types import INT64
from glowpy.ir import new_region

_REMEMBERED_SHAPES = 1024
NO_SIZE = 2**31 - 1
"""From here up, a measured size comes from data that is wrong, and no bound would help."""


@dataclass(frozen=True)
class Views:
    """The mutable region, as arrays of one run's sizes."""

    sizes: Sizes
    dimensions: list[tuple[Array, int]]
    inputs: dict[str, Array]
    outputs: dict[str, Array] | None
    """None if their sizes must wait for the run."""


class SizeOverflowError(RunError):
    """A measured size came out above its bound. If a larger one would help, `limit` names it."""

    def __init__(self, symbol: Symbol, needed: int, limit: str | None) -> None:
        detail = f"{symbol} reached {needed}, above its bound of {symbol.high}"
        remedy = f"; compile with a larger --dim {limit}=0..N" if limit else ""
        super().__init__(Status.BAD_DIMENSION, detail + remedy)
        self.args = symbol, needed, limit
        self.needed, self.limit = needed, limit


@dataclass
class Regions:
    """The mutable region and the arena, from their first use: a model may be saved and not run."""

    signature: Signature
    keeps_state_on_host: bool = False
    """Whether the caller reads and writes state in `memory`, even if the engine has a device."""
    _session: Session | None = None

    def session(self, engine: DeviceEngine) -> Session:
        """The same regions on the engine's device, in place of `memory`."""
        self._session = self._session or engine.open_session()
        return self._session

    @cached_property
    def memory(self) -> tuple[Array, Array]:
        signature = self.signature
        try:
            return new_region(signature.mutable_bytes), new_region(signature.arena_bytes)
        except (OSError, OverflowError) as error:
            needed = signature.mutable_bytes + signature.arena_bytes
            raise BundleError(f"there is no room for the {needed:,} bytes of a run") from error


class Workspace:
    """A mutable region, seen as a signature's tensors."""

    def __init__(self, signature: Signature, mutable: Array) -> None:
        self._signature = signature
        self._views: dict[Hashable, Views] = {}
        self.mutable = mutable
        self._slots = {
            symbol: self._view(Tensor(TensorType(INT64, ()), offset), {})
            for symbol, offset in signature.dimensions.items()
        }

    def views_for(self, arrays: Sequence[Array]) -> Views:
        """The tensors at the sizes of these inputs, which are written into their slots."""
        # Checking the arrays takes longer than a small model runs, so it is done once per shape.
        key = tuple([(array.shape, array.dtype) for array in arrays])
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
                self._slots[symbol][...] = 0  # A later run may fail before it gets this far.
                limit = self._signature.limits.get(symbol) if needed < NO_SIZE else None
                return SizeOverflowError(symbol, needed, limit)
        return None

    def _new_views(self, arrays: Sequence[Array]) -> Views:
        signature = self._signature
        sizes = sizes_of(signature.input_types, arrays)
        return Views(
            sizes,
            dimensions=[(self._slots[symbol], size) for symbol, size in sizes.items()],
            inputs=self._views_of(signature.inputs, sizes),
            outputs=None if signature.measured else self._views_of(signature.outputs, sizes),
        )

    def _views_of(self, tensors: Mapping[str, Tensor], sizes: Sizes) -> dict[str, Array]:
        return {name: self._view(tensor, sizes) for name, tensor in tensors.items()}

    def _view(self, tensor: Tensor, sizes: Sizes) -> Array:
        # A negative size comes from dimensions that the code is about to refuse.
        shape = [max(size, 0) for size in dims.fixed_shape(tensor.type.shape, sizes)]
        return np.ndarray(shape, tensor.type.dtype, self.mutable, tensor.offset)


class HostWorkspace(Workspace):
    def __init__(self, signature: Signature, regions: Regions) -> None:
        mutable, self._arena = regions.memory
        super().__init__(signature, mutable)

    def run(
        self,
        engine: Engine,
        weights: Array | None,
        arrays: Sequence[Array],
        threads: int,
        on_step: Callable[[Array, int], None] | None,
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Copies of the outputs, and views of the states."""
        views, states = self.views_for(arrays), self._signature.states
        for view, array in zip(views.inputs.values(), arrays, strict=True):
            view[...] = array  # NumPy skips this for a state that is in its place already.
        report = on_step and partial(on_step, self.mutable)
        engine.run(weights, self.mutable, self._arena, threads, report)
        return (
            {name: view.copy() for name, view in self.output_views(views).items()},
            {name: views.inputs[name] for name in states} if states else {},
        )
