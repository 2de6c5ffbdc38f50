"""What [Search] says, and one trial of it."""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from glowpy.errors import UsageError
from glowpy.jobs.goals import Goal
from glowpy.jobs.ini import read_ini
from glowpy.jobs.job import Job, read_job
from glowpy.jobs.training import DivergedError, Training

# Trials are compared with the median of earlier ones, once there are so many.
_BEFORE_PRUNING = 4
_REAL = "learning_rate", "momentum", "weight_decay", "clip_norm"


def imported_optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise UsageError("glowpy tune needs Optuna: pip install optuna") from None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna


def read_ranges(path: Path, settings: Mapping[str, str]) -> dict[str, Any]:
    """Optuna's distribution for each key. Each end and each choice must suit its key."""
    kinds, ranges = imported_optuna().distributions, {}
    for key, text in read_ini(path).get("search", {}).items():
        low, dots, rest = (part.strip() for part in text.partition(".."))
        high, _, scale = (part.strip() for part in rest.partition(" "))
        try:
            if not dots or "/" in text:
                values = [choice.strip() for choice in text.split(",")]
                ranges[key] = kinds.CategoricalDistribution(list(dict.fromkeys(values)))
            else:
                values, is_whole = [low, high], (low + high).isdecimal() and key not in _REAL
                kind, number = (
                    (kinds.IntDistribution, int) if is_whole else (kinds.FloatDistribution, float)
                )
                ranges[key] = kind(number(low), number(high), log=scale.lower() == "log")
            if scale.lower() not in ("", "log") or not all(values):
                raise ValueError
        except ValueError:
            raise UsageError(
                f"{path}: {key} in [Search] is {text!r}; expected choices such as 16, 32, "
                "or a rising range such as 1..4 or 1e-5..1e-1 log, which must then be above 0"
            ) from None
        for value in values:
            read_job(path, {**settings, key: value})
    if not ranges:
        raise UsageError(
            f"{path} needs a [Search] section, with a line such as learning_rate = 1e-4..1e-1 log"
        )
    return ranges


@dataclass(frozen=True)
class Task:
    number: int
    job: Job
    earlier: Sequence[Any]
    """Optuna's record of the trials that have ended."""


@dataclass(frozen=True)
class Ending:
    number: int
    state: Literal["complete", "pruned", "diverged"]
    curve: Sequence[float]
    """The goal at each evaluation."""
    value: float


class Trials:
    """Runs them, here or on a worker."""

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads

    def run(self, task: Task) -> Ending:
        optuna, job = (
            imported_optuna(),
            replace(task.job, threads=self._threads or task.job.threads),
        )
        direction = "maximize" if Goal.parse(job.goal).is_maximised else "minimize"
        # A copy of the study lets Optuna's pruner judge on a worker, which cannot reach its file.
        copy = optuna.create_study(
            direction=direction, pruner=optuna.pruners.MedianPruner(_BEFORE_PRUNING)
        )
        copy.add_trials(task.earlier)
        trial, training = copy.ask(), Training(job, None, lambda _: None, lambda _: None)

        def gives_up(number: int, value: float) -> bool:
            trial.report(value, number)
            return not training.is_at_end and bool(trial.should_prune())

        state: Literal["complete", "pruned", "diverged"]
        try:
            state = "complete" if training.run(True, gives_up) else "pruned"
        except DivergedError:
            state = "diverged"
        values = training.evaluations.watched
        value = values.get(training.kept_step, math.nan)
        shutil.rmtree(job.folder / "checkpoints", ignore_errors=True)
        return Ending(
            task.number, state if math.isfinite(value) else "diverged", [*values.values()], value
        )
