"""A model that has been compiled once, for all the sizes that it takes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from time import perf_counter

import numpy as np
from numpy.typing import ArrayLike

from glowpy.bundle import Build, Bundle, write_bundle
from glowpy.device import DeviceEngine
from glowpy.device.dlpack import host_or_device_array
from glowpy.engine import Engine, StandaloneEngine
from glowpy.errors import BundleError, RunError, Status
from glowpy.graph import Array, dims
from glowpy.graph.arrays import as_arrays
from glowpy.options import thread_count
from glowpy.plugins import load_engine
from glowpy.runtime.device_workspace import DeviceWorkspace
from glowpy.runtime.executable import Runnable, Shared
from glowpy.runtime.memory import Memory, aligned_copy
from glowpy.runtime.workspace import HostWorkspace
from glowpy.spelling import spelled
from glowpy.support.mapped import is_mapped
from glowpy.support.regions import new_region


class Compiled(Runnable):
    def __init__(
        self,
        build: Build,
        engine: Engine,
        weights: Array | None,
        threads: int,
        shared: Shared | None = None,
    ) -> None:
        """`shared` is given to each of a bundle's several entries."""
        signature = build.signature
        super().__init__(signature.states, shared or Shared(weights))
        self.build, self.threads, self._engine = build, threads, engine
        self.input_types, self.outputs = signature.input_types, signature.output_types
        self.growth = signature.growth
        self.is_foreign = engine.is_foreign
        self.clock = engine.clock if isinstance(engine, DeviceEngine) else perf_counter
        """In seconds, for timing the steps that `execute` reports."""
        states = {name for entry in build.entries.values() for name in entry.states}
        self._keeps_state = bool(states)
        # An entry that does not read a state sets it with an output of that name.
        self._assigned = states.intersection(self.outputs).difference(self.input_types)
        self._others: dict[str, Compiled] = {}
        if build.other_entries and not shared:
            first = Compiled(build, engine, weights, threads, self._shared)
            self.entries = {name: first.entry(name) for name in build.entries}
            self._others = first._others

    @staticmethod
    def from_bundle(bundle: Bundle, threads: int | None = None) -> Compiled:
        build = bundle.build
        usable = min(thread_count(threads), build.options.threads)
        engine = load_engine(build.backend, bundle.code, build.options)
        return Compiled(build, engine, bundle.weights, usable)

    def entry(self, name: str) -> Compiled:
        if name == self.build.options.entry_name:
            return self
        if name not in self._others:
            build = self.build.starting_at(name)
            engine = load_engine(build.backend, self.bundle.code, build.options)
            self._others[name] = Compiled(
                build, engine, self._shared.weights, self.threads, self._shared
            )
        return self._others[name]

    @property
    def initial_state(self) -> Mapping[str, Array]:
        return self._initial_state

    @cached_property
    def _initial_state(self) -> dict[str, Array]:
        signature, weights = self.build.signature, self._shared.weights
        tensors = {name: tensor for name, tensor in signature.inputs.items() if tensor.initial}
        if tensors and weights is None:
            weights = self._engine.embedded_weights(signature.constant_bytes)
        return {
            name: np.ndarray(dims.fixed_shape(t.type.shape), t.type.dtype, weights, t.initial or 0)
            for name, t in tensors.items()
        }

    def execute(
        self,
        memory: Memory,
        inputs: Mapping[str, ArrayLike],
        on_step: Callable[[Array, int], None] | None = None,
    ) -> dict[str, Array]:
        """`on_step` is that of `Engine.run`, but is given the mutable region first."""
        workspace = memory.workspaces.get(self) or self._new_workspace(memory)
        try:
            if isinstance(workspace, HostWorkspace):
                arrays = as_arrays(self.input_types, inputs)
                outputs = workspace.run(arrays, on_step)
            else:
                assert self._shared.weights is not None
                arrays = as_arrays(self.input_types, inputs, host_or_device_array)
                outputs = workspace.run(self._shared.weights, arrays)
        except RunError as error:
            if detail := self._cause(error.status, inputs):
                raise RunError(error.status, detail) from None
            if overflow := workspace.overflow():
                raise overflow from None
            raise
        for name in self._assigned:
            memory.state[name] = aligned_copy(np.asarray(outputs[name]))
        return outputs

    def _cause(self, status: Status, inputs: Mapping[str, ArrayLike]) -> str:
        """What a model with a cache can add to a status."""
        lengths = self.growth.lengths
        if status is Status.CACHE_FULL and lengths:
            held = " and ".join(f"{np.asarray(inputs[x])} of {lengths[x]}" for x in lengths)
            return (
                f"it holds {held} rows; rewind it, or compile with a larger {spelled('kv_cache')}"
            )
        if status is Status.BAD_INDEX and lengths:
            return "a token is not in the vocabulary, or its position is past the model's last"
        if status is Status.BAD_DIMENSION and lengths and self.build.other_entries:
            return "perhaps the encoder has not run"
        return ""

    def _new_workspace(self, memory: Memory) -> HostWorkspace | DeviceWorkspace:
        engine, signature = self._engine, self.build.signature
        is_timed = self.build.options.instrument
        workspace: HostWorkspace | DeviceWorkspace
        if isinstance(engine, DeviceEngine) and not (is_timed or memory.keeps_state_on_host):
            session = memory.sessions.get(self._shared) or engine.open_session()
            memory.sessions[self._shared] = session
            workspace = DeviceWorkspace(signature, session, engine, memory.state)
        else:
            if (mapped := self._shared.weights) is not None and is_mapped(mapped):
                # From a file they would have no huge pages, and might be paged out between runs.
                resident = new_region(len(mapped))
                resident[...] = mapped
                self._shared.weights = resident
            in_place = engine.code is not None and engine.code.takes_addresses and not is_timed
            workspace = HostWorkspace(
                signature, memory, engine, self._shared.weights, self.threads, in_place
            )
        memory.workspaces[self] = workspace
        return workspace

    def has_its_weights(self) -> bool:
        """By the code's own checksum, which is ten times as fast as the manifest's hash."""
        engine, weights = self._engine, self._shared.weights
        return weights is None or (
            isinstance(engine, StandaloneEngine) and engine.verifies(weights)
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        write_bundle(self.bundle, Path(folder))

    @property
    def bundle(self) -> Bundle:
        if self._engine.code is None:
            raise BundleError(f"the {self.build.backend} backend makes no bundles; use cpu")
        return Bundle(self.build, self._engine.code, self._shared.weights)

    def __repr__(self) -> str:
        if self.entries:
            entries = "".join(f"\n  {entry!r}" for entry in self.entries.values())
            return f"<Executable with entries:{entries}>"
        code = self._engine.code
        cpus = f" for {code.cpu}" if code and code.levels else ""
        return f"<Executable {self.build.options.entry_name}{self.build.signature}{cpus}>"
