"""ONNX's element types and stored tensors, as NumPy's."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from glowpy.errors import ModelError, UnsupportedError
from glowpy.graph import Array, DType
from glowpy.graph.types import TENSOR_TYPES
from glowpy.loader.checks import check_shape
from glowpy.loaders.onnx.structure import require_text
from glowpy.ops.arrays.storage import bit_width
from glowpy.spelling import spelled
from glowpy.support import limits


def strings_error() -> UnsupportedError:
    remedy = f"if only some results need them, choose the others with {spelled('outputs')}"
    return UnsupportedError(f"string tensors are unsupported; {remedy}")


def element_type(code: int) -> DType:
    if code == TensorProto.STRING:
        raise strings_error()
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise ModelError(f"{code} is not an ONNX element type")
    dtype: DType = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if dtype not in TENSOR_TYPES:
        raise UnsupportedError(f"{TensorProto.DataType.Name(code).lower()} tensors are unsupported")
    return dtype


def external_bytes(tensor: TensorProto) -> int:
    """About how many: a byte for each element that lies in another file."""
    return math.prod(tensor.dims) if tensor.data_location == TensorProto.EXTERNAL else 0


def external_files(model: onnx.ModelProto) -> set[str]:
    """Those that any of its tensors names, within the model's folder."""
    graphs, tensors = [model.graph], list[TensorProto]()
    attributes = [x for f in model.functions for node in f.node for x in node.attribute]
    attributes += [x for function in model.functions for x in function.attribute_proto]
    sparse = list[onnx.SparseTensorProto]()
    while graphs or attributes:
        for graph in graphs:
            tensors += graph.initializer
            sparse += graph.sparse_initializer
            attributes += [x for node in graph.node for x in node.attribute]
        tensors += [x.t for x in attributes if x.HasField("t")]
        sparse += [x.sparse_tensor for x in attributes if x.HasField("sparse_tensor")]
        graphs, attributes = [x.g for x in attributes if x.HasField("g")], []
    tensors += [part for x in sparse for part in (x.values, x.indices)]
    names = {x.value for tensor in tensors for x in tensor.external_data if x.key == "location"}
    paths = {name: Path(name) for name in names if isinstance(name, str)}
    return {name for name, x in paths.items() if not x.is_absolute() and ".." not in x.parts}


class TensorReader:
    """Decodes one model's tensors. External data is memory-mapped, and read only on use."""

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path.absolute() if model_path else None
        self._files: dict[str, Array] = {}

    def read(self, tensor: TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._densify(tensor)
        check_shape(tensor.dims, f"tensor {tensor.name!r}")
        dtype = element_type(tensor.data_type)
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape is {list(tensor.dims)}")
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._read_external(tensor, dtype)
            return numpy_helper.to_array(tensor)
        except ValueError as error:
            raise ModelError(f"tensor {tensor.name!r} is damaged: {error}") from None

    def _densify(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        subject = f"sparse tensor {tensor.values.name!r}"
        check_shape(tensor.dims, subject)
        limits.SPARSE_ELEMENTS.check(math.prod(tensor.dims), subject)
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            flat = np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim > 1 else None
            dense.flat[indices if flat is None else flat] = values
        except (IndexError, TypeError, ValueError) as error:
            raise ModelError(f"{subject} is damaged: {error}") from None
        return dense

    def _read_external(self, tensor: TensorProto, dtype: DType) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset") or 0)
        needed = (math.prod(tensor.dims) * bit_width(dtype) + 7) // 8
        require_text(location)
        if offset < 0 or int(entries.get("length") or needed) < needed:
            raise ValueError(f"its offset and length do not give the {needed} bytes that it needs")
        if location not in self._files:
            self._files[location] = self._map(location, tensor.name)
        data = self._files[location]
        if offset + needed > len(data):
            raise ModelError(
                f"{location} is cut off: it has {len(data)} bytes, and tensor {tensor.name!r} ends "
                f"at byte {offset + needed}; download or copy it again"
            )
        stored = data[offset : offset + needed]
        if bit_width(dtype) < 8:
            packed = TensorProto(
                data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(stored)
            )
            return numpy_helper.to_array(packed)
        return stored.view(dtype).reshape(tensor.dims)

    def _map(self, location: str, name: str) -> Array:
        if self._model_path is None:
            raise ModelError(
                f"tensor {name!r} is stored in {location}, and a model in memory has no folder to "
                "find that in; pass the model's path"
            )
        path = self._model_path.parent / location
        # In a cache such as Hugging Face's, the model and its data are links into one other folder.
        model_folder = Path(os.path.realpath(self._model_path)).parent
        target = Path(os.path.realpath(path))
        is_inside = target.is_relative_to(os.path.realpath(self._model_path.parent))
        is_plain = not Path(location).is_absolute() and ".." not in Path(location).parts
        if not is_plain or not (is_inside or target.parent == model_folder):
            raise ModelError(
                f"tensor {name!r} is stored in {location}, which is outside the model's folder; "
                "save the model with its data beside it"
            )
        if not os.path.isfile(target):  # noqa: PTH113, as Path's raises for a long name
            raise ModelError(
                f"{path} is missing, and tensor {name!r} is stored in it; put it beside the model"
            )
        try:
            if target.stat().st_size == 0:  # an empty file cannot be mapped
                return np.zeros(0, np.uint8)
            return np.asarray(np.memmap(target, np.uint8, "r"))
        except OSError as error:
            raise ModelError(f"cannot read {path} for tensor {name!r}: {error.strerror}") from None
