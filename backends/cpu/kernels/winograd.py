"""Convolution by Winograd's method, which for a 3x3 window needs up to four times fewer products.

The output is cut into patches. For a block of them, the input is transformed into scratch memory.
Then each panel of output channels takes one matrix product per point of the transform, and is
transformed back and finished while it is still in cache.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import methodcaller

import numpy as np

from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.index import (
    Index,
    all_of,
    ceil_divide,
    dot,
    is_within,
    least,
    ravel,
    remaining,
    unravel,
)
from glowpy.backends.cpu.codegen.memory import LINE_FLOATS, Pointer
from glowpy.backends.cpu.codegen.vector import Vector
from glowpy.backends.cpu.kernels.base import CpuKernel, has_contiguous_rows
from glowpy.backends.cpu.kernels.function import KernelEmitter
from glowpy.backends.cpu.kernels.minimal_filters import MinimalFilter
from glowpy.backends.cpu.kernels.packing import pack_panels
from glowpy.backends.cpu.kernels.products import fastest_tile, plan_gemm
from glowpy.backends.cpu.kernels.taps import corner_of
from glowpy.backends.cpu.kernels.tiles import (
    Prefetch,
    RegisterTile,
    Tile,
    choose_tile,
    with_cold_weights,
)
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Array, Constant, Function, Node, Value, dims
from glowpy.graph.types import FLOAT32
from glowpy.ops.arrays.shaping import broadcast_to
from glowpy.ops.linalg import MatMul
from glowpy.ops.views import Layout
from glowpy.ops.windows import Convolution, product_depth
from glowpy.passes import Fused
from glowpy.support.regions import aligned

# The weights grow and the rounding is a little worse, so the estimate must be clearly better.
_WORTHWHILE = 0.85
# To make one transformed weight at run time, which is mostly the wait for memory.
_CYCLES_PER_WEIGHT = 2
# What a byte more of weights must save in each run. It is stored, loaded, and crowds the caches.
_CYCLES_PER_COLD_BYTE = 1 / 16


@dataclass(frozen=True)
class Winograd(CpuKernel):
    filters: tuple[MinimalFilter, ...]
    tile: Tile
    block: int
    """The patches that are transformed together: at least the tile's rows."""
    across: int = 1
    """How many tiles lie side by side in a panel."""

    @property
    def columns(self) -> int:
        return self.across * self.tile.columns

    @property
    def weights_form(self) -> Hashable:
        return self.filters

    @property
    def points(self) -> int:
        return math.prod(f.products for f in self.filters)

    @property
    def depth(self) -> int:
        return dims.fixed(self.anchor.operands[0].shape[-1])

    @property
    def width(self) -> int:
        return dims.fixed(self.anchor.result.shape[-1])

    @property
    def row_length(self) -> int:
        """Of a transformed patch in scratch memory: whole vectors, so that stores have no tail."""
        return -(-self.depth // LINE_FLOATS) * LINE_FLOATS

    @property
    def plane_sizes(self) -> tuple[int, int]:
        """For one point, the inputs and the products. A spare line staggers them in the cache."""
        return self.block * self.row_length + LINE_FLOATS, self.block * self.columns + LINE_FLOATS

    @property
    def worker_bytes(self) -> int:
        return aligned(self.points * sum(self.plane_sizes) * FLOAT32.itemsize)

    @property
    def most_workers(self) -> int:
        blocks = -(-_patch_count(self.anchor.result, self.filters) // self.block)
        return blocks * -(-self.width // self.columns)

    def cycles(self, target: Target) -> float:
        patches, lanes = _patch_count(self.anchor.result, self.filters), target.lanes(FLOAT32)
        padded_width = -(-self.width // self.columns) * self.columns
        products = self.points * self.tile.cycles(patches, self.depth, padded_width)
        vectors = self.points * (-(-self.depth // lanes) + -(-self.width // lanes))
        transforms = patches * vectors * (1.5 + sum(f.products for f in self.filters) / 6)
        weight_bytes = self.points * self.depth * padded_width * FLOAT32.itemsize
        # Each block reads the weights again: from L3 if they do not fit in L2.
        rereading = weight_bytes / 64 * -(-patches // self.block)
        spilled = max(0, self.worker_bytes - target.l2_bytes * 3 // 4) * patches / self.block / 8
        return with_cold_weights(products, weight_bytes) + transforms + rereading + spilled

    def cost(self, weights: Value, target: Target) -> float:
        """The cycles, and a charge for transforming the weights or for the bytes that it adds."""
        count = self.points * self.depth * self.width
        transformed = 0 if isinstance(weights, Constant) else count
        added = count * FLOAT32.itemsize - weights.type.max_bytes
        return (
            self.cycles(target) + transformed * _CYCLES_PER_WEIGHT + added * _CYCLES_PER_COLD_BYTE
        )

    def beats(self, direct: Node, weights: Value, target: Target) -> bool:
        """Whether it is clearly better than that convolution, computed plainly."""
        filters, pixels = direct.operands[1], dims.product(direct.result.shape[:-1])
        sizes = dims.upper_bound(pixels), dims.fixed(product_depth(direct)), self.width
        cycles = fastest_tile(direct, filters, pixels, target).cycles(*sizes)
        plain = with_cold_weights(cycles, filters.type.max_bytes)
        return self.cost(weights, target) <= _WORTHWHILE * plain

    def split_for(self, threads: int) -> Winograd:
        """With smaller blocks and panels, until all threads have one. The results stay the same."""
        kernel = self
        while kernel.most_workers < threads:
            tile = kernel.tile
            if kernel.block > tile.rows:
                kernel = replace(kernel, block=kernel.block - tile.rows)
            elif tile.vectors % 2 == 0 and tile.rows * tile.vectors >= 16:
                kernel = replace(kernel, tile=replace(tile, vectors=tile.vectors // 2))
            else:
                break
        return kernel

    def retargeted(self, target: Target) -> Winograd:
        tile = choose_tile(target, FLOAT32, self.block, self.depth, self.columns, within=self.tile)
        return replace(self, tile=tile, across=self.columns // tile.columns)

    def can_read(self, position: int, layout: Layout) -> bool:
        return position > 0 or has_contiguous_rows(layout)

    def emit(self, k: KernelEmitter) -> None:
        _WinogradEmitter(self, k).emit()

    def __str__(self) -> str:
        patch = "x".join(str(f.outputs) for f in self.filters)
        return f"{super().__str__()} winograd={patch} tile={self.tile}"


def plan_winograd(
    group: Fused, weights: Value, target: Target, threads: int
) -> tuple[Winograd, Value] | None:
    """The kernel and its transformed weights, if the method applies and should be faster.

    Weights that are not constant, as in training, are transformed by a product in every run.
    """
    best = fastest_winograd(group, weights, target, threads)
    if best is None or not best.beats(best.anchor, weights, target):
        return None
    kernel = best.split_for(threads)
    matrix = reduce(np.kron, (f.weight_matrix() for f in best.filters)).astype(FLOAT32)
    # Packing goes first, while the weights are fewer, and the product keeps their order. NumPy
    # rounds an element by its place, which must therefore not depend on the threads.
    columns = (best if isinstance(weights, Constant) else kernel).tile.columns
    panels = pack_panels(weights.reshape(-1, best.width), 1, columns)
    taps = panels.reshape(panels.shape[0], matrix.shape[1], -1)
    if not isinstance(weights, Constant):
        return kernel, _transformed(matrix, taps, target).reshape(taps.shape[0], -1, columns)
    with np.errstate(all="ignore"):
        transformed = matrix @ Function([], {"taps": taps}).evaluate([])[0]
    if not np.isfinite(transformed).all():
        return None
    wide = Constant(transformed.reshape(len(transformed), -1, columns), weights.name)
    narrow = pack_panels(wide, 1, kernel.tile.columns)
    return kernel, narrow.reshape(-1, *narrow.shape[2:])


def fastest_winograd(group: Fused, weights: Value, target: Target, threads: int) -> Winograd | None:
    anchor = group.anchor
    if anchor is None or not isinstance(op := anchor.op, Convolution):
        return None
    long_axes = sum(size > 1 for size in op.window.size)
    applies = (
        (isinstance(weights, Constant) or group.most_scratch == dims.UNBOUNDED)
        and weights.dtype == FLOAT32
        and {op.groups, *op.window.strides, *op.window.dilations} == {1}
        and long_axes in (1, 2)
        and all(isinstance(size, int) and size > 0 for size in weights.shape)
    )
    if not applies:
        return None
    # The longest transform is the least accurate: it is only for one long axis that needs it.
    most_products = 8 if long_axes == 1 and max(op.window.size) > 5 else 6
    choices = (MinimalFilter.choices(size, most_products) for size in op.window.size)
    depth, width = dims.fixed_shape(weights.shape[-2:])
    lanes = target.lanes(FLOAT32)
    candidates = []
    for filters in itertools.product(*choices):
        patches = _patch_count(anchor.result, filters)
        # The products of a narrow last panel are not skipped, so its padding should be slight.
        tile = choose_tile(
            target, FLOAT32, patches, depth, -(-width // lanes) * lanes, may_grow=False
        )
        counts = range(1, min(8, -(-patches // tile.rows)) + 1)
        candidates += [Winograd(group, filters, tile, tile.rows * count) for count in counts]
    candidates = [k for k in candidates if k.worker_bytes * threads <= group.most_scratch]
    return min(candidates, key=lambda kernel: kernel.cost(weights, target), default=None)


def _transformed(matrix: Array, taps: Value, target: Target) -> Value:
    """The same product at run time."""
    left = broadcast_to(Constant(matrix), (taps.shape[0], *matrix.shape))
    group = Fused(Function.trace(MatMul(), [left.type, taps.type]))
    kernel, packed = plan_gemm(group, taps, target, may_grow=True)
    return kernel(left, packed)


def _patch_count(result: Value, filters: Sequence[MinimalFilter]) -> int:
    images, *spatial, _ = map(dims.upper_bound, result.shape)
    return images * math.prod(-(-n // f.outputs) for n, f in zip(spatial, filters, strict=True))


class _WinogradEmitter:
    def __init__(self, kernel: Winograd, k: KernelEmitter) -> None:
        self.kernel, self.k, self.tile, self.filters = kernel, k, kernel.tile, kernel.filters
        images, *spatial, _ = k.output.shape
        counts = (ceil_divide(n, f.outputs) for n, f in zip(spatial, self.filters, strict=True))
        self.grid = [images, *counts]
        self.input_plane, self.product_plane = kernel.plane_sizes
        self.transformed = k.scratch.view(FLOAT32)
        self.products = self.transformed + kernel.points * self.input_plane

    def emit(self) -> None:
        k, kernel = self.k, self.kernel
        patches: Index = math.prod(self.grid)
        panels = -(-kernel.width // kernel.columns)
        for (block,), first, last in k.share_in_runs([ceil_divide(patches, kernel.block), panels]):
            start = block * kernel.block
            count = least(patches - start, kernel.block)
            for row in k.loop(0, count):
                self._apart(_WinogradEmitter.transform_patch, start + row, row)
            for panel in k.loop(first, last):
                self._apart(_WinogradEmitter.multiply, panel, count)
                for row in k.loop(0, count):
                    self._apart(_WinogradEmitter.finish_patch, start + row, row, panel)

    def _apart(self, method: Callable[..., None], *indices: Index) -> None:
        self.k.outline(lambda k, *given: method(_WinogradEmitter(self.kernel, k), *given), *indices)

    def _first_pixel(self, patch: Index) -> tuple[Index, list[Index]]:
        image, *place = unravel(patch, self.grid)
        return image, [at * f.outputs for at, f in zip(place, self.filters, strict=True)]

    def transform_patch(self, patch: Index, row: Index) -> None:
        k, x, op = self.k, self.k.inputs[0], self.kernel.anchor.op
        assert isinstance(op, Convolution)
        image, first = self._first_pixel(patch)
        corner = corner_of(k, op.window, first)
        sizes = [f.products for f in self.filters]
        inside = [
            [is_within(start + step, extent) for step in range(size)]
            for start, size, extent in zip(corner, sizes, x.shape[1:-1], strict=True)
        ]
        origin = x.at([image, *corner])
        pixels = [
            (origin + dot(steps, x.strides[1:-1])).or_else(
                k.padding(x),
                unless=all_of([inside[axis][step] for axis, step in enumerate(steps)]),
            )
            for steps in np.ndindex(*sizes)
        ]
        start = self.transformed + row * self.kernel.row_length
        for channel, span in k.vectors(self.kernel.depth, k.target.lanes(FLOAT32)):
            loaded = [(pixel + channel).load(span) for pixel in pixels]
            transformed = self._along_each_axis(MinimalFilter.transform_input, loaded)
            for point, vector in enumerate(transformed):
                (start + channel + point * self.input_plane).store(vector, Span.whole(span.lanes))

    def multiply(self, panel: Index, count: Index) -> None:
        k, kernel, tile = self.k, self.kernel, self.tile
        turns, depth, columns = -(-kernel.block // tile.rows), kernel.depth, kernel.columns
        step = -(-tile.columns // turns)
        ranges = [(0, kernel.points), (0, kernel.across), (0, ceil_divide(count, tile.rows))]
        for point, side, turn in k.loops(ranges):
            first, column = turn * tile.rows, side * tile.columns
            if kernel.block % tile.rows:  # The last tile overlaps the one before.
                first = least(first, kernel.block - tile.rows)
            weights = k.inputs[1].at([panel, point * depth])
            plane = self.transformed + point * self.input_plane
            # Rows past the last patch hold old bits, which might be slow to multiply.
            rows = [least(first + row, count - 1) for row in range(tile.rows)]
            prefetch = Prefetch(weights + depth * (columns + column + turn * step), step, step)
            sums = RegisterTile(k, tile, FLOAT32)
            pointers = [plane + row * kernel.row_length for row in rows]
            sums.accumulate(pointers, 1, weights + column, columns, depth, prefetch)
            products = self.products + (point * self.product_plane + first * columns + column)
            sums.spill(products, columns)

    def finish_patch(self, patch: Index, row: Index, panel: Index) -> None:
        k, kernel, tile = self.k, self.kernel, self.tile
        whole, sizes = Span.whole(tile.lanes), [f.outputs for f in self.filters]
        results = Pointer.to_stack(k, FLOAT32, math.prod(sizes) * kernel.columns)
        for column in k.loop(0, kernel.columns, tile.lanes):
            start = self.products + (row * kernel.columns + column)
            sums = [
                (start + point * self.product_plane).load(whole) for point in range(kernel.points)
            ]
            pixels = self._along_each_axis(MinimalFilter.transform_output, sums)
            for pixel, vector in enumerate(pixels):
                (results + column + pixel * kernel.columns).store(vector, whole)

        image, first = self._first_pixel(patch)
        axes = zip(first, sizes, k.output.shape[1:-1], strict=True)
        first_column = panel * kernel.columns
        columns = remaining(kernel.width, first_column, kernel.columns)
        for steps in k.loops([(0, remaining(extent, at, size)) for at, size, extent in axes]):
            place = [image, *(at + step for at, step in zip(first, steps, strict=True))]
            for column, span in k.vectors(columns, tile.lanes):
                total = (results + (ravel(steps, sizes) * kernel.columns + column)).load(whole)
                k.finish(
                    kernel.group, total, span, methodcaller("at", [*place, first_column + column])
                )

    def _along_each_axis(
        self,
        transform: Callable[[MinimalFilter, list[Vector]], list[Vector]],
        vectors: list[Vector],
    ) -> list[Vector]:
        """Transform a row-major patch. Each pass takes the first axis and puts it last."""
        for f in self.filters:
            lines = len(vectors) // f.products
            vectors = [v for line in range(lines) for v in transform(f, vectors[line::lines])]
        return vectors
