"""Time TensorFlow Lite files beside LiteRT with XNNPACK, on one thread.

python -m tools.tflite_speed MODEL.tflite...

Each is called from Python, with its input handed over and its output read. A file that LiteRT
refuses is left out.
"""

import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import glowpy
from tools.benchmark import speed_over, take_turn
from tools.markdown import markdown_table
from tools.zoo.inputs import Tensors

_ROUNDS, _TURN_SECONDS = 7, 0.05
# Some files end LiteRT's process.
_TRIAL = """import sys; from ai_edge_litert.interpreter import Interpreter
model = Interpreter(sys.argv[1]); model.allocate_tensors(); model.invoke()"""


def compare(path: Path) -> tuple[float, dict[str, str]]:
    peer = Interpreter(str(path), num_threads=1)
    peer.allocate_tensors()
    given, results, rng = (
        peer.get_input_details(),
        peer.get_output_details(),
        np.random.default_rng(0),
    )
    inputs = {
        x["name"]: (
            rng.uniform(0, 1, x["shape"]) * (1 if x["dtype"] == np.float32 else 100)
        ).astype(x["dtype"])
        for x in given
    }
    ours = glowpy.compile(path, threads=1, shapes={name: x.shape for name, x in inputs.items()})

    def theirs(inputs: Tensors) -> Tensors:
        for x in given:
            peer.set_tensor(x["index"], inputs[x["name"]])
        peer.invoke()
        return {y["name"]: peer.get_tensor(y["index"]) for y in results}

    found, wanted = ours.run(inputs), theirs(inputs)
    gap = max(abs(found[name].astype(float) - y).max(initial=0) for name, y in wanted.items())
    turns = [
        [take_turn(run, inputs, _TURN_SECONDS) for run in (ours.run, theirs)]
        for _ in range(_ROUNDS)
    ]
    own, other = map(list, zip(*turns, strict=True))
    ratio = speed_over(other, own)
    return ratio, {
        "Model": path.stem,
        "glowpy, µs": f"{1e6 * median(own):.1f}",
        "LiteRT, µs": f"{1e6 * median(other):.1f}",
        "Speed": f"{ratio:.2f}",
        "Largest difference": f"{gap:.2g}",
    }


def main() -> None:
    paths = [
        Path(name)
        for name in sys.argv[1:]
        if not subprocess.run([sys.executable, "-c", _TRIAL, name], capture_output=True).returncode
    ]
    ratios, rows = zip(*map(compare, paths), strict=True)
    print(markdown_table(list(rows)), f"\nGeometric mean: {geometric_mean(ratios):.2f}", sep="\n")


if __name__ == "__main__":
    main()
