"""glowpy in the place of ONNX Runtime and of Inductor, in programs that were written for those.

python -m tools.drop_in start       # a new process's time to its first result, from the cache
python -m tools.drop_in packages    # RapidOCR's and Silero VAD's own packages
python -m tools.drop_in torch       # torch.compile, beside Inductor with its weights frozen
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tools import zoo
from tools.markdown import markdown_table
from tools.zoo.packages import Environment
from tools.zoo.sources import TRANSFORMERS

_HERE = Path(__file__).parent
_FIRST_RESULT = """import sys, numpy, {} as ort
session = ort.InferenceSession(sys.argv[1])
def example(x):
    shape = [n if isinstance(n, int) else 128 if axis else 1 for axis, n in enumerate(x.shape)]
    return numpy.ones(shape, "f4" if "float" in x.type else "i8")
session.run(None, {{x.name: example(x) for x in session.get_inputs()}})"""
_PACKAGES = Environment(
    "drop-in",
    (
        *("rapidocr-onnxruntime==1.4.4", "silero-vad==6.3", "opencv-python-headless"),
        *("pyclipper", "shapely", "six", "pyyaml", "tqdm"),
    ),
    with_dependencies=False,
)


def start() -> None:
    def seconds(package: str, path: Path) -> float:
        begun = time.perf_counter()
        subprocess.run([sys.executable, "-c", _FIRST_RESULT.format(package), path], check=True)
        return time.perf_counter() - begun

    rows = []
    for name in "resnet50", "minilm":
        path = zoo.MODELS[name].path()
        cold = seconds("glowpy.onnxruntime", path)
        turns = [
            (seconds("glowpy.onnxruntime", path), seconds("onnxruntime", path)) for _ in range(7)
        ]
        ours, theirs = map(median, zip(*turns, strict=True))
        figures = {"First process, s": cold, "From the cache": ours, "ONNX Runtime": theirs}
        figures["Time over its"] = median(a / b for a, b in turns)
        rows.append({"Model": name} | {key: f"{x:.2f}" for key, x in figures.items()})
    print(markdown_table(rows))


def within(environment: Environment, script: str) -> None:
    paths = os.pathsep.join(map(str, [environment.folder(), _HERE.parent.parent]))
    command = [sys.executable, _HERE / script, *sys.argv[2:]]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        del os.environ["GLOWPY_NO_CACHE"]
        os.environ |= {"GLOWPY_CACHE": cache, "ORT_DISABLE_TELEMETRY": "1"}
        match sys.argv[1:2]:
            case ["start"]:
                start()
            case ["packages"]:
                within(_PACKAGES, "in_packages.py")
            case ["torch"]:
                within(TRANSFORMERS, "under_torch.py")
            case _:
                sys.exit(__doc__)
