"""Samples, with where each came from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from glowpy.errors import GlowError, RunError, UsageError
from glowpy.graph import Array
from glowpy.graph.types import FLOATS


class Place(NamedTuple):
    source: str
    row: int | None = None
    """None if the source holds one sample alone."""

    def __str__(self) -> str:
        return self.source if self.row is None else f"row {self.row} of {self.source}"


@dataclass(frozen=True)
class RowPlaces(Sequence[Place]):
    """Rows of one source. Making a place for each would slow a small model down."""

    source: str
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        kind = RowPlaces if isinstance(index, slice) else Place
        return kind(self.source, self.rows[index])


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Array]
    places: Sequence[Place]
    labels: Array | None = None
    is_whole: bool = False
    """Whether it is one run's inputs as they are, whose first axes do not count samples."""
    ids: dict[str, Array] = field(default_factory=dict)
    """A table's other columns, as text."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: slice) -> Batch:
        inputs = {name: array[rows] for name, array in self.inputs.items()}
        labels = None if self.labels is None else self.labels[rows]
        return Batch(
            inputs, self.places[rows], labels, ids={n: x[rows] for n, x in self.ids.items()}
        )

    def padded(self, size: int) -> dict[str, Array]:
        """The inputs with the samples repeated, for a model that takes no fewer than `size`."""
        if self.is_whole or len(self) >= size:
            return self.inputs
        return {name: array[np.arange(size) % len(self)] for name, array in self.inputs.items()}

    def place(self, row: int | None = None) -> str:
        """Of one row, or else of them all."""
        if row is None and len(self) > 1:
            return f"the batch from {self.places[0]} on"
        return str(self.places[row or 0])

    def refuse_nan(self) -> None:
        for name, array in self.inputs.items():
            if array.dtype in FLOATS and (nans := np.isnan(array)).any():
                row = 0 if self.is_whole else int(np.argwhere(nans)[0, 0])
                raise UsageError(f"{self.places[row]} holds NaN for the input {name!r}; remove it")

    def first_failing(self, run: Callable[[Batch], object]) -> int | None:
        """Of a batch that `run` failed on, the first row that fails alone, if one does."""
        for row in range(len(self)) if len(self) > 1 else ():
            try:
                run(self[row : row + 1])
            except RunError:
                return row
        return None

    def can_join(self, other: Batch) -> bool:
        alike = (a.shape[1:] == other.inputs[name].shape[1:] for name, a in self.inputs.items())
        same_inputs = (
            self.inputs.keys() == other.inputs.keys() and self.ids.keys() == other.ids.keys()
        )
        return not self.is_whole and not other.is_whole and same_inputs and all(alike)


def regrouped(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """The same samples, `size` at a time.

    A batch is short at the end, where shapes change, and before a sample that cannot be read.
    """
    waiting: list[Batch] = []
    count = 0
    try:
        for batch in batches:
            if waiting and not waiting[0].can_join(batch):
                yield joined(waiting)
                waiting, count = [], 0
            if batch.is_whole:
                yield batch
                continue
            while len(batch):
                waiting.append(batch[: size - count])
                batch, count = batch[size - count :], count + len(waiting[-1])
                if count == size:
                    yield joined(waiting)
                    waiting, count = [], 0
    except GlowError:
        if waiting:
            yield joined(waiting)
        raise
    if waiting:
        yield joined(waiting)


def joined(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    inputs = {name: np.concatenate([b.inputs[name] for b in batches]) for name in batches[0].inputs}
    labels = [batch.labels for batch in batches if batch.labels is not None]
    places = list(chain.from_iterable(batch.places for batch in batches))
    ids = {name: np.concatenate([b.ids[name] for b in batches]) for name in batches[0].ids}
    return Batch(inputs, places, np.concatenate(labels) if labels else None, ids=ids)
