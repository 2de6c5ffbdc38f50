"""Check the zoo's models against ONNX Runtime, at fixed sizes and over ranges of sizes.

python -m tools.agreement                     # every case, on the CPU backend
python -m tools.agreement --backend interpreter piper silero-vad-stream
python -m tools.agreement --backend cuda --emulate resnet18     # with no GPU
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import glowpy
from glowpy.options import Size
from tests.cuda.emulating import emulated_backend
from tools import peers, zoo
from tools.zoo.inputs import Shapes, Tensors

Pairs = Iterator[tuple[Tensors, Tensors]]
"""For each run, our outputs and ONNX Runtime's."""


@dataclass(frozen=True)
class Case:
    """One compilation of a model, and the runs to compare."""

    model: zoo.Model
    shapes: Mapping[str, Sequence[Size]]
    compare: Callable[[zoo.Model, peers.Runner, peers.Runner], Pairs]


def _at_sizes(
    sizes: Sequence[Shapes], model: zoo.Model, ours: peers.Runner, theirs: peers.Runner
) -> Pairs:
    for seed, shapes in enumerate(sizes):
        inputs = replace(model, shapes=shapes).inputs(seed)
        yield ours(inputs), theirs(inputs)


def _streams(model: zoo.Model, ours: peers.Runner, theirs: peers.Runner) -> Pairs:
    yield _stream(model, ours), _stream(model, theirs)


def _stream(model: zoo.Model, run: peers.Runner) -> Tensors:
    """The outputs for many chunks. An engine carries its own state, so any drift adds up."""
    results = [run(model.inputs(0))]
    for seed in range(1, 50):
        results.append(run(model.inputs(seed) | {"state": results[-1]["stateN"]}))
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


def _narrowband(model: zoo.Model, ours: peers.Runner, theirs: peers.Runner) -> Pairs:
    inputs = replace(model, shapes=_NARROWBAND).inputs() | {"sr": np.array(8000, np.int64)}
    yield ours(inputs), theirs(inputs)


def _ranged(name: str, ranges: Sequence[Size], *samples: tuple[int, ...]) -> Case:
    """`ranges` and `samples` are for each input of that rank."""
    model = zoo.MODELS[name]
    varying = [input for input, shape in model.shapes.items() if len(shape) == len(ranges)]
    sizes = [{**model.shapes, **dict.fromkeys(varying, sample)} for sample in samples]
    return Case(
        model, {**model.shapes, **dict.fromkeys(varying, ranges)}, partial(_at_sizes, sizes)
    )


_SILERO = zoo.MODELS["silero-vad"]
_NARROWBAND = {**_SILERO.shapes, "input": (1, 288)}

CASES = {
    **{name: Case(m, m.shapes, partial(_at_sizes, [m.shapes])) for name, m in zoo.MODELS.items()},
    "minilm-bounded": _ranged(
        "minilm", ((1, 8), (1, 512)), (1, 1), (1, 128), (3, 37), (8, 3), (2, 129), (8, 512)
    ),
    "ocr-detector-bounded": _ranged(
        "ocr-detector",
        (1, 3, (32, 960), (32, 960)),
        *((1, 3, *size) for size in [(32, 32), (96, 416), (640, 640), (960, 224)]),
    ),
    "piper-bounded": _ranged("piper", (1, (1, 128)), (1, 3), (1, 21), (1, 101)),
    "silero-vad-stream": Case(_SILERO, _SILERO.shapes, _streams),
    "silero-vad-8khz": Case(_SILERO, _NARROWBAND, _narrowband),
}


def check(case: Case, backend: str) -> tuple[float, float]:
    """The seconds that compiling takes, and the worst error as a share of the largest output."""
    model = case.model
    path, started = model.path(), time.perf_counter()
    compiled = glowpy.compile(path, backend=backend, threads=1, shapes=case.shapes, dims=model.dims)
    seconds = time.perf_counter() - started
    pairs = case.compare(model, compiled.run, peers.onnxruntime_runner(path))
    return seconds, max(peers.relative_error(*pair) for pair in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description="Check real models against ONNX Runtime.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--emulate", action="store_true", help="run CUDA kernels on the host")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"no case is named {unknown[0]!r}")

    failures = 0
    print(f"{'case':24}{'compile':>9}{'error':>10}{'allowed':>10}")
    for name in options.cases or CASES:
        tolerance = CASES[name].model.tolerance
        try:
            with emulated_backend(optimize=True) if options.emulate else nullcontext():
                seconds, error = check(CASES[name], options.backend)
        except glowpy.GlowError as problem:
            error, report = np.inf, f"  {problem}"
        else:
            report = f"{seconds:7.1f} s{error:10.1e}{tolerance:10.0e}"
        failures += error > tolerance
        print(f"{name:24}{report}{'  FAILED' if error > tolerance else ''}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
