"""Slices, gathers and scatters."""

from glowpy import ops
from glowpy.graph import Dim, Value, dims, require
from glowpy.graph.types import FLOATS, INT64
from glowpy.loaders.tflite.call import Call
from glowpy.loaders.tflite.converters.registry import converter
from glowpy.loaders.tflite.numbers import Operand
from glowpy.ops.arrays.selection import put_at, take_at, update_slices
from glowpy.ops.arrays.tiling import along
from glowpy.ops.axes import normalize_axis
from glowpy.ops.dynamic.filtering import nonzero, slice_between

Position = Dim | Value


def _between(
    op: Call, x: Value, axis: int, start: Position | None, stop: Position | None, step: int = 1
) -> Value:
    if not isinstance(start, Value) and not isinstance(stop, Value):
        return ops.slice_axis(x, axis, start, stop, step)
    ends = (0, x.shape[axis]) if step > 0 else (-1, -x.shape[axis] - 1)
    first, end = (
        ops.as_value(b if a is None else a) for a, b in zip((start, stop), ends, strict=True)
    )
    name, span = f"{op.size_name}_axis{axis}", op.measurer.distance(first, end)
    return slice_between(x, axis, first, end, step, name, span)


def _run(x: Value, axis: int, start: Position, size: Dim) -> Value:
    """So many elements, all of which must be there."""
    if isinstance(start, Value):
        return ops.take(x, ops.arange(size) + start, axis)
    return ops.narrow(x, axis, start + x.shape[axis] * (dims.upper_bound(start) < 0), size)


@converter("SLICE")
def slice_tensor(op: Call, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 takes the rest."""
    starts, sizes = op.signed_sizes(begin, "begin"), op.signed_sizes(size, "size")
    require(len(starts) == len(sizes) == x.rank, f"its begin and size do not suit {x.type}")
    for axis, (start, count) in enumerate(zip(starts, sizes, strict=True)):
        if isinstance(count, Value):
            x = _between(op, x, axis, start, ops.where(count < 0, x.shape[axis], count + start))
        else:
            x = _between(op, x, axis, start, None) if count == -1 else _run(x, axis, start, count)
    return x


@converter("STRIDED_SLICE", options="begin:i4 end:i4 ellipsis:i4 new_axis:i4 shrink:i4 offset:?")
def strided_slice(op: Call, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    starts, stops = op.signed_sizes(begin, "begin"), op.signed_sizes(end, "end")
    axis, steps = 0, op.ints(strides, "strides")
    for at, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if op["ellipsis"] >> at & 1:
            later = range(at + 1, len(steps))
            axis = x.rank - sum(not op["new_axis"] >> each & 1 for each in later)
        elif op["new_axis"] >> at & 1:
            x, axis = ops.expand_dims(x, axis), axis + 1
        elif op["shrink"] >> at & 1:
            x = ops.squeeze(_run(x, axis, 0 if op["begin"] >> at & 1 else start, 1), axis)
        else:
            first = None if op["begin"] >> at & 1 else start
            last = None if op["end"] >> at & 1 else stop + start if op["offset"] else stop
            x, axis = _between(op, x, axis, first, last, step), axis + 1
    return x


@converter("GATHER", options="axis:i4 batch_dims:i4")
def gather(op: Call, x: Value, indices: Value) -> Value:
    axis, batch = normalize_axis(op["axis"], x.rank), op["batch_dims"]
    batch += indices.rank * (batch < 0)
    if not batch:
        return ops.take(x, indices, axis)
    require(0 < batch <= axis, f"its batch_dims cannot be {batch}")
    taken = take_at(ops.moveaxis(x, axis, batch), [*[None] * batch, indices], indices.shape)
    between = range(indices.rank, indices.rank + axis - batch)
    return taken.transpose(
        *range(batch), *between, *range(batch, indices.rank), *range(between.stop, taken.rank)
    )


@converter("EMBEDDING_LOOKUP")
def embedding(op: Call, indices: Value, table: Operand) -> Value:
    return ops.take(table.real if op.result.dtype in FLOATS else table.value, indices)


def _components(indices: Value) -> list[Value | None]:
    return [indices[..., axis] for axis in range(dims.fixed(indices.shape[-1]))]


@converter("GATHER_ND")
def gather_nd(op: Call, x: Value, indices: Value) -> Value:
    return take_at(x, _components(indices), indices.shape[:-1])


@converter("SCATTER_ND")
def scatter_nd(op: Call, indices: Value, updates: Value, shape: Value) -> Value:
    zeros = ops.full(op.sizes(shape, "shape"), 0, updates.dtype)
    combine = ops.maximum if updates.dtype == bool else ops.add
    return put_at(zeros, _components(indices), indices.shape[:-1], updates, combine)


@converter("DYNAMIC_UPDATE_SLICE")
def update_slice(op: Call, x: Value, update: Value, starts: Value) -> Value:
    """A start is moved so that the update fits."""
    require(x.rank == update.rank, f"{update.type} does not suit {x.type}")
    cut = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]
    if not cut:
        return update

    def positions(axis: int) -> Value:
        start = ops.clip(starts[axis].astype(INT64), 0, x.shape[axis] - update.shape[axis])
        return along(ops.arange(update.shape[axis]) + start, axis, cut[-1] + 1)

    if len(cut) == 1:
        return update_slices(x, cut[0], positions(cut[0]), update)
    return put_at(x, [*map(positions, range(cut[-1] + 1))], update.shape[: cut[-1] + 1], update)


@converter("ONE_HOT", options="axis:i4")
def one_hot(op: Call, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    chosen = ops.expand_dims(indices.astype(INT64), op["axis"])
    classes = along(ops.arange(op.sizes(depth, "depth")[0]), op["axis"], chosen.rank)
    return ops.where(ops.equal(chosen, classes), on.reshape(()), off.reshape(()))


@converter("RANGE")
def number_range(op: Call, start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (x.reshape(()) for x in (start, limit, delta))
    steps = (
        ops.ceil((limit - start) / delta) if start.dtype in FLOATS else -((start - limit) // delta)
    )
    (count,) = op.sizes(ops.maximum(steps.astype(INT64), 0), "length")
    return start + ops.arange(count).astype(start.dtype) * delta


@converter("WHERE")
def true_coordinates(op: Call, x: Value) -> Value:
    return nonzero(x, op.size_name).transpose().astype(op.result.dtype)
