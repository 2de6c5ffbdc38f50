"""Sums of rows of a table. Of a quantised table, only the chosen rows are decoded."""

from collections.abc import Callable

import numpy as np

from glowpy import ops
from glowpy.graph import DType, Value, dims, require
from glowpy.graph.types import FLOAT16, FLOAT32, INT64
from glowpy.loaders.caffe2.call import Call
from glowpy.loaders.caffe2.converters.registry import Counts, Indices, Weights, converter
from glowpy.loaders.caffe2.converters.segments import segment_sums
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.arrays.tiling import along
from glowpy.ops.precision import widen


def _sum_of(rows: Value, lengths: Value, weights: Value | None = None) -> Value:
    if weights is not None:
        rows = rows * along(expect(widen(weights), rows.shape[:1]), 0, rows.rank)
    return segment_sums(rows, lengths)


def _rows(table: Value, indices: Value) -> Value:
    require(indices.rank == 1, f"its indices must be a vector, not {indices.type}")
    return ops.take(table, indices)


def _fused_8_bit(rows: Value) -> Value:
    """Each row ends with its scale and its bias, as float32."""
    scale, bias = _floats_in(rows[:, -8:-4], FLOAT32), _floats_in(rows[:, -4:], FLOAT32)
    return rows[:, :-8].astype(FLOAT32) * scale + bias


def _fused_4_bit(rows: Value) -> Value:
    """The low half of a byte comes first. The scale and the bias are float16."""
    scale, bias = _floats_in(rows[:, -4:-2], FLOAT16), _floats_in(rows[:, -2:], FLOAT16)
    pairs = rows[:, :-4, None] >> np.array([0, 4], np.uint8) & 15
    return (
        pairs.reshape(rows.shape[0], dims.product(pairs.shape[1:])).astype(FLOAT32) * scale + bias
    )


def _floats_in(columns: Value, dtype: DType) -> Value:
    """One little-endian float for each row of bytes."""
    fits = columns.dtype == np.uint8 and columns.shape[1:] == (dtype.itemsize,)
    require(fits, "its table must be uint8, with a scale and a bias at the end of each row")
    wide = columns.astype(f"u{dtype.itemsize}")
    bits = sum((wide[:, i] << 8 * i for i in range(1, dtype.itemsize)), wide[:, 0])
    return ops.bitcast(bits, dtype).astype(FLOAT32)[:, None]


def _sparse_sums(suffix: str, decode: Callable[[Value], Value]) -> None:
    @converter(f"SparseLengthsSum{suffix}")
    def plain(op: Call, table: Weights, indices: Indices, lengths: Counts) -> Value:
        return _sum_of(decode(_rows(table, indices)), lengths)

    @converter(f"SparseLengthsWeightedSum{suffix}")
    def weighted(op: Call, table: Weights, weights: Value, at: Indices, lengths: Counts) -> Value:
        return _sum_of(decode(_rows(table, at)), lengths, weights)


_sparse_sums("", widen)
_sparse_sums("Fused8BitRowwise", _fused_8_bit)
_sparse_sums("Fused4BitRowwise", _fused_4_bit)


@converter("SparseLengthsSum8BitsRowwise")
def rowwise_sum(op: Call, table: Weights, at: Indices, lengths: Counts, ranges: Weights) -> Value:
    return _sum_of(_rowwise(table, ranges, at), lengths)


@converter("SparseLengthsWeightedSum8BitsRowwise")
def rowwise_weighted_sum(
    op: Call, table: Weights, weights: Value, at: Indices, lengths: Counts, ranges: Weights
) -> Value:
    return _sum_of(_rowwise(table, ranges, at), lengths, weights)


def _rowwise(table: Value, ranges: Value, indices: Value) -> Value:
    """`ranges` holds a scale and a bias for each row."""
    chosen = _rows(expect(ranges, (table.shape[0], 2)), indices)
    scale, bias = (along(chosen[:, column], 0, table.rank) for column in (0, 1))
    return _rows(table, indices).astype(FLOAT32) * scale + bias


@converter("LengthsSum")
def lengths_sum(op: Call, rows: Value, lengths: Counts) -> Value:
    return segment_sums(rows, lengths)


@converter("Embedding")
def embedding(op: Call, table: Weights, indices: Indices) -> Value:
    rows, padding = ops.take(table, indices), op.integer("padIdx", -1)
    if padding < 0:
        return rows
    is_padding = ops.equal(indices, padding).reshape(*indices.shape, *[1] * (table.rank - 1))
    return ops.where(is_padding, 0, rows)


@converter("EmbeddingBag")
def embedding_bag(op: Call, table: Weights, weights: Value, at: Indices, offsets: Indices) -> Value:
    # What comes before the first offset is in no bag, so it gets one that is then dropped.
    bounds = [ops.full((1,), 0), offsets.astype(INT64), ops.full((1,), at.size, INT64)]
    edges = ops.concatenate(bounds)
    return _sum_of(_rows(table, at), edges[1:] - edges[:-1], weights)[1:]
