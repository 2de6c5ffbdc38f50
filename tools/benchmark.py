"""Time glowpy against its peers: python -m tools.benchmark [NAME...].

Absolute times drift on a shared machine, so the engines take turns in short rounds and the
result is the median of the rounds' ratios.
"""

import json
import math
import platform
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean, median

import click

import glowpy
from tools import peers, zoo
from tools.peers import LITERT, ONNX_RUNTIME, OPENVINO, Runner
from tools.zoo.inputs import Shapes, Tensors

GLOWPY = "glowpy"
ENGINES = (GLOWPY, ONNX_RUNTIME, OPENVINO, LITERT)

TURN_SECONDS = 0.1
# An engine's idle threads spin for a while, which would slow down the next engine.
PAUSE_SECONDS = 0.1


@dataclass(frozen=True)
class Result:
    """One model's figures at one thread count."""

    model: str
    weights: str
    threads: int
    milliseconds: dict[str, float]
    """The median latency of each engine that could run the model."""
    speed: float
    """The fastest peer's time over glowpy's: above 1, glowpy is ahead."""
    error: float
    """glowpy's difference from ONNX Runtime, relative to the largest output."""


def measure(model: zoo.Model, threads: int, cpu: str | None, rounds: int) -> Result:
    """Check glowpy's outputs on a model, and time it against the peers."""
    path, inputs = model.path(), model.inputs()
    runners: dict[str, Runner] = {
        GLOWPY: glowpy.compile(
            path, threads=threads, shapes=model.shapes, dims=model.dims, cpu=cpu
        ).run,
        ONNX_RUNTIME: peers.onnxruntime_runner(path, threads, model.shapes),
    }
    expected = runners[ONNX_RUNTIME](inputs)
    error = peers.relative_error(runners[GLOWPY](inputs), expected)
    runners |= other_peers(path, threads, model.shapes, inputs)
    if LITERT in runners and peers.relative_error(runners[LITERT](inputs), expected) > 1e-3:
        raise zoo.ZooError("its conversion for LiteRT gives other results")

    seconds = alternate(runners, inputs, rounds)
    speed = min(
        speed_over(times, seconds[GLOWPY]) for engine, times in seconds.items() if engine != GLOWPY
    )
    milliseconds = {engine: 1000 * median(times) for engine, times in seconds.items()}
    return Result(model.name, model.weights, threads, milliseconds, speed, error)


def other_peers(path: Path, threads: int, shapes: Shapes, inputs: Tensors) -> dict[str, Runner]:
    """OpenVINO and LiteRT, if they can run the model."""
    from tools import litert  # Tools that import this file need not have it.

    runners = {}
    try:
        openvino = peers.openvino_runner(path, threads, shapes)
        openvino(inputs)
        runners[OPENVINO] = openvino
    except RuntimeError as failure:
        click.echo(f"{path.name}: OpenVINO cannot run it: {failure}", err=True)
    with suppress(litert.UnconvertibleError):
        runners[LITERT] = litert.litert_runner(path, threads, inputs)
    return runners


def speed_over(theirs: list[float], ours: list[float]) -> float:
    """Return the median of the rounds' ratios."""
    return median(a / b for a, b in zip(theirs, ours, strict=True))


def alternate(
    runners: dict[str, Runner],
    inputs: Tensors,
    rounds: int,
    turn: float = TURN_SECONDS,
    pause: float = PAUSE_SECONDS,
) -> dict[str, list[float]]:
    """Return each engine's latency in every round."""
    seconds: dict[str, list[float]] = {engine: [] for engine in runners}
    for _ in range(rounds):
        for engine, run in runners.items():
            time.sleep(pause)
            seconds[engine].append(take_turn(run, inputs, turn))
    return seconds


def take_turn(run: Runner, inputs: Tensors, seconds: float = TURN_SECONDS) -> float:
    run(inputs)  # Untimed: it wakes the threads and refills the caches.
    samples = []
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        run(inputs)
        samples.append(time.perf_counter() - start)
    return median(samples)


def _mean_speeds(results: list[Result]) -> dict[int, float]:
    """Return the geometric mean of the speeds at each thread count."""
    return {
        threads: geometric_mean(result.speed for result in results if result.threads == threads)
        for threads in sorted({result.threads for result in results})
    }


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _versions() -> dict[str, str]:
    return {GLOWPY: peers.version_of("glowpy"), **peers.versions()}


def describe_machine(cpu: str | None) -> str:
    versions = ", ".join(f"{engine} {version}" for engine, version in _versions().items())
    target = f" glowpy compiled for {cpu}, the peers for this machine." if cpu else ""
    return f"{processor_name()}; {versions}.{target}"


def _as_json(results: list[Result], cpu: str | None) -> str:
    report = {
        "processor": processor_name(),
        "cpu": cpu,
        "versions": _versions(),
        "results": [
            # JSON cannot spell infinity.
            asdict(result) | {"error": result.error if math.isfinite(result.error) else None}
            for result in results
        ],
        "mean_speed_by_threads": _mean_speeds(results),
    }
    return json.dumps(report, indent=2)


def _as_markdown(results: list[Result], cpu: str | None) -> str:
    times = [f"{engine} (ms)" for engine in ENGINES]
    header = ["Model", "Weights", "Threads", *times, "Speed", "Error"]
    rows = [header, ["---"] * 2 + ["--:"] * (len(header) - 2)]
    for threads, speed in _mean_speeds(results).items():
        rows += [_cells(result) for result in results if result.threads == threads]
        rows.append(
            ["**Geometric mean**", "", str(threads), *[""] * len(times), f"{speed:.2f}", ""]
        )
    return "\n".join(
        [
            describe_machine(cpu),
            "",
            *(f"| {' | '.join(row)} |" for row in rows),
            "",
            "Speed is the fastest peer's time over glowpy's, as a median over alternating rounds.",
            "Error is the difference from ONNX Runtime, relative to the largest output.",
        ]
    )


def _cells(result: Result) -> list[str]:
    times = [
        f"{result.milliseconds[engine]:.2f}" if engine in result.milliseconds else ""
        for engine in ENGINES
    ]
    figures = [f"{result.speed:.2f}", f"{result.error:.1e}"]
    return [result.model, result.weights, str(result.threads), *times, *figures]


def thread_counts(text: str) -> list[int]:
    counts = text.split(",")
    if not all(count.isdecimal() and int(count) > 0 for count in counts):
        raise click.BadParameter(f"expected positive numbers such as 1,2, not {text!r}")
    return [int(count) for count in counts]


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(zoo.MODELS)), metavar="[NAME]...")
@click.option(
    "--threads", type=thread_counts, default="1", metavar="N[,N...]", help="Thread counts to time."
)
@click.option("--whole", is_flag=True, help="Time the models that hold their post-processing.")
@click.option("--cpu", metavar="NAME", help="Compile for this CPU; the peers are not restricted.")
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each engine.")
@click.option("--tolerance", type=float, help="Fail on a larger error. Default: each model's own.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of Markdown.")
def main(
    names: tuple[str, ...],
    threads: list[int],
    whole: bool,
    cpu: str | None,
    rounds: int,
    tolerance: float | None,
    as_json: bool,
) -> None:
    """Time glowpy against its peers on zoo models, by default the headline ten."""
    results: list[Result] = []
    problems: list[str] = []
    for name in (*names, *zoo.WHOLE * whole) or zoo.HEADLINE:
        if sys.stderr.isatty():
            click.echo(f"Timing {name}...", err=True)
        try:
            results += [measure(zoo.MODELS[name], count, cpu, rounds) for count in threads]
        except (glowpy.GlowError, zoo.ZooError) as error:
            problems.append(f"{name}: {error}")
    if results:
        click.echo(_as_json(results, cpu) if as_json else _as_markdown(results, cpu))
    problems += [
        f"{result.model} (threads={result.threads}) differs from ONNX Runtime by {result.error:.1e}"
        for result in results
        if result.error > (zoo.MODELS[result.model].tolerance if tolerance is None else tolerance)
    ]
    if problems:
        raise click.ClickException("\n".join(problems))


if __name__ == "__main__":
    main()
