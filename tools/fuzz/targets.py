"""What is fuzzed, and how an input's number becomes a trial."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from glowpy.plugins import find_backend, find_loaders
from tools.fuzz import documents, jobs, models, seeds
from tools.fuzz.sandbox import Outcome, outcomes


@dataclass(frozen=True)
class Target:
    name: str
    inputs: int
    """How many a whole run has."""
    read: Callable[[Random, Path], str | None]
    """Writes a mutated file into an empty folder, and has glowpy read it."""
    prepare: Callable[[], object]
    """Makes the seeds, once for all processes."""

    def attempt(self, number: int, folder: Path) -> str | None:
        return self.read(Random(f"{self.name} {number}"), folder)

    def run(self, numbers: Sequence[int]) -> Iterator[Outcome]:
        self.prepare()
        find_loaders(), find_backend("cpu"), find_backend("cuda")
        with tempfile.TemporaryDirectory() as root:
            yield from outcomes(partial(self._attempt_under, root), numbers)

    def _attempt_under(self, root: str, number: int) -> str | None:
        with tempfile.TemporaryDirectory(dir=root) as folder:
            return self.attempt(number, Path(folder))


TARGETS = {
    target.name: target
    for target in (
        Target("onnx-structure", 2000, models.onnx_structure, seeds.own_models),
        Target("onnx-operators", 5000, models.onnx_operators, seeds.operator_cases),
        Target("onnx-bytes", 4000, models.onnx_bytes, seeds.own_models),
        Target("onnx-text", 4000, models.onnx_text, seeds.written_models),
        Target("caffe2", 4000, models.caffe2, models.caffe2_cases),
        Target("tflite-fields", 3000, models.tflite_fields, models.tflite_files),
        Target("tflite-bytes", 2000, models.tflite_bytes, models.tflite_files),
        Target("profile", 1000, documents.profile, documents.saved_profile),
        Target("manifest", 2000, documents.manifest, documents.saved_bundle),
        Target("safetensors", 2000, documents.safetensors, documents.saved_tensors),
        Target("checkpoint", 500, jobs.checkpoint, jobs.saved_job),
        Target("job", 1000, jobs.job, jobs.saved_job),
    )
}
