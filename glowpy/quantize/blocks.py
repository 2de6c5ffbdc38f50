"""Weights in blocks of int4 or int8. Tensors stay float, and each product rounds its own input."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import ml_dtypes
import numpy as np

from glowpy import ops
from glowpy.graph import Array, Constant, DType, Function, Node, Value
from glowpy.graph.types import FLOAT32, HALVES, INT8
from glowpy.ops.arrays.storage import bit_width
from glowpy.ops.layers.blocks import RoundBlocks
from glowpy.ops.linalg import MatMul
from glowpy.passes.integers.packing import BlockWeights, packed_block
from glowpy.passes.rewrite import rebuild
from glowpy.quantize.block_scales import BLOCK, quantize_blocks
from glowpy.quantize.naming import viewed
from glowpy.quantize.narrowing import Format
from glowpy.quantize.network import Layer, Network

CODE_TYPES: dict[str, DType] = {"int4": np.dtype(ml_dtypes.int4), "int8": INT8}

# In 4 bits, the layer that scores a vocabulary adds a third to a language model's loss. It gets
# more, and so do the smallest layers, up to this share of the weights: they cost little.
_MORE_BITS, _SMALL_SHARE = 6, 1 / 12
# So that a place that the samples never reached still counts for something.
_LEAST_IMPORTANCE = 1e-3


def block_obstacles(network: Network) -> dict[Layer, str]:
    """Of the layers that have weights, those that stay as they are, each with the reason."""
    reasons = network.obstacles()
    for layer in network.layers:
        if layer in reasons or layer.weights_at is None:
            continue
        if not layer.is_table and not has_matrix(layer):
            reasons[layer] = "its weights are not one matrix on the right of a product"
        elif layer.node.result.dtype not in (FLOAT32, *HALVES):
            reasons[layer] = f"the model computes it in {layer.node.result.dtype.name}"
        elif _matrix(layer).shape[1] < BLOCK:
            reasons[layer] = f"its sums have fewer than {BLOCK} terms"
        elif not np.isfinite([layer.weights.min(), layer.weights.max()]).all():
            reasons[layer] = "its weights are not all finite"
    return reasons


def has_matrix(layer: Layer) -> bool:
    if not isinstance(layer.node.op, MatMul) or layer.weights_at != 1:
        return False
    shape = layer.weights.shape
    return shape[-2:] == layer.node.operands[1].shape[-2:] and set(shape[:-2]) <= {1}


def _matrix(layer: Layer) -> Array:
    """[width, depth]"""
    return layer.weights if layer.is_table else layer.weights.reshape(layer.weights.shape[-2:]).T


def rounding_activations(function: Function) -> Function:
    """Each product with weights in blocks rounds its other factor alike."""

    def rounded(node: Node) -> Value | None:
        weights = BlockWeights.of(node.operands[1], -2) if isinstance(node.op, MatMul) else None
        if weights is None or isinstance(viewed(node.operands[0]).op, RoundBlocks):
            return None
        x, matrix = node.operands
        block = packed_block(weights.layer.block)
        assert block
        return node.with_operands([RoundBlocks(block)(x), matrix]).result

    return rebuild(function, rounded)


class Blocks(Format):
    def __init__(
        self,
        network: Network,
        layers: Sequence[Layer],
        dtype: DType,
        importance: Mapping[str, Sequence[float]],
    ) -> None:
        self._network, self._dtype, self._importance = network, dtype, importance
        self._weights: dict[Hashable, Value] = {}
        tables, last = [x for x in layers if x.is_table], _last_layers(network)
        shapes = {table.weights.shape for table in tables}
        self._scoring = [x for x in layers if x in last and _matrix(x).shape in shapes]
        self._finer = {*self._scoring, *_smallest([x for x in layers if not x.is_table])}
        self._tied = {
            table: layer
            for table in tables
            for layer in self._scoring
            if np.array_equal(table.weights, _matrix(layer))
        }

    def encode(self, old: Value, value: Value) -> Value:
        return value

    def decode(self, old: Value, narrow: Value) -> Value:
        return narrow

    def compute(
        self, layer: Layer, narrow: Callable[[Value], Value], new: Callable[[Value], Value]
    ) -> Value:
        node, weights = layer.node, self._quantized(self._tied.get(layer, layer))
        if layer.is_table:
            return node.op(weights, new(node.operands[1]))
        x, matrix = node.operands
        return node.op(new(x), ops.broadcast_to(weights.transpose(), matrix.shape))

    def _quantized(self, layer: Layer) -> Value:
        matrix = _matrix(layer)
        key = matrix.ctypes.data, matrix.dtype, matrix.shape, matrix.strides
        if key not in self._weights:
            bits = max(bit_width(self._dtype), _MORE_BITS * (layer in self._finer))
            codes, scales = quantize_blocks(matrix, bits, self._importance_of(layer))
            if bits < 8 and bits == bit_width(self._dtype):
                codes = np.bitwise_and(codes, 2**bits - 1, out=codes).view(self._dtype)
            operands = Constant(codes, layer.weights_name), Constant(scales)
            self._weights[key] = ops.Dequantize(block=BLOCK, axis=1)(*operands)
        return self._weights[key]

    def _importance_of(self, layer: Layer) -> Array | None:
        given = layer.data and self._importance.get(self._network.names[layer.data[0]])
        if not given or len(given) != _matrix(layer).shape[1] or not max(given):
            return None
        squares = np.array(given) / max(given)
        return np.asarray(squares + _LEAST_IMPORTANCE * np.median(squares[squares > 0]))


def _smallest(layers: Sequence[Layer]) -> list[Layer]:
    """Those of one size go together."""
    sizes = np.sort([layer.weights.size for layer in layers])
    too_large = sizes[np.cumsum(sizes) > _SMALL_SHARE * sizes.sum()]
    return [layer for layer in layers if layer.weights.size < too_large[0]]


def _last_layers(network: Network) -> set[Layer]:
    """The products whose results reach an output with no other layer on the way."""
    layers = {layer.node: layer for layer in network.layers}
    reaching = set(network.function.results)
    for node in reversed(network.function.nodes):
        if node not in layers and reaching.intersection(node.results):
            reaching.update(node.operands)
    return {x for x in network.layers if x.node.result in reaching and not x.is_table}
