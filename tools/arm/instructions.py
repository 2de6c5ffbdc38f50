"""Count the instructions of int8 TFLite models on emulated Cortex-M cores.

python -m tools.arm.instructions MODEL.tflite...

Each result is compared with TFLite Micro's, over several calls. These are counts and not times:
flash waits, and instructions that take several cycles, are not in them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.targets.machines import MACHINES
from tests.tflite import oracles
from tools.markdown import markdown_table

_CALLS = 4
# CMSIS-NN at 99f736a, on MLPerf Tiny's models: multiply-adds, and the instructions for each of
# those on a Cortex-M4 and a Cortex-M55.
_CMSIS = {
    "ad01_int8": (264_192, 2.19, 0.23),
    "kws_ref_model": (2_656_768, 2.95, 0.65),
    "pretrainedResnet_quant": (12_501_632, 2.39, 0.36),
    "vww_96_int8": (7_489_664, 3.30, 0.82),
}


@dataclass(frozen=True)
class Core:
    machine: str
    triple: str
    instructions_per_tick: float
    """Under -icount, an instruction takes a nanosecond, and the board's clock is fixed."""
    column: int
    """In `_CMSIS`."""


CORES = {
    "M4": Core("cortex-m4", "thumbv7em-none-eabihf", 40, 1),
    "M4 without FPU": Core("cortex-m4", "thumbv7em-none-eabi", 40, 1),
    "M55": Core("cortex-m55", "thumbv8.1m.main-none-eabihf", 31.25, 2),
}


def measure(path: Path, core: Core, folder: Path) -> dict[str, object]:
    machine = MACHINES[core.machine]
    flags = f"--name model --threads 1 --embed-weights --share-arena --target {core.triple}"
    command = [sys.executable, "-m", "glowpy", "compile", path, "-o", folder, *flags.split()]
    subprocess.run([*command, "--cpu", machine.cpu], check=True, stdout=subprocess.DEVNULL)
    manifest = json.loads((folder / "model.json").read_text())
    given, result = manifest["inputs"][0], manifest["outputs"][0]
    x, y = (np.empty(tensor["shape"], tensor["type"]) for tensor in (given, result))
    macros = {
        "INPUT": given["offset"],
        "OUTPUT": result["offset"],
        "INPUT_BYTES": x.nbytes,
        "OUTPUT_BYTES": y.nbytes,
        "HAS_STATE": len(manifest["state"]),
    }
    compiler = machine.compiler.replace("=hard", "=hard" if core.triple.endswith("hf") else "=soft")
    build = [
        *compiler.split(),
        "-Os",
        "-ffreestanding",
        "-nostdlib",
        "-I.",
        "-Wl,-e0,-znoexecstack",
    ]
    build += [*(f"-D{name}={value}" for name, value in macros.items()), "model.o"]
    subprocess.run([*build, Path(__file__).with_name("counter.c"), "-lgcc"], cwd=folder, check=True)

    rng, limits = np.random.default_rng(0), np.iinfo(x.dtype)
    calls = [[rng.integers(limits.min, limits.max, x.shape, x.dtype) >> n] for n in range(_CALLS)]
    (folder / "in").write_bytes(np.array(calls).tobytes())
    emulate = [*machine.emulator.split(), "a.out", "-icount", "shift=0"]
    subprocess.run(emulate, cwd=folder, check=True, input=b"", capture_output=True, timeout=120)
    answers = np.fromfile(folder / "out", [("ticks", "<u4"), ("y", y.dtype, y.shape)])
    wanted = [outputs[0] for outputs in oracles.micro(path.read_bytes(), calls)]

    count = round(int(answers["ticks"][0]) * core.instructions_per_tick)
    peer = _CMSIS.get(path.stem)
    sizes = subprocess.check_output(["arm-none-eabi-size", "model.o"], cwd=folder, text=True)
    return {
        "Instructions": f"{count:,}",
        "Of CMSIS-NN's": f"{count / peer[0] / peer[core.column]:.2f}" if peer else "",
        "RAM, bytes": f"{manifest['region_bytes']['mutable']:,}",
        "Flash, KB": f"{int(sizes.splitlines()[1].split()[0]) / 1000:.0f}",
        "Same bits": "yes" if np.array_equal(answers["y"], wanted) else "NO",
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--cores", nargs="+", choices=CORES, default=list(CORES))
    arguments, rows = parser.parse_args(), []
    for name in arguments.cores:
        for path in arguments.models:
            with tempfile.TemporaryDirectory() as folder:
                figures = measure(path, CORES[name], Path(folder))
            rows.append({"Core": name, "Model": path.stem, **figures})
    print(markdown_table(rows))
    return any(row["Same bits"] != "yes" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
