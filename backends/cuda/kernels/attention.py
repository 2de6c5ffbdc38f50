"""Attention: a product, a row program and a second product, with no buffer for the scores.

A block takes a few queries, and keeps their scores in shared memory. Rows that are too long for it
are scored a piece at a time: once for a plain softmax, and otherwise once for each pass of the row
program. So any mask and any row program will do.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from glowpy.backends.cuda.codegen.arithmetic import plus, times
from glowpy.backends.cuda.codegen.formats import c_type, narrow, sum_dtype
from glowpy.backends.cuda.codegen.lanes import widths
from glowpy.backends.cuda.codegen.tensor import Counter, Tensor, coordinates
from glowpy.backends.cuda.codegen.writer import KernelWriter
from glowpy.backends.cuda.kernels.base import CudaKernel
from glowpy.backends.cuda.kernels.cost import LONG_SUM
from glowpy.backends.cuda.kernels.products import Gemm, Matrices
from glowpy.backends.cuda.kernels.row_writer import Pieces, RowWriter
from glowpy.backends.cuda.kernels.rows import Rows
from glowpy.backends.cuda.kernels.tiles import SHARED_BYTES, Tile, fastest_kind, tiles_of
from glowpy.backends.cuda.kernels.totals import Team, softmax_logits
from glowpy.graph import DType, Shape, Value, dims
from glowpy.ops.views import Layout

_QUERIES = 16
_SHORT_ROW = 256
# Its own arrays are static, which allows 48 KiB, and its tiles need the rest.
_SHARED_BYTES = 36 * 1024


def suits_a_block(scoring: Gemm, mixing: Gemm) -> bool:
    dtype, scores = scoring.anchor.result.dtype, scoring.group.body.results[0]
    if dtype != mixing.anchor.result.dtype or dtype.itemsize > 4:
        return False
    queries, keys = map(dims.upper_bound, scores.shape[-2:])
    piece = _keys_at_once(scoring, mixing)
    # Long rows for a few queries, as in decoding, have few scores and would make few blocks.
    is_worth_it = piece > 0 and (queries > _QUERIES or keys <= min(piece, _SHORT_ROW))
    return is_worth_it and dims.upper_bound(scoring.depth) <= LONG_SUM


def _keys_at_once(scoring: Gemm, mixing: Gemm) -> int:
    """All of them, or else as many as fit beside the second product's sums. It may be none."""
    scores, mixed = scoring.group.body.results[0], mixing.anchor.result
    weights = mixing.anchor.operands[0]
    # The weights take the place of the scores, if they have the same type.
    key_bytes = _QUERIES * sum(dtype.itemsize for dtype in {scores.dtype, weights.dtype})
    keys = dims.upper_bound(scores.shape[-1])
    if _pitch(keys) * key_bytes <= _SHARED_BYTES:
        return keys
    sums = _QUERIES * _pitch(dims.upper_bound(mixed.shape[-1])) * sum_dtype(mixed.dtype).itemsize
    pieces = (256, 128, 64)
    return next((n for n in pieces if _pitch(n) * key_bytes + sums <= _SHARED_BYTES), 0)


def _pitch(length: int) -> int:
    """Room for a row: aligned for the widest access, and with a warp's four rows in other banks."""
    return -(-length // 32) * 32 + 8


def _tiles_for(scoring: Gemm, mixing: Gemm, keys: int, room: int) -> tuple[Tile, Tile]:
    """One for each product, with equally many threads. Few large slabs mean few waits."""
    first, second = scoring.problem, mixing.problem
    kind, other = (fastest_kind(p.left, p.right, p.target) for p in (first, second))
    if kind != other or kind == "simple":
        scores, sums = (tiles_of("simple", problem.left)[-1] for problem in (first, second))
        return scores, sums
    narrowest = 16 if kind == "tensor" else 32

    def tile(dtype: DType, columns: int, depth: int, stages: int) -> Tile:
        width = max(narrowest, columns // 8)
        slices = 8 * width // columns
        return Tile(kind, dtype, _QUERIES, columns, depth, _QUERIES, width, slices, stages)

    depth = min(64, 128 // first.left.itemsize)
    sizes = [(256, 2), (256, 3), (128, 2), (128, 3)][2 * (keys <= 128) :]
    choices = [tile(first.left, columns, depth, stages) for columns, stages in sizes]
    fitting = [tile for tile in choices if tile.shared_bytes(first.depth) <= room]
    whole = [tile for tile in fitting if tile.slabs(first.depth) <= tile.stages]
    stages = 3 if second.left.itemsize == 4 else 4
    mixed = tile(second.left, 64, 64, stages)
    return (whole[0] if whole else fitting[-1]), (
        mixed if mixed.shared_bytes(keys) <= room else tile(second.left, 64, 64, 2)
    )


@dataclass(frozen=True)
class Attention(CudaKernel):
    """Its operands are those of each stage in turn, without the scores."""

    scoring: Gemm
    weighting: Rows
    mixing: Gemm
    scores_position: int
    """Among the row program's operands."""

    def can_overwrite(self, position: int) -> bool:
        return False

    def emit(self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor]) -> None:
        block = _Block(self, output, inputs)
        if not block.is_streamed:
            block.score("0", block.keys)
            block.row_writer().emit()
            k.line("__syncthreads();")
            block.mix()
        elif (logits := softmax_logits(self.weighting.group.body)) is not None:
            block.clear_sums()
            block.finish_sums(block.attend_online(logits))
        else:
            block.clear_sums()
            block.row_writer(block.pieces).emit()  # Its passes score and mix.
            block.finish_sums()


class _Block:
    """A block's queries, with their scores, weights and sums in shared memory."""

    def __init__(self, kernel: Attention, output: Tensor, inputs: Sequence[Tensor]) -> None:
        k = self.k = output.k
        self.kernel, self.output = kernel, output
        first = len(kernel.scoring.group.body.inputs)
        second = first + len(kernel.weighting.group.body.inputs) - 1
        self._inputs = inputs[:first], inputs[first:second], inputs[second:]
        self.scores = kernel.weighting.group.body.inputs[kernel.scores_position]
        *batch_shape, queries, keys = self.scores.shape
        self.keys, self.piece = k.dim(keys), _keys_at_once(kernel.scoring, kernel.mixing)
        self.is_streamed = self.piece < dims.upper_bound(keys)

        self._arrays = {
            kernel.mixing.anchor.operands[0].dtype: "weights",
            self.scores.dtype: "scores",
        }
        own = sum(_QUERIES * _pitch(self.piece) * dtype.itemsize for dtype in self._arrays)
        room = SHARED_BYTES - (_SHARED_BYTES if self.is_streamed else own)
        self._scoring, self._mixing = _tiles_for(kernel.scoring, kernel.mixing, self.piece, room)

        threads = self._scoring.threads
        self._team = Team(threads // _QUERIES)
        counts = [dims.product(batch_shape), dims.ceildiv(queries, _QUERIES)]
        batch, down = coordinates(k, k.each_block(dims.product(counts), threads), counts)
        k.let("batch", batch)
        k.let("first_row", times(down, str(_QUERIES)))
        k.let("query", plus("first_row", self._team.number))
        for dtype, array in self._arrays.items():
            self._declare(array, dtype, self.piece)

    def score(self, first_key: str, end: str) -> None:
        stage, tile = self.kernel.scoring, self._scoring
        scores = self._piece_of(stage.group.body.results[0])
        # A tile may be wider than the piece, and must not score the next one's keys.
        matrices = Matrices(stage, scores, self._inputs[0], len(scores.shape) - 2, end)
        with self._tiles(tile, first_key, end) as column:
            matrices.multiply(tile, column)

    def row_writer(self, pieces: Pieces | None = None) -> RowWriter:
        k, group = self.k, self.kernel.weighting.group
        weights, operands = self._piece_of(group.body.results[0]), list(self._inputs[1])
        operands.insert(self.kernel.scores_position, self._piece_of(self.scores))
        shape, last = weights.shape, len(weights.shape) - 1
        row = (
            Counter.over("batch", shape, range(last - 1)),
            Counter.over("query", shape, [last - 1]),
        )
        key, exists = Counter.over("key", shape, [last]), f"query < {k.dim(shape[-2])}"
        width = max(widths(key, [weights, *operands]))
        return RowWriter(group, weights, operands, row, key, width, self._team, exists, pieces)

    def mix(self, keys: tuple[str, str] | None = None) -> None:
        """Multiply by the values: all into the output, or those of some keys into the sums."""
        shape, tile = self.output.shape, self._mixing
        matrices = Matrices(self.kernel.mixing, self.output, self._mixed, len(shape) - 2)
        with self._tiles(tile, "0", self.k.dim(shape[-1])) as column:
            if keys:
                matrices.multiply(tile, column, (*keys, self.piece), added_to=self._sums)
            else:
                matrices.multiply(tile, column)

    def attend_online(self, logits: Value) -> str:
        """Online softmax: weights are relative to the peak so far, and when that rises, the sums
        shrink to suit. It gives what the sums must still be divided by.
        """
        k, sums, team = self.k, self._sums, self._team
        rows = self.row_writer(lambda *_: nullcontext(("first_key", "end_key")))
        k.libraries.add("rows.cuh")
        k.line("OnlineSoftmax softmax;")
        with self.pieces([self.scores], is_last=True):
            k.line("float peak = softmax.peak;")
            with rows.each_pack(logits) as (lanes, logit), lanes.each():
                k.line(f"peak = maximum(peak, {logit()});")
            shrink = k.let("shrink", f"softmax.raise<{team.lanes}>(peak)", "float")
            with k.loop("at", k.dim(sums.shape[-1]), team.member, team.size) as at:
                k.line(f"{sums.at(sums.along(-2, 'query'), at)} *= {shrink};")
            with rows.each_pack(logits) as (lanes, logit):
                weight = narrow("softmax.weigh({})", rows.output.dtype)
                lanes.write(rows.output, lambda: weight.format(logit()))
        # With no keys the sums are empty, and stay zero.
        total = k.let("normaliser", f"softmax.normaliser<{team.lanes}>()", "float")
        return k.let("divisor", f"{self.keys} == 0 ? 1.0f : {total}", "float")

    def clear_sums(self) -> None:
        k, sums = self.k, self._sums
        size = self._declare(sums.pointer, sums.dtype, dims.upper_bound(sums.shape[-1]))
        with k.loop("at", str(size), "threadIdx.x", k.threads) as at:
            k.line(f"{sums.pointer}[{at}] = 0;")
        k.line("__syncthreads();")

    def finish_sums(self, divisor: str = "") -> None:
        k, shape = self.k, self.output.shape
        matrices = Matrices(self.kernel.mixing, self.output, self._mixed, len(shape) - 2)
        width = matrices.width_for(self.output)
        start, step = times(self._team.member, str(width)), self._team.size * width
        row = k.let(matrices.row.name, "query")
        with (
            k.block(f"if ({row} < {k.dim(shape[-2])})"),
            k.loop("at", k.dim(shape[-1]), start, step) as at,
        ):
            place = [matrices.batch, matrices.row, matrices.column.named(at)]
            k.line(f"auto sums = load<{width}>(&{self._sums.at(*place)});")
            if divisor:
                k.line(f"for (float &sum : sums.lanes) sum /= {divisor};")
            matrices.store_sums(place, width)

    @contextmanager
    def pieces(self, reads: Collection[Value], is_last: bool) -> Iterator[tuple[str, str]]:
        k, keys, piece = self.k, self.keys, self.piece
        with k.block(f"for (Index first_key = 0; first_key < {keys}; first_key += {piece})"):
            end = "end_key"
            k.line(f"const Index {end} = least(first_key + {piece}, {keys});")
            if self.scores in reads:
                self.score("first_key", end)
            yield "first_key", end
            k.line("__syncthreads();")
            if is_last:
                self.mix(("first_key", end))

    @property
    def _mixed(self) -> list[Tensor]:
        return [self._piece_of(self.kernel.mixing.group.body.inputs[0]), *self._inputs[2]]

    @property
    def _sums(self) -> Tensor:
        mixed = self.kernel.mixing.anchor.result
        length = dims.upper_bound(mixed.shape[-1])
        return self._shared("mixed", sum_dtype(mixed.dtype), mixed.shape, length, "0")

    def _piece_of(self, value: Value) -> Tensor:
        start = "-first_key" if self.is_streamed else "0"
        return self._shared(self._arrays[value.dtype], value.dtype, value.shape, self.piece, start)

    def _shared(self, array: str, dtype: DType, shape: Shape, length: int, start: str) -> Tensor:
        layout = Layout(shape, (*[0] * (len(shape) - 2), _pitch(length), 1))
        first = plus(f"-first_row * {_pitch(length)}", start)
        return Tensor(self.k, array, dtype, layout, first, "shared")

    def _declare(self, array: str, dtype: DType, length: int) -> int:
        size = _QUERIES * _pitch(length)
        self.k.line(f"__shared__ __align__(16) {c_type(dtype)} {array}[{size}];")
        return size

    @contextmanager
    def _tiles(self, tile: Tile, first: str, end: str) -> Iterator[str]:
        with self.k.loop("first_column", end, first, tile.columns) as column:
            yield column
            self.k.line("__syncthreads();")
