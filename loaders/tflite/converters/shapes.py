"""Operators that rearrange, join, cut and pad tensors."""

from glowpy import ops
from glowpy.graph import Dim, Value, dims, require
from glowpy.loader.shapes import reshape_by, size_vector, split_by_sizes
from glowpy.loaders.tflite.call import Call
from glowpy.loaders.tflite.converters.registry import converter
from glowpy.loaders.tflite.numbers import Operand
from glowpy.ops.arrays.blocking import from_tiles, to_tiles
from glowpy.ops.arrays.shaping import broadcast_shapes
from glowpy.ops.axes import normalize_axis


@converter("RESHAPE", options="new_shape")
def reshape(op: Call, x: Value, shape: Value | None = None) -> Value:
    """An old file has the shape only among its options, and may spell a scalar's as [0]."""
    if shape is not None and shape.rank == 1:
        return reshape_by(x, op.signed_sizes(shape, "shape"), op.size_name, zero_copies=False)
    sizes = op.listed("new_shape")
    sizes = list(op.operator.outputs[0].shape) if sizes is None else sizes
    return reshape_by(x, [] if sizes == [0] else sizes, op.size_name, zero_copies=False)


@converter("SQUEEZE", options="axes")
def squeeze(op: Call, x: Value) -> Value:
    return ops.squeeze(x, op.listed("axes") or [axis for axis, n in enumerate(x.shape) if n == 1])


@converter("EXPAND_DIMS")
def expand_dims(op: Call, x: Value, axis: Value) -> Value:
    return ops.expand_dims(x, op.ints(axis, "axis"))


@converter("TRANSPOSE")
def transpose(op: Call, x: Value, order: Value) -> Value:
    return x.transpose(op.ints(order, "permutation"))


@converter("REVERSE_V2")
def reverse(op: Call, x: Value, axes: Value) -> Value:
    for axis in op.ints(axes, "axes"):
        x = ops.slice_axis(x, axis, None, None, -1)
    return x


@converter("SHAPE")
def shape_of(op: Call, x: Value) -> Value:
    return size_vector(x.shape).astype(op.result.dtype)


@converter("RANK")
def rank(op: Call, x: Value) -> Value:
    return ops.full((), x.rank, op.result.dtype)


@converter("FILL")
def fill(op: Call, shape: Value, element: Value) -> Value:
    return ops.broadcast_to(element.reshape(()), op.sizes(shape, "shape"))


@converter("ZEROS_LIKE")
def zeros_like(op: Call, x: Value) -> Value:
    return ops.full(x.shape, op.result.zero, x.dtype)


@converter("BROADCAST_TO")
def broadcast_to(op: Call, x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, op.sizes(shape, "shape"))


@converter("BROADCAST_ARGS")
def common_shape(op: Call, *shapes: Value) -> Value:
    common = broadcast_shapes(*(tuple(op.sizes(shape, "shapes")) for shape in shapes))
    return size_vector(common).astype(op.result.dtype)


@converter("TILE")
def tile(op: Call, x: Value, counts: Value) -> Value:
    return ops.tile(x, op.sizes(counts, "multiples"))


@converter("CONCATENATION", options="axis:i4 activation:i1")
def concatenate(op: Call, *parts: Operand) -> Value:
    y = op.result
    alike = [x.value if x.is_like(y) else x.mapped(lambda each: y.encode(each.real)) for x in parts]
    return y.clamp(
        ops.concatenate([x if x.rank else x.reshape(1) for x in alike], op["axis"]), op.bounds
    )


@converter("PACK", options="count:i4 axis:i4")
def pack(op: Call, *parts: Value) -> Value:
    return ops.stack(parts, op["axis"])


@converter("UNPACK", options="count:i4 axis:i4")
def unpack(op: Call, x: Value) -> list[Value]:
    axis = normalize_axis(op["axis"], x.rank)
    return [ops.squeeze(y, axis) for y in split_by_sizes(x, axis, [1] * len(op.operator.outputs))]


@converter("SPLIT")
def split(op: Call, axis: Value, x: Value) -> list[Value]:
    chosen, count = normalize_axis(op.ints(axis, "axis")[0], x.rank), len(op.operator.outputs)
    return split_by_sizes(x, chosen, [x.shape[chosen] // count] * count)


@converter("SPLIT_V")
def split_unevenly(op: Call, x: Value, lengths: Value, axis: Value) -> list[Value]:
    """One length may be -1, for the rest."""
    chosen, sizes = normalize_axis(op.ints(axis, "axis")[0], x.rank), op.sizes(lengths, "sizes")
    rest = x.shape[chosen] - sum(sizes) - 1
    return split_by_sizes(x, chosen, [rest if size == -1 else size for size in sizes])


def _pairs(op: Call, amounts: Value) -> list[tuple[Dim, Dim]]:
    sizes = op.sizes(amounts, "paddings")
    return list(zip(sizes[::2], sizes[1::2], strict=True))


@converter("PAD", "PADV2")
def pad(op: Call, x: Value, amounts: Value, element: Value | None = None) -> Value:
    return ops.pad(
        x, _pairs(op, amounts), op.result.zero if element is None else element.reshape(())
    )


@converter("MIRROR_PAD", options="is_symmetric:i1")
def mirror_pad(op: Call, x: Value, amounts: Value) -> Value:
    if not op["is_symmetric"]:
        return ops.extend(x, _pairs(op, amounts), "reflect")
    for axis, (before, after) in enumerate(_pairs(op, amounts)):
        ends = (before - 1, before), (x.shape[axis] - 1, after)
        head, tail = ([ops.narrow(x, axis, start, n, -1)] if n != 0 else [] for start, n in ends)
        x = ops.concatenate([*head, x, *tail], axis)
    return x


@converter("DEPTH_TO_SPACE", options="block:i4")
def depth_to_space(op: Call, x: Value) -> Value:
    (batch, height, width, channels), block = x.shape, op["block"]
    return from_tiles(x.reshape(batch, height, width, block, block, channels // block**2), 1, 2)


@converter("SPACE_TO_DEPTH", options="block:i4")
def space_to_depth(op: Call, x: Value) -> Value:
    tiles = to_tiles(x, 1, [op["block"]] * 2)
    return tiles.reshape(*tiles.shape[:3], dims.product(tiles.shape[3:]))


@converter("SPACE_TO_BATCH_ND")
def space_to_batch(op: Call, x: Value, block: Value, amounts: Value) -> Value:
    sides = op.ints(block, "block shape")
    x = ops.pad(x, [(0, 0), *_pairs(op, amounts), (0, 0)], op.result.zero)
    rank, tiles = len(sides), to_tiles(x, 1, sides)
    batch, *counts = tiles.shape[: rank + 1]
    phases = tiles.transpose(*range(rank + 1, 2 * rank + 1), *range(rank + 1), -1)
    return phases.reshape(batch * dims.product(sides), *counts, x.shape[-1])


@converter("BATCH_TO_SPACE_ND")
def batch_to_space(op: Call, x: Value, block: Value, crops: Value) -> Value:
    sides, (rows, *counts, channels) = op.ints(block, "block shape"), x.shape
    rank, batch = len(sides), rows // dims.product(sides)
    require(rank == len(counts), f"its block does not suit {x.type}")
    x = x.reshape(*sides, batch, *counts, channels)
    x = from_tiles(x.transpose(*range(rank, 2 * rank + 1), *range(rank), -1), 1, rank)
    return ops.pad(x, [(0, 0), *((-a, -b) for a, b in _pairs(op, crops)), (0, 0)])
