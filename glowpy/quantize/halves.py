"""float16 and bfloat16, for the operands of layers and the tensors between them.

All other arithmetic stays float32: so a mask's -3.4e38 never meets float16, nor does an index.
"""

from collections.abc import Callable, Hashable

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, DType, Value, origin
from glowpy.graph.types import FLOAT16, FLOAT32
from glowpy.ops.arrays.tiling import along
from glowpy.quantize.caches import is_narrow_cache
from glowpy.quantize.narrowing import Format, origin_of
from glowpy.quantize.network import Layer, Network


def half_obstacles(network: Network, dtype: DType) -> dict[Layer, str]:
    """The layers that stay as they are, each with the reason."""
    reasons = {}
    for layer in network.layers:
        if layer.node.result.dtype != FLOAT32:
            reasons[layer] = f"the model computes it in {layer.node.result.dtype.name}"
        elif any(map(is_narrow_cache, layer.data)):
            reasons[layer] = "it reads a cache, which has 16 bits"
        elif layer.weights_at is not None and not _fits(layer, dtype):
            reasons[layer] = f"its weights lie outside the range of {dtype.name}"
    return reasons | network.obstacles()


def _fits(layer: Layer, dtype: DType) -> bool:
    """Whether the largest weight keeps all the digits that the type has."""
    largest = np.maximum(layer.weights.max(), -layer.weights.min())
    with np.errstate(over="ignore"):
        rounded = float(largest.astype(dtype))
    least = np.finfo(FLOAT16 if dtype == FLOAT16 else FLOAT32).smallest_normal
    return bool(largest == 0 or float(least) <= rounded < np.inf)


class Halves(Format):
    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype
        self._weights: dict[Hashable, Value] = {}

    def encode(self, old: Value, value: Value) -> Value:
        with origin(origin_of(old)):
            return value.astype(self._dtype)

    def decode(self, old: Value, narrow: Value) -> Value:
        return narrow.astype(FLOAT32)

    def compute(
        self, layer: Layer, narrow: Callable[[Value], Value], new: Callable[[Value], Value]
    ) -> Value:
        node = layer.node
        operands = [new(node.operands[1])] if layer.is_table else list(map(narrow, layer.data))
        if layer.weights_at is not None:
            shape = node.operands[layer.weights_at].shape
            operands.insert(layer.weights_at, ops.broadcast_to(self._weights_of(layer), shape))
        result = node.op(*operands).astype(FLOAT32)
        for bias in node.operands[2:]:
            result = result + along(new(bias), 1, result.rank)
        return result

    def _weights_of(self, layer: Layer) -> Value:
        key = Constant(layer.weights).place, layer.weights.shape
        if key not in self._weights:
            self._weights[key] = Constant(layer.weights.astype(self._dtype), layer.weights_name)
        return self._weights[key]
