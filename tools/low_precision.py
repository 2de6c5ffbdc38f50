"""Time int8 and bfloat16 on one thread: python -m tools.low_precision [NAME...].

ONNX Runtime quantises the classifiers, in both of its forms, and is timed on the faster. OpenVINO
and LiteRT get the QDQ file. glowpy is timed on that, and on the float model with a profile of
its own from the same photos.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np
import onnx

import glowpy
from tools import peers, zoo
from tools.benchmark import alternate, describe_machine, other_peers, speed_over
from tools.markdown import markdown_table
from tools.peers import ONNX_RUNTIME, Runner
from tools.zoo import cache
from tools.zoo.inputs import Tensors

_CLASSIFIERS = ("resnet50", "mobilenetv2")
_PUBLISHED = {"minilm": "minilm-int8"}
_BFLOAT16 = ("vit",)
_FORMS = ("QDQ", "QOperator")
_FLOAT = "float32"
# The seed of the inputs that are timed, and of those that calibrate.
_TIMED, _CALIBRATING = 0, range(1, 9)


def _quantized_by_onnxruntime(model: zoo.Model) -> list[Path]:
    def fill(folder: Path) -> None:
        for form in _FORMS:
            samples = map(model.inputs, _CALIBRATING)
            peers.quantize_with_onnxruntime(model.path(), folder / f"{form}.onnx", samples, form)

    folder = cache.entry(f"{model.name}-quantized", fill)
    return [folder / f"{form}.onnx" for form in _FORMS]


def _error(actual: Tensors, expected: Tensors) -> str:
    """The root of the squared error over the squared output."""
    errors = (np.linalg.norm(actual[name] - y) / np.linalg.norm(y) for name, y in expected.items())
    return f"{max(errors):.1%}"


def _rows(model: zoo.Model, cpu: str | None, rounds: int) -> Iterator[dict[str, str]]:
    build = partial(glowpy.compile, threads=1, shapes=model.shapes, cpu=cpu)
    path, inputs = model.path(), model.inputs(_TIMED)
    if model.name in _BFLOAT16:
        files, ours = [], {"bfloat16": build(path, precision="bfloat16")}
    elif model.name in _PUBLISHED:
        files = [zoo.MODELS[_PUBLISHED[model.name]].path()]
        ours = {"dynamic int8, as published": build(files[0])}
    else:
        files = _quantized_by_onnxruntime(model)
        profile = glowpy.calibrate(path, [*map(model.inputs, _CALIBRATING)], shapes=model.shapes)
        ours = {
            "int8, QDQ file": build(files[0]),
            "int8, own profile": build(path, profile=profile),
        }

    theirs = {
        f"{ONNX_RUNTIME}, {file.stem}": peers.onnxruntime_runner(file, 1, model.shapes)
        for file in files
    }
    theirs |= other_peers(files[0], 1, model.shapes, inputs) if files else {}
    runners: dict[str, Runner] = {name: compiled.run for name, compiled in ours.items()}
    runners |= {_FLOAT: build(path).run, **theirs}
    seconds = alternate(runners, inputs, rounds)
    peer = min(theirs, key=lambda name: median(seconds[name]), default=None)
    expected = runners[_FLOAT](inputs)
    float_bytes = onnx.load(path).ByteSize()

    for name, compiled in ours.items():
        yield {
            "Model": f"{model.name}, {name}",
            "ms": f"{1000 * median(seconds[name]):.2f}",
            "Over float32": f"{speed_over(seconds[_FLOAT], seconds[name]):.2f}",
            "Fastest peer": peer or "",
            "Its ms": f"{1000 * median(seconds[peer]):.2f}" if peer else "",
            "Over it": f"{speed_over(seconds[peer], seconds[name]):.2f}" if peer else "",
            "Weights": f"{compiled.build.signature.constant_bytes / float_bytes:.1%}",
            "Error": _error(compiled.run(inputs), expected),
            "Its error": _error(runners[peer](inputs), expected) if peer else "",
        }


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([*_CLASSIFIERS, *_PUBLISHED, *_BFLOAT16]))
@click.option("--cpu", metavar="NAME", help="Compile for this CPU; the peer is not restricted.")
@click.option("--rounds", type=click.IntRange(min=1), default=7, help="Turns for each engine.")
def main(names: tuple[str, ...], cpu: str | None, rounds: int) -> None:
    """Time int8 and bfloat16 against float32 and the peers' int8, on one thread."""
    try:
        models = [zoo.MODELS[name] for name in names or (*_CLASSIFIERS, *_PUBLISHED, *_BFLOAT16)]
        rows = [row for model in models for row in _rows(model, cpu, rounds)]
    except (glowpy.GlowError, zoo.ZooError) as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"{describe_machine(cpu)}\n\n{markdown_table(rows)}")


if __name__ == "__main__":
    main()
