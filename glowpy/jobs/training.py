"""Running a job's training, from its start or from a checkpoint."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from configparser import SectionProxy
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from pathlib import Path

import numpy as np

from glowpy import api, train
from glowpy.data import Batch
from glowpy.errors import GlowError, UsageError
from glowpy.graph import Array
from glowpy.jobs.checkpoints import Checkpoints
from glowpy.jobs.datasets import Dataset
from glowpy.jobs.goals import Goal
from glowpy.jobs.history import History, draw_losses, results_at
from glowpy.jobs.job import Job
from glowpy.jobs.learner import Learner, Results
from glowpy.jobs.prepared import prepared
from glowpy.jobs.sharing import Shared, mean, recipe_for
from glowpy.jobs.user_code import blamed, find, seed_random
from glowpy.jobs.workers import Placement, started

_READING, _EVALUATING, _CALLING_BACK = range(3)
_BAR = 12


class DivergedError(UsageError):
    """The loss is no longer a number."""


@dataclass(frozen=True)
class Progress:
    """What a callback is given. A change to the trainer, or to a weight, lasts."""

    step: int
    total_steps: int
    epoch: int
    results: Mapping[str, float]
    evaluation: Mapping[str, float]
    """The latest, or empty before the first."""
    trainer: train.Trainer
    network: train.Layer
    user: SectionProxy


class Training:
    """All that follows a step is decided by the trainer's state and the job.

    A step's checkpoint is written before its evaluation and its callback, which a resume repeats.
    """

    def __init__(
        self,
        job: Job,
        placement: Placement | None,
        on_line: Callable[[str], None],
        on_activity: Callable[[str], None],
    ) -> None:
        job = prepared(job)
        self._job, self._placement, self.goal = job, placement, Goal.parse(job.goal)
        self._on_line, self._on_activity = on_line, on_activity
        self._checkpoints = Checkpoints(job.folder / "checkpoints", job.keep_checkpoints)
        # With workers this process only applies gradients, and may have no GPU.
        self._learner = Learner(replace(job, backend="cpu", threads=1) if placement else job)
        self._trainer = self._learner.trainer
        self._shared: Shared | None = None
        self._data = Dataset(job, job.train)
        self._evaluation_data = Dataset(job, job.evaluate) if job.evaluate else None
        self._callback = find(job, job.callback) if job.callback else None
        self._steps_per_epoch = math.ceil(len(self._data) / job.train.batch_size)
        self.total_steps = self._steps_per_epoch * job.epochs

    def run(self, resume: bool, gives_up: Callable[[int, float], bool] | None = None) -> bool:
        """Whether it came to its end. `gives_up` is told each evaluation's number and its goal."""
        job = self._job
        example = self._data.batch([0])
        self._learner.module(example)  # Better to learn now that it cannot be exported.
        is_followed_up = self._begin(resume)
        step = self._trainer.steps
        self.history = History(job.folder / "train.csv", step)
        self.evaluations = History(
            job.folder / "evaluate.csv", step - (not is_followed_up), self.goal.name
        )
        self._window: list[tuple[Results, int]] = []
        with ExitStack() as cleanup:
            if self._placement:
                self._on_activity("Starting workers")
                on_gpu = job.backend == "cuda"
                workers = started(self._placement, recipe_for(job), job.threads, on_gpu, self._log)
                self._shared = Shared(self._learner, cleanup.enter_context(workers))
            self._window_start = time.monotonic()
            if not is_followed_up:
                self._follow_up()
            self._first_step, self._start = self._trainer.steps, time.monotonic()
            while not self.is_at_end:
                self._step()
                self._follow_up()
                values = self.evaluations.watched
                if (
                    gives_up
                    and self._trainer.steps in values
                    and gives_up(len(values), values[self._trainer.steps])
                ):
                    return False
        if job.patience:
            self._return_to_best()
        self._draw()
        train.save_tensors(job.folder / "weights.safetensors", self._learner.network.weights())
        api.export(self._learner.module(example), job.model)
        self._log(f"Wrote {job.model}.")
        return True

    @property
    def kept_step(self) -> int:
        """The step whose weights the model gets."""
        best = self.goal.best(self.evaluations.watched) if self._job.patience else None
        return best or self._trainer.steps

    @property
    def evaluation(self) -> dict[str, float]:
        """Of the weights that the model has."""
        return results_at(self._job.folder / "evaluate.csv", self.kept_step)

    @property
    def is_at_end(self) -> bool:
        later = [step for step in self.evaluations.watched if step > self.kept_step]
        return self._trainer.steps >= self.total_steps or len(later) >= (
            self._job.patience or math.inf
        )

    def _best_file(self, step: int | str) -> Path:
        return self._checkpoints.folder / f"best-{step}.safetensors"

    def _return_to_best(self) -> None:
        step, best = self._trainer.steps, self.kept_step
        if step not in self._checkpoints.paths():
            self._save(is_followed_up=True)
        if step < self.total_steps:
            self._log(f"Stopping after step {step:,}, as the {self.goal.name} no longer improves.")
        if best != step:
            if not self._best_file(best).exists():
                raise UsageError(
                    f"the best step was {best:,}, before patience was set; leave that out"
                )
            self._learner.network.set_weights(train.load_tensors(self._best_file(best)))
        self._log(f"Keeping the weights of step {best:,}, whose {self.goal.name} is the best.")

    def _begin(self, resume: bool) -> bool:
        """Whether the step that it begins after has had its evaluation and its callback."""
        job, folder = self._job, self._checkpoints.folder
        if not resume and self._checkpoints.paths():
            raise UsageError(
                f"{folder} holds an earlier run's checkpoints; "
                "add --resume to go on from them, or remove that folder to start again"
            )
        job.folder.mkdir(parents=True, exist_ok=True)
        if not (latest := self._checkpoints.latest(self._log)):
            self._log(f"Training on {len(self._data):,} samples for {self.total_steps:,} steps.")
            if job.pretrained:
                left = ", ".join(self._learner.start_from(job.pretrained))
                self._log(f"The weights are from {job.pretrained}{left and f', but for {left}'}.")
            return True
        path, state, record = latest
        for key, value in self._order().items():
            if record.get(key) != value:
                raise UsageError(
                    f"{path} was made with {key} = {record.get(key)}, and now that is {value}; "
                    "to go on from its weights, name it as pretrained, with another output"
                )
        try:
            self._trainer.restore(state)
        except UsageError as error:
            raise UsageError(f"{path} is of another network or optimiser: {error}") from error
        if self._checkpoints.paths().get(steps := self._trainer.steps) != path:
            raise UsageError(f"{path} is damaged or renamed, as it holds step {steps:,}; remove it")
        if record.get("learning_rate") != job.learning_rate:
            self._trainer.learning_rate = job.learning_rate
        self._log(f"Resuming after step {self._trainer.steps:,}, from {path}.")
        return bool(record.get("is_followed_up"))

    def _step(self) -> None:
        job, done = self._job, self._trainer.steps
        epoch, position = divmod(done, self._steps_per_epoch)
        start = position * job.train.batch_size
        order = _shuffled(len(self._data), job.seed, epoch) if job.shuffle else None
        rows = range(start, min(start + job.train.batch_size, len(self._data)))
        with self._keeping_work(is_followed_up=True):
            seed_random(job.seed, done, _READING)
            batch = self._data.batch(rows if order is None else order[rows].tolist())
            results = (self._shared or self._learner).step(batch)
        if not math.isfinite(results["loss"]):
            raise DivergedError(
                f"the loss is {results['loss']} at step {done + 1:,}, on {batch.place()}; "
                "lower learning_rate or set clip_norm"
            )
        self.history.add(done + 1, results)
        self._window.append((results, len(batch)))
        self._on_activity(f"{self._bar()}  {self._position()}  {_described(results)}")
        if self._is_due(job.log_every):
            self._log_window()
        if self._is_due(job.checkpoint_every):
            self._save(is_followed_up=False)

    def _follow_up(self) -> None:
        job, step = self._job, self._trainer.steps
        if self._evaluation_data and self._is_due(job.evaluate_every or self._steps_per_epoch):
            with self._keeping_work(is_followed_up=False):
                self.evaluations.add(step, self._evaluate(self._evaluation_data))
            if self.goal.name not in self.evaluations.latest:
                known = ", ".join(self.evaluations.latest)
                raise UsageError(f"{job.path}: the goal {self.goal.name!r} is not among {known}")
            if job.patience and self.kept_step == step:
                train.save_tensors(self._best_file(step), self._learner.network.weights())
            self._log(f"{self._position()}  evaluation: {_described(self.evaluations.latest)}")
            self._draw()
        if self._callback and step % job.callback_every == 0:
            seed_random(job.seed, step, _CALLING_BACK)
            progress = Progress(
                step,
                self.total_steps,
                self._epoch,
                dict(self.history.latest),
                dict(self.evaluations.latest),
                self._trainer,
                self._learner.network,
                job.user_section(),
            )
            with blamed(job.callback):
                self._callback(progress)

    def _evaluate(self, data: Dataset) -> Results:
        assert self._job.evaluate
        size, rows, start = self._job.evaluate.batch_size, range(len(data)), time.monotonic()
        parts = [rows[at : at + size] for at in rows[::size]]

        def batches() -> Iterator[Batch]:
            seed_random(self._job.seed, 0, _EVALUATING)
            for part in parts:
                self._on_activity(f"Evaluating: {part.start:,} of {len(data):,} samples")
                yield data.batch(part)

        shared, evaluate = self._shared, self._learner.evaluate
        results = list(shared.evaluations(batches()) if shared else map(evaluate, batches()))
        self._window_start += time.monotonic() - start
        return {name: float(x) for name, x in mean(results, list(map(len, parts))).items()}

    @contextmanager
    def _keeping_work(self, is_followed_up: bool) -> Iterator[None]:
        """Around work that leaves the state as it was if it fails."""
        try:
            yield
        except GlowError as error:
            if not (step := self._trainer.steps):
                raise
            if step not in self._checkpoints.paths():
                self._save(is_followed_up)
            kept = f"Training is saved up to step {step:,}: mend this, and add --resume."
            raise UsageError(f"{error}\n{kept}") from error

    def _save(self, is_followed_up: bool) -> None:
        record = {"learning_rate": self._job.learning_rate, "is_followed_up": is_followed_up}
        self._checkpoints.save(self._trainer.steps, self._trainer.state(), self._order() | record)
        for path in self._checkpoints.folder.glob(self._best_file("*").name):
            if path != self._best_file(self.kept_step):
                path.unlink()
        self._draw()

    def _order(self) -> dict[str, object]:
        """What decides the samples of each step."""
        job = self._job
        return {
            "batch_size": job.train.batch_size,
            "shuffle": job.shuffle,
            "seed": job.seed,
            "steps per epoch": self._steps_per_epoch,
            "classes": job.preparation and job.preparation.classes,
        }

    def _is_due(self, every: int) -> bool:
        return self._trainer.steps % every == 0 or self._trainer.steps == self.total_steps

    @property
    def _epoch(self) -> int:
        return math.ceil(self._trainer.steps / self._steps_per_epoch)

    def _position(self) -> str:
        steps = f"{self._trainer.steps:,}/{self.total_steps:,}"
        return f"epoch {self._epoch}/{self._job.epochs}  step {steps}"

    def _bar(self) -> str:
        done, pace = self._trainer.steps, time.monotonic() - self._start
        if done == self._first_step + 1:  # That step was compiled, so the clock starts after it.
            self._start, pace = time.monotonic(), math.nan
        seconds = pace / max(done - self._first_step - 1, 1) * (self.total_steps - done)
        left = f" {timedelta(seconds=round(seconds))} left" if math.isfinite(seconds) else ""
        return f"[{'#' * (_BAR * done // self.total_steps):{_BAR}}]{left}"

    def _log_window(self) -> None:
        results, sizes = zip(*self._window, strict=True)
        now = time.monotonic()
        rate = f"{sum(sizes) / max(now - self._window_start, 1e-9):,.0f} samples/s"
        span = f"  (mean of {len(sizes):,} steps)" * (len(sizes) > 1)
        self._log(f"{self._position()}  {_described(mean(results, sizes))}  {rate}{span}")
        self._window, self._window_start = [], now

    def _log(self, line: str) -> None:
        with (self._job.folder / "train.log").open("a", encoding="utf-8") as file:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), line, file=file)
        self._on_line(line)

    def _draw(self) -> None:
        draw_losses(self._job.folder / "loss.svg", self.history, self.evaluations)


@lru_cache(maxsize=1)
def _shuffled(count: int, seed: int, epoch: int) -> Array:
    # RandomState's numbers never change with NumPy's version, as a Generator's may.
    return np.random.RandomState([seed, epoch]).permutation(count)


def _described(results: Mapping[str, float | Array]) -> str:
    return "  ".join(f"{name} {float(value):.4g}" for name, value in results.items())
