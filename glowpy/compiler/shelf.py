"""The compile cache: one model's programs, under one set of options, kept on disk as bundles.

A model's own file gives a first key, under which lie the names of the other files that it reads.
Their contents complete the key. So finding a program parses no model, and imports no compiler.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from glowpy.bundle import Signature, read_bundle, write_bundle
from glowpy.bundle.manifest import manifests_in, read_manifest
from glowpy.errors import BundleError
from glowpy.options import CompileOptions, thread_count
from glowpy.plugins import find_engine
from glowpy.runtime import Compiled, Runnable
from glowpy.support import disk_cache

_SHELF = "models"
_SETTLING_SECONDS = 3


class Shelf:
    """Until it has a key, it finds nothing and keeps nothing."""

    def __init__(self, source: object = None, options: CompileOptions | None = None) -> None:
        self._stamps: dict[Path, object] = {}
        self._first = self._key = ""
        is_off = os.environ.get("GLOWPY_NO_CACHE") or not options or options.no_cache
        if is_off or not options or options.devices is not None or options.encoder is not None:
            return
        self._threads = thread_count(options.threads)
        self._folder = (
            Path(source).absolute().parent if isinstance(source, str | os.PathLike) else Path()
        )
        with suppress(OSError, TypeError, ValueError):
            if engine := find_engine(options.backend_name):
                files = {x: getattr(options, x) for x in ("profile", "init_net")}
                contents = {x: self._file(Path(file)) for x, file in files.items() if file}
                given = json.dumps(options.given() | contents)
                parts = self._source(source), given, self._threads, engine.machine(), _compiler()
                self._first = disk_cache.key_of(*parts)
                if (names := disk_cache.read(_SHELF, self._first)) is not None:
                    self._complete(json.loads(names))

    def reads_too(self, companions: Sequence[Path] | None) -> None:
        """Tell it what the parsed model says of its other files."""
        if self._first and not self._key and companions is not None:
            with suppress(OSError, ValueError):
                names = sorted({os.path.relpath(path, self._folder) for path in companions})
                self._complete(names)
                disk_cache.write(_SHELF, self._first, json.dumps(names).encode())

    @property
    def is_current(self) -> bool:
        """Whether the files are as they were when the key was made."""
        with suppress(OSError):
            return all(_stamp(path) == stamp for path, stamp in self._stamps.items())
        return False

    def recall(self, name: str) -> Any:
        stored = self._key and disk_cache.read(_SHELF, f"{self._key}-{name}")
        return json.loads(stored) if stored else None

    def remember(self, name: str, fact: object) -> None:
        if self._key and self.is_current:
            disk_cache.write(_SHELF, f"{self._key}-{name}", json.dumps(fact).encode())

    def get(self, sizes: object, compile: Callable[[], Runnable]) -> Runnable:
        """The program for these sizes, which their text tells from all others."""
        name = f"{self._key}-{disk_cache.key_of(sizes)[:32]}"
        if self._key and (found := self.load(name)):
            return found
        made = compile()
        if not self._key or not isinstance(made, Compiled) or not self.is_current:
            return made
        if made.build.signature.constant_bytes < disk_cache.MOST_BYTES // 2:
            disk_cache.keep(_SHELF, name, lambda path: write_bundle(made.bundle, path, False))
        return made

    def load(self, name: str) -> Compiled | None:
        with suppress(OSError, BundleError):
            bundle = read_bundle(path := disk_cache.folder(_SHELF) / name, hashes_weights=False)
            os.utime(path)
            compiled = Compiled.from_bundle(bundle, self._threads)
            if compiled.is_foreign:
                return Compiled.from_bundle(read_bundle(path), self._threads)
            return compiled if compiled.has_its_weights() else None
        return None

    def programs(self) -> Iterator[tuple[str, Signature]]:
        with suppress(OSError):
            for path in (
                sorted(disk_cache.folder(_SHELF).glob(f"{self._key}-*")) if self._key else ()
            ):
                with suppress(BundleError):
                    for manifest in manifests_in(path):
                        yield path.name, read_manifest(manifest).build.signature

    def _complete(self, names: Sequence[str]) -> None:
        self._key = disk_cache.key_of(self._first, *(self._file(self._folder / x) for x in names))

    def _source(self, source: Any) -> object:
        if isinstance(source, str | os.PathLike):
            path = Path(source).absolute()
            return path.name, self._file(path)
        if hasattr(source, "SerializeToString") and source.ByteSize() < 2**31:
            source = source.SerializeToString()
        return hashlib.sha256(source).hexdigest()

    def _file(self, path: Path) -> str:
        if not path.is_file():
            raise OSError("it may be a pipe, which can be read only once")
        self._stamps[path] = stamp = _stamp(path)
        key = disk_cache.key_of(str(path.absolute()), stamp)
        if known := disk_cache.read(_SHELF, key):
            return known.decode()
        # No program can set a POSIX file's time of change, but two changes may get the same.
        is_settled = os.name == "posix" and path.stat().st_ctime < time.time() - _SETTLING_SECONDS
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if is_settled and _stamp(path) == stamp:
            disk_cache.write(_SHELF, key, digest.encode())
        return digest


def _stamp(path: Path | str) -> object:
    status = os.stat(path)  # noqa: PTH116, as pathlib is slow over hundreds of files
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _compiler() -> str:
    """It changes with any of glowpy's own files, and with the libraries that fold constants."""
    parts = (find_spec(name) for name in ("glowpy", "glowpy.backends", "glowpy.loaders"))
    folders = (found for x in parts if x and x.origin for found in os.walk(Path(x.origin).parent))
    files = [f"{folder}/{x}" for folder, _, names in folders for x in names if x.endswith(".py")]
    files += [x.origin for name in ("onnx", "ml_dtypes") if (x := find_spec(name)) and x.origin]
    return disk_cache.key_of(sys.version, np.__version__, *map(_stamp, sorted(files)))
