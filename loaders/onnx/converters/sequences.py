"""Sequences and optionals. Their structure is worked out while loading."""

from glowpy import ops
from glowpy.errors import ModelError, UnsupportedError
from glowpy.graph import Dim, Value, dims, require
from glowpy.loader.shapes import split_by_sizes
from glowpy.loaders.onnx.call import Call, Item, Nothing, StructureVariesError, TensorList
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.support import limits


@converter("SequenceConstruct", "SequenceEmpty")
def construct(node: Call, *tensors: Value) -> TensorList:
    return TensorList(tensors)


@converter("SequenceLength")
def length(node: Call, sequence: TensorList) -> Value:
    return ops.as_value(len(sequence.tensors))


@converter("SequenceAt")
def element(node: Call, sequence: TensorList) -> Value:
    return sequence.tensors[_position(node, sequence, len(sequence.tensors) - 1)]


@converter("SequenceInsert")
def insert(node: Call, sequence: TensorList, tensor: Value) -> TensorList:
    at = _position(node, sequence, len(sequence.tensors))
    return TensorList((*sequence.tensors[:at], tensor, *sequence.tensors[at:]))


@converter("SequenceErase")
def erase(node: Call, sequence: TensorList) -> TensorList:
    at = _position(node, sequence, len(sequence.tensors) - 1)
    return TensorList(replaced(sequence.tensors, at))


def _position(node: Call, sequence: TensorList, last: int) -> int:
    count = len(sequence.tensors)
    known = node.folder.peek(node.tensor("position")) if "position" in node else None
    if known is not None and known.dtype == object:
        raise StructureVariesError("its position in a sequence is not known until the model runs")
    given: int = node.scalar("position") if "position" in node else last
    require(-count <= given <= last, f"position {given} is not in a sequence of {count}")
    return given + count if given < 0 else given


@converter("ConcatFromSequence")
def concatenate(node: Call, sequence: TensorList) -> Value:
    return (ops.stack if node["new_axis"] else ops.concatenate)(sequence.tensors, node["axis"])


@converter("SplitToSequence")
def split(node: Call, x: Value, lengths: Value | None = None) -> TensorList:
    axis = normalize_axis(node["axis"], x.rank)
    if lengths is not None and lengths.rank > 0:
        return TensorList(tuple(split_by_sizes(x, axis, node.dims("split"))))
    chunk, extent = 1 if lengths is None else node.scalar("split"), x.shape[axis]
    require(chunk > 0, "its split must be positive")
    if not isinstance(count := dims.ceildiv(extent, chunk), int):
        raise UnsupportedError(f"a sequence must have a fixed length, not {count}")
    limits.LIST.check(count)
    sizes: list[Dim] = [dims.minimum(chunk, extent - chunk * part) for part in range(count)]
    parts = split_by_sizes(x, axis, sizes)
    if lengths is None and not node["keepdims"]:
        parts = [ops.squeeze(part, axis) for part in parts]
    return TensorList(tuple(parts))


@converter("SequenceMap")
def map_over(node: Call, first: TensorList, *others: Item) -> list[TensorList]:
    count = len(first.tensors)
    columns = [x.tensors if isinstance(x, TensorList) else [x] * count for x in (first, *others)]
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
    return ops.as_value(isinstance(content, Value | TensorList))


@converter("OptionalGetElement")
def get_element(node: Call, content: Item) -> Item:
    require(not isinstance(content, Nothing), "its optional is empty")
    return content
