"""A run's results by step, as a CSV file and as a curve."""

import csv
import io
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from glowpy.errors import UsageError
from glowpy.jobs.plots import draw

_POINTS = 300


class History:
    def __init__(self, path: Path, last_step: int, watched: str = "loss") -> None:
        """It keeps the file's rows up to `last_step`, as the later ones will be made again."""
        self._path, self._names, self._watched = path, list[str](), watched
        self.losses: dict[int, float] = {}
        self.watched: dict[int, float] = self.losses if watched == "loss" else {}
        self.latest: dict[str, float] = {}
        if last_step <= 0 or not path.exists():
            path.unlink(missing_ok=True)
            return
        with path.open("r+b") as file:
            end = 0
            for line in file:
                if not line.endswith(b"\n") or not self._take(line.decode(), last_step):
                    break
                end += len(line)
            file.truncate(end)

    def add(self, step: int, results: Mapping[str, float]) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        if not self._names:
            self._names = list(results)
            writer.writerow(["step", *self._names])
        writer.writerow([step, *(results.get(name, math.nan) for name in self._names)])
        with self._path.open("a", encoding="utf-8") as file:
            file.write(text.getvalue())
        self._note(step, results)

    def smoothed(self, count: int) -> list[tuple[float, float]]:
        """At most `count` pairs of a step and a loss, each a mean over neighbouring steps."""
        pairs = np.array([pair for pair in self.losses.items() if math.isfinite(pair[1])])
        runs = np.array_split(pairs, min(count, len(pairs))) if len(pairs) else []
        return [(float(run[:, 0].mean()), float(run[:, 1].mean())) for run in runs]

    def _take(self, line: str, last_step: int) -> bool:
        (cells,) = csv.reader([line])
        if not self._names:
            self._names = cells[1:]
            return True
        try:
            step, results = (
                int(cells[0]),
                dict(zip(self._names, map(float, cells[1:]), strict=True)),
            )
        except (ValueError, IndexError):
            raise UsageError(f"{self._path} has the damaged row {line!r}; remove it") from None
        if step <= last_step:
            self._note(step, results)
        return step <= last_step

    def _note(self, step: int, results: Mapping[str, float]) -> None:
        self.latest = dict(results)
        self.losses[step] = results.get("loss", math.nan)
        if self._watched in results:
            self.watched[step] = results[self._watched]


def draw_losses(path: Path, training: History, evaluation: History) -> None:
    curves = {
        "training loss": training.smoothed(_POINTS),
        "evaluation loss": evaluation.smoothed(_POINTS),
    }
    draw(path, curves, "step", max(training.losses, default=1))


def results_at(path: Path, step: int) -> dict[str, float]:
    if not path.exists():
        return {}
    with path.open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row.pop("step") == str(step)]
    return {name: float(text) for row in rows for name, text in row.items()}
