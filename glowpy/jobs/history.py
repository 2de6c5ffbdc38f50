"""A run's results by step, as a CSV file and as a curve."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from glowpy.errors import UsageError
from glowpy.support.files import write_file

_POINTS = 300
_LEFT, _TOP, _WIDTH, _HEIGHT = 70, 40, 600, 300


class History:
    def __init__(self, path: Path, last_step: int) -> None:
        """It keeps the file's rows up to `last_step`, as the later ones will be made again."""
        self._path, self._names = path, list[str]()
        self.losses: dict[int, float] = {}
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


def draw_losses(path: Path, training: History, evaluation: History) -> None:
    curves = {
        ("training", "#2166ac"): training.smoothed(_POINTS),
        ("evaluation", "#d6600a"): evaluation.smoothed(_POINTS),
    }
    losses = [loss for curve in curves.values() for _, loss in curve]
    last = max(training.losses, default=1)
    low, high = min([0.0, *losses]), max([1e-30, *losses])

    def at(step: float, loss: float) -> tuple[float, float]:
        y = _TOP + _HEIGHT * (high - loss) / (high - low)
        return round(_LEFT + _WIDTH * step / last, 1), round(y, 1)

    parts = []
    for share in np.linspace(0, 1, 5):
        step, loss = round(share * last), low + share * (high - low)
        x, y = at(step, loss)
        parts += [
            f'<path d="M{_LEFT},{y}h{_WIDTH}" stroke="#ddd"/>',
            f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{loss:.3g}</text>',
            f'<text x="{x}" y="{_TOP + _HEIGHT + 20}" text-anchor="middle">{step}</text>',
        ]
    for index, ((name, colour), curve) in enumerate(curves.items()):
        if curve:
            parts += [
                _line([at(*point) for point in curve], colour),
                f'<text x="{_LEFT + 120 * index}" y="24" fill="{colour}">{name} loss</text>',
            ]
    page = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 390" font-family="sans-serif"',
        ' font-size="13"><rect width="700" height="390" fill="white"/>',
        *parts,
        f'<text x="{_LEFT + _WIDTH // 2}" y="382" text-anchor="middle">step</text></svg>\n',
    ]
    write_file(path, "\n".join(page).encode())


def _line(points: Sequence[tuple[float, float]], colour: str) -> str:
    """The first point is doubled, so that a lone one shows as a dot."""
    text = " ".join(f"{x},{y}" for x, y in [points[0], *points])
    style = f'fill="none" stroke="{colour}" stroke-width="2" stroke-linecap="round"'
    return f'<polyline points="{text}" {style}/>'
