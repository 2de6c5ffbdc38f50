"""A trainer's compiled functions, which work on one copy of its state."""

import ctypes
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

import numpy as np

from glowpy.bundle import Signature
from glowpy.graph import Array, Function
from glowpy.runtime import Compiled, Compiler
from glowpy.runtime.specialising import KEPT_SPECIALISATIONS
from glowpy.runtime.workspace import Regions
from glowpy.train.variables import Variable


class Programs:
    """Each function takes the whole state first, so that it lies at the same place for all.

    A run leaves the variables' arrays as views of that place, which the next one need not copy.
    """

    def __init__(self, compiler: Compiler, state: Mapping[str, Variable]) -> None:
        self._compiler, self._state = compiler, state
        self._home: Regions | None = None
        self._compiled: dict[Hashable, Compiled] = {}
        self._resident: dict[Compiled, Compiled] = {}

    def run(
        self, key: Hashable, build: Callable[[], Function], inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Run the function that `build` makes, which is compiled once for each `key`."""
        compiled = self._compiled.pop(key, None) or self._compile(build())
        self._compiled[key] = compiled
        if compiled not in self._resident:
            self._resident[compiled] = compiled.resident(self._home)
            self._move_in(compiled.build.signature)
            _return_free_memory()
        state = {name: variable.array for name, variable in self._state.items()}
        outputs, homes = self._resident[compiled].advance({**state, **inputs})
        for name, home in homes.items():
            self._state[name].array = home
        return outputs

    def _compile(self, function: Function) -> Compiled:
        compiled = self._compiler.compile(function, {})
        if len(self._compiled) >= KEPT_SPECIALISATIONS:
            del self._compiled[next(iter(self._compiled))]
        self._make_room(compiled.build.signature)
        self._resident.clear()
        return compiled

    def _move_in(self, signature: Signature) -> None:
        """A run would do this too, but the old arrays would live on beside its activations."""
        assert self._home
        mutable, _ = self._home.memory
        for name, variable in self._state.items():
            old = variable.array
            variable.array = np.ndarray(
                old.shape, old.dtype, mutable, signature.inputs[name].offset
            )
            variable.array[...] = old

    def _make_room(self, needed: Signature) -> None:
        old = self._home.signature if self._home else needed
        mutable = max(old.mutable_bytes, needed.mutable_bytes)
        arena = max(old.arena_bytes, needed.arena_bytes)
        if not self._home or (mutable, arena) != (old.mutable_bytes, old.arena_bytes):
            signature = replace(old, mutable_bytes=mutable, arena_bytes=arena)
            self._home = Regions(signature, keeps_state_on_host=True)


def _return_free_memory() -> None:
    """glibc would keep what the compiler and the old arrays took, and the arena cannot use it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
