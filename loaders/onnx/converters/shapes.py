"""Operators that rearrange, join, cut and pad tensors."""

from glowpy import ops
from glowpy.graph import Dim, Value, dims, require
from glowpy.loader.broadcasting import stretched
from glowpy.loader.shapes import as_matrix, reshape_by, split_by_sizes
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.loaders.onnx.items import Item
from glowpy.ops.arrays.blocking import from_tiles, to_tiles
from glowpy.ops.arrays.shaping import broadcast_shapes
from glowpy.ops.axes import normalize_axes, normalize_axis
from glowpy.ops.dynamic.filtering import slice_between


@converter("Identity")
def identity(node: Call, x: Item) -> Item:
    return x


@converter("Reshape")
def reshape(node: Call, x: Value) -> Value:
    shape = node.dims_or_scalars("shape")
    return reshape_by(x, shape, node.size_name, zero_copies=not node.get("allowzero"))


@converter("Flatten")
def flatten(node: Call, x: Value) -> Value:
    return as_matrix(x, node["axis"])


@converter("Squeeze")
def squeeze(node: Call, x: Value) -> Value:
    def is_one(size: Dim) -> bool:
        # A size with no bound yet will be converted again.
        if dims.lower_bound(size) > 1 or dims.upper_bound(size) >= dims.UNBOUNDED:
            return False
        return node.decide(ops.equal(size, 1), is_optional=True)

    listed = node.ints("axes") if "axes" in node else []
    return ops.squeeze(x, listed or [axis for axis, size in enumerate(x.shape) if is_one(size)])


@converter("Unsqueeze")
def unsqueeze(node: Call, x: Value) -> Value:
    return ops.expand_dims(x, node.ints("axes"))


@converter("Transpose")
def transpose(node: Call, x: Value) -> Value:
    return x.transpose(node.get("perm", ()))


@converter("Expand")
def expand(node: Call, x: Value) -> Value:
    x, frame = stretched(x, given := ops.full(node.dims("shape"), True))
    if frame is not given:  # The check of its sizes must not be dropped with it.
        return ops.where(frame, x, x)
    return ops.broadcast_to(x, broadcast_shapes(x.shape, frame.shape))


@converter("Tile", since=6)
def tile(node: Call, x: Value) -> Value:
    return ops.tile(x, node.dims("repeats"))


@converter("Concat", since=4)
def concat(node: Call, *parts: Value) -> Value:
    return ops.concatenate(parts, node["axis"])


@converter("Split", since=2)
def split(node: Call, x: Value) -> list[Value]:
    axis, count = normalize_axis(node["axis"], x.rank), len(node.outputs)
    require(node.get("num_outputs", count) == count, f"its num_outputs is not {count}")
    if sizes := node.dims("split", dims.upper_bound(x.shape[axis])) if "split" in node else []:
        require(len(sizes) == count, f"it has {count} outputs, but {len(sizes)} sizes")
    elif "num_outputs" in node:
        chunk = dims.ceildiv(x.shape[axis], count)
        sizes = [*[chunk] * (count - 1), x.shape[axis] - chunk * (count - 1)]
    else:
        sizes = [x.shape[axis] // count] * count
    return split_by_sizes(x, axis, sizes)


@converter("Slice")
def slice_tensor(node: Call, x: Value) -> Value:
    starts, ends = node.dims_or_scalars("starts"), node.dims_or_scalars("ends")
    axes = node.ints("axes") if "axes" in node else list(range(len(starts)))
    steps = node.ints("steps") if "steps" in node else [1] * len(starts)
    lengths = set(map(len, (starts, ends, normalize_axes(axes, x.rank), steps)))
    require(len(lengths) == 1, "its starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        require(step != 0, "a slice's step cannot be zero")
        # Going back, ONNX moves a start before the first element onto it; Python takes nothing.
        earliest = -x.shape[axis]
        if isinstance(start, Value) or isinstance(end, Value):
            start, end = ops.as_value(start), ops.as_value(end)
            name, span = f"{node.size_name}_axis{axis % x.rank}", node.measurer.distance(start, end)
            x = slice_between(x, axis, ops.maximum(start, earliest), end, step, name, span)
        else:
            x = ops.slice_axis(
                x, axis, dims.maximum(start, earliest) if step < 0 else start, end, step
            )
    return x


@converter("Pad", since=2)
def pad(node: Call, x: Value) -> Value:
    axes = node.ints("axes") if "axes" in node else list(range(x.rank))
    amounts = node.dims("pads", is_signed=True)
    require(len(amounts) == 2 * len(axes), f"{len(amounts)} pads do not suit {len(axes)} axes")
    pads: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        pads[normalize_axis(axis, x.rank)] = before, after
    mode = node.choice("mode", "constant", "edge", "reflect", "wrap")
    if mode != "constant":
        return ops.extend(x, pads, mode)
    fill = "value" if "value" in node else "constant_value"
    if fill not in node or node.tensor(fill).size == 0:
        return ops.pad(x, pads)
    return ops.pad(x, pads, node.tensor(fill, x.dtype).reshape(()))


@converter("DepthToSpace")
def depth_to_space(node: Call, x: Value) -> Value:
    require(x.rank == 4, f"{x.type} is not a batch of images")
    (batch, channels, height, width), block = x.shape, node["blocksize"]
    depth = channels // (block * block)
    if node.choice("mode", "DCR", "CRD") == "DCR":
        x = x.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 5, 1, 2)
    else:
        x = x.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 5, 2, 3)
    return from_tiles(x, 2, 2)


@converter("SpaceToDepth")
def space_to_depth(node: Call, x: Value) -> Value:
    require(x.rank == 4, f"{x.type} is not a batch of images")
    tiles = to_tiles(x, 2, [node["blocksize"]] * 2)
    depth = (4, 5, 1) if node.choice("mode", "DCR", "CRD") == "DCR" else (1, 4, 5)
    x = tiles.transpose(0, *depth, 2, 3)
    return x.reshape(x.shape[0], dims.product(x.shape[1:4]), *x.shape[4:])


@converter("Trilu")
def trilu(node: Call, x: Value, k: Value | None = None) -> Value:
    require(x.rank >= 2, f"{x.type} is not a matrix")
    diagonals = ops.arange(x.shape[-1]) - ops.arange(x.shape[-2])[:, None]
    chosen = 0 if k is None else k.reshape(())
    return ops.where(diagonals >= chosen if node["upper"] else diagonals <= chosen, x, 0)
