"""`glowpy train`."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from glowpy.cli.output import Report, finite
from glowpy.jobs.history import History
from glowpy.jobs.job import read_job
from glowpy.jobs.training import Training
from glowpy.jobs.workers import Placement
from glowpy.support.progress import Ticker, show_activity
from glowpy.support.text import counted, visible

_BARS = "▁▂▃▄▅▆▇█"


def train(
    path: Path, settings: Mapping[str, str], resume: bool, placement: Placement | None
) -> Report:
    job = read_job(path, settings)
    show_activity("Preparing")
    training = Training(job, placement, log, Ticker())
    training.run(resume)

    report = Report([f"Trained for {counted(len(training.history.losses), 'step')}."])
    report.fields.update(steps=max(training.history.losses, default=0))
    loss = training.history.latest.get("loss")
    report.add("Loss", _curve(training.history), loss=loss)
    results = training.evaluation
    lines = [f"{visible(name)} {value:.4g}" for name, value in results.items()]
    report.add("Evaluation", lines, evaluation={name: finite(x) for name, x in results.items()})
    report.add("Written to", [str(job.folder)], folder=str(job.folder), model=str(job.model))
    report.add("Next", [shlex.join(["glowpy", "compile", str(job.model), "-o", "bundle"])])
    return report


def log(line: str) -> None:
    show_activity("")
    click.echo(visible(line), err=True)


def _curve(history: History) -> list[str]:
    losses = [loss for _, loss in history.smoothed(40)]
    if not losses:
        return []
    low, span = min(losses), max(losses) - min(losses) or 1
    bars = "".join(_BARS[round((loss - low) / span * (len(_BARS) - 1))] for loss in losses)
    can_draw = "utf" in (sys.stdout.encoding or "").lower()
    steps = len(history.losses) // len(losses)
    last = f", as means of about {steps:,} steps; the last step's is {history.latest['loss']:.4g}"
    last *= len(history.losses) > len(losses)
    return [f"{losses[0]:.4g} {bars if can_draw else 'to'} {losses[-1]:.4g}{last}"]
