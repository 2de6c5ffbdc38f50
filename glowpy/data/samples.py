"""A data set, read in order and in constant memory."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from glowpy.data import images, rows, tables
from glowpy.data.batch import Batch, Place, joined, regrouped
from glowpy.data.fitting import Fitting
from glowpy.data.folders import class_folders, files_of, in_turn
from glowpy.data.images import ImageOptions, ImageReader
from glowpy.data.numpy_files import Rows, open_arrays
from glowpy.data.preparation import Preparation, class_key
from glowpy.data.tables import TableOptions
from glowpy.errors import UsageError
from glowpy.graph import Array, TensorType


class Samples:
    def __init__(
        self,
        source: object,
        types: Mapping[str, TensorType],
        *,
        optional: Collection[str] = (),
        ignored: Collection[str] = (),
        labels: str | None = None,
        image_options: ImageOptions | None = None,
        table_options: TableOptions | None = None,
        preparation: Preparation | None = None,
        class_count: int | None = None,
        is_sampled: bool = False,
    ) -> None:
        """Samples for inputs of these `types`, of which those that are `optional` may be absent.

        Args:
            source: An .npz or .npy file or a table; a folder of those or of images, subfolders
                included; a pattern; an array or a dict of arrays; or an iterable of arrays, dicts
                or batches.
            ignored: Arrays that are known to be no input.
            labels: The array that holds each sample's class. For images, any name will do: the
                class is the position of an image's subfolder among the sorted subfolders.
            preparation: The model's own, which then decides the classes, and how data is read.
            class_count: How many scores the model gives, if that is known.
            is_sampled: Whether only the first few will be read, which should be of all classes.
        """
        self._fitting = Fitting(types, optional, labels, ignored)
        self.labels = labels
        self._source = Path(source) if isinstance(source, str | os.PathLike) else source
        self.name = str(self._source) if isinstance(self._source, Path) else "the data"
        self._files = files_of(self._source, warns=True) if isinstance(self._source, Path) else []
        self._reader, self._class_count, self._is_sampled = None, class_count, is_sampled
        self._table_options, self._known = (
            table_options or TableOptions(),
            preparation or Preparation(),
        )
        suffix = self._files[0].suffix.lower() if self._files else ""
        self._is_table = suffix in rows.SUFFIXES
        has_options = image_options not in (None, ImageOptions())
        if suffix in images.SUFFIXES:
            if has_options and self._known.images:
                raise UsageError(
                    "the model says how its images are prepared; leave out the image options"
                )
            self._reader = self._image_reader(self._known.images or image_options or ImageOptions())
        elif has_options:
            raise UsageError(f"{self.name} holds no images, so the image options do not apply")
        if labels is None and self._known.classes and self._has_own_labels():
            self.labels = self._known.labels
        if not self._fitting.required:
            raise UsageError("the model has no input to give samples to")

    @property
    def is_repeatable(self) -> bool:
        """Whether `batches` can be called again."""
        return not isinstance(self._source, Iterator)

    def batches(self, size: int) -> Iterator[Batch]:
        """Full batches, but for the last and for one after which the samples' shape changes."""
        is_empty = True
        for batch in regrouped(self._pieces(size), size):
            is_empty = False
            yield batch
        if is_empty:
            raise UsageError(f"{self.name} is empty: it holds no samples")

    def _pieces(self, size: int) -> Iterator[Batch]:
        source = self._source
        if self._reader:
            yield from self._images(self._reader)
        elif self._is_table:
            yield from self._rows(size)
        elif isinstance(source, Path):
            for file in self._files:
                with open_arrays(file) as arrays:
                    yield from self._fitting.batches(str(file), arrays, size)
        elif isinstance(source, Mapping) or hasattr(source, "__array__"):
            yield from self._fitting.batches(self.name, _arrays(source, self.name), size)
        elif isinstance(source, Iterable):
            for index, item in enumerate(source):
                if isinstance(item, Batch):
                    (piece,) = self._fitting.batches(item.place(), item.inputs, len(item))
                    yield replace(piece, places=item.places)
                    continue
                name = f"item {index} of the data"
                yield from self._fitting.batches(name, _arrays(item, name), size)
        else:
            kind = type(source).__name__
            raise UsageError(f"data must be a path, arrays by name or an iterable, not a {kind}")

    def _has_own_labels(self) -> bool:
        known = self._known
        if self._reader:
            assert isinstance(self._source, Path)
            folders = set(map(class_key, class_folders(self._source, self._files)))
            return folders <= set(map(class_key, known.classes or ()))
        return self._is_table and all(
            tables.has_column(file, known.labels or "", known, self._table_options)
            for file in self._files
        )

    def _only_input(self, kind: str) -> str:
        required = self._fitting.required
        if len(required) != 1:
            taken = ", ".join(map(repr, required)) or "none"
            raise UsageError(f"{kind} can feed only a model with one input, and this takes {taken}")
        return required[0]

    def _image_reader(self, options: ImageOptions) -> ImageReader:
        name = self._only_input("images")
        return ImageReader(name, self._fitting.types[name], options)

    def _fitted(self, source: str, x: Array) -> dict[str, Array]:
        fitting = replace(self._fitting, labels=None)
        return joined(list(fitting.batches(source, {fitting.required[0]: x}, len(x)))).inputs

    def _images(self, reader: ImageReader) -> Iterator[Batch]:
        assert isinstance(self._source, Path)
        files = in_turn(self._source, self._files) if self._is_sampled else self._files
        folders = class_folders(self._source, files)
        classes = {} if self.labels is None else self._classes(sorted(set(folders)))
        for file, folder in zip(files, folders, strict=True):
            label = np.array([classes[folder]]) if classes else None
            yield Batch(self._fitted(str(file), reader.read(file)[None]), [Place(str(file))], label)

    def _classes(self, folders: Sequence[str]) -> dict[str, int]:
        if "" in folders:
            raise UsageError(f"for labels, each image in {self.name} must be in its class's folder")
        if self._known.classes:
            return {name: self._known.class_of(name, self.name) for name in folders}
        count = self._class_count
        if count not in (None, len(folders)):
            if all(name.isdecimal() and int(name) < (count or 0) for name in folders):
                return {name: int(name) for name in folders}
            logging.getLogger("glowpy").warning(
                f"The model has {count} classes, and {self.name} has {len(folders)} folders. "
                "They count from 0 in their order, unless they are named by their classes' numbers"
            )
        return {name: position for position, name in enumerate(folders)}

    def _rows(self, size: int) -> Iterator[Batch]:
        """A batch is short before a row that cannot be read, so that those before it are kept."""
        self._only_input("a table")
        for file in self._files:
            waiting: list[tuple[tables.Sample, int]] = []
            try:
                for row in tables.samples(
                    file, self._known.columns, self.labels, self._table_options
                ):
                    waiting.append((row, self._class_of(row.label or "", row.place)))
                    if len(waiting) == size:
                        full, waiting = waiting, []
                        yield self._batch_of(full)
            except UsageError:
                yield from map(self._batch_of, filter(None, [waiting]))
                raise
            yield from map(self._batch_of, filter(None, [waiting]))

    def _batch_of(self, labelled: Sequence[tuple[tables.Sample, int]]) -> Batch:
        found, classes = zip(*labelled, strict=True)
        x = np.array([row.features for row in found])
        if self._fitting.types[self._fitting.required[0]].dtype.kind in "iub" and not (x % 1).any():
            x = x.astype(np.int64)
        ids = {name: np.array([row.others[name] for row in found]) for name in found[0].others}
        places, labels = [Place(row.place) for row in found], np.array(classes)
        return Batch(
            self._fitted(found[0].place, x), places, labels if self.labels else None, ids=ids
        )

    def _class_of(self, label: str, place: str) -> int:
        """It is -1 for a row whose class is not known."""
        if not label.strip():
            return -1
        if self._known.classes:
            return self._known.class_of(label, place)
        if not class_key(label).isdecimal():
            raise UsageError(f"{place} has the class {label!r}, and the model's have only numbers")
        return int(class_key(label))


def _arrays(given: Any, name: str) -> Rows | dict[str, Rows]:
    try:
        if isinstance(given, Mapping):
            return {key: np.asarray(array) for key, array in given.items()}
        return np.asarray(given)
    except ValueError as error:
        raise UsageError(f"{name} is neither an array nor a dict of arrays: {error}") from None


def class_count(outputs: Sequence[TensorType]) -> int | None:
    """How many scores the first output has, if it is one row of them for each sample."""
    sizes = [size for type in outputs[:1] for size in type.shape[1:] if size != 1]
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], int) else None
