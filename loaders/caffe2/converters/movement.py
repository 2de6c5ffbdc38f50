"""Ops that rearrange, join, cut and index tensors, or leave them as they are."""

from glowpy import ops
from glowpy.graph import Constant, Dim, Value, dims, require
from glowpy.graph.types import INT32, INT64, INTEGERS
from glowpy.loader.shapes import as_matrix, reshape_by, size_vector, split_by_sizes
from glowpy.loaders.caffe2.call import Blob, Call
from glowpy.loaders.caffe2.converters.registry import Counts, Indices, converter
from glowpy.ops.arrays.selection import put_at, take_at, take_constant
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.axes import normalize_axis, replaced
from glowpy.ops.dynamic.filtering import slice_between


@converter("Alias", "Copy", "CopyCPUToMKL", "CopyMKLToCPU", "EnsureCPUOutput", "EnsureDense")
@converter("Free", "Identity", "ScaleGradient", "StopGradient")
def identity(op: Call, x: Blob) -> Blob:
    return x


@converter("Dropout")
def dropout(op: Call, x: Value) -> list[Value]:
    return [x, ops.full(x.shape, True)]


@converter("Shape")
def shape(op: Call, x: Value) -> Value:
    return size_vector([x.shape[axis] for axis in op.ints("axes", ()) or range(x.rank)])


@converter("Reshape")
def reshape(op: Call, x: Value, sizes: Indices | None = None) -> list[Value]:
    reshaped = reshape_by(x, op.signed_sizes("shape", sizes), op.size_name)
    return [reshaped, size_vector(x.shape).astype(INT64 if sizes is None else sizes.dtype)]


@converter("Flatten")
def flatten(op: Call, x: Value) -> Value:
    return as_matrix(x, op.integer("axis", 1))


@converter("Squeeze")
def squeeze(op: Call, x: Value) -> Value:
    return ops.squeeze(x, sorted(set(op.ints("dims"))))


@converter("ExpandDims")
def expand_dims(op: Call, x: Value) -> Value:
    return ops.expand_dims(x, sorted(set(op.ints("dims"))))


@converter("Transpose")
def transpose(op: Call, x: Value) -> Value:
    return x.transpose(op.ints("axes", ()))


@converter("NCHW2NHWC")
def to_channels_last(op: Call, x: Value) -> Value:
    return ops.moveaxis(x, 1, -1)


@converter("Concat")
def concat(op: Call, *parts: Value) -> list[Value]:
    axis = _axis_or_channels(op)
    if op.flag("add_axis"):
        parts = tuple(ops.expand_dims(part, axis) for part in parts)
    joined = ops.concatenate(parts, axis)
    return [joined, size_vector([part.shape[axis] for part in parts]).astype(INT32)]


@converter("Split")
def split(op: Call, x: Value, lengths: Counts | None = None) -> list[Value]:
    axis, count = normalize_axis(_axis_or_channels(op), x.rank), len(op.outputs)
    most = dims.upper_bound(x.shape[axis])
    sizes = op.sizes("split", lengths, most) if lengths is not None or "split" in op else []
    require(len(sizes) in (0, count), f"it has {count} outputs, but {len(sizes)} sizes")
    parts = split_by_sizes(x, axis, sizes or [x.shape[axis] // count] * count)
    return [ops.squeeze(part, axis) for part in parts] if op.flag("add_axis") else parts


def _axis_or_channels(op: Call) -> int:
    return op.integer("axis", 3 if op.channels_last else 1)


@converter("Slice")
def slice_tensor(
    op: Call, x: Value, starts: Counts | None = None, ends: Counts | None = None
) -> Value:
    firsts, lasts = op.signed_sizes("starts", starts), op.signed_sizes("ends", ends)
    require(len(firsts) == len(lasts) <= x.rank, f"its starts and ends do not suit {x.type}")
    for axis, bounds in enumerate(zip(firsts, lasts, strict=True)):
        start, end = (_position(bound, x.shape[axis]) for bound in bounds)
        if isinstance(start, Value) or isinstance(end, Value):
            name = f"{op.size_name}_axis{axis}"
            x = slice_between(x, axis, ops.as_value(start), ops.as_value(end), 1, name)
        else:
            x = ops.narrow(x, axis, start, end - start)
    return x


def _position(bound: Dim | Value, extent: Dim) -> Dim | Value:
    """The bound -1 is the end, and not the place before the last element."""
    if isinstance(bound, Value):
        return ops.where(bound < 0, bound + (extent + 1), bound)
    return bound + extent + 1 if dims.upper_bound(bound) < 0 else dims.minimum(bound, extent)


@converter("Tile")
def tile(op: Call, x: Value, tiles: Counts | None = None, axis: Counts | None = None) -> Value:
    (count,) = op.sizes("tiles", tiles) if tiles is not None or "tiles" in op else [1]
    (chosen,) = op.signed_sizes("axis", axis) if axis is not None or "axis" in op else [0]
    require(isinstance(chosen, int), "its axis must be a constant")
    assert isinstance(chosen, int)
    return ops.tile(x, replaced([1] * x.rank, normalize_axis(chosen, x.rank), count))


@converter("Gather")
def gather(op: Call, x: Value, indices: Indices) -> Value:
    return _gathered(op, x, indices, op.integer("axis", 0))


@converter("BatchGather")
def batch_gather(op: Call, x: Value, indices: Indices) -> Value:
    return _gathered(op, x, indices, 1)


def _gathered(op: Call, x: Value, indices: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank)
    if op.flag("match_outer"):
        indices = expect(indices, (*x.shape[:axis], *indices.shape[axis:]))
        return take_at(x, [*[None] * axis, indices], indices.shape)
    if isinstance(indices, Constant) and indices.dtype in INTEGERS:
        return take_constant(x, indices.array.astype(INT64), axis)
    return ops.take(x, indices, axis)


@converter("GatherND")
def gather_nd(op: Call, x: Value, indices: Indices) -> Value:
    coordinates = [indices[..., axis] for axis in range(dims.fixed(indices.shape[-1]))]
    return take_at(x, coordinates, indices.shape[:-1])


@converter("ScatterAssign")
def scatter_assign(op: Call, x: Value, indices: Indices, rows: Value) -> Value:
    return put_at(x, [indices], indices.shape, rows.reshape(*indices.shape, *x.shape[1:]))
