"""A model that has been compiled once, for all the sizes that it takes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from time import perf_counter

import numpy as np
from numpy.typing import ArrayLike

from glowpy.backend import Engine
from glowpy.bundle import Build, Bundle, write_bundle
from glowpy.device import DeviceEngine
from glowpy.dlpack import host_or_device_array
from glowpy.errors import BundleError, RunError
from glowpy.frontend import as_arrays
from glowpy.graph import Array, dims
from glowpy.plugins import find_backend
from glowpy.runtime.device_workspace import DeviceWorkspace
from glowpy.runtime.executable import Stateless
from glowpy.runtime.threads import thread_count
from glowpy.runtime.workspace import HostWorkspace, Regions


class Compiled(Stateless):
    def __init__(
        self,
        build: Build,
        engine: Engine,
        weights: Array | None,
        threads: int,
        home: Regions | None = None,
    ) -> None:
        """With a `home`, it is resident there. Without, each concurrent run gets its own memory."""
        self.build = build
        self.threads = threads
        self.is_foreign = engine.is_foreign
        self._engine = engine
        self._weights = weights
        self._home = home
        self._idle: list[HostWorkspace | DeviceWorkspace] = []
        stays_on_host = build.options.instrument or (home and home.keeps_state_on_host)
        self._uses_sessions = isinstance(engine, DeviceEngine) and not stays_on_host
        self.clock = engine.clock if isinstance(engine, DeviceEngine) else perf_counter
        """In seconds, for timing the steps that `advance` reports."""

    @staticmethod
    def from_bundle(bundle: Bundle, threads: int | None = None) -> Compiled:
        build = bundle.build
        usable = min(thread_count(threads), build.options.threads)
        engine = find_backend(build.backend)(build.options).load(bundle.code)
        return Compiled(build, engine, bundle.weights, usable)

    def entry(self, name: str) -> Compiled:
        """The same code and weights, from another entry."""
        if name == self.build.options.entry_name:
            return self
        return self.from_bundle(
            replace(self.bundle, build=self.build.starting_at(name)), self.threads
        )

    def resident(self, home: Regions | None = None) -> Compiled:
        if self._home:
            return self
        home = home or Regions(self.build.signature)
        return Compiled(self.build, self._engine, self._weights, self.threads, home)

    @property
    def initial_state(self) -> Mapping[str, Array]:
        return self._initial_state

    @cached_property
    def _initial_state(self) -> dict[str, Array]:
        signature, weights = self.build.signature, self._weights
        tensors = {name: tensor for name, tensor in signature.inputs.items() if tensor.initial}
        if tensors and weights is None:
            weights = self._engine.embedded_weights(signature.constant_bytes)
        return {
            name: np.ndarray(dims.fixed_shape(t.type.shape), t.type.dtype, weights, t.initial or 0)
            for name, t in tensors.items()
        }

    def advance(
        self, inputs: Mapping[str, ArrayLike], on_step: Callable[[Array, int], None] | None = None
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """`on_step` is that of `Engine.run`, but is given the mutable region first."""
        convert = host_or_device_array if self._uses_sessions else np.asarray
        arrays = as_arrays(self.build.signature.inputs, inputs, convert)
        # A list's pop and append are atomic, so each thread gets a workspace with no lock.
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        try:
            engine, weights = self._engine, self._weights
            if isinstance(workspace, HostWorkspace):
                outputs, states = workspace.run(engine, weights, arrays, self.threads, on_step)
            else:
                assert isinstance(engine, DeviceEngine) and weights is not None
                outputs, states = workspace.run(engine, weights, arrays)
            if states and not self._home:
                states = {name: np.array(view) for name, view in states.items()}
            return outputs, states
        except RunError:
            if overflow := workspace.overflow():
                raise overflow from None
            raise
        finally:
            self._idle.append(workspace)

    def _new_workspace(self) -> HostWorkspace | DeviceWorkspace:
        signature = self.build.signature
        regions = self._home or Regions(signature)
        if self._uses_sessions and isinstance(self._engine, DeviceEngine):
            return DeviceWorkspace(signature, regions.session(self._engine))
        return HostWorkspace(signature, regions)

    def save(self, folder: str | os.PathLike[str]) -> None:
        write_bundle(self.bundle, Path(folder))

    @property
    def bundle(self) -> Bundle:
        if self._engine.code is None:
            raise BundleError(f"the {self.build.backend} backend makes no bundles; use cpu")
        return Bundle(self.build, self._engine.code, self._weights)

    def __repr__(self) -> str:
        code = self._engine.code
        cpus = f" for {code.cpu}" if code and code.levels else ""
        return f"<Executable {self.build.options.entry_name}{self.build.signature}{cpus}>"
