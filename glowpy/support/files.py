"""Writing files so that a failure or an interrupt leaves what was there before.

A killed process can undo nothing, so several files must change in one rename. Each becomes a
symbolic link to its old contents, by way of one more link, the switch. That is turned to the new
contents, and the links become files again. At every moment the files are all old or all new.
"""

import errno
import itertools
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from glowpy.errors import UsageError

Contents: TypeAlias = bytes | memoryview

_PREFIX = ".glowpy-staging-"
_SWITCH = "current"


def write_file(path: Path, contents: Contents | Iterable[Contents]) -> None:
    if path.is_char_device() or path.is_fifo():  # Such as /dev/stdout, which must stay itself.
        _write(path, contents)
    else:
        place = path.resolve() if path.is_symlink() else path
        write_files(place.parent, {place.name or ".": contents})


def write_files(folder: Path, files: Mapping[str, Contents | Iterable[Contents] | None]) -> None:
    """Write all of the files, or none. Contents may come in pieces, and None removes the file."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"cannot write into {folder}: it is a file, not a folder")
    for name in files:
        if (folder / name).is_dir():
            raise UsageError(f"cannot write {folder / name}: it is a folder")
    try:
        with _created(folder), _staging_area(folder) as area:
            for name, contents in files.items():
                if contents is not None:
                    _write(area / "staged" / name, contents)
            _publish(area, files)
    except OSError as error:
        raise UsageError(f"cannot write into {folder}: {error.strerror or error}") from error


def _write(path: Path, contents: Contents | Iterable[Contents]) -> None:
    with path.open("wb") as file:
        file.writelines([contents] if isinstance(contents, Contents) else contents)


def _publish(area: Path, names: Collection[str]) -> None:
    folder, link, numbers = area.parent, area / "link", itertools.count()

    def put(source: Path, place: Path) -> None:
        backup = area / f"backup{next(numbers)}"
        _duplicate(place, backup)
        undo.callback(_move, backup, place)  # First, so that no interrupt falls between the two.
        _move(source, place)

    def point(place: Path, target: Path) -> None:
        link.symlink_to(target)
        put(link, place)

    with ExitStack() as undo:
        if len(names) > 1 and _make_switch(area):
            for name in names:
                _duplicate(Path(os.path.realpath(folder / name)), area / "old" / name)
                _duplicate(area / "staged" / name, area / "new" / name)
                point(folder / name, Path(area.name, _SWITCH, name))
            point(area / _SWITCH, Path("new"))
        for name in names:
            put(area / "staged" / name, folder / name)
        undo.pop_all()


def _make_switch(area: Path) -> bool:
    """Whether it could be made. Without symbolic links, as on FAT, files change one by one."""
    if os.name == "nt":  # There no rename replaces a link to a folder.
        return False
    try:
        (area / _SWITCH).symlink_to("old", target_is_directory=True)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True


def _duplicate(source: Path, destination: Path) -> None:
    """Give a file or a link a second name, if there is one."""
    if source.is_symlink():
        destination.symlink_to(source.readlink())
    elif source.is_file():
        try:
            destination.hardlink_to(source)
        except OSError:
            shutil.copy2(source, destination)


def _move(source: Path, place: Path) -> None:
    """Leave at `place` what is at `source`, which may be nothing."""
    if os.path.lexists(source):
        source.replace(place)
    else:
        place.unlink(missing_ok=True)


@contextmanager
def _created(folder: Path) -> Iterator[None]:
    """Make the folder and its parents, and remove the new ones if the block fails."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for path in missing:
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def _staging_area(folder: Path) -> Iterator[Path]:
    """A folder on the same file system. It is locked, to tell it from one that a kill has left."""
    for other in folder.glob(f"{_PREFIX}*"):
        # An empty one may be so new that it is not locked yet.
        if any(other.glob("*")):
            with _lock(other) as is_abandoned:
                if is_abandoned:
                    _clear(other)
    area = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=folder))
    try:
        with _lock(area):
            area.chmod(0o755)  # Whoever may read the files must be able to follow the links.
            for part in "staged", "old", "new":
                (area / part).mkdir()
            yield area
    finally:
        _clear(area)


@contextmanager
def _lock(area: Path) -> Iterator[bool]:
    with ExitStack() as held:
        is_locked = False
        with suppress(OSError, ImportError):
            import fcntl

            handle = os.open(area, os.O_RDONLY | os.O_NOFOLLOW)
            held.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        yield is_locked


def _clear(area: Path) -> None:
    """Remove a staging area, once each link into it has become the file that it shows."""
    with suppress(OSError):
        for place in area.parent.iterdir() if (area / _SWITCH).exists() else ():
            if place.is_symlink() and place.readlink() == Path(area.name, _SWITCH, place.name):
                _move(area / _SWITCH / place.name, place)
        shutil.rmtree(area)


def folder_name(path: Path) -> str:
    """As the user knows it: a link keeps its own, and `.` gets the real one."""
    return Path(os.path.abspath(path)).name  # noqa: PTH100
