"""The memory of one run on a device. Only what the run uses is copied, and state stays there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glowpy.bundle import Signature
from glowpy.device import DeviceEngine, Session, Span, Transfers
from glowpy.device.dlpack import DeviceArray
from glowpy.graph import Array, dims
from glowpy.runtime.workspace import Workspace


class DeviceWorkspace(Workspace):
    def __init__(
        self, signature: Signature, session: Session, engine: DeviceEngine, state: dict[str, Any]
    ) -> None:
        super().__init__(signature, session.mirror)
        self._session, self._engine, self._state = session, engine, state
        slots = {symbol: (offset, 8) for symbol, offset in signature.dimensions.items()}
        self._measured = [slots.pop(symbol) for symbol in signature.measured]
        self._given = [*slots.values(), *self._measured]

    def run(self, weights: Array, arrays: Sequence[Any]) -> dict[str, Any]:
        """The outputs lie on the device if any input does that is not a state."""
        engine, state = self._engine, self._state
        signature, session, views = self._signature, self._session, self.views_for(arrays)
        sent, in_place, copied = list(self._given), {}, {}
        for (name, tensor), array in zip(signature.inputs.items(), arrays, strict=True):
            if name in state and array is not state[name]:
                state[name] = np.array(state[name])  # It is overwritten even if the run fails.
            if not isinstance(array, DeviceArray):
                views.inputs[name][...] = array
                sent.append((tensor.offset, array.nbytes))
            elif name in signature.states:
                copied[tensor.offset] = array
            else:
                in_place[tensor.offset] = array

        if in_place:
            results = {name: self._allocate(name, views.outputs) for name in signature.outputs}
            in_place |= {signature.outputs[name].offset: y for name, y in results.items()}
            engine.call(weights, session, Transfers(sent, self._measured, in_place, copied))
            shapes = self.output_views(views)
            outputs = {name: replace(y, shape=shapes[name].shape) for name, y in results.items()}
        else:
            fetched = [*self._measured, *self._spans(views.outputs or {})]
            engine.call(weights, session, Transfers(sent, fetched, copied=copied))
            mirrored = self.output_views(views)
            if views.outputs is None:
                session.fetch(self._spans(mirrored))
            outputs = {name: view.copy() for name, view in mirrored.items()}  # type: ignore[misc]
        for name in signature.states:
            x = views.inputs[name]
            state[name] = session.view(signature.inputs[name].offset, x.shape, x.dtype)
        return outputs

    def _allocate(self, name: str, known: Mapping[str, Array] | None) -> DeviceArray:
        type = self._signature.outputs[name].type
        shape = known[name].shape if known else tuple(map(dims.upper_bound, type.shape))
        return self._session.allocate(shape, type.dtype)

    def _spans(self, outputs: Mapping[str, Array]) -> list[Span]:
        return [(self._signature.outputs[name].offset, y.nbytes) for name, y in outputs.items()]
