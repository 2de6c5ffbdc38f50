"""One idiom through one exporter, compared with PyTorch."""

import faulthandler
import hashlib
import inspect
import itertools
import logging
import multiprocessing
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import torch

import glowpy
from glowpy.errors import UnboundSizeError
from glowpy.graph import Array
from tests.differential.oracles import distances, oracle
from tools.idioms.catalogue import IDIOMS, RANGES, Idiom
from tools.zoo import cache

EXPORTERS = ("dynamo", "torchscript")

_EXAMPLE = {"b": 2, "n": 6, "m": 6}
_DATA_BOUND = 256
_TOLERANCE = 2e-3  # One idiom computes in float16.

Verdict = Literal["agrees", "not exported", "refused", "fails", "differs"]


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str = ""
    compared: int = 0
    """The sizes at which it gave PyTorch's result."""
    excused: int = 0
    """Those at which the file is wrong: ONNX Runtime fails too, or gives what we give."""


class _Network(torch.nn.Module):
    def __init__(self, idiom: Idiom) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.function, self.layer = idiom.function, idiom.layer and idiom.layer()

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*filter(None, [self.layer]), *inputs)


def _inputs(idiom: Idiom, sizes: Mapping[str, int]) -> list[Array]:
    rng, arrays = np.random.default_rng([*sizes.values()]), []
    for spelling in idiom.inputs:
        shape = [int(sizes.get(word, word)) for word in spelling.removeprefix("int ").split()]
        is_integer = spelling.startswith("int ")
        arrays.append(rng.integers(0, 10, shape) if is_integer else rng.standard_normal(shape, "f"))
    return arrays


@contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(StringIO()),
            redirect_stderr(StringIO()),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _export(idiom: Idiom, exporter: str, path: Path) -> None:
    words = [spelling.removeprefix("int ").split() for spelling in idiom.inputs]
    axes = {
        f"x{i}": {at: word for at, word in enumerate(own) if word in RANGES}
        for i, own in enumerate(words)
    }
    example = tuple(map(torch.from_numpy, _inputs(idiom, _EXAMPLE)))
    network: Any = _Network(idiom).eval()
    options: dict[str, Any] = {
        "dynamo": True,
        "dynamic_shapes": (tuple(axes.values()),),
        "external_data": False,
    }
    if exporter == "torchscript":
        network = torch.jit.script(idiom.function) if idiom.is_scripted else network
        options = {"dynamo": False, "dynamic_axes": axes, "opset_version": 18}
    torch.onnx.export(network, example, path, input_names=list(axes), **options)


def exported(name: str, exporter: str) -> onnx.ModelProto | None:
    """It is kept in the zoo's cache, and so is a failure to export."""
    idiom = IDIOMS[name]
    functions = filter(None, [idiom.function, idiom.layer, _export])
    recipe = repr([torch.__version__, idiom.inputs, *map(inspect.getsource, functions)])

    def write(folder: Path) -> None:
        with _quietly(), suppress(Exception):  # The exporters' errors share no narrower base.
            _export(idiom, exporter, folder / "model.onnx")

    digest = hashlib.sha256(recipe.encode()).hexdigest()[:8]
    path = cache.entry(f"idioms/{name}-{exporter}-{digest}", write) / "model.onnx"
    return onnx.load(path) if path.exists() else None


def _bundle(model: onnx.ModelProto) -> glowpy.Executable:
    """Through a saved bundle, which cannot be compiled again."""
    declared = {dim.dim_param for x in model.graph.input for dim in x.type.tensor_type.shape.dim}
    dims = {name: sizes for name, sizes in RANGES.items() if name in declared}
    try:
        glowpy.load(model, dims=dims)
    except UnboundSizeError as error:
        dims |= dict.fromkeys(error.names, (0, _DATA_BOUND))
    with tempfile.TemporaryDirectory() as folder:
        glowpy.compile(model, dims=dims, threads=1).save(folder)
        return glowpy.load_bundle(folder)


def _results(run: Any, *arguments: Any) -> list[Array] | Exception:
    try:
        with _quietly():
            found = run(*arguments)
    except Exception as error:
        return error
    found = found.values() if isinstance(found, dict) else found
    return [np.asarray(y) for y in ([found] if isinstance(found, torch.Tensor) else found)]


def _agree(actual: Sequence[Array] | Exception, expected: Sequence[Array] | Exception) -> bool:
    if isinstance(actual, Exception) or isinstance(expected, Exception):
        return False
    return len(actual) == len(expected) and bool(
        (distances(list(actual), expected) < _TOLERANCE).all()
    )


@torch.no_grad()
def attempt(name: str, exporter: str) -> Outcome:
    idiom = IDIOMS[name]
    with torch.enable_grad():  # Without it, attention takes a path that no exporter knows.
        if (model := exported(name, exporter)) is None:
            return Outcome("not exported")
    try:
        ours = _bundle(model)
    except glowpy.GlowError as error:
        return Outcome("refused", " ".join(str(error).split()))
    network, compared, excused = _Network(idiom).eval(), 0, 0
    used = [word for word in RANGES if any(word in each.split() for each in idiom.inputs)]
    for chosen in itertools.product(*(sorted({0, 1, 2, _EXAMPLE[w], RANGES[w][1]}) for w in used)):
        sizes = dict(zip(used, chosen, strict=True))
        arrays = _inputs(idiom, sizes)
        expected = _results(network, *map(torch.from_numpy, arrays))
        if isinstance(expected, Exception):
            continue
        feeds = {f"x{i}": x for i, x in enumerate(arrays) if f"x{i}" in ours.inputs}
        actual = _results(ours.run, feeds)
        if _agree(actual, expected):
            compared += 1
            continue
        theirs = _in_onnx_runtime(model, feeds)
        has_failed = isinstance(actual, glowpy.GlowError)
        # A size that the exporter fixed by mistake passes unnoticed through an empty tensor.
        is_empty = not isinstance(actual, Exception) and not any(y.size for y in actual)
        if _agree(actual, theirs) or ((has_failed or is_empty) and not _agree(theirs, expected)):
            excused += 1
        else:
            found = actual if isinstance(actual, Exception) else [y.shape for y in actual]
            return Outcome("fails" if has_failed else "differs", f"at {sizes}: {found}", compared)
    return Outcome("agrees", "", compared, excused)


def _in_onnx_runtime(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array] | Exception:
    """In a process of its own, as some of its kernels crash on an empty tensor."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
            return worker.submit(_run_onnx_runtime, model, feeds).result()
    except Exception as error:
        return error


def _run_onnx_runtime(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array]:
    faulthandler.disable()
    return list(oracle(model).run(None, dict(feeds)))
