"""Primitives that slide a window over a channels-last tensor: [batch, spatial..., channels]."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glowpy.graph import (
    Array,
    Dim,
    Node,
    Primitive,
    Shape,
    TensorType,
    Value,
    dims,
    require,
)
from glowpy.graph.types import arithmetic_type, widened
from glowpy.ops.elementwise import Map
from glowpy.ops.joining import pad
from glowpy.ops.linalg import matrix_product, product_type
from glowpy.ops.reductions import identity_of
from glowpy.ops.views import Layout, ViewOp
from glowpy.support import limits


@dataclass(frozen=True)
class Window:
    """A sliding window. Each field has one entry per spatial axis."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[Dim, Dim], ...]
    """Positions added before and after the input; a negative number removes some."""

    @staticmethod
    def of(
        size: Sequence[int],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[tuple[Dim, Dim]] | None = None,
    ) -> Window:
        """By default, strides and dilations are one, and there is no padding."""
        ones, none = (1,) * len(size), ((0, 0),) * len(size)
        padding = tuple((before, after) for before, after in pads or none)
        return Window(tuple(size), tuple(strides or ones), tuple(dilations or ones), padding)

    def __post_init__(self) -> None:
        ranks = set(map(len, (self.size, self.strides, self.dilations, self.pads)))
        positive = all(n > 0 for n in (*self.size, *self.strides, *self.dilations))
        require(len(ranks) == 1, "a window's size, strides, dilations and pads differ in length")
        require(positive, "a window's size, strides and dilations must be positive")

    @property
    def rank(self) -> int:
        """How many spatial axes it has."""
        return len(self.size)

    @property
    def spans(self) -> tuple[int, ...]:
        """How far the dilated window reaches."""
        return tuple((n - 1) * d + 1 for n, d in zip(self.size, self.dilations, strict=True))

    @property
    def is_padded(self) -> bool:
        """Whether any axis has padding."""
        return any(ends != (0, 0) for ends in self.pads)

    def positions(self, x: TensorType) -> Shape:
        """How many times the window fits along each spatial axis of `x`."""
        require(x.rank == self.rank + 2, f"a {self.rank}-D window does not suit {x}")
        # Kernels keep a constant row of this length, for their padding or to sum a pool's integers.
        limits.CHANNELS.check(dims.lower_bound(x.shape[-1]), "a window's input")
        for end in (end for ends in self.pads for end in ends):
            limits.ELEMENTS.check(max(dims.lower_bound(end), -dims.upper_bound(end)), "a padding")
        axes = zip(x.shape[1:-1], self.pads, self.spans, self.strides, strict=True)
        return tuple((n + sum(ends) - span) // stride + 1 for n, ends, span, stride in axes)

    def taps(self, x: Array, fill: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each place in the window, with what it sees of `x` at every position."""
        counts = dims.fixed_shape(self.positions(TensorType.of(x)))
        pads = [dims.fixed_shape(ends) for ends in self.pads]
        added = [(max(before, 0), max(after, 0)) for before, after in pads]
        padded = np.pad(x, [(0, 0), *added, (0, 0)], constant_values=fill)
        for tap in np.ndindex(*self.size):
            seen = []
            for axis, count in enumerate(counts):
                start = tap[axis] * self.dilations[axis] - min(pads[axis][0], 0)
                seen.append(slice(start, start + count * self.strides[axis], self.strides[axis]))
            yield tap, padded[(slice(None), *seen)]

    def __str__(self) -> str:
        text = "x".join(map(str, self.size))
        for label, values in (("stride", self.strides), ("dilation", self.dilations)):
            if set(values) - {1}:
                text += f" {label} {'x'.join(map(str, values))}"
        if self.is_padded:
            text += f" pad {'x'.join(f'{before}:{after}' for before, after in self.pads)}"
        return text


@dataclass(frozen=True)
class Convolution(Primitive):
    """Cross-correlation, typed like MatMul. Filters are [window..., channels / groups, outputs]."""

    window: Window
    groups: int = 1
    fill: int = 0
    """What the padding holds. For quantised input it is the zero point."""

    def unpadded(self, x: Value, fill: Value | None = None) -> tuple[Convolution, Value]:
        """The convolution without its padding, and `x` with it."""
        window = replace(self.window, pads=((0, 0),) * self.window.rank)
        padded = pad(x, [(0, 0), *self.window.pads, (0, 0)], self.fill if fill is None else fill)
        return Convolution(window, self.groups), padded

    def infer(self, x: TensorType, filters: TensorType) -> TensorType:
        positions = self.window.positions(x)
        dtype = product_type(x.dtype, filters.dtype)
        fits = (
            dtype is not None
            and self.groups > 0
            and filters.shape[:-2] == self.window.size
            and filters.shape[-2] * self.groups == x.shape[-1]
            and filters.shape[-1] % self.groups == 0
        )
        require(fits, f"{self} cannot apply the filters {filters} to the channels-last {x}")
        return TensorType(np.dtype(dtype), (x.shape[0], *positions, filters.shape[-1]))

    def evaluate(self, x: Array, filters: Array) -> Array:
        result = self.infer(TensorType.of(x), TensorType.of(filters))
        shape, dtype = dims.fixed_shape(result.shape), arithmetic_type(result.dtype)
        x, filters = widened(x), widened(filters)
        pixels, depth, width = np.prod(shape[:-1]), filters.shape[-2], shape[-1] // self.groups
        total = np.zeros((self.groups, pixels, width), dtype)
        for tap, seen in self.window.taps(x, self.fill):
            rows = seen.reshape(pixels, self.groups, depth).swapaxes(0, 1)
            columns = filters[tap].reshape(depth, self.groups, width).swapaxes(0, 1)
            if depth == 1:
                total += np.multiply(rows, columns, dtype=dtype)
            else:
                total += matrix_product(rows, np.ascontiguousarray(columns))
        return total.swapaxes(0, 1).reshape(shape)


@dataclass(frozen=True)
class WindowReduce(Primitive):
    """`combine` over each window, channel by channel. Padding takes no part."""

    combine: Map
    window: Window

    def infer(self, x: TensorType) -> TensorType:
        positions = self.window.positions(x)
        return TensorType(self.combine.result_dtype(x.dtype), (x.shape[0], *positions, x.shape[-1]))

    def evaluate(self, x: Array) -> Any:
        x = widened(x)
        total = nothing = identity_of(self.combine, x.dtype)
        for _, seen in self.window.taps(x, nothing):
            total = self.combine.meaning(total, seen)
        return total


@dataclass(frozen=True)
class Unfold(ViewOp):
    """[batch, channels, spatial...] as [batch, channels, window..., positions...], unpadded."""

    window: Window

    def infer(self, x: TensorType) -> TensorType:
        fits = not self.window.is_padded and x.rank == self.window.rank + 2
        require(fits, f"{self} does not suit {x}")
        return x.with_shape(self.view(Layout.dense(x.shape)).shape)

    def evaluate(self, x: Array) -> Array:
        return self.view(Layout.dense(x.shape)).apply(x.flatten())

    def view(self, layout: Layout) -> Layout:
        window, spatial = self.window, layout.strides[2:]
        axes = zip(layout.shape[2:], window.spans, window.strides, strict=True)
        positions = ((extent - span) // stride + 1 for extent, span, stride in axes)
        gaps, steps = (map(operator.mul, spatial, by) for by in (window.dilations, window.strides))
        shape = (*layout.shape[:2], *window.size, *positions)
        return Layout(shape, (*layout.strides[:2], *gaps, *steps), layout.offset)


def product_depth(product: Node) -> Dim:
    """How many terms each sum of a `Convolution` or a `MatMul` has."""
    left, right = product.operands
    return dims.product(right.shape[:-1]) if isinstance(product.op, Convolution) else left.shape[-1]
