"""Running a bundle's object in this process."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import llvmlite
import numpy as np

from glowpy.backends.cpu.runtime.loading import LoadedObject
from glowpy.backends.cpu.runtime.pool import begin_run, end_run
from glowpy.backends.cpu.targets.host import host_triple, is_native
from glowpy.backends.cpu.targets.names import resolve_target
from glowpy.engine import BuildOptions, Code, StandaloneEngine
from glowpy.errors import BundleError, RunError, Status
from glowpy.graph import Array
from glowpy.support.addresses import address_of

CALLBACKS = "glow_instrument_before", "glow_instrument_after"

_OnStep = ctypes.CFUNCTYPE(None, ctypes.c_int)
# Its arguments come as pointers already, as converting them would cost more than a small model.
_Entry = ctypes.CFUNCTYPE(ctypes.c_int)
_Verify = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)
# Stands in for the callbacks that an application would define.
_IGNORE = ctypes.CFUNCTYPE(None)(lambda: None)


class NativeEngine(StandaloneEngine):
    code: Code

    def __init__(self, code: Code, options: BuildOptions) -> None:
        self.code, self._options = code, options
        self.is_foreign = not is_native(code.triple)

    @staticmethod
    def machine() -> str:
        return f"{resolve_target()} {llvmlite.__version__}"

    @cached_property
    def _loaded(self) -> LoadedObject:
        """Linked on first use, as code for another machine can be built and saved but not run."""
        if self.is_foreign:
            raise BundleError(f"code for {self.code.triple} cannot run on {host_triple()}")
        options, ignore = self._options, ctypes.c_void_p.from_buffer(_IGNORE).value or 0
        symbols = [self._entry_name, f"{options.name}_verify"]
        symbols += [f"{options.entry_name}_with_addresses"] * self.code.takes_addresses
        symbols += [f"{options.name}_weights"] * options.embed_weights
        imports = dict.fromkeys(CALLBACKS if options.instrument_ir else (), ignore)
        return LoadedObject(self.code.files[".o"], symbols, imports)

    @property
    def _entry_name(self) -> str:
        options = self._options
        return f"{options.entry_name}_{'instrumented' if options.instrument else 'parallel'}"

    def verifies(self, weights: Array) -> bool:
        verify = _Verify(self._loaded.address(f"{self._options.name}_verify"))
        return not verify(address_of(weights), len(weights))

    def embedded_weights(self, size: int) -> Array:
        address = self._loaded.address(f"{self._options.name}_weights")
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def run(
        self,
        weights: Array | None,
        mutable: Array,
        arena: Array,
        threads: int = 1,
        on_step: Callable[[int], None] | None = None,
    ) -> None:
        self.bind(weights, mutable, arena, threads, on_step)()

    def run_in_place(
        self,
        weights: Array | None,
        mutable: Array,
        arena: Array,
        threads: int,
        inputs: Sequence[Array | None],
        outputs: Sequence[Array | None],
    ) -> None:
        self.bind(weights, mutable, arena, threads)(inputs, outputs)

    def bind(
        self,
        weights: Array | None,
        mutable: Array,
        arena: Array,
        threads: int,
        on_step: Callable[[int], None] | None = None,
    ) -> Callable[..., None]:
        # Each pointer keeps its array alive.
        regions: list[object] = [
            x if x is None else x.ctypes.data_as(ctypes.c_void_p) for x in (weights, mutable, arena)
        ]
        # Only an instrumented entry takes this. C's calling conventions ignore a spare argument.
        report, can_stop = on_step and _OnStep(on_step), self.code.can_stop
        entry = with_addresses = _Entry(self._loaded.address(self._entry_name))
        if self.code.takes_addresses:
            with_addresses = _Entry(
                self._loaded.address(f"{self._options.entry_name}_with_addresses")
            )

        def run(
            inputs: Sequence[Array | None] | None = None, outputs: Sequence[Array | None] = ()
        ) -> None:
            function, arguments = entry, regions
            if inputs is not None:
                function = with_addresses
                arguments = [*regions, _addresses(inputs), _addresses(outputs)]
            # A small model runs in less time than Python takes over a context manager.
            team = begin_run(threads)
            try:
                if can_stop and threading.current_thread() is threading.main_thread():
                    status = team.run_interruptibly(lambda pool: function(*arguments, pool, report))
                else:
                    status = function(*arguments, team.pool, report)
            finally:
                end_run(team)
            if status:
                raise RunError(Status(status))

        return run


def _addresses(arrays: Sequence[Array | None]) -> bytes:
    return _packer(len(arrays))(*map(address_of, arrays))


@cache
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}P").pack
