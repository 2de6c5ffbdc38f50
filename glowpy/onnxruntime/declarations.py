"""What an ONNX file says of itself, in ONNX Runtime's words."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from glowpy.errors import ModelError
from glowpy.frontend.sources import parse_model
from glowpy.onnx_backend import Prepared

_Source = str | bytes | os.PathLike[str]


def declarations(source: _Source, sizes: Mapping[str, Any]) -> dict[str, Any]:
    model = _read(source, with_weights=False)
    graph, stored = model.graph, {x.name for x in model.graph.initializer}

    def described(value: onnx.ValueInfoProto) -> dict[str, Any]:
        shape = [
            x.dim_value
            if x.HasField("dim_value") and x.dim_value >= 0
            else sizes.get(x.dim_param, x.dim_param or None)
            for x in value.type.tensor_type.shape.dim
        ]
        return {"name": value.name, "type": _type_name(value.type), "shape": shape}

    return {
        "inputs": [described(x) for x in graph.input if x.name not in stored],
        "defaults": [
            described(x) for x in graph.input if x.name in stored and model.ir_version > 3
        ],
        "outputs": list(map(described, graph.output)),
        "metadata": {
            "producer_name": model.producer_name,
            "graph_name": graph.name,
            "domain": model.domain,
            "description": model.doc_string,
            "graph_description": graph.doc_string,
            "version": model.model_version if model.HasField("model_version") else 2**63 - 1,
            "custom_metadata_map": {entry.key: entry.value for entry in model.metadata_props},
        },
    }


def with_sequences(
    source: _Source, outputs: Sequence[str], threads: int | None
) -> Callable[[Mapping[str, Any]], Mapping[str, Any]]:
    """What runs a model whose inputs or outputs are not all tensors."""
    prepared = Prepared(_read(source, with_weights=True), threads=threads)
    return lambda feed: dict(zip(outputs, prepared.run(feed), strict=True))


def _read(source: _Source, with_weights: bool) -> onnx.ModelProto:
    try:
        if isinstance(source, bytes):
            return onnx.load_from_string(source)
        return onnx.load(Path(source), "protobuf", load_external_data=with_weights)
    except Exception as error:
        parse_model(source)  # It has the better words for most causes.
        raise ModelError(f"an InferenceSession needs a binary ONNX file: {error}") from error


def _type_name(type: onnx.TypeProto) -> str:
    if type.HasField("sequence_type"):
        return f"seq({_type_name(type.sequence_type.elem_type)})"
    if type.HasField("optional_type"):
        return f"optional({_type_name(type.optional_type.elem_type)})"
    if type.HasField("map_type"):
        return f"map({_element(type.map_type.key_type)},{_type_name(type.map_type.value_type)})"
    return f"tensor({_element(type.tensor_type.elem_type)})"


def _element(code: int) -> str:
    names = {number: name for name, number in onnx.TensorProto.DataType.items()}
    return str(names.get(code, "undefined")).lower()
