"""A bundle and ONNX Runtime, each as a C program that is measured in a fresh process."""

import json
import os
import subprocess
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from glowpy.support.c_text import string_literal
from tools import peers
from tools.zoo.inputs import Tensors

_SOURCES = Path(__file__).parent / "programs"


class ProgramError(Exception):
    """A C program could not be built, or failed."""


@dataclass(frozen=True)
class Trial:
    first_result_seconds: float
    """From just before the process was started."""
    latency_seconds: float
    peak_bytes: int
    error: float


@dataclass(frozen=True)
class Job:
    """One model's run, whose tensors the programs find as files in `folder`."""

    folder: Path
    inputs: Tensors
    expected: Tensors

    def write_inputs(self) -> None:
        for position, array in enumerate(self.inputs.values()):
            array.tofile(self.folder / f"input{position}")

    def build_for_bundle(self, bundle: Path) -> Path:
        sources = [bundle / "glowpy_threads.c", bundle / "net.o"]
        weights = string_literal(str(bundle / "net.weights.bin"))
        return self._build("bundle", f"-I{bundle}", f"-DWEIGHTS_PATH={weights}", *sources)

    def build_for_onnxruntime(self, model: Path, state: Mapping[str, str], headers: Path) -> Path:
        """Against the library in the Python package, which any older release's headers suit."""
        package = Path(peers.onnxruntime.__file__).parent
        library = self.folder / "libonnxruntime.so.1"
        library.symlink_to(next(package.glob("capi/libonnxruntime.so*")))
        (self.folder / "interface.h").write_text(self._interface(model, state))
        paths = [f"-I{headers}", f"-I{self.folder}", f"-Wl,-rpath,{self.folder}"]
        return self._build("onnxruntime", *paths, library)

    def trial(self, program: Path, threads: int, seconds: float) -> Trial:
        start = time.clock_gettime(time.CLOCK_MONOTONIC)
        figures = json.loads(self._execute(program, str(threads), str(seconds)))
        outputs = {
            name: np.fromfile(self.folder / f"output{position}", array.dtype)
            for position, (name, array) in enumerate(self.expected.items())
        }
        error = peers.relative_error(outputs, {k: v.ravel() for k, v in self.expected.items()})
        first_result = figures["first_result_at"] - start
        return Trial(first_result, figures["latency"], figures["peak_bytes"], error)

    def _interface(self, model: Path, state: Mapping[str, str]) -> str:
        sources = {name: list(self.expected).index(output) for output, name in state.items()}
        shapes = {name: x.shape for name, x in self.inputs.items()}
        tables: dict[str, list[tuple[object, ...]]] = {
            "input INPUTS": [
                (
                    *(string_literal(name), np_dtype_to_tensor_dtype(x.dtype), x.nbytes),
                    *(x.ndim, _braced(x.shape or [0]), sources.get(name, -1)),
                )
                for name, x in self.inputs.items()
            ],
            "output OUTPUTS": [(string_literal(k), y.nbytes) for k, y in self.expected.items()],
            "dimension DIMENSIONS": [
                *((string_literal(k), n) for k, n in peers.named_dimensions(model, shapes).items()),
                (0, 0),
            ],
        }
        lines = [f"static const {k}[] = {_braced(map(_braced, v))};" for k, v in tables.items()]
        return "\n".join([f"#define MODEL_PATH {string_literal(str(model))}", *lines, ""])

    def _build(self, name: str, *arguments: str | Path) -> Path:
        program, compiler = self.folder / name, os.environ.get("CC", "cc")
        self._execute(
            compiler, "-O2", "-pthread", _SOURCES / f"{name}.c", *arguments, "-o", program
        )
        return program

    def _execute(self, *command: str | Path) -> str:
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise ProgramError(f"{command[0]} ended with {done.returncode}: {done.stderr[-1000:]}")
        return done.stdout


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"
