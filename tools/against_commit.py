"""Compare this checkout with an earlier commit: python -m tools.against_commit COMMIT [NAME...].

Each figure is from a process of its own, and the two take turns. A ratio is the median over rounds
of this checkout's time over the commit's. A run's time is the lower quartile of 1.5 s of runs, as a
new process's threads may start on one core.
"""

import compileall
import configparser
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median

import click
import numpy as np

from tools import zoo
from tools.markdown import markdown_table

ROOT = Path(__file__).parent.parent

# It uses only released names, so that any commit can run it.
_TIMING = """
import sys, time, statistics, numpy, glowpy
run = glowpy.load_bundle(sys.argv[1], threads=int(sys.argv[3])).run
inputs, times = dict(numpy.load(sys.argv[2])), []
while len(times) < 5 or sum(times[1:]) < 1.5:
    start = time.perf_counter()
    run(inputs)
    times.append(time.perf_counter() - start)
print(statistics.quantiles(times[1:])[0])
"""


def check_out(commit: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    # Or it would look for the plug-ins of the installed release.
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    entry_points = configparser.ConfigParser()
    entry_points.read_dict(project["entry-points"])
    (metadata := folder / "glowpy-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: glowpy\n")
    with (metadata / "entry_points.txt").open("w") as file:
        entry_points.write(file)
    return folder


def python_in(tree: Path, *arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(tree)}
    return subprocess.check_output(command, cwd=tree, env=environment, text=True)


def _compared(
    measure: Callable[[Path], float], trees: list[Path], rounds: int
) -> tuple[float, float, float]:
    pairs = []
    for turn in range(rounds):
        found = {tree: measure(tree) for tree in trees[:: (-1) ** turn]}
        pairs.append([found[tree] for tree in trees])
    before, now = map(median, zip(*pairs, strict=True))
    return before, now, median(b / a for a, b in pairs)


def _figures(model: zoo.Model, trees: list[Path], folder: Path, rounds: int) -> list[tuple]:
    inputs = model.inputs()
    np.savez(folder / "inputs.npz", **inputs)
    flags = [f"--shape={name}={','.join(map(str, x.shape))}" for name, x in inputs.items()]
    bundles = {tree: folder / f"{model.name}-{number}" for number, tree in enumerate(trees)}

    own_seconds: dict[Path, list[float]] = {tree: [] for tree in trees}

    def compile(tree: Path) -> float:
        start = time.perf_counter()
        command = "compile", model.path(), "-o", bundles[tree], *flags, "--json"
        own_seconds[tree].append(json.loads(python_in(tree, "-m", "glowpy", *command))["seconds"])
        return time.perf_counter() - start

    def running_on(threads: int) -> Callable[[Path], float]:
        arguments = folder / "inputs.npz", threads
        return lambda tree: 1e3 * float(python_in(tree, "-c", _TIMING, bundles[tree], *arguments))

    measures = compile, lambda tree: own_seconds[tree].pop(0), running_on(1), running_on(2)
    return [_compared(each, trees, rounds) for each in measures]


@click.command()
@click.argument("commit")
@click.argument("names", nargs=-1, type=click.Choice(list(zoo.MODELS)), metavar="[NAME]...")
@click.option("--rounds", type=click.IntRange(min=1), default=5, show_default=True)
def main(commit: str, names: tuple[str, ...], rounds: int) -> None:
    """Time compiling and running zoo models, by default the headline ten, then and now."""
    with tempfile.TemporaryDirectory() as name:
        trees = [check_out(commit, Path(name, "earlier")), ROOT]
        for tree in trees:
            for package in "glowpy", "backends", "loaders":
                compileall.compile_dir(tree / package, quiet=1)
        models = [zoo.MODELS[each] for each in names or zoo.HEADLINE]
        found = {model.name: _figures(model, trees, Path(name), rounds) for model in models}
    columns = "Whole command, s", "Compiling, s", "1 thread, ms", "2 threads, ms"
    rows = [
        [model, *(f"{before:.2f} to {now:.2f}: {ratio:.2f}" for before, now, ratio in figures)]
        for model, figures in found.items()
    ]
    means = (geometric_mean(x[-1] for x in column) for column in zip(*found.values(), strict=True))
    rows.append(["Geometric mean", *(f"{mean:.2f}" for mean in means)])
    click.echo(markdown_table([dict(zip(("Model", *columns), row, strict=True)) for row in rows]))


if __name__ == "__main__":
    main()
