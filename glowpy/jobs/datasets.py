"""A job's data: the user's class, or NumPy files, read in any order."""

import bisect
import codecs
from array import array
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glowpy.data import Batch, Place
from glowpy.data.batch import joined
from glowpy.data.folders import files_of, matching_files
from glowpy.data.numpy_files import Rows, open_arrays
from glowpy.data.rows import decoding
from glowpy.errors import UsageError
from glowpy.graph import Array
from glowpy.graph.types import BOOL, FLOAT32, NUMBERS
from glowpy.jobs.job import Job, Split
from glowpy.jobs.prepared import ClassFolders, TableRows
from glowpy.jobs.user_code import blamed, make


class TextLines:
    """A data set with a sample on each line of some text files. Give it a `parse` method.

    Only the lines' positions are held in memory. Blank lines are passed over.
    """

    header_lines = 0
    """How many lines to pass over at the top of each file."""
    encoding = "utf-8-sig"
    """A job's key `encoding` sets it."""

    def __init__(self, data: Path | str | None, user: Mapping[str, str] | None = None) -> None:
        if data is None:
            raise UsageError("a data set of text lines needs data = FILE, or a pattern")
        self.user = user
        self._files = matching_files(Path(data))
        self._offsets, self._numbers, self._ends = array("q"), array("q"), list[int]()
        for path in self._files:
            self._index(path)
            self._ends.append(len(self._offsets))

    def parse(self, line: str) -> Mapping[str, ArrayLike]:
        """The sample's arrays by name. The line comes without its ending."""
        raise NotImplementedError("a data set of text lines needs a method parse(line)")

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> Mapping[str, ArrayLike]:
        offset = self._offsets[index]
        with (path := self._file_of(index)).open(encoding="latin-1") as file:
            file.seek(offset)
            line = file.readline().removesuffix("\n").encode("latin-1")
        with decoding(path, self.encoding.removesuffix("-sig")):
            text = line.decode(self.encoding)
        return self.parse(text)

    def place(self, index: int) -> str:
        """Where a sample came from, for errors."""
        return f"line {self._numbers[index]} of {self._file_of(index)}"

    def _file_of(self, index: int) -> Path:
        return self._files[bisect.bisect(self._ends, index % len(self))]

    def _index(self, path: Path) -> None:
        offset = 0
        # In Latin-1 a character is a byte, and Python knows all three ways to end a line.
        with path.open(encoding="latin-1", newline="") as file:
            for number, line in enumerate((text.encode("latin-1") for text in file), 1):
                if number == 1 and line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise UsageError(f"{path} is UTF-16; save it as UTF-8")
                if number > self.header_lines and line.removeprefix(codecs.BOM_UTF8).strip():
                    self._offsets.append(offset)
                    self._numbers.append(number)
                offset += len(line)


class _NumpyFiles:
    """They are held in memory, as a compressed file cannot be read in a shuffled order."""

    def __init__(self, data: Path) -> None:
        self._files = files_of(data)
        self._parts = [_arrays_in(file) for file in self._files]
        self._starts = [0, *accumulate(len(next(iter(part.values()))) for part in self._parts)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Mapping[str, ArrayLike]:
        part, row = self._located(index)
        return {name: rows[row] for name, rows in self._parts[part].items()}

    def place(self, index: int) -> Place:
        part, row = self._located(index)
        return Place(str(self._files[part]), row)

    def _located(self, index: int) -> tuple[int, int]:
        part = bisect.bisect(self._starts, index) - 1
        return part, index - self._starts[part]


class Dataset:
    """Checks what a data set gives, and says where each sample came from."""

    def __init__(self, job: Job, split: Split, data: Path | None = None) -> None:
        data = data or (job.resolved(split.data) if split.data else None)
        self.name = str(data or split.dataset)
        self._rows = _opened(job, split, data)
        if not hasattr(self._rows, "__len__") or not hasattr(self._rows, "__getitem__"):
            raise UsageError(f"{split.dataset} needs the methods __len__ and __getitem__")
        with blamed(split.dataset):
            self._length = len(self._rows)
        if not self._length:
            raise UsageError(f"{self.name} is empty: it holds no samples")

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        return (self.batch([index]) for index in range(len(self)))

    def sample(self, index: int) -> Batch:
        place = self._place(index)
        with blamed(place):
            given = self._rows[index]
            if not isinstance(given, Mapping) or not given:
                raise UsageError(f"{place} must be a dict of arrays, not {given!r:.60}")
            return Batch({name: _row(place, name, x) for name, x in given.items()}, [place])

    def batch(self, indices: Sequence[int]) -> Batch:
        samples = [self.sample(index) for index in indices]
        forms = [{n: (x.dtype, x.shape[1:]) for n, x in each.inputs.items()} for each in samples]
        usual = max(forms[:3], key=forms.count)
        for sample, form in zip(samples, forms, strict=True):
            if form != usual:
                raise UsageError(
                    f"{sample.places[0]} has {_described(form)}, "
                    f"but {samples[forms.index(usual)].places[0]} has {_described(usual)}"
                )
        batch = joined(samples)
        batch.refuse_nan()
        return batch

    def _place(self, index: int) -> Place:
        if not hasattr(self._rows, "place"):
            return Place(self.name, index)
        with blamed(self.name):
            place = self._rows.place(index)
        return place if isinstance(place, Place) else Place(str(place))


def _opened(job: Job, split: Split, data: Path | None) -> Any:
    if split.dataset:
        rows = make(job, split.dataset, data=data)
        if isinstance(rows, TextLines) and split.encoding:
            rows.encoding = split.encoding
        return rows
    assert data
    if not (known := job.preparation):
        return _NumpyFiles(data)
    return ClassFolders(data, known) if known.images else TableRows(data, job, split)


def has_classes(source: Dataset | Path | None, labels: str) -> bool:
    """Whether the first sample has one integer under that name."""
    found: Rows | None = None
    if isinstance(source, Dataset):
        found = source.sample(0).inputs.get(labels)
    elif source and (file := files_of(source)[0]).suffix.lower() == ".npz":
        with open_arrays(file) as arrays:
            found = arrays.get(labels) if isinstance(arrays, dict) else None
    return found is not None and found.dtype.kind in "iub" and set(found.shape[1:]) <= {1}


def _arrays_in(path: Path) -> dict[str, Array]:
    if path.suffix.lower() != ".npz":
        raise UsageError(f"{path} is not an .npz file, so the job needs dataset = FILE.py:CLASS")
    with open_arrays(path) as stored:
        arrays = {name: x[...] for name, x in stored.items()} if isinstance(stored, dict) else {}
    if len({x.shape[:1] for x in arrays.values()}) != 1 or not all(x.ndim for x in arrays.values()):
        found = ", ".join(f"{name!r} is {list(x.shape)}" for name, x in arrays.items()) or "none"
        raise UsageError(f"{path}: its arrays must hold the same number of samples, but {found}")
    return arrays


def _row(place: Place, name: str, given: ArrayLike) -> Array:
    """Python's floats have 64 bits, which a network seldom wants."""
    row = np.asarray(given)[None]
    if row.dtype == np.float64:
        return row.astype(FLOAT32)
    if row.dtype not in (BOOL, *NUMBERS):
        raise UsageError(f"{place}: {name!r} must hold numbers, not {given!r:.60}")
    return row


def _described(form: Mapping[str, tuple[Any, tuple[int, ...]]]) -> str:
    return ", ".join(f"{name}: {dtype}{list(shape)}" for name, (dtype, shape) in form.items())
