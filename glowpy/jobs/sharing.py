"""Sharing a batch among workers.

A worker keeps nothing from step to step, so any of them can take over the part of one that died.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from glowpy.data import Batch
from glowpy.graph import Array
from glowpy.graph.types import FLOATS, widened
from glowpy.jobs.job import Job
from glowpy.jobs.learner import Learner, Results
from glowpy.jobs.networks import PERCEPTRON
from glowpy.jobs.parcel import Parcel, model_files
from glowpy.jobs.user_code import code_files, parts_of
from glowpy.jobs.workers import Recipe, Workers
from glowpy.train.steps import LEARNING_RATE, STEP


class Shared:
    """A learner whose gradients and evaluations come from workers."""

    def __init__(self, learner: Learner, workers: Workers) -> None:
        self._learner, self._workers = learner, workers

    def step(self, batch: Batch) -> Results:
        network, trainer, count = self._learner.network, self._learner.trainer, self._workers.count
        edges = [len(batch) * part // count for part in range(count + 1)]
        # Dropout's masks follow from the step's number, so each part gets a number of its own.
        parts = [
            (batch[start:stop], trainer.steps * count + part)
            for part, (start, stop) in enumerate(pairwise(edges))
            if start < stop
        ]
        weights, sizes = network.weights(), [len(part) for part, _ in parts]
        answers = list(self._workers.map("gradients", parts, weights))
        results, gradients, variables = zip(*answers, strict=True)
        trainer.apply(mean(gradients, sizes))
        if changed := {name: weights[name] for each in variables for name in each}:
            network.set_weights(mean([changed | each for each in variables], sizes), partial=True)
        return {name: float(value) for name, value in mean(results, sizes).items()}

    def evaluations(self, batches: Iterable[Batch]) -> Iterator[Results]:
        return self._workers.map("evaluate", batches, self._learner.network.weights())


def recipe_for(job: Job) -> Recipe:
    """Each worker builds the network from the job, and compiles it for its own CPU or GPU."""
    job = _moved(job, lambda path: path.parent.resolve() / path.name)
    files = [job.path, *code_files(job)]
    if _has_model_file(job):
        files += model_files(job.resolved(job.network))
    return partial(_Worker, job, Parcel(files))


def mean(parts: Sequence[Mapping[str, Any]], sizes: Sequence[int]) -> dict[str, Array]:
    """Weighted by size, and summed in order. What is no float comes from the first part."""
    means, total = {}, sum(sizes)
    for name in parts[0]:
        arrays = [np.asarray(part[name]) for part in parts]
        means[name] = arrays[0]
        if arrays[0].dtype in FLOATS:
            terms = (widened(x) * (size / total) for x, size in zip(arrays, sizes, strict=True))
            means[name] = np.asarray(sum(terms), arrays[0].dtype)
    return means


def _has_model_file(job: Job) -> bool:
    return not parts_of(job.network)[1] and job.network.lower() != PERCEPTRON


def _moved(job: Job, move: Callable[[Path], Path]) -> Job:
    """The job with the paths changed that a worker reads."""
    code: dict[str, Any] = {}
    if _has_model_file(job):
        code["network"] = str(move(job.resolved(job.network)))
    for key, reference in ("network", job.network), ("loss", job.loss or ""):
        place, name = parts_of(reference)
        if place.endswith(".py"):
            code[key] = f"{move(job.resolved(place))}:{name}"
    return replace(job, path=move(job.path), **code)


class _Worker:
    def __init__(self, job: Job, parcel: Parcel, threads: int) -> None:
        self._parcel = parcel
        parcel.unpack()
        # Plain SGD has no slots, and the worker never updates a weight.
        own = replace(job, threads=threads, optimizer="sgd", momentum=0.0)
        self._learner = Learner(_moved(own, parcel.place_of))

    def gradients(
        self, part: tuple[Batch, int], weights: Mapping[str, Array]
    ) -> tuple[Results, dict[str, Array], dict[str, Array]]:
        """The results, the gradients, and the variables that the network itself changed."""
        batch, step = part
        self._learner.trainer.restore({**weights, STEP: np.int64(step), LEARNING_RATE: 0.0})
        results, gradients = self._learner.gradients(batch)
        variables = self._learner.network.variables()
        others = {name: x.array for name, x in variables.items() if not x.trainable}
        changed = {n: x.copy() for n, x in others.items() if not np.array_equal(x, weights[n])}
        return results, gradients, changed

    def evaluate(self, batch: Batch, weights: Mapping[str, Array]) -> Results:
        self._learner.network.set_weights(weights)
        return self._learner.evaluate(batch)
