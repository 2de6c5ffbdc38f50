"""Prove the CUDA backend on a real GPU, from a bare checkout and with no network.

python -m tools.gpu_check -o results                  # every stage
python -m tools.gpu_check -o results networks sweep   # some of them
python -m tools.gpu_check -o results --emulate        # small, on the host, to try the tool itself

Each stage is a process, which writes a line of JSON to results/STAGE.jsonl for each thing that it
has tried. docs/cuda-testing.md describes them.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STAGES = "kernels", "sanitizers", "cases", "networks", "sweep"


def describe_checkout(folder: Path) -> None:
    """Write what an installation would, so that glowpy finds its backends and loaders."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (record := folder / f"glowpy-{project['version']}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: glowpy\nVersion: {project['version']}\n")
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {place}" for name, place in points.items())]
    (record / "entry_points.txt").write_text("\n".join(lines))


def stage_passes(stage: str, options: argparse.Namespace, folder: Path) -> bool:
    command = [sys.executable, "-m", "tools.gpu_check.stage", stage, str(options.output.resolve())]
    command += [str(options.seconds), *["--emulate"] * options.emulate]
    search_path = filter(None, [str(ROOT), str(folder), os.environ.get("PYTHONPATH")])
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(search_path),
        "GLOWPY_CACHE": os.environ.get("GLOWPY_CACHE", str(folder / "cache")),
        "PYTHONUNBUFFERED": "1",
        "GLOWPY_TEST_GPU": "" if options.emulate else "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "OMP_NUM_THREADS": "1",  # The stages' own processes take the cores.
    }
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True) as process:
        try:
            return process.wait(options.seconds) == 0
        except subprocess.TimeoutExpired:
            print(f"{stage}: not finished in {options.seconds} s")
            return False
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m tools.gpu_check",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("-o", "--output", type=Path, default=Path("build/gpu_check"))
    parser.add_argument("--emulate", action="store_true", help="use no GPU, and small cases")
    parser.add_argument("--seconds", type=int, default=540, help="the most for one stage")
    options = parser.parse_args(arguments)
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {unknown.pop()!r}")

    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        describe_checkout(folder := Path(name))
        if not stage_passes("device", options, folder):
            return 1
        failed = []
        for stage in options.stages or STAGES:
            started = time.monotonic()
            failed += [] if stage_passes(stage, options, folder) else [stage]
            print(f"{stage}: {time.monotonic() - started:.0f} s", flush=True)
    print(f"FAILED: {', '.join(failed)}." if failed else "Passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
