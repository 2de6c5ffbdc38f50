"""Small ONNX graphs, written as expressions: `op.Softmax(fed(128, 1000), axis=1)`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tools.zoo.inputs import Tensors

Draw = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]

_OPSETS = {"ai.onnx.ml": 3, "com.microsoft": 1}
_IR_VERSION = 11


@dataclass(frozen=True)
class Bounded:
    """A size that is compiled for the range from one to `most`, and run at `size`."""

    size: int
    most: int

    def __str__(self) -> str:
        return f"({self.size} of {self.most})"


@dataclass(frozen=True, eq=False)
class Tensor:
    """An input or a weight. Its values are drawn only when its graph is built."""

    shape: tuple[int | Bounded, ...]
    is_input: bool
    dtype: Any = np.float32
    draw: Draw = field(default=lambda rng, shape: rng.standard_normal(shape))

    def within(self, low: float, high: float, dtype: Any = np.float32) -> Tensor:
        return replace(self, dtype=dtype, draw=lambda rng, shape: rng.uniform(low, high, shape))

    def below(self, limit: int, dtype: Any = np.int64) -> Tensor:
        return self.within(0, limit, dtype)

    def true_for(self, share: float) -> Tensor:
        return replace(self, dtype=np.bool_, draw=lambda rng, shape: rng.random(shape) < share)

    def drawn(self, draw: Draw, dtype: Any = np.float32) -> Tensor:
        return replace(self, dtype=dtype, draw=draw)

    def astype(self, dtype: Any) -> Tensor:
        return replace(self, dtype=dtype)

    def __str__(self) -> str:
        kind = "" if self.dtype is np.float32 else f" {np.dtype(self.dtype)}"
        text = ("x".join(map(str, self.shape)) or "scalar") + kind
        return text if self.is_input else f"[{text}]"


def fed(*shape: int | Bounded) -> Tensor:
    return Tensor(shape, is_input=True)


def stored(*shape: int) -> Tensor:
    """Weights small enough that a long sum of products stays near one."""
    return Tensor(shape, is_input=False, draw=lambda rng, shape: rng.standard_normal(shape) / 16)


@dataclass(frozen=True, eq=False)
class Apply:
    """A node. An operand is a `Tensor`, a node, a constant, or None where it is left out."""

    operator: str
    operands: tuple[Any, ...]
    attributes: dict[str, Any]
    outputs: int = 1
    opset: int = 23

    def nodes(self) -> Iterator[Apply]:
        for operand in self.operands:
            yield from operand.nodes() if isinstance(operand, Apply) else ()
        yield self

    def __str__(self) -> str:
        shown = {k: v for k, v in self.attributes.items() if len(str(v)) < 24}
        parts = [str(x) for x in self.operands if x is not None]
        parts += [f"{name}={value}" for name, value in shown.items()]
        return f"{self.operator.rpartition('.')[2]}({', '.join(parts)})".replace(", ", ",")


@dataclass(frozen=True)
class Domain:
    """Its attributes are operators. They take `outputs` and `opset` beside their attributes."""

    prefix: str = ""

    def __getattr__(self, operator: str) -> Callable[..., Apply]:
        def apply(*operands: Any, outputs: int = 1, opset: int = 23, **attributes: Any) -> Apply:
            attributes = {name.rstrip("_"): value for name, value in attributes.items()}
            return Apply(self.prefix + operator, operands, attributes, outputs, opset)

        return apply


op, ml, microsoft = Domain(), Domain("ai.onnx.ml."), Domain("com.microsoft.")


class Graph:
    """The model whose outputs are a node's, with inputs for it and the ranges of its sizes."""

    def __init__(self, root: Apply) -> None:
        self.inputs: Tensors = {}
        self.dims: dict[str, tuple[int, int]] = {}
        self._graph = onnx.GraphProto(name="case")
        self._names: dict[int, str] = {}
        self._rng = np.random.default_rng(0)
        self._name(root)
        self._graph.output.extend(
            map(helper.make_empty_tensor_value_info, self._graph.node[-1].output)
        )
        versions = {"": min(node.opset for node in root.nodes()), **_OPSETS}
        imports = [helper.make_opsetid(*pair) for pair in versions.items()]
        self.model = helper.make_model(self._graph, opset_imports=imports, ir_version=_IR_VERSION)

    def _name(self, operand: Any) -> str:
        if operand is None:
            return ""
        if id(operand) not in self._names:
            name = self._names[id(operand)] = f"v{len(self._names)}"
            if isinstance(operand, Apply):
                self._add_node(operand, name)
            elif isinstance(operand, Tensor):
                self._add_tensor(operand, name)
            else:
                array = np.array(operand)
                is_plain_float = array.dtype == np.float64 and not hasattr(operand, "dtype")
                self._add_weight(array.astype(np.float32) if is_plain_float else array, name)
        return self._names[id(operand)]

    def _add_node(self, node: Apply, name: str) -> None:
        domain, _, operator = node.operator.rpartition(".")
        inputs = list(map(self._name, node.operands))
        outputs = [name, *(f"{name}_{at}" for at in range(1, node.outputs))]
        self._graph.node.append(
            helper.make_node(operator, inputs, outputs, domain=domain, **node.attributes)
        )

    def _add_tensor(self, tensor: Tensor, name: str) -> None:
        shape = tuple(n.size if isinstance(n, Bounded) else n for n in tensor.shape)
        array = np.asarray(tensor.draw(self._rng, shape)).astype(tensor.dtype)
        if not tensor.is_input:
            return self._add_weight(array, name)
        bounded = {n: f"n{n.size}_{n.most}" for n in tensor.shape if isinstance(n, Bounded)}
        self.dims |= {symbol: (1, n.most) for n, symbol in bounded.items()}
        self.inputs[name] = array
        declared = [bounded.get(n, n) for n in tensor.shape]
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return self._graph.input.append(helper.make_tensor_value_info(name, kind, declared))

    def _add_weight(self, array: np.ndarray, name: str) -> None:
        self._graph.initializer.append(numpy_helper.from_array(array, name))
