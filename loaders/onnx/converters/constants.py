"""Tensors made from attributes and shapes."""

import numpy as np

from glowpy import ops
from glowpy.graph import Dim, Value, dims, require
from glowpy.graph.types import FLOAT32, FLOATS, INT64, arithmetic_type
from glowpy.loader.shapes import size_vector
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.loaders.onnx.tensors import strings_error


@converter("Constant")
def constant(node: Call) -> Value:
    require(len(node.attributes) == 1, "it must have exactly one value")
    (kind,) = node.attributes
    if "string" in kind:
        raise strings_error()
    return node.tensor(kind, FLOAT32 if "float" in kind else INT64 if "int" in kind else None)


@converter("ConstantOfShape")
def constant_of_shape(node: Call) -> Value:
    return ops.full(node.dims("input"), node.get("value", np.float32(0)).reshape(()))


@converter("Shape")
def shape(node: Call, x: Value) -> Value:
    return size_vector(x.shape[node.get("start") : node.get("end")])


@converter("Size")
def size(node: Call, x: Value) -> Value:
    return ops.as_value(x.size)


@converter("Range")
def number_range(node: Call, start: Value, limit: Value, delta: Value) -> Value:
    count = _range_length(node, *(x.reshape(()) for x in (start, limit, delta)))
    wide = arithmetic_type(start.dtype)
    first, stride = (x.reshape(()).astype(wide) for x in (start, delta))
    return (first + ops.arange(dims.maximum(count, 0)).astype(wide) * stride).astype(start.dtype)


def _range_length(node: Call, start: Value, limit: Value, delta: Value) -> Dim:
    node.measurer.prefer_binding(delta, "delta")
    step = node.folder.peek(delta)
    require(step is None or step.item() != 0, "its delta is zero")
    if start.dtype in FLOATS:
        wide = node.dtype("stash_type", FLOAT32) if start.dtype.itemsize == 2 else start.dtype
        steps = ops.ceil((limit.astype(wide) - start.astype(wide)) / delta.astype(wide))
    else:
        (first,), (last,) = node.dims_or_scalars("start"), node.dims_or_scalars("limit")
        if step is not None and step.dtype != object and not isinstance(first, Value):
            stride = int(step)
            if isinstance(last, Value) and first == 0 and stride > 0:  # the limit is itself a size
                last = node.dim("limit", is_signed=True)
            if not isinstance(last, Value):
                return dims.ceildiv(last - first if stride > 0 else first - last, abs(stride))
        steps = -((start.astype(INT64) - limit.astype(INT64)) // delta.astype(INT64))
    return node.measurer.sizes(ops.maximum(steps.astype(INT64), 0), "length")[0]


@converter("EyeLike")
def eye_like(node: Call, x: Value) -> Value:
    require(x.rank == 2, f"{x.type} is not a matrix")
    rows, columns = map(ops.arange, x.shape)
    return ops.equal(rows[:, None] + node["k"], columns).astype(node.dtype("dtype", x.dtype))
