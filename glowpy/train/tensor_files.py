"""Weights and a trainer's state as safetensors files."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import ArrayLike

from glowpy.errors import ModelError, UsageError
from glowpy.graph import Array
from glowpy.graph.types import BFLOAT16, BOOL, NUMBERS
from glowpy.support.files import write_file

_TYPES = {"BOOL": BOOL, "BF16": BFLOAT16} | {
    f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype for dtype in NUMBERS if dtype != BFLOAT16
}


def save_tensors(path: str | os.PathLike[str], tensors: Mapping[str, ArrayLike]) -> None:
    """A failure or an interrupt leaves the file as it was."""
    arrays = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    for name, array in arrays.items():
        if array.dtype not in _TYPES.values():
            raise UsageError(f"tensor {name!r} has the unsupported element type {array.dtype}")
    write_file(Path(path), safetensors.numpy.save(arrays))


def load_tensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays in a safetensors file, by name."""
    try:
        stored = safetensors.deserialize(Path(path).read_bytes())  # type: ignore[no-untyped-call]
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path} is not a safetensors file, or is damaged: {error}") from None
    tensors = {}
    for name, tensor in sorted(stored, key=lambda entry: entry[0]):
        if tensor["dtype"] not in _TYPES:
            raise ModelError(f"{path}: tensor {name!r} has the unsupported type {tensor['dtype']}")
        flat = np.frombuffer(tensor["data"], _TYPES[tensor["dtype"]])
        try:
            tensors[name] = flat.reshape(tensor["shape"])
        except ValueError as error:  # too many axes, or huge ones beside an empty one
            raise ModelError(f"{path}: tensor {name!r} has an impossible shape: {error}") from None
    return tensors
