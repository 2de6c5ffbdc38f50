"""Sequences and optionals. What is known while loading is worked out then."""

from glowpy import ops
from glowpy.errors import ModelError
from glowpy.graph import Dim, Value, dims, require
from glowpy.graph.tracing import measure
from glowpy.graph.types import INT64
from glowpy.loader.shapes import split_by_sizes
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.indexing import take_known
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.loaders.onnx.items import (
    Item,
    Nothing,
    TensorList,
    TensorSequence,
    TensorStack,
    as_list,
    as_stack,
)
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.dynamic.filtering import true_positions
from glowpy.support import limits


@converter("SequenceConstruct", "SequenceEmpty")
def construct(node: Call, *tensors: Value) -> TensorList:
    return TensorList(tensors)


@converter("SequenceLength")
def length(node: Call, sequence: TensorSequence) -> Value:
    return ops.as_value(sequence.length)


@converter("SequenceAt")
def element(node: Call, sequence: TensorSequence, position: Value) -> Value:
    if isinstance(sequence, TensorList) and _is_known(node):
        return sequence.tensors[_position(node, sequence, sequence.length - 1)]
    stack = as_stack(sequence, name=node.size_name)
    return stack.element(lambda x: take_known(node, x, position.reshape(()), 0), node.size_name)


@converter("SequenceInsert")
def insert(node: Call, sequence: TensorSequence, tensor: Value) -> TensorSequence:
    if isinstance(sequence, TensorList) and _is_known(node):
        at = _position(node, sequence, sequence.length)
        return TensorList((*sequence.tensors[:at], tensor, *sequence.tensors[at:]))
    stack, last = as_stack(sequence, TensorList((tensor,)), name=node.size_name), sequence.length
    if "position" not in node:
        return stack
    place, old = _checked_position(node, last, last), ops.arange(last + 1)
    return _reordered(stack, ops.where(old > place, old - 1, ops.where(old < place, old, last)))


@converter("SequenceErase")
def erase(node: Call, sequence: TensorSequence) -> TensorSequence:
    if isinstance(sequence, TensorList) and _is_known(node):
        return TensorList(
            replaced(sequence.tensors, _position(node, sequence, sequence.length - 1))
        )
    stack, last = as_stack(sequence, name=node.size_name), sequence.length - 1
    if "position" not in node:
        return stack.map(lambda x: ops.narrow(x, 0, 0, last))
    place, new = _checked_position(node, last + 1, last), ops.arange(last)
    return _reordered(stack, ops.where(new < place, new, new + 1))


def _is_known(node: Call) -> bool:
    if "position" not in node:
        return True
    node.measurer.prefer_binding(node.tensor("position"), "position")
    known = node.folder.peek(node.tensor("position"))
    return known is not None and known.dtype != object


def _position(node: Call, sequence: TensorList, last: int) -> int:
    count = sequence.length
    given: int = node.scalar("position") if "position" in node else last
    require(-count <= given <= last, f"position {given} is not in a sequence of {count}")
    return given + count if given < 0 else given


def _checked_position(node: Call, count: Dim, last: Dim) -> Value:
    given = node.tensor("position").reshape(()).astype(INT64)
    wrapped = ops.where(given < 0, given + count, given)
    return ops.take(ops.arange(last + 1), ops.where(wrapped < 0, last + 1, wrapped))


def _reordered(stack: TensorStack, order: Value) -> TensorStack:
    return stack.map(lambda x: ops.take(x, order))


@converter("ConcatFromSequence")
def concatenate(node: Call, sequence: TensorSequence) -> Value:
    if isinstance(sequence, TensorList):
        return (ops.stack if node["new_axis"] else ops.concatenate)(sequence.tensors, node["axis"])
    x, name = sequence.rows, node.size_name
    axis = normalize_axis(node["axis"], x.rank - 1 + node["new_axis"])
    if dims.lower_bound(sequence.length) < 1:  # Joining nothing is an error, as when it is known.
        measure(
            ops.as_value(sequence.length),
            f"{name}_length",
            max(1, dims.upper_bound(sequence.length)),
            1,
        )
    joined = None if node["new_axis"] else sequence.sizes.get(axis)
    for other, sizes in sequence.sizes.items():
        if sizes is not joined:  # Sizes that differ leave one that is out of range.
            size = ops.where(sizes.min() < sizes.max(), -1, ops.maximum(sizes.max(), 0))
            most = dims.upper_bound(x.shape[other + 1])
            x = ops.narrow(x, other + 1, 0, measure(size, f"{name}_axis{other}", most))
    x = ops.moveaxis(x, 0, axis)
    if node["new_axis"]:
        return x
    merged = x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
    if joined is None:
        return merged
    is_real = ops.arange(x.shape[axis + 1]) < joined[:, None]
    return ops.take(merged, true_positions(is_real, f"{name}_axis{axis}"), axis)


@converter("SplitToSequence")
def split(node: Call, x: Value, lengths: Value | None = None) -> TensorSequence:
    """PyTorch's `unbind` gives a split of one, and relies on `keepdims` even so."""
    axis = normalize_axis(node["axis"], x.rank)
    extent = x.shape[axis]
    if lengths is not None and lengths.rank > 0:
        if lengths.type.is_fixed:
            sizes = node.dims("split", dims.upper_bound(extent))
            return TensorList(tuple(split_by_sizes(x, axis, sizes)))
        return _chunks(x, axis, lengths.astype(INT64), extent)
    chunk = 1 if lengths is None else node.dim("split", dims.upper_bound(extent))
    require(dims.upper_bound(chunk) > 0, "its split must be positive")
    count = (extent + chunk - 1) // chunk
    drops_axis = chunk == 1 and not node["keepdims"]
    if isinstance(count, int):
        limits.LIST.check(count)
        sizes = [dims.minimum(chunk, extent - chunk * part) for part in range(count)]
        parts = split_by_sizes(x, axis, sizes)
        return TensorList(tuple(ops.squeeze(part, axis) if drops_axis else part for part in parts))
    if chunk == 1:
        rows = ops.moveaxis(x, axis, 0)
        return TensorStack(rows if drops_axis else ops.expand_dims(rows, axis + 1))
    return _chunks(x, axis, ops.minimum(extent - ops.arange(count) * chunk, chunk), chunk)


def _chunks(x: Value, axis: int, sizes: Value, longest: Dim) -> TensorStack:
    starts = ops.cumulate(ops.add, sizes, 0) - sizes
    positions = ops.minimum(starts[:, None] + ops.arange(longest), x.shape[axis])
    spare = replaced([(0, 0)] * x.rank, axis, (0, 1))
    rows = ops.moveaxis(ops.take(ops.pad(x, spare), positions, axis), axis, 0)
    return TensorStack(rows, {axis: sizes})


@converter("SequenceMap")
def map_over(node: Call, first: TensorSequence, *others: Item) -> list[TensorList]:
    count = as_list(first, node.size_name).length
    columns = [
        as_list(x, node.size_name).tensors if isinstance(x, TensorSequence) else [x] * count
        for x in (first, *others)
    ]
    require(all(len(column) == count for column in columns), "its sequences differ in length")
    rows = [node.inline(node["body"], operands) for operands in zip(*columns, strict=True)]
    return [
        TensorList(tuple(_tensor(row[output]) for row in rows))
        for output in range(len(node.outputs))
    ]


def _tensor(item: Item) -> Value:
    if not isinstance(item, Value):
        raise ModelError("its body must give tensors")
    return item


@converter("Optional")
def optional(node: Call, content: Item | None = None) -> Item:
    return Nothing() if content is None else content


@converter("OptionalHasElement")
def has_element(node: Call, content: Item | None = None) -> Value:
    return ops.as_value(isinstance(content, Value | TensorSequence))


@converter("OptionalGetElement")
def get_element(node: Call, content: Item) -> Item:
    require(not isinstance(content, Nothing), "its optional is empty")
    return content
