"""What a memory limit costs: python -m tools.memory_limits [NAME[=LIMIT,...]]...

A limit is a size, or "least" for the smallest arena that the compiler can reach. All code runs on
one thread, and a model's builds take turns, so that their times compare.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Literal

import click
import numpy as np

import glowpy
from glowpy.backend import BuildOptions
from glowpy.compiler.compiler import Compiler
from glowpy.compiler.strip_mining.limit import MemoryLimitError
from glowpy.graph import Function, dims
from glowpy.ir import Region, Repeat
from glowpy.support.byte_counts import byte_count
from tools import zoo
from tools.benchmark import alternate
from tools.markdown import markdown_table
from tools.peers import relative_error
from tools.zoo.inputs import Tensors

_FASHION = Path(__file__).parent.parent / "examples" / "fashion" / "fashion.onnx"
_CASES = (
    *("mobilenetv2=3MB,1.5MB,least", "resnet18=2MB,least", "resnet50=4MB,least"),
    *("minilm=least", "ocr-detector=20MB,least", "fashion=least"),
)


def _open(name: str) -> tuple[Function, Tensors]:
    if name == "fashion":
        (image,) = glowpy.load(_FASHION).main.inputs
        shape = (1, *dims.fixed_shape(image.shape[1:]))
        pixels = np.random.default_rng(0).random(shape).astype(image.dtype)
        return glowpy.load(_FASHION, shapes={image.name: shape}).main, {image.name: pixels}
    if name not in zoo.MODELS:
        raise click.BadParameter(f"{name!r} is neither fashion nor in the zoo")
    model = zoo.MODELS[name]
    return glowpy.load(model.path(), shapes=model.shapes, dims=model.dims).main, model.inputs()


def _least(function: Function, options: BuildOptions) -> int:
    try:
        Compiler("cpu", replace(options, memory_limit=1)).plan(function)
    except MemoryLimitError as error:
        return error.needed
    return 1


def measure(
    name: str, limits: list[str], options: BuildOptions, rounds: int
) -> Iterator[dict[str, str]]:
    function, inputs = _open(name)
    rows, runners = {}, {}
    for limit in ("none", *limits):
        size = _least(function, options) if limit == "least" else None
        size = size if limit in ("none", "least") else byte_count(limit, "a limit")
        compiler, start = Compiler("cpu", replace(options, memory_limit=size)), time.process_time()
        program = compiler.plan(function)
        compiled = compiler.build(program, {})
        seconds, runners[limit] = time.process_time() - start, compiled.run
        rows[limit] = {
            "Model": name,
            "Limit": limit,
            "Arena, KB": f"{program.region_sizes[Region.ARENA] / 1e3:,.0f}",
            "Loops": str(sum(isinstance(action, Repeat) for action in program.actions)),
            "Object, KB": f"{len(compiled.bundle.code.files['.o']) / 1e3:,.0f}",
            "Weights, KB": f"{program.region_sizes[Region.CONSTANT] / 1e3:,.0f}",
            "Compile, s": f"{seconds:.1f}",
        }
    expected, times = runners["none"](inputs), alternate(runners, inputs, rounds)
    for limit, row in rows.items():
        ratio = median(a / b for a, b in zip(times[limit], times["none"], strict=True))
        error = relative_error(runners[limit](inputs), expected)
        yield row | {"Time": f"{ratio:.2f}", "Difference": f"{error:.0e}" if error else "0"}


@click.command(help=__doc__)
@click.argument("cases", nargs=-1)
@click.option("--optimize", type=click.Choice(["speed", "size"]), default="speed")
@click.option("--rounds", type=click.IntRange(min=1), default=3)
def main(cases: tuple[str, ...], optimize: Literal["speed", "size"], rounds: int) -> None:
    rows: list[dict[str, str]] = []
    for case in cases or _CASES:
        name, _, limits = case.partition("=")
        options = BuildOptions(optimize=optimize)
        rows += measure(name, (limits or "least").split(","), options, rounds)
    click.echo(markdown_table(rows))


if __name__ == "__main__":
    main()
