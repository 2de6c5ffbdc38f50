"""Running a job from Python."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from glowpy.jobs.job import read_job
from glowpy.jobs.training import Training
from glowpy.support.progress import Ticker, show_activity


@dataclass(frozen=True)
class Outcome:
    """What training ended with: the ONNX file, the step of its weights, and their evaluation."""

    model: Path
    step: int
    evaluation: Mapping[str, float]


def run(
    path: str | os.PathLike[str], settings: Mapping[str, object] | None = None, resume: bool = False
) -> Outcome:
    """Train as `glowpy train` does. `settings` are those of `--set`, and lines go to `logging`."""
    job = read_job(Path(path), settings)
    try:
        training = Training(job, None, logging.getLogger("glowpy").info, Ticker())
        training.run(resume)
    finally:
        show_activity("")
    return Outcome(job.model, training.kept_step, training.evaluation)
