"""Running a bundle that has no launches as data: its whole source, as a shared library."""

import ctypes
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from glowpy.backend import BuildOptions, Code, Engine
from glowpy.backends.cuda.runtime.toolchain import build_file
from glowpy.errors import BundleError, RunError, Status
from glowpy.graph import Array


class LibraryEngine(Engine):
    """It has one session on its device, at which threads take turns."""

    code: Code

    def __init__(
        self, code: Code, options: BuildOptions, library_command: Callable[[], Sequence[str]]
    ) -> None:
        self.code, self._options, self._library_command = code, options, library_command
        self._lock = threading.Lock()
        self._session = ctypes.c_void_p()

    def run(
        self,
        weights: Array | None,
        mutable: Array,
        arena: Array,
        threads: int = 1,
        on_step: Callable[[int], None] | None = None,
    ) -> None:
        """The device has its own arena, and keeps the weights of the first run."""
        assert weights is not None
        with self._lock:
            if not self._session:
                self._open(weights)
            self._check(self._function("run")(self._session, _address(mutable)))

    def _open(self, weights: Array) -> None:
        session = ctypes.byref(self._session)
        self._check(self._function("open")(session, _address(weights), self._options.device))
        # When the process ends, CUDA's runtime may be gone already, and frees everything anyway.
        weakref.finalize(self, self._function("close"), self._session).atexit = False

    def _check(self, code: int) -> None:
        status = Status(code)
        if status.blames_device:
            message = self._function("device_message")
            message.restype = ctypes.c_char_p
            raise RunError(status, f"CUDA device {self._options.device}: {message().decode()}")
        if status:
            raise RunError(status)

    def _function(self, suffix: str) -> Any:
        return getattr(self._library, f"{self._options.name}_{suffix}")

    @cached_property
    def _library(self) -> ctypes.CDLL:
        """Built on first use, as a bundle can be generated and saved with no toolkit."""
        with tempfile.TemporaryDirectory(prefix="glowpy-") as folder:
            command = self._library_command()
            library = build_file(command, self.code.files[".cu"], Path(folder, "model.so"))
            try:
                return ctypes.CDLL(str(library))
            except OSError as error:
                raise BundleError(f"cannot load what {command[0]} built: {error}") from error


def _address(region: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(region.ctypes.data)
