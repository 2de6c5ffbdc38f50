"""Print what int8 and 16-bit floats cost in accuracy: the tables of docs/quantization.md."""

import gzip
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import click
import numpy as np
from numpy.typing import NDArray

import glowpy
from glowpy.calibration.statistics import Method
from glowpy.options import Schema
from tools import zoo
from tools.markdown import markdown_table

FASHION = Path(__file__).parent.parent / "examples" / "fashion" / "fashion.onnx"
FASHION_DATA = Path("/usr/share/datasets/fashion-mnist")

_CALIBRATION_IMAGES = 1000
_PEER_METHODS = {"minmax": "MinMax", "percentile": "Percentile", "kl": "Entropy"}

_methods_option = click.option(
    "--method", "methods", multiple=True, type=click.Choice(get_args(Method)), help="Default: all."
)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@_methods_option
def fashion(methods: list[Method]) -> None:
    """Top-1 accuracy on Fashion-MNIST's test images, after calibrating on training images."""
    images, labels = fashion_split("t10k")
    training = fashion_split("train")[0][:_CALIBRATION_IMAGES]

    def accuracy(**options: Any) -> float:
        model = glowpy.compile(FASHION, dims={"batch": 100}, threads=1, **options)
        scores = [model.run({"image": x})["probabilities"] for x in np.split(images, 100)]
        return float(100 * np.mean(np.concatenate(scores).argmax(1) == labels))

    results = {name: accuracy(precision=name) for name in ("float32", "float16", "bfloat16")}
    for method in methods or get_args(Method):
        profile = glowpy.calibrate(FASHION, training, method=method, threads=1)
        for schema in get_args(Schema) if method == "minmax" else ["asymmetric"]:
            results[f"int8, {method}, {schema}"] = accuracy(profile=profile, schema=schema)
    rows = [
        {"Numbers": name, "Right": f"{top:.2f}%", "Points lost": f"{results['float32'] - top:.2f}"}
        for name, top in results.items()
    ]
    click.echo(markdown_table(rows))


@main.command()
@_methods_option
def resnet50(methods: list[Method]) -> None:
    """The logits' error beside ONNX Runtime's. Ten photos calibrate, and ten others test."""
    from tools import peers  # Tests import this file, and need no OpenVINO.

    def logits_of(run: peers.Runner) -> NDArray[np.float32]:
        return np.concatenate([next(iter(run(feed).values())) for feed in tests])

    path = zoo.MODELS["resnet50"].path()
    (name,) = zoo.MODELS["resnet50"].shapes
    feeds = [{name: photo[None]} for photo in zoo.imagenet_photos()[0]]
    calibration, tests = feeds[::2], feeds[1::2]
    exact = logits_of(peers.onnxruntime_runner(path))
    rows = []
    for method in methods or get_args(Method):
        profile = glowpy.calibrate(path, calibration, method=method, threads=1)
        ours = logits_of(glowpy.compile(path, profile=profile, threads=1).run)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "int8.onnx")
            peers.quantize_with_onnxruntime(path, file, calibration, method=_PEER_METHODS[method])
            theirs = logits_of(peers.onnxruntime_runner(file))
        rows.append({"Method": method})
        for engine, logits in ("glowpy", ours), ("ONNX Runtime", theirs):
            same = np.sum(logits.argmax(1) == exact.argmax(1))
            rows[-1][f"{engine}: error"] = f"{_error(logits, exact):.2%}"
            rows[-1][f"{engine}: same class"] = f"{same} of {len(tests)}"
    click.echo(markdown_table(rows))


@main.command()
@click.argument("names", nargs=-1, required=True, type=click.Choice(list(zoo.MODELS)))
def models(names: list[str]) -> None:
    """The first output's error and the weights' size. Eight inputs calibrate, and four test."""
    rows = []
    for name in names:
        model = zoo.MODELS[name]
        sizes: dict[str, Any] = {"shapes": model.shapes, "dims": model.dims, "threads": 1}
        feeds = list(_distinct_inputs(model, 12))
        profile = glowpy.calibrate(model.path(), feeds[:8], method="percentile", **sizes)
        variants: dict[str, Any] = {n: {"precision": n} for n in ("float32", "float16", "bfloat16")}
        results, weights = {}, {}
        for label, options in (variants | {"int8": {"profile": profile}}).items():
            compiled: Any = glowpy.compile(model.path(), optimize="size", **sizes, **options)
            results[label] = np.stack([next(iter(compiled.run(x).values())) for x in feeds[8:]])
            weights[label] = compiled.build.signature.constant_bytes
        rows.append({"Model": name})
        for label in list(results)[1:]:
            rows[-1][f"{label}: error"] = f"{_error(results[label], results['float32']):.2%}"
            rows[-1][f"{label}: weights"] = f"{weights[label] / weights['float32']:.1%}"
    click.echo(markdown_table(rows))


def fashion_split(split: str) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """The images and labels of "train" or "t10k", from Debian's dataset-fashion-mnist."""
    pixels, labels = (
        np.frombuffer(gzip.decompress((FASHION_DATA / name).read_bytes()), np.uint8, offset=header)
        for name, header in (
            (f"{split}-images-idx3-ubyte.gz", 16),
            (f"{split}-labels-idx1-ubyte.gz", 8),
        )
    )
    return pixels.reshape(-1, 1, 28, 28) / np.float32(255), labels


def _distinct_inputs(model: zoo.Model, count: int) -> Iterator[dict[str, NDArray[Any]]]:
    """Two seeds may draw the same photo."""
    seen: set[bytes] = set()
    for seed in range(10 * count):
        feed = model.inputs(seed=seed)
        contents = b"".join(array.tobytes() for array in feed.values())
        if contents not in seen:
            seen.add(contents)
            yield feed
        if len(seen) == count:
            return


def _error(actual: NDArray[Any], exact: NDArray[Any]) -> float:
    return float(np.linalg.norm(actual - exact) / np.linalg.norm(exact))


if __name__ == "__main__":
    main()
