"""Tensors in the Open Inference Protocol: a JSON header, perhaps with their bytes after it."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from glowpy.errors import UnsupportedError, UsageError
from glowpy.graph import Array, DType, TensorType, dims
from glowpy.graph.types import BFLOAT16, BOOL, ELEMENT_TYPES, FLOAT32, FLOATS

HEADER_LENGTH = "inference-header-content-length"

DATATYPES = {
    dtype.name.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP"): dtype
    for dtype in ELEMENT_TYPES
}
_NAMES = {dtype: name for name, dtype in DATATYPES.items()}
_REFUSED = "shared_memory_region", "classification"


@dataclass(frozen=True)
class Request:
    inputs: dict[str, Array]
    outputs: dict[str, bool]
    """Those that it wants, each with whether as bytes."""
    id: str | None


def described(name: str, type: TensorType) -> dict[str, Any]:
    if type.dtype not in _NAMES:
        raise UnsupportedError(f"the protocol has no type for {name!r}, which is {type.dtype}")
    shape = [size if isinstance(size, int) else -1 for size in type.shape]
    return {"name": name, "datatype": _NAMES[type.dtype], "shape": shape}


def parse_request(body: bytes, header_length: str | None, outputs: Mapping[str, object]) -> Request:
    header, inputs = decode(body, header_length, "inputs")
    is_binary = _parameters(header, "the request").get("binary_data_output") is True
    wanted = {}
    for name, listed in _by_name(header.get("outputs") or [], "outputs").items():
        if name not in outputs:
            raise UsageError(
                f"there is no output {name!r}; the model has {', '.join(map(repr, outputs))}"
            )
        wanted[name] = _parameters(listed, f"output {name!r}").get("binary_data", is_binary) is True
    if not isinstance(header.get("id"), str | None):
        raise UsageError("the request's id must be a string")
    return Request(inputs, wanted or dict.fromkeys(outputs, is_binary), header.get("id"))


def decode(
    body: bytes, header_length: str | None, side: str
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header, and the tensors that it lists under `side`."""
    try:
        end = len(body) if header_length is None else int(header_length)
        header = json.loads(body[:end]) if 0 < end <= len(body) else None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the request is not valid JSON: {str(error)[:200]}") from None
    if not isinstance(header, dict):
        raise UsageError(f"the request must begin with a JSON object that lists its {side}")
    tensors, name = {}, ""
    for name, listed in _by_name(header.get(side), side).items():
        subject, shape = f"{side[:-1]} {name!r}", listed.get("shape")
        if (dtype := DATATYPES.get(str(listed.get("datatype")))) is None:
            raise UsageError(f"{subject} needs a datatype among {', '.join(DATATYPES)}")
        if (
            not isinstance(shape, list)
            or len(shape) > 32
            or not all(type(n) is int and 0 <= n < 2**31 for n in shape)
        ):
            raise UsageError(f"{subject} needs a shape, which is a list of sizes")
        count, size = math.prod(shape), _parameters(listed, subject).get("binary_data_size")
        if size is None:
            elements = _from_json(listed.get("data"), dtype, subject)
        elif size != count * dtype.itemsize or end + size > len(body):
            raise UsageError(
                f"{subject} needs {count * dtype.itemsize:,} bytes, which the request lacks"
            )
        else:
            elements, end = np.frombuffer(body, dtype, count, end), end + count * dtype.itemsize
            elements = elements.view(np.uint8) != 0 if dtype == BOOL else elements
        try:
            tensors[name] = elements.reshape(shape)
        except ValueError:
            raise UsageError(
                f"{subject} has {elements.size:,} elements, and the shape {shape}"
            ) from None
    if end != len(body):
        raise UsageError(f"{len(body) - end:,} bytes follow those of {name!r}")
    return header, tensors


def encode(
    header: Mapping[str, Any],
    side: str,
    tensors: Mapping[str, Array],
    are_binary: Mapping[str, bool],
) -> tuple[bytes, int | None]:
    """The body, and the length of its header if bytes follow that."""
    listed, parts = [], []
    for name, is_binary in are_binary.items():
        listed.append(entry := described(name, TensorType.of(array := tensors[name])))
        if is_binary:
            entry["parameters"] = {"binary_data_size": array.nbytes}
            parts.append(array.tobytes())
        else:
            entry["data"] = (
                (array.astype(FLOAT32) if array.dtype == BFLOAT16 else array).ravel().tolist()
            )
    text = json.dumps({**header, side: listed}).encode()
    return b"".join([text, *parts]), len(text) if parts else None


def batch_axis(inputs: Mapping[str, TensorType], outputs: Mapping[str, TensorType]) -> int:
    """The most rows along a first axis that all tensors share, and that no other axis follows."""
    shapes = [type.shape for type in (*inputs.values(), *outputs.values())]
    symbol = dims.as_symbol(shapes[0][0]) if inputs and shapes[0] else None
    if symbol is None or any(
        x[:1] != (symbol.dim,) or symbol in dims.symbols_in(x[1:]) for x in shapes
    ):
        return 0
    return symbol.high


def _by_name(listed: object, side: str) -> dict[str, dict[str, Any]]:
    if not isinstance(listed, list) or not all(
        isinstance(x, dict) and isinstance(x.get("name"), str) for x in listed
    ):
        raise UsageError(f"{side} must be a list of objects, each with a name")
    found: dict[str, dict[str, Any]] = {}
    for entry in listed:
        if found.setdefault(entry["name"], entry) is not entry:
            raise UsageError(f"{entry['name']!r} is twice among the {side}")
    return found


def _parameters(entry: Mapping[str, Any], subject: str) -> Mapping[str, Any]:
    if not isinstance(parameters := entry.get("parameters") or {}, dict):
        raise UsageError(f"the parameters of {subject} must be an object")
    for key in filter(parameters.get, _REFUSED):
        raise UsageError(f"{subject} asks for {key}, which this server does not offer")
    return parameters


def _from_json(data: object, dtype: DType, subject: str) -> Array:
    """No number is cut to fit."""
    with np.errstate(all="ignore"):
        try:
            given = np.array(data) if isinstance(data, list) else np.array(None)
        except (ValueError, RecursionError):
            given = np.array(None)
        if given.dtype.kind not in "biuf":
            raise UsageError(f"{subject} needs data, which is a list of numbers")
        converted = given.astype(dtype)
    if dtype not in FLOATS and not np.array_equal(converted, given):
        raise UsageError(f"{subject} has a number that is no {_NAMES[dtype]}")
    return converted
