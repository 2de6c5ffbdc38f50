"""Normalisation layers."""

from glowpy import ops
from glowpy.errors import UnsupportedError
from glowpy.graph import Value, require
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.axes import normalize_axis
from glowpy.ops.layers.normalization import moments
from glowpy.ops.precision import widen


@converter("BatchNormalization")
def batch_norm(
    node: Call, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
) -> list[Value]:
    layer = ops.BatchNorm(node["epsilon"])
    if x.rank == 1 or not node.get("spatial", 1):  # each element of a sample is a channel
        vectors = (v.reshape(-1) for v in (scale, bias, mean, variance))
        return [layer(x.reshape(x.shape[0], -1), *vectors).reshape(x.shape)]
    if not node.get("training_mode"):
        if node.opset < 14 and any(node.outputs[1:]):
            raise UnsupportedError("its training outputs are unsupported before opset 14")
        return [layer(x, scale, bias, mean, variance)]
    current = [m.reshape(-1) for m in moments(widen(x), [0, *range(2, x.rank)])]
    running = [
        (widen(old) * node["momentum"] + new.astype(widen(old).dtype) * (1 - node["momentum"]))
        for old, new in zip((mean, variance), current, strict=True)
    ]
    return [layer(x, scale, bias, *current), *(new.astype(mean.dtype) for new in running)]


@converter("LayerNormalization")
def layer_norm(node: Call, x: Value, scale: Value, bias: Value | None = None) -> list[Value]:
    axis = normalize_axis(node["axis"], x.rank)
    layer = ops.LayerNorm(axis, node["epsilon"])
    result = layer(x, scale) if bias is None else layer(x, scale, bias)
    if len(node.outputs) == 1:
        return [result]
    mean, variance = moments(widen(x), range(axis, x.rank))
    statistics = mean, 1 / ops.sqrt(variance + node["epsilon"])
    return [result, *(value.astype(node.dtype("stash_type")) for value in statistics)]


@converter("RMSNormalization")
def rms_norm(node: Call, x: Value, scale: Value) -> Value:
    layer = ops.RMSNorm(normalize_axis(node["axis"], x.rank), node["epsilon"])
    return layer(x, scale).astype(scale.dtype)


@converter("InstanceNormalization")
def instance_norm(node: Call, x: Value, scale: Value, bias: Value) -> Value:
    return ops.InstanceNorm(node["epsilon"])(x, scale, bias)


@converter("GroupNormalization")
def group_norm(node: Call, x: Value, scale: Value, bias: Value) -> Value:
    groups = node["num_groups"]
    if node.opset < 21:  # one scale and one bias for each group
        scale, bias = (ops.repeat(v, [x.shape[1] // groups]) for v in (scale, bias))
    return ops.GroupNorm(groups, node["epsilon"])(x, scale, bias)


@converter("LRN")
def local_response_norm(node: Call, x: Value) -> Value:
    return ops.LocalResponseNorm(node["size"], node["alpha"], node["beta"], node["bias"])(x)


@converter("LpNormalization")
def lp_norm(node: Call, x: Value) -> Value:
    require(node["p"] in (1, 2), "its p must be 1 or 2")
    wide = widen(x)
    total = (abs(wide) if node["p"] == 1 else wide * wide).sum(node["axis"], keepdims=True)
    norm = total if node["p"] == 1 else ops.sqrt(total)
    return ops.where(ops.equal(norm, 0), 0, wide / norm).astype(x.dtype)


@converter("MeanVarianceNormalization", since=9)
def mean_variance_norm(node: Call, x: Value) -> Value:
    # ONNX's function body subtracts the squared mean from the mean square, which cancels.
    mean, variance = moments(widen(x), node["axes"] or range(x.rank))
    deviation: Value = ops.sqrt(variance) + node.get("epsilon", 1e-9)
    return ((widen(x) - mean) / deviation).astype(x.dtype)
