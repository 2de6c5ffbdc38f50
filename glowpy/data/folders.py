"""Finding a data set's files, and the class folders that they lie in."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from glowpy.data import images, numpy_files, rows
from glowpy.errors import UsageError
from glowpy.support.text import counted


def files_of(path: Path, warns: bool = False) -> list[Path]:
    """In the order that a file manager shows, with 2 before 10. Hidden files are left out."""
    if not path.is_dir():
        return matching_files(path) if set(str(path)) & set("*?[") else [path]
    found: list[Path] = []
    seen: set[str] = set()
    for folder, subfolders, names in os.walk(path, onerror=_refuse, followlinks=True):
        seen.add(os.path.realpath(folder))
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith(".") and os.path.realpath(Path(folder, name)) not in seen
        ]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    arrays, pictures = (
        sorted((file for file in found if file.suffix.lower() in suffixes), key=_natural_order)
        for suffixes in (numpy_files.SUFFIXES, images.SUFFIXES)
    )
    if arrays and pictures:
        raise UsageError(f"{path} holds both {arrays[0]} and {pictures[0]}; keep to one kind")
    tables = sorted((x for x in found if x.suffix.lower() in rows.SUFFIXES), key=_natural_order)
    if not (chosen := arrays or pictures or tables):
        raise UsageError(f"{path} is empty: it holds no .npy file, .npz file, image or table")
    if warns and (others := sorted({*found} - {*chosen})):
        logging.getLogger("glowpy").warning(
            f"Passing over {counted(len(others), 'file')} of another kind, such as {others[0]}"
        )
    return chosen


def class_folders(source: Path, files: Sequence[Path]) -> list[str]:
    """For each file. It is empty for one that lies in none."""
    if source.is_dir():
        return ["".join(file.relative_to(source).parts[:-1][:1]) for file in files]
    return ["" if file == source else file.parent.name for file in files]


def in_turn(source: Path, files: Sequence[Path]) -> list[Path]:
    """One of each class folder, and then the next of each, so that the first few have all."""
    counts, turns = Counter[str](), {}
    for file, folder in zip(files, class_folders(source, files), strict=True):
        turns[file] = counts[folder]
        counts[folder] += 1
    return sorted(files, key=turns.__getitem__)


def matching_files(pattern: Path) -> list[Path]:
    """What exists is taken as it is written, even with a bracket in its name."""
    if pattern.is_file():
        return [pattern]
    if pattern.is_dir():
        pattern /= "[!.]*"
    folder = next(parent for parent in pattern.parents if parent.exists())
    files = [path for path in folder.glob(str(pattern.relative_to(folder))) if path.is_file()]
    if not files:
        raise UsageError(f"no file matches {pattern}")
    return sorted(files, key=_natural_order)


def _refuse(error: OSError) -> None:
    raise UsageError(f"cannot read {error.filename}: {error.strerror}") from error


def _natural_order(path: Path) -> tuple[list[list[int | str]], str]:
    def key(part: str) -> list[int | str]:
        return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"([0-9]+)", part))]

    return list(map(key, path.parts)), str(path)
