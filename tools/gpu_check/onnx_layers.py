"""A network as an ONNX model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from glowpy.graph import Array
from tools.gpu_check.networks import Layers, Network, seeded


def onnx_model(network: Network, dtype: DTypeLike) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """With its inputs. It takes `x` and any caches, and gives `logits` and `CACHE.next`."""
    layers, element = _OnnxLayers(dtype), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    network.forward(layers, "x")
    layers.nodes[-1].output[0] = "logits"
    feeds = {name: x.astype(dtype) for name, x in {"x": network.input, **layers.caches}.items()}
    inputs = [helper.make_tensor_value_info(name, element, x.shape) for name, x in feeds.items()]
    results = ["logits", *(f"{name}.next" for name in layers.caches)]
    outputs = [helper.make_tensor_value_info(name, element, None) for name in results]
    graph = helper.make_graph(layers.nodes, "network", inputs, outputs, layers.initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return model, feeds


class _OnnxLayers(Layers):
    def __init__(self, dtype: DTypeLike) -> None:
        super().__init__()
        self._dtype = dtype
        self.caches: dict[str, Array] = {}
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, array: Array) -> str:
        typed = array.astype({"f": self._dtype, "b": bool}.get(array.dtype.kind, np.int64))
        self.initializers.append(numpy_helper.from_array(typed, f"w{len(self.initializers)}"))
        return str(self.initializers[-1].name)

    def convolve(self, x: str, w: str, bias: str, stride: int, pad: int) -> str:
        return self._node("Conv", x, w, bias, strides=[stride] * 2, pads=[pad] * 4)

    def linear(self, x: str, w: str, bias: str) -> str:
        return self.add(self._node("MatMul", x, self.permute(w, 1, 0)), bias)

    def layer_norm(self, x: str, scale: str, bias: str) -> str:
        return self._node("LayerNormalization", x, scale, bias)

    def attend(self, query: str, key: str, value: str, depth: int) -> str:
        scores = self._node("MatMul", query, self.permute(key, 0, 1, 3, 2))
        scaled = self._node("Mul", scores, self.constant(np.array(depth**-0.5)))
        return self._node("MatMul", self._node("Softmax", scaled), value)

    def max_pool(self, x: str) -> str:
        return self._node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def mean(self, x: str, axes: Sequence[int]) -> str:
        return self._node("ReduceMean", x, self.constant(np.array(axes)), keepdims=0)

    def add(self, a: str, b: str) -> str:
        return self._node("Add", a, b)

    def relu(self, x: str) -> str:
        return self._node("Relu", x)

    def gelu(self, x: str) -> str:
        return self._node("Gelu", x)

    def reshape(self, x: str, *shape: int) -> str:
        return self._node("Reshape", x, self.constant(np.array(shape)))

    def permute(self, x: str, *axes: int) -> str:
        return self._node("Transpose", x, perm=axes)

    def prepend(self, token: str, x: str) -> str:
        return self._node("Concat", token, x, axis=1)

    def first_token(self, x: str) -> str:
        return self._node("Gather", x, self.constant(np.array(0)), axis=1)

    def cached(self, name: str, shape: Sequence[int], row: str) -> str:
        self.caches[name] = seeded(name, shape)
        is_last = self.constant(np.arange(shape[2])[:, None] == shape[2] - 1)
        self.nodes.append(helper.make_node("Where", [is_last, row, name], [f"{name}.next"]))
        return f"{name}.next"
