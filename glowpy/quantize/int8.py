"""int8 as Quantize and Dequantize nodes, which later passes turn into integer kernels."""

from collections.abc import Callable, Collection, Hashable, Mapping

import numpy as np

from glowpy import ops
from glowpy.errors import UsageError
from glowpy.graph import Constant, Function, Node, Placeholder, TensorType, Value, origin
from glowpy.graph.interface import Quantization
from glowpy.graph.types import FLOAT32, FLOATS, INT8
from glowpy.options import Schema
from glowpy.quantize.naming import checksum
from glowpy.quantize.narrowing import Format, origin_of
from glowpy.quantize.network import Layer, Network
from glowpy.quantize.plan import Plan
from glowpy.quantize.profile import Profile
from glowpy.quantize.schemas import Range, quantization_of, quantize_weights


def int8_obstacles(network: Network) -> dict[Layer, str]:
    """The layers that stay float whatever the profile says, each with the reason."""
    reasons = {}
    for layer in network.layers:
        if layer.weights_at is None:
            reasons[layer] = "neither operand is a weight"
        elif not np.isfinite(layer.weights).all():
            reasons[layer] = "its weights are not all finite"
    return reasons | network.obstacles()


def checksums_of(network: Network) -> dict[str, str]:
    weighted = (layer for layer in network.layers if layer.weights_at is not None)
    return {network.names[layer.node.result]: checksum(layer.weights) for layer in weighted}


def check_profile(profile: Profile, network: Network, layers: Collection[Layer]) -> None:
    """Refuse a profile that was made for another model, or for other weights."""
    own = checksums_of(network) if profile.checksums else {}
    known = [name for name in own if name in profile.checksums]
    changed = [name for name in known if own[name] != profile.checksums[name]]
    inputs = [network.names[x] for layer in layers for x in layer.data]
    missing = [name for name in inputs if name not in profile.ranges]
    if changed:
        problem = f"the weights that compute {changed[0]!r} are not those that it was made with"
    elif missing and not known:
        problem = f"it has no range for the tensor {missing[0]!r}"
    elif own and not known:
        problem = f"it does not know the layer that computes {next(iter(own))!r}"
    else:
        return
    raise UsageError(
        f"{profile.source} is of another model: {problem}. Run `glowpy calibrate` on this model"
    )


class Int8(Format):
    def __init__(self, plan: Plan, ranges: Mapping[str, Range], schema: Schema) -> None:
        self._schema = schema
        self._ways = {
            x: quantization_of(r, schema) for x, r in _shared_ranges(plan, ranges).items()
        }
        self._weights: dict[Hashable, tuple[Value, Value]] = {}

    def encode(self, old: Value, value: Value) -> Value:
        with origin(origin_of(old)):
            return _quantized(value, self._ways[old])

    def decode(self, old: Value, narrow: Value) -> Value:
        return _dequantized(narrow, self._ways[old]).astype(old.dtype)

    def compute(
        self, layer: Layer, narrow: Callable[[Value], Value], new: Callable[[Value], Value]
    ) -> Value:
        node, (integers, scales) = layer.node, self._weights_of(layer)
        if layer.is_table:
            indices = new(node.operands[1])
            rows = ops.Dequantize()(node.op(integers, indices), node.op(scales, indices))
            return rows.astype(node.result.dtype)
        assert layer.weights_at is not None
        (data,) = layer.data
        shape = node.operands[layer.weights_at].shape
        factors = [_dequantized(narrow(data), self._ways[data])]
        factors.insert(
            layer.weights_at, ops.broadcast_to(ops.Dequantize()(integers, scales), shape)
        )
        biases = [new(bias).astype(FLOAT32) for bias in node.operands[2:]]
        return Node(node.op, [*factors, *biases]).result.astype(node.result.dtype)

    def _weights_of(self, layer: Layer) -> tuple[Value, Value]:
        key = Constant(layer.weights).place, layer.weights.shape, layer.shared_axes
        if key not in self._weights:
            integers, scales = quantize_weights(layer.weights, layer.shared_axes, self._schema)
            self._weights[key] = Constant(integers, layer.weights_name), Constant(scales)
        return self._weights[key]


def _quantized(x: Value, way: Quantization) -> Value:
    return ops.Quantize(INT8, rounding="either")(x.astype(FLOAT32), *_parameters(way))


def _dequantized(integers: Value, way: Quantization) -> Value:
    return ops.Dequantize()(integers, *_parameters(way))


def with_integer_inputs(function: Function, profile: Profile, schema: Schema) -> Function:
    """State stays float, as no caller sees it."""
    floats = [x for x in function.inputs if x.dtype in FLOATS and x not in function.updates]
    integers = {x: Placeholder(TensorType(INT8, x.shape), x.name) for x in floats}
    values: dict[Value, Value] = {
        x: _dequantized(integers[x], profile.quantization(x.name, schema)).astype(x.dtype)
        for x in floats
    }
    return function.substitute(values).replace(inputs=[integers.get(x, x) for x in function.inputs])


def with_integer_outputs(function: Function, profile: Profile, schema: Schema) -> Function:
    outputs = {
        name: _quantized(y, profile.quantization(name, schema)) if y.dtype in FLOATS else y
        for name, y in function.outputs.items()
    }
    return function.replace(outputs=outputs)


def _parameters(way: Quantization) -> tuple[Value, Value]:
    return Constant(np.array(way.scale, FLOAT32)), Constant(np.array(way.zero_point, INT8))


def _shared_ranges(plan: Plan, ranges: Mapping[str, Range]) -> dict[Value, Range]:
    """One range for all the tensors between which integers move, so that none is requantised.

    Only those that are read count: what a MaxPool discards may as well saturate.
    """
    neighbours: dict[Value, list[Value]] = {}
    pending, visited = plan.read, set()
    while pending:
        if (value := pending.pop()) not in visited:
            visited.add(value)
            for source in plan.sources_of(value):
                neighbours.setdefault(value, []).append(source)
                neighbours.setdefault(source, []).append(value)
                pending.append(source)

    own = {value: ranges[plan.network.names[value]] for value in plan.read}
    shared: dict[Value, Range] = {}
    for first in (value for value in own if value not in shared):
        group = [first]
        for value in group:
            group += {x for x in neighbours.get(value, ()) if x not in group}
        shared |= dict.fromkeys(group, Range.covering(own[x] for x in group if x in own))
    return shared
