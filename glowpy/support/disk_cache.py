"""What is kept from one process for the next. An entry is a file or a folder, named by its key.

Entries appear in one rename, and whoever reads one checks it, so no lock is needed. Where the
folder cannot be used, nothing is found and nothing is kept.
"""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from glowpy.errors import GlowError

MOST_BYTES = 4_000_000_000
_SHELVES = "models", "cuda"
_ENTRY = re.compile(r"[0-9a-f]{64}(-\w+)?|unfinished-\w+")
_ABANDONED_SECONDS = 3600


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def root() -> Path:
    usual = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    return Path(os.environ.get("GLOWPY_CACHE") or os.path.expanduser(f"{usual}/glowpy"))  # noqa: PTH111


def folder(shelf: str) -> Path:
    """It holds machine code, so it must be the user's alone. If not, this raises `OSError`."""
    (path := root() / shelf).mkdir(0o700, parents=True, exist_ok=True)
    status = path.lstat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(f"{path} is not this user's alone")
    return path


def read(shelf: str, key: str) -> bytes | None:
    with suppress(OSError):
        stored = (path := folder(shelf) / key).read_bytes()
        if stored[:32] == _checksum(key, stored[32:]):
            os.utime(path)
            return stored[32:]
    return None


def write(shelf: str, key: str, contents: bytes) -> None:
    keep(shelf, key, lambda path: path.write_bytes(_checksum(key, contents) + contents))


def keep(shelf: str, key: str, make: Callable[[Path], object]) -> None:
    """`make` writes a file or a folder at the path that it is given."""
    with (
        suppress(OSError, GlowError),
        tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder(shelf)) as area,
    ):
        make(made := Path(area, key))
        remove(folder(shelf) / key)
        made.replace(folder(shelf) / key)
        _trim()


def entries() -> Iterator[tuple[Path, float, int]]:
    """Each with when it was last used, and its bytes."""
    for path in (x for shelf in _SHELVES for x in (root() / shelf).glob("*")):
        with suppress(OSError):
            if _ENTRY.fullmatch(path.name):
                files = [x for x in (path, *path.rglob("*")) if x.is_file()]
                yield path, path.stat().st_mtime, sum(x.stat().st_size for x in files)


def remove(entry: Path) -> None:
    if entry.is_dir():
        shutil.rmtree(entry, ignore_errors=True)
    else:
        entry.unlink(missing_ok=True)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(b"glowpy cache 1" + key.encode() + contents).digest()


def _trim() -> None:
    """Remove what was used longest ago, and what a killed process left."""
    total = 0
    for path, used, size in sorted(entries(), key=lambda entry: -entry[1]):
        is_unfinished = path.name.startswith("unfinished-")
        total += 0 if is_unfinished else size
        if used < time.time() - _ABANDONED_SECONDS if is_unfinished else total > MOST_BYTES:
            remove(path)
