"""Running a model over samples, in order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from glowpy.data import Batch, Place, Samples
from glowpy.data.preparation import Preparation
from glowpy.errors import RunError, Status, UsageError
from glowpy.graph import Array, TensorType, dims
from glowpy.runtime import Executable
from glowpy.support.text import unused_name

_CHUNK_BYTES, _CHUNK_ROWS = 2**20, 1024
"""Samples are read, sent and written in chunks of batches, as each costs a little Python."""


@dataclass(frozen=True)
class Chunk:
    samples: Batch
    size: int
    """The rows of each run. A short batch is padded."""


@dataclass(frozen=True)
class Answer:
    places: Sequence[Place]
    labels: Array | None
    outputs: dict[str, Array]
    """Each has a row for each place."""
    failure: str | None = None
    """What is wrong with the sample after these."""
    remarks: Mapping[str, Array] = field(default_factory=dict)
    """Columns for a reader, which go before the outputs: the user's ids, and the classes."""
    has_ids: bool = False


def chunks(
    samples: Samples, types: Mapping[str, TensorType], size: int, limit: int | None
) -> Iterator[Chunk]:
    row_bytes = sum(
        type.dtype.itemsize * int(np.prod([dims.lower_bound(dim) for dim in type.shape[1:]]))
        for type in types.values()
    )
    is_fixed = all(isinstance(dim, int) for type in types.values() for dim in type.shape[1:])
    rows = min(_CHUNK_ROWS, _CHUNK_BYTES // max(row_bytes, 1)) if is_fixed else 1
    least = max([1, *(dims.lower_bound(type.shape[0]) for type in types.values() if type.shape)])
    done, full = 0, None
    for batch in samples.batches(max(1, rows // size) * size):
        # Padding saves compiling again for the last batch, but is wasted on a shape of its own.
        shapes = [array.shape[1:] for array in batch.inputs.values()]
        full = shapes if len(batch) >= size or is_fixed else full
        part = batch[: limit - done] if limit and done + len(batch) > limit else batch
        yield Chunk(part, size if shapes == full else max(len(batch), least))
        done += len(batch)
        if limit and done >= limit:
            return


def after(work: Iterable[Chunk], count: int, last: str) -> Iterator[Chunk]:
    """What follows the first `count` samples, which must still end with the place `last`."""
    moved = f"the samples up to {last} are no longer the same; leave out --resume"
    for chunk in work:
        samples = chunk.samples
        if 0 < count <= len(samples) and str(samples.places[count - 1]) != last:
            raise UsageError(moved)
        if count < len(samples):
            yield Chunk(samples[count:], chunk.size) if count else chunk
        count = max(0, count - len(samples))
    if count:
        raise UsageError(moved)


def read_ahead(work: Iterator[Chunk]) -> Iterator[Chunk]:
    """The next chunk is read while the model runs, as both let go of Python's lock."""
    with ThreadPoolExecutor(1) as reader:
        read = partial(copy_context().run, next, work, None)  # Errors keep their spelling.
        coming = reader.submit(read)
        while chunk := coming.result():
            coming = reader.submit(read)
            yield chunk


class Predictor:
    def __init__(self, executable: Executable, outputs: Sequence[str] = ()) -> None:
        """With no `outputs`, it gives all of them."""
        self._executable, self._wanted = executable, outputs

    def predict(self, chunk: Chunk) -> Answer:
        """It stops before a sample that the model fails on, and keeps the others' results."""
        samples, size = chunk.samples, 1 if chunk.samples.is_whole else chunk.size
        parts, done, failure = [], 0, None
        try:
            for done in range(0, len(samples), size):
                parts.append(self._run(samples, done, size, size))
            done = len(samples)
        except RunError as error:
            if error.status.blames_device or error.status is Status.UNSUPPORTED_CPU:
                raise
            batch = samples if samples.is_whole else samples[done : done + size]
            row = batch.first_failing(lambda one: self._run(one, 0, 1, size))
            failure = f"the model fails on {batch.place(row)}: {error}"
            if row:
                parts.append(self._run(batch, 0, row, size))
                done += row
        outputs = {}
        for name in (self._wanted or parts[0]) if parts else ():
            if len({part[name].shape[1:] for part in parts}) > 1:
                raise UsageError(f"the shape of {name!r} varies, from {samples.place()}")
            outputs[name] = np.concatenate([part[name] for part in parts])
        labels = None if samples.labels is None else samples.labels[:done]
        ids = {name: cells[:done] for name, cells in samples.ids.items()}
        return Answer(samples.places[:done], labels, outputs, failure, ids, bool(ids))

    def _run(self, samples: Batch, start: int, count: int, size: int) -> dict[str, Array]:
        if samples.is_whole:
            return {name: y[None] for name, y in self._executable.run(samples.inputs).items()}
        count = min(count, len(samples) - start)
        if count == size:
            inputs = {name: x[start : start + size] for name, x in samples.inputs.items()}
        else:
            inputs = samples[start : start + count].padded(size)
        outputs = self._executable.run(inputs)
        for name in self._wanted or outputs:
            output = outputs[name]
            if output.shape[:1] == (size,):
                outputs[name] = output[:count]
            elif size == 1:
                outputs[name] = output[None]
            else:
                raise UsageError(
                    f"{name!r} has the shape {list(output.shape)}, with no row for each of "
                    f"{size} samples; choose another --output, or a batch of 1"
                )
        return outputs


def with_classes(answer: Answer, known: Preparation) -> Answer:
    """With each sample's likeliest class by its name, its probability, and its label."""
    assert known.classes
    scores = next(iter(answer.outputs.values()))
    scores = scores.reshape(len(scores), -1).astype(np.float64)
    if known.scores == "sigmoid":
        scores = np.hstack([np.zeros_like(scores), scores])
    names = np.array([*known.classes, *map(str, range(len(known.classes), scores.shape[1])), ""])
    columns = {"class": names[scores.argmax(1)]}
    if known.scores and next(iter(answer.outputs.values())).dtype.kind not in "iu":
        chances = 1 / np.exp(scores - scores.max(1, keepdims=True)).sum(1)
        columns["probability"] = chances.astype(np.float32)
    if answer.labels is not None:
        columns["label"] = names[answer.labels]
    taken = {*answer.remarks, *answer.outputs}
    remarks = {unused_name(name, taken): column for name, column in columns.items()}
    return replace(answer, remarks={**answer.remarks, **remarks})


def checked(answers: Iterable[Answer]) -> Iterator[Answer]:
    """The answers, up to a failure."""
    for answer in answers:
        if answer.places:
            yield answer
        if answer.failure:
            raise UsageError(answer.failure)
