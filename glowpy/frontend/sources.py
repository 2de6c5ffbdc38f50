"""Opening a model with whichever loader knows its format."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from glowpy.errors import ModelError, UsageError
from glowpy.frontend.module_model import ModuleModel
from glowpy.frontend.sizing import check_names
from glowpy.graph import DType, Module
from glowpy.graph.types import ELEMENT_TYPES, TENSOR_TYPES
from glowpy.loader import Model
from glowpy.loader.files import refuse_stranger
from glowpy.options import ModelOptions
from glowpy.plugins import find_loaders


def described(model: Model, options: ModelOptions) -> Model:
    """The model, told which inputs have a shape or a type, and which tensors are wanted."""
    if not isinstance(dtypes := options.dtypes, Mapping | None):
        raise UsageError(f"dtypes must be a dict of element types by input, not {dtypes!r}")
    chosen = {name: _element_type(name, dtype) for name, dtype in (dtypes or {}).items()}
    wanted = options.outputs and [*options.outputs, *(options.state or ())]
    model = model.described(options.shapes or (), chosen, wanted)
    check_names(chosen, model.inputs, "input")
    for name, dtype in chosen.items():
        if (own := model.inputs[name].dtype) != dtype:
            raise UsageError(f"the model fixes input {name!r} as {own}, which cannot be {dtype}")
    return model


def parse_model(source: object) -> Model:
    """Open a path, a pair of them, a `Module`, or a model in memory."""
    if isinstance(source, Model):
        return source
    if isinstance(source, Module):
        return ModuleModel(source)
    if isinstance(source, str | os.PathLike):
        source = Path(source)
    elif isinstance(source, tuple | list) and all(isinstance(x, str | os.PathLike) for x in source):
        source = tuple(map(Path, source))
    loaders = find_loaders()
    for loader in loaders.values():
        if model := loader.open(source):
            return model
    if isinstance(source, Path):
        formats = f"in a known format ({', '.join(loaders)})"
        if source.is_dir():
            raise ModelError(f"{source} is a folder with no model {formats}")
        refuse_stranger(source)
        if not source.stat().st_size:
            raise ModelError(f"{source} is empty; download or export it again")
        raise ModelError(
            f"{source} is not an ONNX model, nor any other {formats}; export the model to ONNX, "
            "or download it again if it is cut off"
        )
    raise UsageError(
        "expected a path, an onnx.ModelProto or a Module, a PyTorch module, or the paths of a "
        f"Caffe2 predict net and init net, not a {type(source).__name__}"
    )


def _element_type(name: str, given: DTypeLike) -> DType:
    with suppress(TypeError, ValueError, SyntaxError):
        # To NumPy, "float" and "int" have 64 bits, and to C they have 32.
        dtype = np.dtype(given)
        if dtype in TENSOR_TYPES and (not isinstance(given, str) or given == dtype.name):
            return dtype
    choices = ", ".join(dtype.name for dtype in ELEMENT_TYPES)
    raise UsageError(f"input {name!r} cannot have the type {given!r}; the types are {choices}")
