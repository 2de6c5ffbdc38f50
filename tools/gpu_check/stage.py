"""One stage's process: python -m tools.gpu_check.stage NAME FOLDER SECONDS [--emulate]"""

import json
import multiprocessing
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import numpy as np

import glowpy
from glowpy.backend import BuildOptions
from glowpy.backends.cuda import CudaBackend
from tests.cuda.emulating import emulated_backend


class Stage:
    """What a stage's `check` is given."""

    def __init__(self, name: str, folder: Path, seconds: float, is_emulated: bool) -> None:
        self.name, self.folder, self.is_emulated = name, folder, is_emulated
        self.cores = len(os.sched_getaffinity(0))
        self.started, self.seconds = time.monotonic(), seconds
        self.tally: Counter[bool] = Counter()
        self._file = (folder / f"{name}.jsonl").open("w", buffering=1)

    def record(self, subject: str, passed: bool, **facts: object) -> None:
        print(json.dumps({"subject": subject, "passed": passed, **facts}), file=self._file)
        self.tally[passed] += 1
        if not passed and self.tally[False] <= 10:
            print(f"{self.name}: FAILED {subject}: {str(facts)[-600:]}")

    def pool(self) -> ProcessPoolExecutor:
        """Its workers are forked at the first job, which must come before any use of CUDA here."""
        return ProcessPoolExecutor(self.cores, multiprocessing.get_context("fork"))

    @property
    def backend(self) -> CudaBackend:
        return CudaBackend(BuildOptions())


def check_device(stage: Stage) -> None:
    """Raises what stands in the way: no compiler, no driver or no device."""
    module = glowpy.Module()
    module.define({"y": -module.input("x", (1,))})
    (y,) = glowpy.compile(module, backend="cuda").run({"x": np.ones(1, np.float32)})["y"]
    device, compiler = stage.backend.driver().device(0), stage.backend.toolchain().identity
    facts = asdict(device.gpu) | {"driver": device.driver_version, "compiler": compiler}
    print(facts)
    stage.record("device", bool(y == -1), **facts)


def main(name: str, folder: str, seconds: str, *flags: str) -> int:
    stage = Stage(name, Path(folder), float(seconds), "--emulate" in flags)
    check = (
        check_device if name == "device" else import_module(f"tools.gpu_check.{name}_stage").check
    )
    try:
        with emulated_backend() if stage.is_emulated else nullcontext():
            check(stage)
    except glowpy.GlowError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 1
    print(f"{name}: {stage.tally[True]:,} passed, {stage.tally[False]:,} failed")
    return int(stage.tally[False] > 0 or not stage.tally[True])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
