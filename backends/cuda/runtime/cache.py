"""Compiled kernels on disk, so that only the first process to run a model waits for them."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from glowpy.backends.cuda.runtime.toolchain import Toolchain
from glowpy.errors import UsageError
from glowpy.support.files import write_file

_FORMAT = b"glowpy kernels 1"
_MOST_BYTES = 512 << 20


def compile_cached(toolchain: Toolchain, source: str, architecture: str) -> bytes:
    """A damaged entry is compiled again, and a folder that cannot be written is done without."""
    if not toolchain.identity:
        return toolchain.compile(source, architecture)
    key = _digest("\0".join([toolchain.identity, architecture, source]).encode())
    with suppress(OSError, RuntimeError):
        stored = (path := _folder() / key.hex()).read_bytes()
        checksum, image = stored[: len(key)], stored[len(key) :]
        if checksum == _digest(key + image):
            path.touch()
            return image
    image = toolchain.compile(source, architecture)
    with suppress(OSError, RuntimeError, UsageError):
        write_file(_folder() / key.hex(), [_digest(key + image), image])
        _trim(_folder())
    return image


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(_FORMAT + data).digest()


def _folder() -> Path:
    """It holds machine code, so it must be the user's alone."""
    shared = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("GLOWPY_CACHE") or Path(shared, "glowpy"), "cuda")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if os.name == "posix" and (
        folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o022
    ):
        raise PermissionError(folder)
    return folder


def _trim(folder: Path) -> None:
    """Remove what was used longest ago."""
    entries = [(path.stat(), path) for path in folder.glob("[0-9a-f]" * 64)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink()
