"""A search over a job's settings: an Optuna study in the job's folder, which outlasts a kill."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

from glowpy.errors import UsageError
from glowpy.jobs.goals import Goal
from glowpy.jobs.job import SECTION_NAMES, read_job, written_with
from glowpy.jobs.plots import draw
from glowpy.jobs.search import Ending, Task, Trials, imported_optuna, read_ranges
from glowpy.jobs.spreadsheets import as_text, csv_bytes
from glowpy.jobs.workers import Placement, started
from glowpy.support.files import write_file

_VERSION = 1
_HEADING = "# The best settings that glowpy tune found. It writes this file anew.\n"


class Tuning:
    def __init__(self, path: Path, settings: Mapping[str, str], log: Callable[[str], None]) -> None:
        self._optuna, self._job = imported_optuna(), read_job(path, settings)
        self._path, self._settings, self._log = path, settings, log
        self.ranges, self.goal = read_ranges(path, settings), Goal.parse(self._job.goal)
        self.folder, self.best_job = (
            self._job.folder / "search",
            path.with_stem(f"{path.stem}-best"),
        )
        if not self._job.evaluate:
            raise UsageError(f"{path} needs an [Evaluate] section, by which trials are compared")
        if self.best_job.exists() and not self.best_job.read_bytes().startswith(_HEADING.encode()):
            raise UsageError(f"{self.best_job} is your own, and would be lost; rename it")
        self._study = self._opened()

    def run(self, count: int, placement: Placement | None) -> None:
        """Until so many trials have ended, those of earlier runs included."""
        tasks = self._tasks(count - len(self.ended))
        with ExitStack() as cleanup:
            endings: Iterator[Ending] = map(Trials().run, tasks)
            if placement and count > len(self.ended):
                on_gpu = self._job.backend == "cuda"
                workers = started(placement, Trials, self._job.threads, on_gpu, self._log)
                endings = cleanup.enter_context(workers).map("run", tasks, ahead=1)
            for ending in endings:
                self._record(ending)
        self._write()

    @property
    def ended(self) -> list[Any]:
        states = self._optuna.trial.TrialState
        return list(self._study.get_trials(states=[states.COMPLETE, states.PRUNED]))

    @property
    def best(self) -> Any:
        values = {x.number: x.value for x in self.ended if x.user_attrs["state"] == "complete"}
        number = self.goal.best(values)
        return None if number is None else self._study.trials[number]

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "trial": x.number,
                "state": x.user_attrs["state"],
                self.goal.name: x.user_attrs["value"],
                **x.params,
            }
            for x in self.ended
        ]

    def _opened(self) -> Any:
        optuna = self._optuna
        self.folder.mkdir(parents=True, exist_ok=True)
        storage = optuna.storages.RDBStorage(
            f"sqlite:///{quote(str(self.folder.absolute() / 'study.db'))}"
        )
        direction = "maximize" if self.goal.is_maximised else "minimize"
        study = optuna.create_study(
            storage=storage, study_name="job", direction=direction, load_if_exists=True
        )
        # A sampler that began again from the same seed would draw the same settings again.
        study.sampler = optuna.samplers.TPESampler(
            seed=(self._job.seed + len(study.trials)) % 2**32
        )
        record = {"version": _VERSION, "job": written_with(self._path, self._settings)}
        if study.user_attrs.get("glowpy", record) != record and study.get_trials(
            states=[optuna.trial.TrialState.COMPLETE]
        ):
            raise UsageError(
                f"{self.folder} holds another search; remove it, or set another output"
            )
        if study.user_attrs.get("glowpy", record) != record:
            storage.engine.dispose()
            shutil.rmtree(self.folder)
            return self._opened()
        study.set_user_attr("glowpy", record)
        for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
            study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
            study.enqueue_trial(trial.params, {"folder": _folder_of(trial)})
        return study

    def _tasks(self, count: int) -> Iterator[Task]:
        self._running: dict[int, Any] = {}
        for _ in range(count):
            trial = self._study.ask(self.ranges)
            self._running[trial.number] = trial
            output = (self.folder / "trials" / _folder_of(trial)).absolute()
            job = read_job(
                self._path.absolute(), {**self._settings, **trial.params, "output": output}
            )
            yield Task(trial.number, job, self.ended)

    def _record(self, ending: Ending) -> None:
        trial, states = self._running.pop(ending.number), self._optuna.trial.TrialState
        for number, value in enumerate(ending.curve, 1):
            trial.report(value, number)
        trial.set_user_attr("state", ending.state)
        trial.set_user_attr("value", None if ending.state == "diverged" else ending.value)
        is_complete = ending.state == "complete"
        self._study.tell(trial, *([ending.value] if is_complete else [None, states.PRUNED]))
        result = f"{self.goal.name} {ending.value:.4g}"
        settings = ", ".join(f"{key} = {shown(value)}" for key, value in trial.params.items())
        self._log(f"Trial {ending.number}, {ending.state}: {result}, with {settings}")
        # Only the best trial's model is kept, as each may be large.
        for other in self.ended:
            if not self.best or other.number != self.best.number:
                for name in "model.onnx", "model.onnx.data", "weights.safetensors":
                    (self.folder / "trials" / _folder_of(other) / name).unlink(missing_ok=True)

    def _write(self) -> None:
        rows, best = self.rows, self.best
        table = [
            list(rows[0]),
            *([("" if x is None else str(x)) for x in row.values()] for row in rows),
        ]
        write_file(
            self.folder / "trials.csv", csv_bytes([list(map(as_text, row)) for row in table])
        )
        if not best:
            raise UsageError(
                f"every trial diverged; see {self.folder / 'trials.csv'}, and lower learning_rate"
            )
        points = [(x["trial"], x[self.goal.name]) for x in rows if x["state"] != "diverged"]
        whole = [(x["trial"], x[self.goal.name]) for x in rows if x["state"] == "complete"]
        choose = max if self.goal.is_maximised else min
        so_far = [(at, choose(y for _, y in whole[: n + 1])) for n, (at, _) in enumerate(whole)]
        curves = {self.goal.name: points, "best so far": so_far}
        draw(
            self.folder / "trials.svg",
            curves,
            "trial",
            max(1, rows[-1]["trial"]),
            first_is_dots=True,
        )
        shutil.copytree(
            self.folder / "trials" / _folder_of(best), self.folder / "best", dirs_exist_ok=True
        )
        output = f"{self._job.output or f'{self._path.stem}-output'}/search/best"
        sections = written_with(self._path, {**self._settings, **best.params, "output": output})
        write_file(self.best_job, (_HEADING + _ini_text(sections)).encode())


def shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)


def _folder_of(trial: Any) -> str:
    """A trial that a kill cut short goes on in its old folder, under a new number."""
    return str(trial.user_attrs.get("folder", trial.number))


def _ini_text(sections: Mapping[str, Mapping[str, str]]) -> str:
    lines = []
    for name in SECTION_NAMES:
        if name.lower() in sections and name != "Search":
            lines += ["", f"[{name}]"]
            for key, text in sections[name.lower()].items():
                mark = "'" if '"' in text else '"' if set(text) & set("#;'") else ""
                lines.append(f"{key} = {mark}{text}{mark}".replace("\n", "\n    "))
    return "\n".join(lines) + "\n"
