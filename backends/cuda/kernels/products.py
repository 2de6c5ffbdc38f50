"""Matrix products and convolutions, as implicit GEMM.

product.cuh multiplies a tile. What is generated is where to find the operands, and the epilogue.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from glowpy import ops
from glowpy.backends.cuda.codegen.arithmetic import is_multiple, plus, times
from glowpy.backends.cuda.codegen.formats import c_type, literal, sum_type
from glowpy.backends.cuda.codegen.lanes import Lanes
from glowpy.backends.cuda.codegen.tensor import (
    WIDEST_BYTES,
    Counter,
    Tensor,
    common_width,
    coordinates,
)
from glowpy.backends.cuda.codegen.writer import KernelWriter
from glowpy.backends.cuda.kernels.base import CudaKernel, Emit
from glowpy.backends.cuda.kernels.cost import Problem, Variant, best_variant
from glowpy.backends.cuda.kernels.tiles import FEW_ROWS, Tile
from glowpy.backends.cuda.kernels.windows import seen_pixel
from glowpy.backends.cuda.target import Target
from glowpy.graph import Constant, Dim, Value, dims
from glowpy.ops.layers.blocks import PackedProduct
from glowpy.ops.views import Layout, ViewOp
from glowpy.ops.windows import Convolution, product_depth
from glowpy.passes import Fused
from glowpy.passes.constants import compact


@dataclass(frozen=True)
class Gemm(CudaKernel):
    problem: Problem
    variant: Variant
    batch_rank: int
    """How many of a MatMul's axes are batches. Those that share the right operand are more rows."""
    is_packed: bool
    """Whether its right operand comes with the columns as the first axis."""

    @staticmethod
    def choose(
        group: Fused, operands: Sequence[Value], target: Target, shares_weights: bool
    ) -> tuple[Gemm, Value]:
        """The kernel, and the right operand as it wants it."""
        anchor, (left, right, *_) = group.anchor, operands
        assert anchor is not None
        if isinstance(anchor.op, PackedProduct):
            return Gemm._for_blocks(group, left, anchor.op.width, target), right
        *batch, rows, columns = anchor.result.shape
        sizes: tuple[Dim, Dim, Dim]
        batch_rank, is_gathered = 0, False
        if isinstance(op := anchor.op, Convolution):
            sizes = op.groups, dims.product(batch) * rows, columns // op.groups
            is_gathered = dims.product(op.window.size) != 1
        elif dims.product(compact(right).shape[:-2]) == 1:
            sizes = 1, dims.product(batch) * rows, columns
        else:
            sizes, batch_rank = (dims.product(batch), rows, columns), len(batch)
        batches, height, width, depth = map(dims.upper_bound, (*sizes, product_depth(anchor)))

        # Few rows read each column as one run. Tensor cores can transpose anything but bytes.
        suits_packing = (height <= FEW_ROWS and not shares_weights) or right.dtype.itemsize == 1
        is_packed = suits_packing and isinstance(compact(right), Constant)
        run = right.shape[-2] if 1 in _likely_strides(left)[-1:] else left.shape[-2]
        is_scalar = isinstance(op, Convolution) and _likely_strides(left)[-1] != 1
        left_width = common_width([run], 1 if is_scalar else WIDEST_BYTES // left.dtype.itemsize)
        problem = Problem(
            *(batches, height, width, depth, left.dtype, right.dtype, target),
            is_gathered=is_gathered,
            left_bytes=left_width * left.dtype.itemsize,
            right_runs_deep=is_packed or _likely_strides(right)[-1] != 1,
        )
        variant = best_variant(problem, group.most_scratch)
        if is_packed:
            shape = (right.shape[-1], *right.shape[:-1])
            right = ops.broadcast_to(ops.moveaxis(compact(right), -1, 0), shape)
        return Gemm(group, problem, variant, batch_rank, is_packed), right

    @staticmethod
    def _for_blocks(group: Fused, left: Value, width: int, target: Target) -> Gemm:
        rows, depth = map(dims.upper_bound, (dims.product(left.shape[:-1]), left.shape[-1]))
        dtype = left.dtype
        problem = Problem(1, rows, width, depth, dtype, dtype, target, right_runs_deep=True)
        return Gemm(group, problem, best_variant(problem, group.most_scratch), 0, False)

    @property
    def depth(self) -> Dim:
        return product_depth(self.anchor)

    @property
    def scratch_bytes(self) -> int:
        return self.problem.scratch_bytes(self.variant)

    @property
    def launches(self) -> dict[str, Emit]:
        if self.problem.needs_own_counters(self.variant):
            return {"clear": self._clear_counters, "product": self.emit}
        return {"product": self.emit}

    def emit(self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor]) -> None:
        if isinstance(self.anchor.op, Convolution):
            matrices: Matrices = _Patches(self, output, inputs)
        elif isinstance(self.anchor.op, PackedProduct):
            matrices = _Blocks(self, output, inputs, 0)
        else:
            matrices = Matrices(self, output, inputs, self.batch_rank)
        tile, parts = self.variant.tile, self.variant.parts
        down = dims.ceildiv(matrices.row.count, tile.rows)
        counts = [parts, matrices.batches, down, dims.ceildiv(matrices.columns, tile.columns)]
        k.awaits_operands = True
        block = k.each_block(dims.product(counts), tile.threads)
        part, batch, row, column = coordinates(k, block, counts)
        k.let("batch", batch)
        k.let("first_row", times(row, str(tile.rows)))
        first_column = k.let("first_column", times(column, str(tile.columns)))
        if parts == 1:
            matrices.multiply(tile, first_column)
            return
        length = self.variant.part_length(self.problem.depth)
        first = k.let("first_step", times(part, str(length)))
        end = k.let("end_step", f"least({first} + {length}, {k.dim(self.depth)})")
        number = k.let("tile", f"{block} % {k.dim(dims.product(counts[1:]))}")
        room = parts * tile.rows * tile.columns * tile.total_bytes
        split = f"{{{part}, scratch + {number} * {room}, {self._counters} + {number}}}"
        matrices.multiply(tile, first_column, (first, end, length), f"Split<{parts}>{split}")

    @property
    def _counters(self) -> str:
        if self.problem.needs_own_counters(self.variant):
            return (
                f"reinterpret_cast<unsigned *>(scratch + {self.problem.sums_bytes(self.variant)})"
            )
        return "run.arrivals()"

    def _clear_counters(self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor]) -> None:
        at = k.each_thread("tile", self.problem.tiles(self.variant.tile))
        k.line(f"{self._counters}[{at}] = 0;")


def _likely_strides(value: Value) -> Sequence[Dim]:
    """Those that its views give it, unless the memory planner moves it or copies it."""
    views = []
    while isinstance(value.op, ViewOp):
        views.append(value.op)
        value = value.operands[0]
    layout, shape = Layout.dense(value.shape), value.shape
    for view in reversed(views):
        shape = view.infer(value.type.with_shape(shape)).shape
        layout = view.view(layout) or Layout.dense(shape)
    return layout.strides


class Matrices:
    """A product's tensors, seen as a batch of matrices. The kernel has a `batch` and a
    `first_row`.
    """

    def __init__(
        self,
        kernel: Gemm,
        output: Tensor,
        inputs: Sequence[Tensor],
        batch_rank: int,
        end_column: str = "",
    ) -> None:
        self._end_column = end_column
        self.k, self.kernel, self.output, self.inputs = output.k, kernel, output, inputs
        self.left, self.right = inputs[:2]
        if kernel.is_packed:
            packed = self.right.layout
            shape, strides = ((*axes[1:], axes[0]) for axes in (packed.shape, packed.strides))
            self.right = replace(self.right, layout=Layout(shape, strides, packed.offset))
        self.dtype = kernel.anchor.result.dtype
        self.last = len(output.shape) - 1
        self.batch = Counter.over("batch", output.shape, range(batch_rank))
        self.row = Counter.over("row", output.shape, range(batch_rank, self.last))
        self.column = Counter.over("column", output.shape, [self.last])
        self.batches: Dim = self.batch.count
        self.columns: Dim = self.column.count

    @property
    def depth(self) -> Dim:
        return self._right_step.count

    @property
    def _right_step(self) -> Counter:
        return Counter.over("step", self.right.shape, [self.last - 1])

    def multiply(
        self,
        tile: Tile,
        first_column: str,
        steps: tuple[str, str, int] | None = None,
        split: str = "Split<1>{}",
        added_to: Tensor | None = None,
    ) -> None:
        """A tile of sums, which go through the epilogue unless they are `added_to` others.

        `steps` are the first to take, their end, and how many there are at most.
        """
        k, depth = self.k, self.depth
        first, end, most = steps or ("0", k.dim(depth), dims.upper_bound(depth))
        k.libraries.update(tile.libraries)
        k.shared_bytes = max(k.shared_bytes, tile.shared_bytes(most))
        k.line(f"using Tile = {tile.type(most, not is_multiple(depth, tile.depth))};")

        with k.block("const auto find_left = [&](Index row, Index step)", "};"):
            left = self._find_left()
        rows, fill = f"{{first_row, {k.dim(self.row.count)}}}", literal(self._fill, self.left.dtype)
        k.line(f"const auto left = operand<{left}>({rows}, {fill}, find_left);")
        columns = f"{{{first_column}, {self._end_column or k.dim(self.columns)}}}"
        k.line(f"const auto right = {self._right_operand(tile, columns)};")

        width = self.width_for(added_to or self.output)
        held = [added_to] if added_to else self.inputs[2:]
        fields = "".join(f" Pack<{c_type(x.dtype)}, {width}> {x.pointer};" for x in held)
        k.line(f"struct Held {{{fields} }};")
        with k.block("const auto hold = [&](Index row, Index column)", "};"):
            lanes = Lanes(k, [self.batch, self.row, self._own_column()], width)
            k.line(f"return Held{{{', '.join(map(lanes.pack, held))}}};")
        sums = f"Pack<{sum_type(self.dtype)}, {width}> sums, Held held"
        with k.block(f"const auto finish = [&](Index row, Index column, {sums})", "};"):
            place = [self.batch, self.row, self._own_column()]
            if added_to:
                k.line(f"store(&{added_to.at(*place)}, held.{added_to.pointer} + sums);")
            else:
                self.store_sums(place, width, "held")
        k.line(
            f"multiply_tile<Tile, {width}>(left, right, {{{first}, {end}}}, {split}, hold, finish);"
        )

    def width_for(self, result: Tensor) -> int:
        """How many neighbouring sums to finish at once."""
        return common_width([self.columns], result.widest(self.column, limit=4))

    def store_sums(self, place: Sequence[Counter], width: int, held: str = "") -> None:
        """The epilogue, for the pack in the variable `sums`."""
        rounded = f"narrow<{c_type(self.dtype)}>(sums.lanes[{{}}])"
        self.kernel.store_results(self.output, self.inputs, place, width, rounded.format, held)

    @property
    def _fill(self) -> int:
        return 0

    def _right_operand(self, tile: Tile, columns: str) -> str:
        multiple = common_width([self.columns], tile.columns)
        with self.k.block("const auto find_right = [&](Index column, Index step)", "};"):
            right = self._find(self.right, self._own_column(), self._right_step, multiple)
        return f"operand<{right}>({columns}, {literal(0, self.right.dtype)}, find_right)"

    def _own_column(self) -> Counter:
        """The last axis of the result, at the variable `column` of this batch's matrix."""
        return self.column

    def _find_left(self) -> str:
        step = Counter.over("step", self.left.shape, [self.last])
        return self._find(self.left, self.row, step, self.row.count)

    def _find(self, tensor: Tensor, edge: Counter, step: Counter, edge_multiple: Dim) -> str:
        along_edge = tensor.layout.strides[edge.axes[-1]] == 1
        if along_edge:
            width = common_width([edge_multiple], tensor.widest(edge))
        else:
            width = tensor.widest(step)
        return self._found(tensor, tensor.at(self.batch, edge, step), "true", along_edge, width)

    def _found(self, x: Tensor, element: str, exists: str, along_edge: bool, width: int) -> str:
        """Return the `Source` of a piece, and give the template arguments of its `Operand`."""
        type, direction = c_type(x.dtype), "edge" if along_edge else "depth"
        self.k.line(f"return Source<{type}>{{&{element}, {exists}}};")
        return f"{type}, Along::{direction}, {width}, Memory::{x.memory}"


class _Patches(Matrices):
    """A convolution: a batch is a group, a row is a pixel, and a step is a channel of a tap."""

    def __init__(self, kernel: Gemm, output: Tensor, inputs: Sequence[Tensor]) -> None:
        super().__init__(kernel, output, inputs, batch_rank=0)
        assert isinstance(kernel.anchor.op, Convolution)
        self.op = kernel.anchor.op
        self.batches, self.columns = self.op.groups, self.column.count // self.op.groups

    @property
    def _right_step(self) -> Counter:
        return Counter.over("step", self.right.shape, range(self.last))

    @property
    def _fill(self) -> int:
        return self.op.fill

    def _own_column(self) -> Counter:
        return self.column.named(self._in_group("column", self.columns))

    def _find_left(self) -> str:
        k, x, window, depth = self.k, self.left, self.op.window, self.right.shape[-2]
        tap, channel = coordinates(k, "step", [dims.product(window.size), depth])
        is_inside, offset = seen_pixel(x, window, self.row.sizes, "row", k.let("tap", tap))
        channels = Counter.over(
            self._in_group(k.let("channel", channel), depth), x.shape, [self.last]
        )
        width = common_width([depth], x.widest(channels))
        return self._found(x, x.at(offset, channels), is_inside, False, width)

    def _in_group(self, channel: str, per_group: Dim) -> str:
        if self.op.groups == 1:
            return channel
        return self.k.let("in_group", plus(times("batch", self.k.dim(per_group)), channel))


class _Blocks(Matrices):
    """Its right operand stays packed."""

    @property
    def depth(self) -> Dim:
        return self.left.shape[-1]

    def _right_operand(self, tile: Tile, columns: str) -> str:
        assert isinstance(self.kernel.anchor.op, PackedProduct)
        format, k = self.kernel.anchor.op.format, self.k
        zeros = format.zeros
        zero, zero_type = (zeros, "void") if isinstance(zeros, int) else (0, c_type(zeros))
        k.libraries |= {"packed.cuh", "float16.cuh"}
        sizes = f"{format.bits}, {format.block}, {format.columns}, {format.record_bytes}"
        layout = f"BlockFormat<{sizes}, {c_type(format.scales)}, {zero_type}>"
        # A dot tile keeps its pieces in registers, and so can take a whole word of 4-bit codes.
        width = 8 if tile.kind == "dot" else WIDEST_BYTES // self.dtype.itemsize
        fields = f"{columns}, &{self.right.at()}, {self.right.shape[1]}, {zero}"
        return f"PackedOperand<{c_type(self.dtype)}, {width}, {layout}>{{{fields}}}"
