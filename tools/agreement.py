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
from pathlib import Path

import numpy as np
import onnx

import glowpy
from glowpy.options import Size
from tests.cuda.emulating import emulated_backend
from tools import peers, zoo
from tools.zoo import cache
from tools.zoo.inputs import Shapes, Tensors

Pairs = Iterator[tuple[Tensors, Tensors]]
"""For each run, our outputs and ONNX Runtime's."""


@dataclass(frozen=True)
class Case:
    """One compilation of a model, and the runs to compare."""

    model: zoo.Model
    shapes: Mapping[str, Sequence[Size]]
    compare: Callable[[zoo.Model, peers.Runner, peers.Runner], Pairs]
    edit: Callable[[zoo.Model], Path] = zoo.Model.path
    """The file to compile."""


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


def _decoding(model: zoo.Model, ours: peers.Runner, theirs: peers.Runner) -> Pairs:
    """From an empty cache. Each engine carries its own, and keeps the first step's of the audio."""
    feeds = [model.inputs(), model.inputs()]
    for step in range(4):
        results = ours(feeds[0]), theirs(feeds[1])
        yield results
        token = results[1]["logits"][:, -1:].argmax(-1)
        for inputs, outputs in zip(feeds, results, strict=True):
            kept = (
                name
                for name in outputs
                if ".decoder." in name or (step == 0 and ".encoder." in name)
            )
            inputs |= {name.replace("present", "past_key_values"): outputs[name] for name in kept}
            inputs |= {"input_ids": token, "use_cache_branch": np.array([True])}


def _before_steps(graph: onnx.GraphProto) -> list[str]:
    """The tensors in which a last bit can tip a code, or the angle of a spectrum near zero."""
    made = {name for node in graph.node for name in node.output}
    rounded = {node.input[0] for node in graph.node if node.op_type.startswith("DynamicQuantize")}
    spectra = {node.output[0] for node in graph.node if node.op_type == "STFT"}
    return sorted(made & rounded | spectra)


def _in_pieces(model: zoo.Model, is_cut: bool = True) -> Path:
    """The model with those tensors as further outputs. If it is cut, their readers get inputs."""

    def write(folder: Path) -> None:
        proto = onnx.load(model.path())
        graph, names = proto.graph, _before_steps(proto.graph)
        graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
        for node in graph.node if is_cut else ():
            node.input[:] = [f"given {name}" if name in names else name for name in node.input]
        for name in names if is_cut else ():
            graph.input.append(onnx.helper.make_tensor_value_info(f"given {name}", 1, None))
        onnx.save(proto, folder / "model.onnx")

    return cache.entry(f"{model.name}+{'cut' if is_cut else 'exposed'}", write) / "model.onnx"


def _piece_by_piece(model: zoo.Model, ours: peers.Runner, theirs: peers.Runner) -> Pairs:
    """Every piece starts from ONNX Runtime's values, so that one tipped code spreads no further."""
    inputs = model.inputs()
    seen = peers.onnxruntime_runner(_in_pieces(model, is_cut=False))(inputs)
    inputs |= {f"given {name}": x for name, x in list(seen.items())[1:]}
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
_KOKORO, _WHISPER = zoo.MODELS["kokoro-int8"], zoo.MODELS["whisper-decoder"]
_WHISPER_RANGES = {
    name: (1, 6, (0, 1500 if ".encoder." in name else 447), 64) if "past" in name else shape
    for name, shape in _WHISPER.shapes.items()
} | {"input_ids": (1, (1, 8))}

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
    "kokoro-int8": Case(_KOKORO, _KOKORO.shapes, _piece_by_piece, _in_pieces),
    "whisper-decoder": Case(_WHISPER, _WHISPER_RANGES, _decoding),
    "silero-vad-8khz": Case(_SILERO, _NARROWBAND, _narrowband),
}


def check(case: Case, backend: str) -> tuple[float, float]:
    """The seconds that compiling takes, and the worst error as a share of the largest output."""
    model = case.model
    path, started = case.edit(model), time.perf_counter()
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
