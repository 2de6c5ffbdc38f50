"""A bundle's memory, start-up and latency from C: python -m tools.footprint [NAME...].

ONNX Runtime is measured through its C API, so no Python is counted against it. Its Python package
has the library but no headers: take those from a release of the same age or older, such as
conda-forge's onnxruntime-cpp. This needs Linux and a C compiler.
"""

import json
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

import click
import onnx

import glowpy
from tools import onnx_sizes, peers, zoo
from tools.benchmark import GLOWPY, PAUSE_SECONDS, take_turn
from tools.c_engines import Job, ProgramError, Trial
from tools.compile_cost import compile_apart
from tools.markdown import markdown_table
from tools.peers import ONNX_RUNTIME

FROM_PYTHON = "glowpy from Python"
THREADS = (1, 2)
TRIAL_SECONDS = 0.3

DEFAULT_MODELS = (*zoo.HEADLINE, "silero-vad")
STATES = {"silero-vad": {"stateN": "state"}}


@dataclass(frozen=True)
class Result:
    model: str
    compile_seconds: float
    compiler_peak_bytes: int
    arena_bytes: int
    peak_live_bytes: int
    unfused_peak_bytes: int
    weights_bytes: dict[str, int]
    """In the model, and in the bundle for each choice of --optimize."""
    peak_resident_bytes: dict[str, float]
    first_result_seconds: dict[str, float]
    latency_seconds: dict[int, dict[str, float]]
    """By the number of threads, and then by engine."""
    error: float


def measure(model: zoo.Model, folder: Path, headers: Path, rounds: int) -> Result:
    path, state, given = model.path(), STATES.get(model.name, {}), model.inputs()
    sizes = {"shapes": model.shapes, "dims": model.dims, "state": state}
    costs = {
        goal: compile_apart(path, folder / goal, sizes, threads=max(THREADS), optimize=goal)
        for goal in ("size", "speed")
    }
    proto = onnx.load(path)
    inputs = {x.name: given[x.name] for x in proto.graph.input if x.name in given}
    job = Job(folder, inputs, peers.onnxruntime_runner(path)(inputs))
    job.write_inputs()
    programs = {
        GLOWPY: job.build_for_bundle(folder / "speed"),
        ONNX_RUNTIME: job.build_for_onnxruntime(path, state, headers),
    }

    # The engines take turns, as a shared machine's speed drifts.
    trials: dict[int, dict[str, list[Trial]]] = {}
    latency: dict[int, dict[str, float]] = {}
    for threads in THREADS:
        run = glowpy.load_bundle(folder / "speed", threads=threads).run
        trials[threads], from_python = {engine: [] for engine in programs}, []
        for _ in range(rounds):
            for engine, program in programs.items():
                trials[threads][engine].append(job.trial(program, threads, TRIAL_SECONDS))
            from_python.append(take_turn(run, inputs))
            time.sleep(PAUSE_SECONDS)
        latency[threads] = _medians(trials[threads], lambda trial: trial.latency_seconds)
        latency[threads][FROM_PYTHON] = median(from_python)

    return Result(
        model.name,
        compile_seconds=costs["speed"].process_seconds,
        compiler_peak_bytes=costs["speed"].peak_bytes,
        arena_bytes=costs["speed"].arena_bytes,
        peak_live_bytes=costs["speed"].peak_live_bytes,
        unfused_peak_bytes=onnx_sizes.unfused_peak_bytes(proto, inputs),
        weights_bytes={
            "model": onnx_sizes.weights_bytes(proto.graph),
            **{goal: cost.weights_bytes for goal, cost in costs.items()},
        },
        peak_resident_bytes=_medians(trials[1], lambda trial: trial.peak_bytes),
        first_result_seconds=_medians(trials[1], lambda trial: trial.first_result_seconds),
        latency_seconds=latency,
        error=max(trial.error for threads in THREADS for trial in trials[threads][GLOWPY]),
    )


def _medians(trials: dict[str, list[Trial]], figure: Callable[[Trial], float]) -> dict[str, float]:
    return {engine: median(map(figure, own)) for engine, own in trials.items()}


def _process_cells(result: Result) -> dict[str, str]:
    return {
        **{f"{k}: peak (MB)": f"{v / 1e6:.1f}" for k, v in result.peak_resident_bytes.items()},
        **{f"{k}: start (ms)": f"{v * 1e3:.1f}" for k, v in result.first_result_seconds.items()},
        "Error": f"{result.error:.1e}",
    }


def _latency_cells(result: Result) -> dict[str, str]:
    return {
        f"{engine}, {threads}": f"{seconds * 1e3:.{2 if seconds > 1e-3 else 4}f}"
        for threads, engines in result.latency_seconds.items()
        for engine, seconds in engines.items()
    }


def _arena_cells(result: Result) -> dict[str, str]:
    return {
        "Arena": f"{result.arena_bytes:,}",
        "Peak live": f"{result.peak_live_bytes:,}",
        "Arena / live": f"{result.arena_bytes / max(result.peak_live_bytes, 1):.3f}",
        "Unfused peak live": f"{result.unfused_peak_bytes:,}",
    }


def _compile_cells(result: Result) -> dict[str, str]:
    own = result.weights_bytes["model"]
    return {
        "Compile (s)": f"{result.compile_seconds:.1f}",
        "Compiler's peak (MB)": f"{result.compiler_peak_bytes / 1e6:.0f}",
        "Model's weights (MB)": f"{own / 1e6:.2f}",
        **{f"File, {k}": f"{result.weights_bytes[k] / max(own, 1):.3f}" for k in ("speed", "size")},
    }


_TABLES = {
    "A C program on one thread: its peak resident memory, and the time from its start to its first "
    "result, with the files cached. The bundle's weights are mapped, and not verified. Error is "
    "its difference from ONNX Runtime, relative to the largest output.": _process_cells,
    "Latency in ms, by engine and number of threads. From Python, it includes copying the inputs "
    "and outputs.": _latency_cells,
    "Activations in bytes, compiled for two threads. The unfused graph is the ONNX file's, run "
    "node by node, without the insides of its branches and loops.": _arena_cells,
    "Compiling, Python's start included; and the weights file over the model's weights, for each "
    "choice of `--optimize`.": _compile_cells,
}


def _as_markdown(results: list[Result]) -> Iterator[str]:
    for caption, cells in _TABLES.items():
        yield caption
        yield markdown_table([{"Model": result.model, **cells(result)} for result in results])


def _as_json(results: list[Result]) -> str:
    # JSON cannot spell infinity.
    rows = [asdict(r) | {"error": r.error if math.isfinite(r.error) else None} for r in results]
    return json.dumps({"versions": peers.versions(), "results": rows}, indent=2)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(zoo.MODELS)), metavar="[NAME]...")
@click.option(
    "--ort-headers",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    required=True,
    help="The folder that holds ONNX Runtime's onnxruntime_c_api.h.",
)
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each engine.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of Markdown.")
def main(names: tuple[str, ...], ort_headers: Path, rounds: int, as_json: bool) -> None:
    """Measure zoo models' bundles from C, against ONNX Runtime's C API."""
    results, problems = [], []
    for model in (zoo.MODELS[name] for name in names or DEFAULT_MODELS):
        try:
            with tempfile.TemporaryDirectory() as folder:
                results.append(result := measure(model, Path(folder), ort_headers, rounds))
        except (glowpy.GlowError, zoo.ZooError, ProgramError) as error:
            problems.append(f"{model.name}: {error}")
            continue
        if result.error > model.tolerance:
            problems.append(f"{model.name} differs from ONNX Runtime by {result.error:.1e}")
    if results:
        click.echo(_as_json(results) if as_json else "\n\n".join(_as_markdown(results)))
    if problems:
        raise click.ClickException("\n".join(problems))


if __name__ == "__main__":
    main()
