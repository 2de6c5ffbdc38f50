"""Predictions on their way to a file. They wait on disk, so memory does not grow with them."""

import codecs
import json
import math
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from glowpy.data.numpy_files import Rows, npy_pieces, npz_pieces, open_arrays, pieces_of
from glowpy.errors import UsageError
from glowpy.graph import Array, DType
from glowpy.graph.types import BFLOAT16, FLOAT32, STORAGE_TYPES
from glowpy.jobs.predicting import Answer
from glowpy.jobs.spreadsheets import as_text, csv_bytes
from glowpy.support.files import write_file
from glowpy.support.text import unused_name

SUFFIXES = (".npz", ".npy", ".csv")

_SOURCES = "sources"
_VERSION = 1


class _Column:
    """An array that grows along its first axis. Its texts may grow longer."""

    def __init__(self, file: IO[bytes], like: Array) -> None:
        self._file, self._row = file, like.shape[1:]
        self.dtype = like.dtype
        self._runs: list[tuple[DType, int]] = []

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(count for _, count in self._runs), *self._row)

    def takes(self, rows: Array) -> bool:
        return rows.shape[1:] == self._row

    def append(self, rows: Array) -> None:
        if rows.dtype.kind == "U":
            self.dtype = np.promote_types(self.dtype, rows.dtype)
        self._file.write(rows.astype(self.dtype, copy=False).tobytes())
        goes_on = self._runs and self._runs[-1][0] == self.dtype
        self._runs.append((self.dtype, len(rows) + (self._runs.pop()[1] if goes_on else 0)))

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        parts, first, offset = [], 0, 0
        for dtype, count in self._runs:
            row_bytes = dtype.itemsize * math.prod(self._row)
            low, high = max(start - first, 0), min(stop - first, count)
            if low < high:
                self._file.seek(offset + low * row_bytes)
                data = self._file.read((high - low) * row_bytes)
                parts.append(np.frombuffer(data, dtype).reshape(high - low, *self._row))
            first, offset = first + count, offset + count * row_bytes
        return np.concatenate(parts).astype(self.dtype, copy=False)


class Predictions:
    def __init__(self, folder: Path | None, cleanup: ExitStack, is_binary: bool = False) -> None:
        """They wait in `folder`, as the system's temporary one may lie in memory.

        If it `is_binary`, a lone score above zero means the class 1.
        """
        self._folder, self._cleanup, self._is_binary = folder, cleanup, is_binary
        self._remarks: dict[str, _Column] = {}
        self._is_ascii = True
        self.unlabelled = 0
        self._columns: dict[str, _Column] = {}
        self._sources: _Column | None = None
        self.count = 0
        self.right: int | None = None
        """How many have their label as the top class of their first output."""
        self.last = ""
        """The place of the last sample."""

    @property
    def outputs(self) -> Mapping[str, Rows]:
        return {name: _Head(column, self.count) for name, column in self._columns.items()}

    def add(self, answer: Answer) -> None:
        for name, rows in answer.outputs.items():
            if name in self._columns and not self._columns[name].takes(rows):
                before = list(self._columns[name].shape[1:])
                raise UsageError(
                    f"{name!r} is {list(rows.shape[1:])} for {answer.places[0]}, but was {before} "
                    "until then; one file holds one shape, so pad the inputs alike"
                )
        names = [unused_name(name, answer.outputs) for name in answer.remarks]
        if self.count and set(names) != self._remarks.keys():
            raise UsageError(f"{answer.places[0]} has other columns than the files before it")
        right = (
            None
            if answer.labels is None
            else (self.right or 0) + _count_right(answer, self._is_binary)
        )
        for name, rows in answer.outputs.items():
            self._column(name, rows).append(rows)
        for name, cells in zip(names, answer.remarks.values(), strict=True):
            self._remark(name, cells)
        self.unlabelled += (
            0 if answer.labels is None or not answer.remarks else int((answer.labels < 0).sum())
        )
        # An array's rows are told by their order, but files and lines need their names.
        if self._sources or (
            not self.count and answer.places[0].row is None and not answer.has_ids
        ):
            self._add_sources(np.array([str(place) for place in answer.places]))
        self.count, self.right = self.count + len(answer.places), right
        self.last = str(answer.places[-1])

    def write(self, path: Path) -> None:
        suffix, outputs = path.suffix.lower(), self.outputs
        if suffix == ".npy":
            write_file(path, npy_pieces(*outputs.values()))
        else:
            arrays = self._with_sources(outputs)
            write_file(
                path,
                _csv_pieces(arrays, self._is_ascii) if suffix == ".csv" else npz_pieces(arrays),
            )

    def write_partial(self, path: Path, run: str) -> None:
        """An .npz file, whose comment lets the same `run` go on from it."""
        record: dict[str, object] = {
            "version": _VERSION,
            "run": run,
            "right": self.right,
            "last": self.last,
        }
        record |= {
            "outputs": [*self._columns],
            "remarks": [*self._remarks],
            "unlabelled": self.unlabelled,
        }
        write_file(path, npz_pieces(self._with_sources(self.outputs), json.dumps(record)))

    def read_partial(self, path: Path, run: str) -> None:
        with open_arrays(path) as arrays:
            try:
                with zipfile.ZipFile(path) as archive:
                    record = json.loads(archive.comment)
                is_own = (record["version"], record["run"]) == (_VERSION, run)
            except (ValueError, KeyError, TypeError, zipfile.BadZipFile):
                is_own = False
            if not is_own or not isinstance(arrays, dict):
                raise UsageError(f"{path} is of another model, data or flags; leave out --resume")
            for name, stored in arrays.items():
                for rows in pieces_of(stored):
                    if name in record["outputs"]:
                        self._column(name, rows).append(rows)
                    elif name in record.get("remarks", ()):
                        self._remark(name, rows)
                    else:
                        self._add_sources(rows)
                self.count = stored.shape[0]
        self.right, self.last = record["right"], record["last"]
        self.unlabelled = record.get("unlabelled", 0)

    def _remark(self, name: str, cells: Array) -> None:
        if name not in self._remarks:
            self._remarks[name] = self._new_column(cells)
        self._remarks[name].append(cells)
        self._is_ascii &= cells.dtype.kind != "U" or "".join([name, *cells.tolist()]).isascii()

    def _column(self, name: str, like: Array) -> _Column:
        if name not in self._columns:
            self._columns[name] = self._new_column(like)
        return self._columns[name]

    def _new_column(self, like: Array) -> _Column:
        return _Column(self._cleanup.enter_context(tempfile.TemporaryFile(dir=self._folder)), like)

    def _add_sources(self, names: Array) -> None:
        self._sources = self._sources or self._new_column(names)
        self._sources.append(names)

    def _with_sources(self, outputs: Mapping[str, Rows]) -> Mapping[str, Rows]:
        arrays = {name: _Head(x, self.count) for name, x in self._remarks.items()} | dict(outputs)
        name = unused_name(_SOURCES, arrays)
        return {name: _Head(self._sources, self.count), **arrays} if self._sources else arrays


class _Head:
    """A column's first rows. An interrupt may have left some columns longer than others."""

    def __init__(self, column: _Column, count: int) -> None:
        self._column, self.shape, self.dtype = column, (count, *column.shape[1:]), column.dtype

    def __getitem__(self, rows: slice) -> Array:
        return self._column[slice(*rows.indices(self.shape[0]))]


def _count_right(answer: Answer, is_binary: bool) -> int:
    name, scores = next(iter(answer.outputs.items()))
    if scores.size != len(scores) * scores.shape[-1] and scores.size != len(scores):
        raise UsageError(
            f"labels need a first output with one row of scores for a sample, "
            f"but {name!r} is {list(scores.shape[1:])}"
        )
    scores = scores.reshape(len(scores), -1)
    if scores.shape[1] > 1:
        return int(np.sum(scores.argmax(1) == answer.labels))
    if is_binary:
        return int(np.sum((scores[:, 0] > 0) == answer.labels))
    if scores.dtype.kind not in "iub":
        raise UsageError(f"labels need scores for each class, or a class, but {name!r} is a float")
    return int(np.sum(scores[:, 0] == answer.labels))


def _csv_pieces(arrays: Mapping[str, Rows], is_ascii: bool) -> Iterator[bytes]:
    widths = {name: math.prod(array.shape[1:]) for name, array in arrays.items()}
    header = [f"{name}_{i}" if n != 1 else name for name, n in widths.items() for i in range(n)]
    # Without the mark, Excel takes UTF-8 for a local encoding.
    yield codecs.BOM_UTF8 * (not is_ascii) + csv_bytes([list(map(as_text, header))])
    count, step = next(iter(arrays.values())).shape[0], max(1, 2**14 // max(len(header), 1))
    for start in range(0, count, step):
        parts = [array[start : start + step] for array in arrays.values()]
        parts = [x.astype(FLOAT32) if x.dtype in (BFLOAT16, *STORAGE_TYPES) else x for x in parts]
        yield csv_bytes(np.hstack(list(map(_cells, parts))).tolist())


def _cells(rows: Array) -> Array:
    if rows.dtype.kind == "U":
        return np.array([[as_text(cell)] for cell in rows.tolist()])
    return rows.astype(str).reshape(len(rows), -1)
