"""LiteRT with XNNPACK as a peer. It is given a convolutional ONNX model, float or QDQ, as TFLite.

The weights and scales stay the same. Its images are channels-last, and quantised if the model is,
before the clock starts.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from tools.peers import Runner
from tools.zoo.inputs import Tensors

_CHANNELS_LAST = 0, 2, 3, 1
_TYPES = {"float32": 0, "int32": 2, "int8": 9}
_ACTIVATIONS = {(0, np.inf): 1, (0, 6): 3}
_SAME, _VALID = 0, 1


class UnconvertibleError(Exception):
    """The model has more than this converter knows."""


def litert_runner(path: Path, threads: int, inputs: Tensors) -> Runner:
    """The runner always runs on `inputs`."""
    contents = _Converter(onnx.load(path)).contents()
    interpreter = Interpreter(model_content=contents, num_threads=threads)
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    image = inputs[given["name"]].transpose(_CHANNELS_LAST)
    scale, zero = given["quantization"]
    codes = ((image / scale).round() + zero).clip(-128, 127) if scale else image
    prepared = np.ascontiguousarray(codes, given["dtype"])

    def run(_: Tensors) -> Tensors:
        interpreter.set_tensor(given["index"], prepared)
        interpreter.invoke()
        y, (step, offset) = interpreter.get_tensor(result["index"]), result["quantization"]
        return {result["name"]: (y.astype(np.float32) - offset) * step if step else y}

    return run


class _Converter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = graph = onnx.shape_inference.infer_shapes(model).graph
        if unknown := {n.op_type for n in graph.node if not hasattr(self, f"on_{n.op_type}")}:
            raise UnconvertibleError(f"it has {min(unknown)}")
        self.shapes = {
            value.name: [size.dim_value for size in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }
        self.arrays = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
        self.scales: dict[str, NDArray[Any]] = {}
        """Of the weights that are integers."""
        self.readers = [name for node in graph.node for name in node.input]
        self.indices: dict[str, int] = {}
        self.reshaped: dict[str, str] = {}
        self.makers: dict[int, Any] = {}
        self.subgraph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(3, [], [self.subgraph], buffers=[schema.BufferT()])

    def contents(self) -> bytes:
        (given,), (result,) = self.graph.input, self.graph.output
        self.subgraph.inputs = [self._activation(given.name)]
        for node in self.graph.node:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            getattr(self, f"on_{node.op_type}")(node.output[0], *node.input, **attributes)
        self.subgraph.outputs = [self.indices[result.name]]
        self._tensor(result.name).name = result.name
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _tensor(self, name: str) -> Any:
        return self.subgraph.tensors[self.indices[name]]

    def _add(self, tensor: Any) -> int:
        self.subgraph.tensors.append(tensor)
        return len(self.subgraph.tensors) - 1

    def _activation(self, name: str) -> int:
        shape = self.shapes[name]
        shape = [shape[axis] for axis in _CHANNELS_LAST] if len(shape) == 4 else shape
        self.indices[name] = self._add(schema.TensorT(shape, name=name))
        return self.indices[name]

    def _constant(self, array: NDArray[Any], scale: Any = None, axis: int = 0) -> int:
        self.model.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        tensor = schema.TensorT(array.shape, _TYPES[array.dtype.name], len(self.model.buffers) - 1)
        if scale is not None:
            tensor.quantization = _quantization(scale, np.zeros(scale.size), axis)
        return self._add(tensor)

    def _weights(self, name: str, order: Sequence[int] | None = None, axis: int = 0) -> int:
        if not name:
            return -1
        array = self.arrays[name]
        return self._constant(
            array.transpose(order or range(array.ndim)), self.scales.get(name), axis
        )

    def _emit(self, code: str, y: str, operands: list[int], kind: str = "", **options: Any) -> None:
        number = getattr(schema.BuiltinOperator, code)
        self.model.operatorCodes.append(schema.OperatorCodeT(min(number, 127), builtinCode=number))
        operator = schema.OperatorT(
            len(self.model.operatorCodes) - 1, operands, [self._activation(y)]
        )
        if kind:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            operator.builtinOptions = getattr(schema, f"{kind}OptionsT")(**options)
        self.subgraph.operators.append(operator)
        self.makers[self.indices[y]] = operator.builtinOptions

    def _window(
        self, x: str, size: Sequence[int], strides: Sequence[int], pads: Sequence[int]
    ) -> tuple[int, dict[str, int]]:
        """The input and the options. Padding other than TFLite's own is a step before."""
        axes = zip(self.shapes[x][2:], size, strides, strict=True)
        totals = [max(0, (-(-n // step) - 1) * step + taps - n) for n, taps, step in axes]
        is_same = list(pads[:2]) == [total // 2 for total in totals] and any(pads)
        options = {
            "padding": _SAME if is_same else _VALID,
            "strideH": strides[0],
            "strideW": strides[1],
        }
        if is_same or not any(pads):
            return self.indices[x], options
        padded, (top, left, bottom, right) = f"{x} padded", pads
        self.shapes[padded] = np.add(self.shapes[x], [0, 0, top + bottom, left + right]).tolist()
        ends = self._constant(np.int32([[0, 0], [top, bottom], [left, right], [0, 0]]))
        self._emit("PAD", padded, [self.indices[x], ends])
        self._tensor(padded).type = self._tensor(x).type
        self._tensor(padded).quantization = self._tensor(x).quantization
        return self.indices[padded], options

    def on_Conv(self, y: str, x: str, w: str, b: str = "", group: int = 1, **more: Any) -> None:
        filters = self.arrays[w]
        if not b or {*more.get("dilations", [1])} != {1} or group not in (1, len(filters)):
            raise UnconvertibleError("it has a grouped or dilated Conv, or one without a bias")
        strides, pads = more.get("strides", (1, 1)), more.get("pads", (0,) * 4)
        source, options = self._window(x, filters.shape[2:], strides, pads)
        if group == 1:
            operands = [source, self._weights(w, _CHANNELS_LAST), self._weights(b)]
            self._emit("CONV_2D", y, operands, "Conv2D", **options)
        else:
            operands = [source, self._weights(w, (1, 2, 3, 0), axis=3), self._weights(b)]
            self._emit(
                "DEPTHWISE_CONV_2D", y, operands, "DepthwiseConv2D", depthMultiplier=1, **options
            )

    def on_MaxPool(self, y: str, x: str, kernel_shape: list[int], **more: Any) -> None:
        """Zeros will do for padding, as the input comes from a Relu."""
        strides, pads = more.get("strides", (1, 1)), more.get("pads", (0,) * 4)
        source, options = self._window(x, kernel_shape, strides, pads)
        options["filterHeight"], options["filterWidth"] = kernel_shape
        self._emit("MAX_POOL_2D", y, [source], "Pool2D", **options)

    def on_ReduceMean(self, y: str, x: str, _axes: str, keepdims: int = 1, **_: Any) -> None:
        """Over the pixels."""
        operands = [self.indices[x], self._constant(np.int32([1, 2]))]
        self._emit("MEAN", y, operands, "Reducer", keepDims=bool(keepdims))

    def on_Reshape(self, y: str, x: str, _shape: str, **_: Any) -> None:
        """Of one pixel."""
        self._emit("RESHAPE", y, [self.indices[x], self._constant(np.int32(self.shapes[y]))])
        self.reshaped[y] = x

    def on_Gemm(self, y: str, x: str, w: str, b: str = "", transB: int = 0, **_: Any) -> None:
        operands = [self.indices[x], self._weights(w, None if transB else (1, 0)), self._weights(b)]
        self._emit("FULLY_CONNECTED", y, operands, "FullyConnected")

    def on_Add(self, y: str, a: str, b: str) -> None:
        self._emit("ADD", y, [self.indices[a], self.indices[b]], "Add")

    def on_Relu(self, y: str, x: str) -> None:
        self._activate(y, x, 0, np.inf)

    def on_Clip(self, y: str, x: str, low: str, high: str) -> None:
        self._activate(y, x, self.arrays[low].item(), self.arrays[high].item())

    def _activate(self, y: str, x: str, *limits: float) -> None:
        options = self.makers.get(self.indices[x])
        can_fuse = hasattr(options, "fusedActivationFunction") and self.readers.count(x) == 1
        if not can_fuse or limits not in _ACTIVATIONS:
            raise UnconvertibleError("it has an activation that stands alone")
        options.fusedActivationFunction, self.indices[y] = _ACTIVATIONS[limits], self.indices[x]

    def on_QuantizeLinear(self, y: str, x: str, scale: str, zero: str, **_: Any) -> None:
        offset = self.arrays[zero].astype(int) - 128 * (self.arrays[zero].dtype == np.uint8)
        for tensor in map(self._tensor, {x, self.reshaped.get(x, x)}):
            tensor.type = _TYPES["int8"]
            tensor.quantization = _quantization(self.arrays[scale], offset)
        self.indices[y] = self.indices[x]

    def on_DequantizeLinear(self, y: str, x: str, scale: str, _zero: str = "", **_: Any) -> None:
        if x in self.arrays:
            self.arrays[y], self.scales[y] = self.arrays[x], self.arrays[scale]
        else:
            self.indices[y] = self.indices[x]


def _quantization(scale: NDArray[Any], zero: NDArray[Any], axis: int = 0) -> Any:
    return schema.QuantizationParametersT(
        scale=np.ravel(scale), zeroPoint=np.ravel(zero).astype(np.int64), quantizedDimension=axis
    )
