"""What compiling a model costs, measured in a process that does nothing else.

It imports glowpy alone, so that no other library's memory is counted.
"""

import json
import re
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from glowpy.backend import BuildOptions
from glowpy.compiler.compiler import Compiler
from glowpy.errors import GlowError
from glowpy.frontend import SizedModel
from glowpy.options import ModelOptions
from glowpy.plugins import find_loaders


@dataclass(frozen=True)
class CompileCost:
    process_seconds: float
    """From Python's start to its end."""
    phase_seconds: dict[str, float]
    """Processor time, which other work on the machine hardly disturbs."""
    peak_bytes: int
    idle_bytes: int
    """The peak once everything is imported."""
    kernels: int
    arena_bytes: int
    peak_live_bytes: int
    weights_bytes: int


def compile_apart(
    model: Path, folder: Path, sizes: dict[str, Any] | None = None, **options: Any
) -> CompileCost:
    """Write the bundle `net`. The keywords are those of `ModelOptions` and `BuildOptions`."""
    request = json.dumps([str(model), str(folder), sizes or {}, options])
    command, root = [sys.executable, "-m", __spec__.name, request], Path(__file__).parent.parent
    start = time.perf_counter()
    process = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise GlowError(process.stderr.strip().rpartition("\n")[2] or "the compiler was killed")
    whole = {"process_seconds": time.perf_counter() - start}
    return CompileCost(**json.loads(process.stdout) | whole)


def _compile(path: str, folder: str, sizes: dict[str, Any], options: dict[str, Any]) -> CompileCost:
    find_loaders()
    compiler = Compiler("cpu", BuildOptions("net", **options))
    idle, moments = _peak_resident_bytes(), [("", time.process_time())]

    def finished(phase: str, *_: object) -> None:
        moments.append((phase, time.process_time()))

    model = SizedModel.open(path, ModelOptions(**sizes))
    finished("read")
    function = model.settled().function
    finished("convert")
    program = compiler.plan(function, finished)
    finished("schedule and allocate")
    compiled = compiler.build(program, model.bounds)
    finished("generate code")
    compiled.save(folder)
    finished("write")
    signature = compiled.build.signature
    return CompileCost(
        process_seconds=0,
        phase_seconds={phase: end - start for (_, start), (phase, end) in pairwise(moments)},
        peak_bytes=_peak_resident_bytes(),
        idle_bytes=idle,
        kernels=len(program.steps),
        arena_bytes=signature.arena_bytes,
        peak_live_bytes=program.peak_live_bytes,
        weights_bytes=signature.constant_bytes,
    )


def _peak_resident_bytes() -> int:
    # getrusage would count the parent's memory from before the exec.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


if __name__ == "__main__":
    print(json.dumps(asdict(_compile(*json.loads(sys.argv[1])))))
