"""Gathers and scatters."""

import numpy as np

from glowpy import ops
from glowpy.graph import Shape, Value, dims, require
from glowpy.graph.types import FLOATS, INT64
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.arrays.selection import along_axis, put_at, take_at, take_constant, update_slices
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.arrays.tiling import along, positions_along
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.precision import widen
from glowpy.ops.views import Broadcast

_COMBINES = {
    "none": None,
    "add": ops.add,
    "mul": ops.multiply,
    "max": ops.maximum,
    "min": ops.minimum,
}


@converter("Gather")
def gather(node: Call, x: Value, indices: Value) -> Value:
    return take_known(node, x, indices, node["axis"])


def take_known(node: Call, x: Value, indices: Value, axis: int) -> Value:
    """`take`, as a view where what is known of the indices allows."""
    known = node.folder.peek(indices)
    if known is not None and np.issubdtype(known.dtype, np.integer):
        return take_constant(x, known.astype(INT64), axis)
    axis = normalize_axis(axis, x.rank)
    if known is not None and indices.size == 1 and indices.dtype == INT64:
        at = known.item()  # such as a loop's index
        if dims.at_most(0, at) and dims.at_most(at + 1, x.shape[axis]):
            return ops.narrow(x, axis, at, 1).reshape(replaced(x.shape, axis, *indices.shape))
    return ops.take(x, indices, axis)


@converter("GatherElements")
def gather_elements(node: Call, x: Value, indices: Value) -> Value:
    return ops.take_along_axis(x, indices, node["axis"])


@converter("GatherND")
def gather_nd(node: Call, x: Value, indices: Value) -> Value:
    batch = node.get("batch_dims", 0)
    require(0 <= batch < min(x.rank, indices.rank), f"its batch_dims cannot be {batch}")
    indices = expect(indices, x.shape[:batch] + indices.shape[batch:])
    return take_at(x, [*[None] * batch, *_components(indices)], indices.shape[:-1])


@converter("Scatter", "ScatterElements")
def scatter_elements(node: Call, x: Value, indices: Value, updates: Value) -> Value:
    coordinates = along_axis(x, indices, node["axis"])
    if coordinates[0] is indices and isinstance(indices.op, Broadcast):
        (rows,), count = indices.operands, indices.shape[0]
        is_column = rows.shape == (count, *[1] * (x.rank - 1))
        if is_column and indices.shape[1:] == x.shape[1:]:  # whole rows move at once
            return _scatter(node, x, [rows.reshape(count)], (count,), updates)
    return _scatter(node, x, coordinates, indices.shape, updates)


@converter("ScatterND")
def scatter_nd(node: Call, x: Value, indices: Value, updates: Value) -> Value:
    return _scatter(node, x, _components(indices), indices.shape[:-1], updates)


def _components(indices: Value) -> list[Value | None]:
    return [indices[..., axis] for axis in range(dims.fixed(indices.shape[-1]))]


def _scatter(node: Call, x: Value, at: list[Value | None], frame: Shape, updates: Value) -> Value:
    reduction = node.choice("reduction", *_COMBINES, "mean")
    if reduction == "mean":
        wide = widen(x).dtype if x.dtype in FLOATS else np.dtype(f"{x.dtype.kind}8")
        total = put_at(x.astype(wide), at, frame, updates.astype(wide), ops.add)
        ones = ops.full(updates.shape, 1, wide)
        count = put_at(ops.full(x.shape, 1, wide), at, frame, ones, ops.add)
        return (total / count if x.dtype in FLOATS else total // count).astype(x.dtype)
    if x.dtype == bool:  # a sum of truth values is their "or", and a product their "and"
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    return put_at(x, at, frame, updates, _COMBINES[reduction])


@converter("TensorScatter")
def tensor_scatter(node: Call, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis = normalize_axis(node["axis"], cache.rank)
    require(axis > 0, "its axis cannot be the batch")
    update = expect(update, replaced(cache.shape, axis, update.shape[axis]))
    frame = update.shape[: axis + 1]
    positions = positions_along(frame, axis)
    if starts is not None:
        positions = positions + along(expect(starts, frame[:1]), 0, len(frame))
    if node.choice("mode", "linear", "circular") == "circular":
        positions = positions % cache.shape[axis]
    return update_slices(cache, axis, positions, update)


@converter("ReverseSequence")
def reverse_sequence(node: Call, x: Value, lengths: Value) -> Value:
    time, batch = node["time_axis"], node["batch_axis"]
    require({time, batch} == {0, 1}, "its time_axis and batch_axis must be 0 and 1")
    frame = x.shape[:2]
    steps, ends = positions_along(frame, time), along(expect(lengths, (frame[batch],)), batch, 2)
    sources = ops.where(steps < ends, ends - 1 - steps, steps)
    return take_at(x, replaced([None, None], time, sources), frame)


@converter("OneHot")
def one_hot(node: Call, indices: Value, depth: Value, values: Value) -> Value:
    (count,) = node.measurer.sizes(depth.astype(INT64), "depth")
    chosen = ops.expand_dims(indices.astype(INT64), node["axis"])
    if node.opset >= 11:
        chosen = ops.where(chosen < 0, chosen + count, chosen)
    classes = along(ops.arange(count), node["axis"], chosen.rank)
    values = values.reshape(2)
    return ops.where(ops.equal(chosen, classes), values[1], values[0])


@converter("TopK")
def top_k(node: Call, x: Value) -> tuple[Value, Value]:
    extent = x.shape[normalize_axis(node["axis"], x.rank)]
    k = node.dim("K" if node.opset >= 10 else "k", dims.upper_bound(extent))
    return ops.top_k(x, k, node["axis"], bool(node.get("largest", 1)))
