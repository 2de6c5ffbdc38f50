"""The data sets that need no class: tables, and folders of class folders."""

import bisect
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import finalize

import numpy as np
from numpy.typing import ArrayLike

from glowpy.data import images, rows, tables
from glowpy.data.folders import class_folders, files_of
from glowpy.data.images import ImageOptions, ImageReader, decoded
from glowpy.data.preparation import Preparation, class_names
from glowpy.errors import UsageError
from glowpy.frontend.sources import parse_model
from glowpy.graph import Symbol, TensorType
from glowpy.graph.types import FLOAT32
from glowpy.jobs.job import Job, Split
from glowpy.jobs.user_code import parts_of


def prepared(job: Job) -> Job:
    """The job with the preparation that its training data calls for, if it needs one."""
    source = job.resolved(job.train.data) if job.train.data and not job.train.dataset else None
    files = files_of(source, warns=True) if source else []
    suffix = files[0].suffix.lower() if files else ""
    if job.images and suffix not in images.SUFFIXES:
        raise UsageError(f"{job.path}: {min(job.images)} applies only to a folder of images")
    if suffix in rows.SUFFIXES:
        options = job.table_options(job.train)
        known = tables.learn(files, job.labels, options, job.loss != "squared_error")
    elif source and suffix in images.SUFFIXES:
        known = _for_images(job, source, files)
    else:
        return job
    if known.classes and len(known.classes) < 2:
        raise UsageError(f"{source} has only the class {known.classes[0]!r}")
    if job.loss == "binary_cross_entropy":
        if len(known.classes or ()) != 2:
            raise UsageError(f"a binary loss needs two classes, and {source} has {known.classes}")
        known = replace(known, scores="sigmoid")
    elif job.loss in (None, "cross_entropy"):
        known = replace(known, scores="softmax")
    return replace(job, preparation=known)


def _for_images(job: Job, source: Path, files: Sequence[Path]) -> Preparation:
    """A size that neither the job nor its model gives is that of the first image."""
    options, first = ImageOptions(**job.images), decoded(files[0])
    channels = 1 if first.mode == "L" else 3
    sizes: Sequence[Any] = (
        [None, None, channels] if options.layout == "nhwc" else [channels, None, None]
    )
    if job.network.lower().endswith((".onnx", ".tflite")) and not parts_of(job.network)[1]:
        declared = next(iter(parse_model(job.resolved(job.network)).inputs.values()))
        sizes = declared.shape[1:] if declared.shape else sizes
    sizes = [n if isinstance(n, int) else Symbol(f"size{at}").dim for at, n in enumerate(sizes)]
    type = TensorType(FLOAT32, (1, *sizes))
    if options.crop is None and not type.is_fixed:
        options = replace(options, crop=options.resize or (first.height, first.width))
    sample = ImageReader("x", type, options).read(files[0])
    classes = class_names(dict.fromkeys(_folders(source, files)))
    return Preparation(None, options, sample.shape, job.labels, classes)


def _folders(source: Path, files: Sequence[Path]) -> list[str]:
    folders = class_folders(source, files)
    if "" in folders:
        raise UsageError(f"{files[folders.index('')]} must lie in a folder that names its class")
    return folders


class ClassFolders:
    def __init__(self, source: Path, known: Preparation) -> None:
        assert known.images
        self._files, self._labels = files_of(source), known.labels or ""
        self._classes = [known.class_of(x, source) for x in _folders(source, self._files)]
        self._reader = ImageReader("x", TensorType(FLOAT32, (1, *known.shape)), known.images)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Mapping[str, ArrayLike]:
        return {"x": self._reader.read(self._files[index]), self._labels: self._classes[index]}

    def place(self, index: int) -> str:
        return str(self._files[index])


class TableRows:
    """They wait as numbers in a temporary file, so that memory does not grow with them."""

    def __init__(self, source: Path, job: Job, split: Split) -> None:
        known = job.preparation
        assert known
        target = ("i8", ()) if known.classes else ("f4", (1,))
        self._record = np.dtype(
            [("x", "f4", tuple(known.shape)), ("label", *target), ("line", "i8")]
        )
        self._labels, self._files, self._ends = job.labels, files_of(source), list[int]()
        job.folder.parent.mkdir(parents=True, exist_ok=True)
        # Beside the output, as the system's temporary folder may lie in memory.
        self._stored = tempfile.TemporaryFile(dir=job.folder.parent)  # noqa: SIM115
        finalize(self, self._stored.close)
        for file in self._files:
            for place, x, text, _ in tables.samples(
                file, known.columns, job.labels, job.table_options(split)
            ):
                text = text or ""
                label = (
                    known.class_of(text, place)
                    if known.classes
                    else tables.target(text, job.labels, place)
                )
                self._stored.write(np.array((x, label, place.split()[1]), self._record).tobytes())
            self._ends.append(self._stored.tell() // self._record.itemsize)

    def __len__(self) -> int:
        return self._ends[-1]

    def __getitem__(self, index: int) -> Mapping[str, ArrayLike]:
        record = self._read(index)
        return {"x": record["x"], self._labels: record["label"]}

    def place(self, index: int) -> str:
        file = self._files[bisect.bisect(self._ends, index)]
        return f"{rows.unit_of(file)} {self._read(index)['line']} of {file}"

    def _read(self, index: int) -> np.void:
        self._stored.seek(index * self._record.itemsize)
        record: np.void = np.frombuffer(self._stored.read(self._record.itemsize), self._record)[0]
        return record
