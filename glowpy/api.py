"""The functions that the package exports."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from glowpy.calibration.profiling import Calibration
from glowpy.calibration.statistics import Method
from glowpy.calibration.trial import Trial
from glowpy.compiler.driver import compiler_for, open_model
from glowpy.compiling import compile, load_bundle, spell_out, taking
from glowpy.data import ImageOptions
from glowpy.errors import UsageError
from glowpy.frontend import SizedModel
from glowpy.graph import Module
from glowpy.options import CompileOptions, ModelOptions, Schema, part_of
from glowpy.plugins import find_loaders
from glowpy.quantize import Profile
from glowpy.report.digraph import to_networkx
from glowpy.runtime import Context, Executable
from glowpy.train.differentiation import differentiate

__all__ = [
    "Context",
    "Executable",
    "ImageOptions",
    "Module",
    "Profile",
    "calibrate",
    "compile",
    "differentiate",
    "export",
    "load",
    "load_bundle",
    "to_networkx",
]


def _open(model: object, options: ModelOptions) -> SizedModel:
    return open_model(model, CompileOptions(**part_of(options, ModelOptions)))


def calibrate(
    model: object,
    data: object,
    *,
    method: Method | None = None,
    percentile: float | None = None,
    images: ImageOptions | None = None,
    limit: int | None = None,
    labels: str | None = None,
    max_loss: float | None = None,
    max_error: float | None = None,
    schema: Schema = "asymmetric",
    keep_float: Sequence[str] = (),
    backend: str | None = None,
    threads: int | None = None,
    **keywords: Any,
) -> Profile:
    """Record the ranges that `compile` needs for int8. The other arguments are those of `compile`.

    Args:
        data: An .npz file, a folder of .npy files, .npz files or images, a dict of arrays with
            the samples along the first axis, or an iterable of such dicts.
        method: "minmax" (the default), "percentile" or "kl".
        percentile: Values past this one, at either end, are clipped. By default, 99.999.
        images: How image files become inputs.
        limit: The most samples to use.
        labels: The array in `data` that holds each sample's class.
        max_loss: Keep the worst layers float until top-1 accuracy falls by at most so many points.
        max_error: Likewise, until no output's relative error is larger than this.
    """
    sized = _open(model, ModelOptions(**keywords))
    compiler = compiler_for(CompileOptions(backend=backend, threads=threads), sized.model.name)
    trial = Trial.of(sized, compiler, data, labels, images, limit)
    return Calibration(method, percentile, max_loss, max_error).run(trial, schema, keep_float)[0]


spell_out(calibrate, ModelOptions)


@taking(ModelOptions)
def load(model: object, **keywords: Any) -> Module:
    """The model as a graph, before any optimisation."""
    sized = _open(model, ModelOptions(**keywords))
    sized = sized.settled() if sized.state else sized  # State must have the type of its update.
    return Module.of(sized.function, sized.model.name)


def export(module: Module, path: str | os.PathLike[str]) -> None:
    """Write a module as an ONNX file. Weights over 2 GB go into `NAME.onnx.data` beside it."""
    if not isinstance(module, Module):
        kind = type(module).__name__
        raise UsageError(f"expected a Module, such as glowpy.load gives, not a {kind}")
    if not any(loader.write(module, Path(path)) for loader in find_loaders().values()):
        raise UsageError(f"{path} does not say which format to write; end its name with .onnx")
