"""Training and predicting from a job file, on this machine or on Ray."""

from glowpy.jobs.datasets import TextLines
from glowpy.jobs.running import Outcome, run
from glowpy.jobs.training import Progress

__all__ = ["Outcome", "Progress", "TextLines", "run"]
