"""Operators that only look at their operand another way, and so need not move data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glowpy.graph import (
    Array,
    Condition,
    Dim,
    Gradients,
    Primitive,
    Shape,
    Sizes,
    TensorType,
    Value,
    dims,
    require,
)
from glowpy.ops.axes import matching_axes


@dataclass(frozen=True, slots=True)
class Layout:
    """Where a tensor's elements lie: at `offset + sum(index * stride)`, counted in elements."""

    shape: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def dense(shape: Shape, offset: Dim = 0) -> Layout:
        strides = tuple(dims.product(shape[axis + 1 :]) for axis in range(len(shape)))
        return Layout(shape, strides, offset)

    def __post_init__(self) -> None:
        # An axis of one element never steps. Zeroing its stride makes equal layouts compare equal.
        strides = (0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", tuple(strides))

    @property
    def is_dense(self) -> bool:
        return self == Layout.dense(self.shape, self.offset)

    def apply(self, memory: Array, sizes: Sizes | None = None) -> Array:
        """The tensor, as a NumPy view of the flat array `memory`. ValueError if it leaves that."""
        shape = dims.fixed_shape(self.shape, sizes)
        if 0 in shape:
            return memory[:0].reshape(shape)
        offset, *strides = (
            elements * memory.itemsize
            for elements in dims.fixed_shape((self.offset, *self.strides), sizes)
        )
        return np.ndarray(shape, memory.dtype, memory.view(np.uint8).data, offset, strides)


class ViewOp(Primitive):
    def view(self, layout: Layout) -> Layout | None:
        """The result's layout over the operand's memory, or None if that takes a copy."""
        raise NotImplementedError

    def undo(self, shape: Shape) -> ViewOp | None:
        """The view that gives back an operand of this shape, if this one shows all of it once."""
        return None

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        inverse = self.undo(x.shape)
        assert inverse is not None
        return [inverse(dy)]


def layout_of(x: Value) -> Layout:
    """How `x` will lie in memory, if what it is a view of is dense."""
    seen = x.op.view(layout_of(x.operands[0])) if isinstance(x.op, ViewOp) else None
    return seen or Layout.dense(x.shape)


@dataclass(frozen=True)
class Reshape(ViewOp):
    """The same elements, in row-major order, in another shape."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.shape)

    def conditions(self, operands: Sequence[TensorType]) -> Iterable[Condition]:
        return [Condition(operands[0].size, "==", dims.product(self.shape))]

    def evaluate(self, x: Array) -> Array:
        return x.reshape(dims.fixed_shape(self.shape))

    def view(self, layout: Layout) -> Layout | None:
        if layout.is_dense or 0 in self.shape:
            return Layout.dense(self.shape, layout.offset)
        strides: list[Dim] = [0] * len(self.shape)
        for old_axes, new_axes in matching_axes(layout.shape, self.shape):
            step = layout.strides[old_axes[-1]] if old_axes else 0
            run = Layout.dense(tuple(layout.shape[axis] for axis in old_axes))
            if [layout.strides[axis] for axis in old_axes] != [s * step for s in run.strides]:
                return None
            for axis in reversed(new_axes):
                strides[axis], step = step, step * self.shape[axis]
        return Layout(self.shape, tuple(strides), layout.offset)

    def undo(self, shape: Shape) -> ViewOp:
        return Reshape(shape)


@dataclass(frozen=True)
class Transpose(ViewOp):
    """Axis `i` of the result is axis `order[i]` of the operand."""

    order: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        require(sorted(self.order) == [*range(x.rank)], f"{self.order} is no order of {x}'s axes")
        return x.with_shape(self.permute(x.shape))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.order)

    def view(self, layout: Layout) -> Layout:
        return Layout(self.permute(layout.shape), self.permute(layout.strides), layout.offset)

    def undo(self, shape: Shape) -> ViewOp:
        return self.inverse

    def permute(self, per_axis: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(per_axis[axis] for axis in self.order)

    @property
    def inverse(self) -> Transpose:
        return Transpose(tuple(self.order.index(axis) for axis in range(len(self.order))))


@dataclass(frozen=True)
class Slice(ViewOp):
    """On each axis, `shape` elements from `starts` on, `steps` apart. A step may be negative."""

    starts: Shape
    shape: Shape
    steps: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        ranks = {x.rank, len(self.starts), len(self.shape), len(self.steps)}
        require(len(ranks) == 1 and 0 not in self.steps, f"{self} does not suit {x}")
        return x.with_shape(self.shape)

    def conditions(self, operands: Sequence[TensorType]) -> Iterable[Condition]:
        for extent, start, size, step in zip(
            operands[0].shape, self.starts, self.shape, self.steps, strict=True
        ):
            last = start + (size - 1) * step
            low, high = (start, last) if step > 0 else (last, start)
            taken = dims.minimum(size, 1)  # an empty slice may start anywhere
            yield Condition(0, "<=", low * taken)
            yield Condition((high + 1) * taken, "<=", extent)

    def evaluate(self, x: Array) -> Array:
        starts, shape = dims.fixed_shape(self.starts), dims.fixed_shape(self.shape)
        stepped = [slice(a, None, step) for a, step in zip(starts, self.steps, strict=True)]
        return np.asarray(x[tuple(stepped)][tuple(map(slice, shape))])

    def view(self, layout: Layout) -> Layout:
        skipped = sum(a * stride for a, stride in zip(self.starts, layout.strides, strict=True))
        strides = (stride * step for stride, step in zip(layout.strides, self.steps, strict=True))
        return Layout(self.shape, tuple(strides), layout.offset + skipped)


@dataclass(frozen=True)
class Broadcast(ViewOp):
    """The operand, repeated along its axes of size one. The rank stays the same."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        fits = x.rank == len(self.shape) and all(
            old in (1, new) for old, new in zip(x.shape, self.shape, strict=True)
        )
        require(fits, f"cannot broadcast {x} to {list(self.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, dims.fixed_shape(self.shape))

    def view(self, layout: Layout) -> Layout:
        return Layout(self.shape, layout.strides, layout.offset)


@dataclass(frozen=True)
class Expect(ViewOp):
    """The operand itself, once a check at run time has shown that it has this shape."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.shape)

    def conditions(self, operands: Sequence[TensorType]) -> Iterable[Condition]:
        return [Condition(a, "==", b) for a, b in zip(operands[0].shape, self.shape, strict=True)]

    def evaluate(self, x: Array) -> Array:
        return x

    def view(self, layout: Layout) -> Layout:
        return Layout(self.shape, layout.strides, layout.offset)

    def undo(self, shape: Shape) -> ViewOp:
        return Expect(shape)


class Sealed(ViewOp):
    """The operand itself, hidden from constant folding, so that packed weights stay packed."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def view(self, layout: Layout) -> Layout:
        return layout
