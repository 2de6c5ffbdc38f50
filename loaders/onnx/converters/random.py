"""Random operators. They draw anew in each iteration, and in each run if there is a counter."""

from collections.abc import Callable, Sequence

import numpy as np

from glowpy import ops
from glowpy.graph import Dim, DType, Value, require
from glowpy.graph.tracing import findings, random_counter
from glowpy.graph.types import FLOAT32, arithmetic_type
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.arrays import random
from glowpy.ops.arrays.selection import count_at_most
from glowpy.ops.arrays.storage import convert
from glowpy.ops.precision import widen


def _draw(node: Call, draw: Callable[..., Value], shape: Sequence[Dim], dtype: DType) -> Value:
    findings().random_nodes.append(node.name)
    counter = random_counter()
    for index in node.iterations:
        counter = random.nested(counter, index)
    return draw(str(node.get("seed", (node.name, *node.outputs))), shape, dtype, counter)


def _target(node: Call, like: Value | None) -> tuple[Sequence[Dim], DType]:
    if like is None:
        return node["shape"], node.dtype("dtype")
    return like.shape, node.dtype("dtype", like.dtype)


@converter("RandomUniform", "RandomUniformLike")
def uniform(node: Call, like: Value | None = None) -> Value:
    shape, dtype = _target(node, like)
    draws = widen(_draw(node, random.uniform, shape, dtype))
    return ops.add(draws * (node["high"] - node["low"]), node["low"]).astype(dtype)


@converter("RandomNormal", "RandomNormalLike")
def normal(node: Call, like: Value | None = None) -> Value:
    shape, dtype = _target(node, like)
    draws = _draw(node, random.normal, shape, arithmetic_type(dtype))
    return ops.add(draws * node["scale"], node["mean"]).astype(dtype)


@converter("Bernoulli")
def bernoulli(node: Call, chances: Value) -> Value:
    draws = _draw(node, random.uniform, chances.shape, arithmetic_type(chances.dtype))
    return (draws < widen(chances)).astype(node.dtype("dtype", chances.dtype))


@converter("Multinomial")
def multinomial(node: Call, logits: Value) -> Value:
    require(logits.rank == 2, f"{logits.type} is not a batch of logits")
    wide = widen(logits)
    totals = ops.cumulate(ops.add, ops.exp(wide - wide.max(1, keepdims=True)), 1)
    draws = _draw(node, random.uniform, (logits.shape[0], node["sample_size"]), wide.dtype)
    passed = count_at_most(totals, draws * totals[:, -1:])
    return ops.minimum(passed, logits.shape[1] - 1).astype(node.dtype("dtype"))


@converter("Dropout")
def dropout(
    node: Call, x: Value, ratio: Value | None = None, training: Value | None = None
) -> list[Value]:
    known = np.array(False) if training is None else node.folder.peek(training)
    if training is None or (known is not None and known.dtype == bool and not known.any()):
        return [x, ops.full(x.shape, 1, bool if node.opset >= 10 else x.dtype)]
    share = 0.5 if ratio is None else convert(ratio.reshape(()), FLOAT32)
    dropped = ops.where(training.reshape(()), share, np.float32(0))
    kept = _draw(node, random.uniform, x.shape, FLOAT32) >= dropped
    wide = widen(x)
    return [ops.where(kept, wide / (1 - dropped).astype(wide.dtype), 0).astype(x.dtype), kept]
