"""`glowpy tune`."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from glowpy.cli.commands.train import log
from glowpy.cli.output import Report, table
from glowpy.jobs.tuning import Tuning, shown
from glowpy.jobs.workers import Placement
from glowpy.support.text import counted, visible


def tune(
    path: Path, settings: Mapping[str, str], count: int, placement: Placement | None
) -> Report:
    tuning = Tuning(path, settings, log)
    tuning.run(count, placement)
    rows, best, model = tuning.rows, tuning.best, tuning.folder / "best" / "model.onnx"
    report = Report([f"Ran {counted(len(rows), 'trial')}."])
    cells = [list(rows[0]), *(map(shown, row.values()) for row in rows)]
    report.add("Trials", table([list(map(visible, row)) for row in cells]), trials=rows)
    line = f"trial {best.number}, with {visible(tuning.goal.name)} {best.value:.4g}"
    report.add(
        "Best", [line], best={"trial": best.number, "value": best.value, "settings": best.params}
    )
    files = {"job": tuning.best_job, "model": model}
    files |= {"table": tuning.folder / "trials.csv", "plot": tuning.folder / "trials.svg"}
    report.add("Written to", map(str, files.values()), **{key: str(x) for key, x in files.items()})
    report.add("Next", [shlex.join(["glowpy", "predict", str(tuning.best_job), "-o", "out.csv"])])
    return report
