"""Which rows of its operands an operator reads for some rows of its result.

A row is one index along an axis: a line of an image, a token, or a member of a batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from glowpy.graph import Dim, Function, Node, Op, Placeholder, Value, dims
from glowpy.graph.function import numbered
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.arrays.shaping import narrow
from glowpy.ops.axes import matching_axes, replaced
from glowpy.ops.indexing import ArgSort, Gather
from glowpy.ops.joining import Concat
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import Cumulate
from glowpy.ops.views import Broadcast, Expect, Reshape, Slice, Transpose
from glowpy.ops.windows import Convolution, Window, WindowReduce
from glowpy.passes.fusion import Fused


@dataclass(frozen=True, slots=True)
class Rows:
    """`count` rows from `start` on. Some of them may lie beyond the tensor's ends."""

    start: Dim
    count: Dim

    def joined(self, other: Rows) -> Rows:
        """Rows that hold both, wherever the strip is."""
        ahead = other.start - self.start
        earlier = min(dims.lower_bound(ahead), 0)
        count = dims.maximum(self.count, dims.upper_bound(ahead) + other.count)
        return Rows(self.start + earlier, count - earlier)

    def within(self, extent: Dim) -> Rows:
        """Moved inside a tensor, and not cut short, so that every strip has one shape."""
        count = dims.minimum(self.count, extent)
        return Rows(_clamped(self.start, extent - count), count)


@dataclass(frozen=True, slots=True)
class InputWindow:
    """Row r reads `span` rows of the operand's `axis`, from (r * stride - before) // repeats on."""

    axis: int
    stride: int = 1
    span: int = 1
    before: Dim = 0
    repeats: int = 1
    unread: int = 0
    """At most this many rows at either end of the operand are never read."""

    def read_by(self, rows: Rows) -> Rows:
        count = (rows.count - 1) * self.stride + self.span
        start = (rows.start * self.stride - self.before) // self.repeats
        return Rows(start, dims.ceildiv(count - 1, self.repeats) + 1)

    def wanted_for(self, rows: Rows) -> Rows:
        """Enough rows that these still serve those, once both are moved within their tensors."""
        read = self.read_by(rows)
        return Rows(read.start, read.count + self.unread)


@dataclass(frozen=True)
class Strip:
    """The rows of a tensor from `start` on."""

    value: Value
    start: Dim = 0

    def take(self, axis: int, rows: Rows) -> Value:
        return narrow(self.value, axis, rows.start - self.start, rows.count)


def input_windows(node: Node, axis: int) -> Sequence[InputWindow | None] | None:
    """For rows along the result's `axis`, the window into each operand: None if it is read whole.

    There is no list if the node cannot compute such rows apart.
    """
    same, operands = InputWindow(axis), node.operands
    match node.op:
        case Fused(anchor=Node() as anchor):
            own = input_windows(anchor, axis)
            return own and [*own, *[same] * (len(operands) - len(own))]
        case Fused(rows=rows) if rows and axis in rows[1]:
            return None
        case Fused(body=body, lookups=lookups):
            whole = {x for lookup in lookups for x in _read_whole(lookup, axis)}
            return [None if x in whole else same for x in body.inputs]
        case Convolution(window=window) | WindowReduce(window=window) if axis <= window.rank:
            return [_window_input_window(node, window, axis), *[None] * (len(operands) - 1)]
        case MatMul() if axis < node.result.rank - 1:
            return [same, same if axis < node.result.rank - 2 else None]
        case Gather(axis=taken) if taken <= axis < taken + operands[1].rank:
            return [None, InputWindow(axis - taken)]
        case Gather(axis=taken):
            return [same if axis < taken else InputWindow(axis - operands[1].rank + 1), None]
        case Cumulate(axis=along) if along != axis:
            return [same]
        case ArgSort() if axis < node.result.rank - 1:
            return [same]
        case Concat(axis=along):
            starts = _part_starts(node) if along == axis else [0] * len(operands)
            return [InputWindow(axis, before=start) for start in starts]
        case Transpose(order=order):
            return [InputWindow(order[axis])]
        case Expect():
            return [same]  # Its check is among the function's conditions by now.
        case Broadcast():
            return [None if operands[0].shape[axis] == 1 else same]
        case Slice(starts=starts, steps=steps) if steps[axis] > 0:
            return [_strided_input_window(node, axis, steps[axis], 1, -starts[axis])]
        case Reshape() if seen := _reshape_input_window(node, axis):
            return [seen]
    return None


def _read_whole(lookup: Node, axis: int) -> list[Value]:
    assert isinstance(lookup.op, TakeAlong)
    stretched = [x for x in lookup.operands if x.shape[axis] == 1]
    return stretched + [lookup.operands[0]] * (lookup.op.axis == axis)


def compute_rows(node: Node, axis: int, rows: Rows, strips: Sequence[Strip]) -> Value:
    """These rows of the result, from a strip of each operand that holds its input window."""
    found = input_windows(node, axis)
    assert found
    if isinstance(node.op, Concat) and node.op.axis == axis:
        return _join_rows(node, axis, rows, strips)
    if isinstance(node.op, Reshape) and (seen := found[0]) and seen.repeats > 1:
        read = seen.read_by(rows).within(node.operands[0].shape[seen.axis])
        merged = replaced(node.result.shape, axis, read.count * seen.repeats)
        value = strips[0].take(seen.axis, read).reshape(merged)
        return Strip(value, read.start * seen.repeats).take(axis, rows)

    anchor = node.op.anchor if isinstance(node.op, Fused) else None
    pads: tuple[Dim, Dim] = (0, 0)
    operands = []
    for strip, seen in zip(strips, found, strict=True):
        if seen is None:
            operands.append(strip.value)
        elif not operands and anchor and _reads_padding(anchor.op, axis):
            # What the strip lacks is the tensor's own padding. A negative pad skips the rest.
            read, held = seen.read_by(rows), strip.value.shape[axis]
            pads = strip.start - read.start, read.start + read.count - strip.start - held
            operands.append(strip.value)
        else:
            operands.append(strip.take(seen.axis, seen.read_by(rows)))
    return _resized(node, axis, rows.count, pads, operands)


def _resized(
    node: Node, axis: int, count: Dim, pads: tuple[Dim, Dim], operands: Sequence[Value]
) -> Value:
    """The node for `count` rows. `pads` are those of its window, if it has one."""
    op = node.op
    match op:
        case Fused(body=body):
            inputs = [Placeholder(operand.type) for operand in operands]
            new: dict[Value, Value] = dict(zip(body.inputs, inputs, strict=True))
            for inner in body.nodes:
                arguments = [new.get(operand, operand) for operand in inner.operands]
                new[inner.result] = _resized(inner, axis, count, pads, arguments)
            op = replace(op, body=Function(inputs, numbered([new[body.results[0]]])))
        case Convolution(window=window) | WindowReduce(window=window) if axis > 0:
            op = replace(op, window=replace(window, pads=replaced(window.pads, axis - 1, pads)))
        case Slice(starts=starts, shape=shape, steps=steps):
            op = Slice(replaced(starts, axis, 0), replaced(shape, axis, count), steps)
        case Broadcast(shape=shape) | Expect(shape=shape) | Reshape(shape=shape):
            op = replace(op, shape=replaced(shape, axis, count))
    return node.with_operands(operands, op).result


def _join_rows(node: Node, axis: int, rows: Rows, strips: Sequence[Strip]) -> Value:
    """Each part gives the rows that it shares with the strip, which may be none."""
    starts = _part_starts(node)
    cuts = [0, *(_clamped(start - rows.start, rows.count) for start in starts[1:]), rows.count]
    parts = [
        strip.take(axis, Rows(rows.start + cut - start, end - cut))
        for strip, start, cut, end in zip(strips, starts, cuts, cuts[1:], strict=False)
    ]
    return node.with_operands(parts).result


def _part_starts(node: Node) -> list[Dim]:
    assert isinstance(node.op, Concat)
    starts: list[Dim] = [0]
    for part in node.operands[:-1]:
        starts.append(starts[-1] + part.shape[node.op.axis])
    return starts


def _reads_padding(op: Op, axis: int) -> bool:
    if not isinstance(op, Convolution | WindowReduce) or axis == 0:
        return False
    return any(dims.upper_bound(pad) > 0 for pad in op.window.pads[axis - 1])


def _window_input_window(node: Node, window: Window, axis: int) -> InputWindow:
    if axis == 0:
        return InputWindow(axis)
    at = axis - 1
    return _strided_input_window(
        node, axis, window.strides[at], window.spans[at], window.pads[at][0]
    )


def _strided_input_window(
    node: Node, axis: int, stride: int, span: int, before: Dim
) -> InputWindow:
    end = (node.result.shape[axis] - 1) * stride + span - before
    unread = map(dims.upper_bound, (0, -before, node.operands[0].shape[axis] - end))
    return InputWindow(axis, stride, span, before, unread=max(unread))


def _reshape_input_window(node: Node, axis: int) -> InputWindow | None:
    """The rows must lead a run of axes, and be whole multiples or parts of the operand's."""
    old, new = node.operands[0].shape, node.result.shape
    for old_axes, new_axes in matching_axes(old, new):
        if old_axes and new_axes[:1] == [axis]:
            old_row = dims.product(old[at] for at in old_axes[1:])
            new_row = dims.product(new[at] for at in new_axes[1:])
            if isinstance(count := dims.exact_quotient(new_row, old_row), int) and count:
                return InputWindow(old_axes[0], stride=count, span=count)
            if isinstance(count := dims.exact_quotient(old_row, new_row), int) and count:
                return InputWindow(old_axes[0], repeats=count)
    return None


def _clamped(position: Dim, most: Dim) -> Dim:
    return dims.maximum(dims.minimum(position, most), 0)
