"""From a module to the files of an ONNX model."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from glowpy.errors import UnsupportedError
from glowpy.graph import Array, Constant, DType, Function, Module, TensorType, Value
from glowpy.loader.files import LARGEST_MESSAGE
from glowpy.loaders.onnx.export.graph import Graph, OnnxNode
from glowpy.loaders.onnx.model import PREPARATION_KEY
from glowpy.ops.arrays.storage import bit_width
from glowpy.support.files import write_file, write_files

OPSET = 21
"""A later one is used only for an operator or an element type that needs it."""

_MOST_EMBEDDED_BYTES = LARGEST_MESSAGE - 2**26  # the rest is for the nodes
_SMALL_BYTES = 1024
_PAGE = 4096


def write_model(module: Module, path: Path) -> None:
    """Weights that one file cannot hold go into `NAME.onnx.data` beside it."""
    graph, names = _graph_of(module.main)
    serialiser = _Serialiser(graph, names)
    model = helper.make_model(
        serialiser.graph(graph, module.name or "model"),
        producer_name="glowpy",
        producer_version=version("glowpy"),
        opset_imports=[helper.make_opsetid("", serialiser.opset)],
    )
    model.ir_version = helper.find_min_ir_version_for(list(model.opset_import))
    if module.preparation:
        helper.set_model_props(model, {PREPARATION_KEY: module.preparation})
    weights = serialiser.weights
    if sum(array.nbytes for array in weights.values()) <= _MOST_EMBEDDED_BYTES:
        for name, array in weights.items():
            _declare(model, name, array).raw_data = bytes(_stored(array))
        write_file(path, model.SerializeToString())
    else:
        location = f"{path.name}.data"
        places = _place_externally(model, weights, location)
        write_files(path.parent, {location: _chunks(places), path.name: model.SerializeToString()})


def _graph_of(function: Function) -> tuple[Graph, list[str]]:
    """The graph and its outputs' names. State is an input, and its next value an output."""
    graph = Graph(function.inputs)
    for value in function.inputs:
        graph.sizes.read_from(value)
    graph.call(function, function.inputs)
    graph.give([*function.results, *function.updates.values()])
    return graph, [*function.outputs, *(f"{state.name}_next" for state in function.updates)]


class _Serialiser:
    def __init__(self, main: Graph, output_names: Sequence[str]) -> None:
        self.opset = OPSET
        self.weights: dict[str, Array] = {}
        self._main = main
        self._names: dict[Hashable, str] = {}
        self._tensor_names, self._node_names = _Names(), _Names()
        self._live = _live_tensors(main)
        for value in main.inputs:
            self._name(value)
        # Where names clash, the inputs keep theirs, and then the outputs.
        for (tensor, _), name in zip(main.outputs, output_names, strict=True):
            self._names[tensor] = self._tensor_names.claim(name)

    def graph(self, graph: Graph, name: str) -> onnx.GraphProto:
        nodes = [self._node(node) for node in graph.nodes if self._live.intersection(node.outputs)]
        inputs = [self._described(graph, value, value.type) for value in graph.inputs]
        outputs = [self._described(graph, *output) for output in graph.outputs]
        return helper.make_graph(nodes, name, inputs, outputs)

    def _node(self, node: OnnxNode) -> onnx.NodeProto:
        name = self._node_names.claim(node.origin or node.operator)
        inputs = ["" if value is None else self._name(value) for value in node.inputs]
        outputs = [self._name(value, f"{name}_output") for value in node.outputs]
        attributes: dict[str, Any] = {
            key: self.graph(value, f"{name}_{key}") if isinstance(value, Graph) else value
            for key, value in node.attributes.items()
        }
        self.opset = max(self.opset, _first_opset(node.operator))
        return helper.make_node(node.operator, inputs, outputs, name, **attributes)

    def _name(self, value: Value, otherwise: str = "tensor") -> str:
        key = _identity(value) if isinstance(value, Constant) else value
        if key not in self._names:
            self.opset = max(self.opset, _first_opset("Cast", value.dtype))
            if isinstance(value, Constant):
                self._names[key] = self._tensor_names.claim(value.name or "constant")
                self.weights[self._names[key]] = value.array
            else:
                self._names[key] = self._tensor_names.claim(value.name or otherwise)
        return self._names[key]

    def _described(self, graph: Graph, value: Value, type: TensorType) -> onnx.ValueInfoProto:
        # ONNX Runtime takes sizes of one name to be equal, which those of a loop's trips are not.
        shape = [
            dim if isinstance(dim, int) else str(dim) if graph is self._main else None
            for dim in type.shape
        ]
        self.opset = max(self.opset, _first_opset("Cast", type.dtype))
        code = helper.np_dtype_to_tensor_dtype(type.dtype)
        return helper.make_tensor_value_info(self._name(value), code, shape)


class _Names:
    def __init__(self) -> None:
        self._taken = {""}
        self._clashes = Counter[str]()

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._clashes[wanted] += 1
            name = f"{wanted}_{self._clashes[wanted]}"
        self._taken.add(name)
        return name


def _live_tensors(graph: Graph, live: set[Value] | None = None) -> set[Value]:
    live = set() if live is None else live
    live.update(tensor for tensor, _ in graph.outputs)
    for node in reversed(graph.nodes):
        if live.intersection(node.outputs):
            live.update(value for value in node.inputs if value is not None)
            for attribute in node.attributes.values():
                if isinstance(attribute, Graph):
                    _live_tensors(attribute, live)
    return live


def _identity(constant: Constant) -> Hashable:
    """Equal for constants that can be one initialiser."""
    is_small = constant.array.nbytes <= _SMALL_BYTES
    return constant.name, constant.type, constant.array.tobytes() if is_small else constant.place


@cache
def _first_opset(operator: str, dtype: DType | None = None) -> int:
    """The first from `OPSET` on that has the operator, and in which it takes this type."""
    for opset in range(OPSET, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(operator, opset):
            if dtype is None:
                return opset
            name = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()
            if f"tensor({name})" in onnx.defs.get_schema(operator, opset).inputs[0].types:
                return opset
    raise UnsupportedError(
        f"the model needs {operator if dtype is None else dtype}, which the installed onnx "
        "package lacks; upgrade it"
    )


def _declare(model: onnx.ModelProto, name: str, array: Array) -> TensorProto:
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor: TensorProto = model.graph.initializer.add(name=name, data_type=code, dims=array.shape)
    return tensor


def _stored(array: Array) -> bytes | memoryview:
    if bit_width(array.dtype) < 8:  # ONNX packs these
        return numpy_helper.from_array(array).raw_data
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _place_externally(
    model: onnx.ModelProto, weights: dict[str, Array], location: str
) -> list[Array]:
    """Declare the weights, and return those that go into the data file, each on a new page."""
    placed, offset = [], 0
    for name, array in weights.items():
        tensor = _declare(model, name, array)
        if array.nbytes <= _SMALL_BYTES:  # shape inference must be able to read these
            tensor.raw_data = bytes(_stored(array))
            continue
        length = (array.size * bit_width(array.dtype) + 7) // 8
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        placed.append(array)
        offset += length + -length % _PAGE
    return placed


def _chunks(arrays: Iterable[Array]) -> Iterator[bytes | memoryview]:
    for stored in map(_stored, arrays):
        yield stored
        yield bytes(-len(stored) % _PAGE)
