"""Views, and the primitives that move data."""

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, Dim, Shape, Value, dims
from glowpy.graph.types import BOOL, FLOAT16
from glowpy.loaders.onnx.export.graph import Graph
from glowpy.loaders.onnx.export.registry import PLAIN, writer
from glowpy.loaders.onnx.export.sizes import ints
from glowpy.ops.arrays.shaping import broadcast_shapes
from glowpy.ops.indexing import Gather, Scatter
from glowpy.ops.joining import Concat
from glowpy.ops.sources import Iota
from glowpy.ops.views import Broadcast, Expect, Reshape, Slice, Transpose

_LONGEST_STORED_RANGE = 64
_BEFORE_THE_START = -(2**63) + 1
_REDUCTIONS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


def reshaped(x: Value, shape: Shape) -> Value:
    """`x` in this shape, by no node if it is a constant or was made from such a tensor."""
    while isinstance(x.op, Reshape | Expect) and x.shape != shape:
        (x,) = x.operands
    if isinstance(x, Constant) and x.shape != shape and not dims.symbols_in(shape):
        return Constant(x.array.reshape(dims.fixed_shape(shape)), x.name)
    return x.reshape(shape)


def unbroadcast(*operands: Value, kept: int = 0) -> list[Value]:
    """The operands without the broadcasting that ONNX does on all but the last `kept` axes."""

    def outer(x: Value) -> Shape:
        return x.shape[: x.rank - kept]

    def inner(x: Value) -> Shape:
        return x.shape[x.rank - kept :]

    def smallest(x: Value) -> Value:
        if isinstance(x.op, Broadcast) and inner(x.operands[0]) == inner(x):
            (x,) = x.operands
        source = x
        while isinstance(source.op, Reshape | Expect):
            (source,) = source.operands
        adds_only_ones = x.shape == (1,) * (x.rank - source.rank) + source.shape
        return source if adds_only_ones and source.rank >= kept else x

    chosen = list(operands)
    for position in reversed(range(len(operands))):
        trial = [*chosen[:position], smallest(operands[position]), *chosen[position + 1 :]]
        if broadcast_shapes(*map(outer, trial)) == outer(operands[0]):
            chosen = trial
    return chosen


@writer(Expect)
def expect(graph: Graph, op: Expect, x: Value) -> Value:
    return x


@writer(Reshape, types=PLAIN)
def reshape(graph: Graph, op: Reshape, x: Value) -> Value:
    if isinstance(x, Constant) and not op.symbols:
        return reshaped(x, op.shape)
    open_axes = [axis for axis, dim in enumerate(op.shape) if not isinstance(dim, int)]
    if len(open_axes) == 1 and 0 not in op.shape:
        return graph.add(
            "Reshape", x, ints(dim if isinstance(dim, int) else -1 for dim in op.shape)
        )
    may_be_zero = any(dims.lower_bound(dim) <= 0 for dim in op.shape)
    return graph.add("Reshape", x, graph.sizes.vector(op.shape), allowzero=may_be_zero or None)


@writer(Transpose, types=PLAIN)
def transpose(graph: Graph, op: Transpose, x: Value) -> Value:
    return graph.add("Transpose", x, perm=op.order) if op.order else x


@writer(Broadcast, types=PLAIN)
def broadcast(graph: Graph, op: Broadcast, x: Value) -> Value:
    counts = tuple(1 if old == new else new for old, new in zip(x.shape, op.shape, strict=True))
    return graph.add("Expand", x, graph.sizes.vector(counts))


@writer(Slice, types=PLAIN)
def slice_tensor(graph: Graph, op: Slice, x: Value) -> Value:
    """ONNX's bounds wrap and clamp, so a backward slice is a forward one, reversed."""
    ranges: list[tuple[int, Dim, Dim, int]] = []
    reversed_axes = []
    axes = enumerate(zip(x.shape, op.starts, op.shape, op.steps, strict=True))
    for axis, (extent, start, size, step) in axes:
        if isinstance(size, int) and not isinstance(start, int):  # such as a loop's row
            positions = graph.sizes.vector((start,))
            positions = positions if size == 1 else positions + ops.arange(size) * step
            x = graph.add("Gather", x, positions, axis=axis)
            continue
        if step < 0:
            start, step = start + (size - 1) * step, -step
            reversed_axes.append(axis)
        if (start, size, step) != (0, extent, 1):
            ranges.append((axis, start, start + size * step, step))
    for cuts in ranges, [(axis, -1, _BEFORE_THE_START, -1) for axis in reversed_axes]:
        if cuts:
            chosen, starts, ends, steps = map(graph.sizes.vector, zip(*cuts, strict=True))
            x = graph.add("Slice", x, starts, ends, chosen, steps)
    return x


@writer(Concat, types=PLAIN)
def concat(graph: Graph, op: Concat, *parts: Value) -> Value:
    return graph.add("Concat", *parts, axis=op.axis)


@writer(Gather, types=PLAIN)
def gather(graph: Graph, op: Gather, x: Value, indices: Value) -> Value:
    return graph.add("Gather", x, indices, axis=op.axis)


@writer(Scatter, types=[dtype for dtype in PLAIN if dtype not in (BOOL, FLOAT16)])
def scatter(graph: Graph, op: Scatter, x: Value, indices: Value, updates: Value) -> Value:
    """Not ScatterND, in which ONNX Runtime's threads race where an index repeats."""
    rows = ops.broadcast_to(indices.reshape(indices.size, *[1] * (x.rank - 1)), updates.shape)
    reduction = _REDUCTIONS[op.combine.function] if op.combine else None
    return graph.add("ScatterElements", x, rows, updates, reduction=reduction)


@writer(Iota)
def iota(graph: Graph, op: Iota) -> Value:
    if op.size == 1:
        return graph.sizes.vector((op.start,))
    if isinstance(op.size, int) and (op.symbols or op.size <= _LONGEST_STORED_RANGE):
        return (
            graph.sizes.vector((op.start,)) + ops.arange(op.size)
            if op.symbols
            else Constant(op.evaluate())
        )
    bounds = map(graph.sizes.scalar, (op.start, op.start + op.size))
    return graph.add("Range", *bounds, np.array(1, np.int64))
