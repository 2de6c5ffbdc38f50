"""Sparse features: lists of varying length, and their dense forms."""

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, Dim, Value, require
from glowpy.graph.tracing import measure
from glowpy.graph.types import BOOL, FLOAT32, INT32, INT64
from glowpy.loaders.caffe2.call import Call
from glowpy.loaders.caffe2.converters.registry import Counts, Indices, Weights, converter
from glowpy.loaders.caffe2.converters.segments import segment_of_each, segment_starts
from glowpy.ops.arrays.selection import put_at
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.dynamic.filtering import true_positions


@converter("LengthsToRanges")
def lengths_to_ranges(op: Call, lengths: Counts) -> Value:
    return ops.stack([segment_starts(lengths).astype(lengths.dtype), lengths], 1)


@converter("LengthsRangeFill")
def lengths_range_fill(op: Call, lengths: Counts) -> Value:
    return _runs(op, ops.full(lengths.shape, 0), lengths).astype(INT32)


@converter("GatherRanges")
def gather_ranges(op: Call, data: Value, ranges: Counts) -> list[Value]:
    require(ranges.shape[2:] == (2,), f"its ranges must be [batch, count, 2], not {ranges.type}")
    starts, lengths = (ranges[..., column].reshape(ranges.size // 2) for column in (0, 1))
    return [ops.take(data, _runs(op, starts, lengths)), ranges[..., 1].sum(1).astype(INT32)]


def _runs(op: Call, firsts: Value, lengths: Value) -> Value:
    """For each list, as many numbers as it has items, counting up from its entry in `firsts`."""
    most = op.integer("maxOutputSize") if "maxOutputSize" in op else None
    total = measure(lengths.astype(INT64).sum(), op.size_name, most)
    shifts = firsts.astype(INT64) - segment_starts(lengths)
    return ops.arange(total) + ops.take(shifts, segment_of_each(lengths, total))


@converter("SparseToDense")
def sparse_to_dense(op: Call, indices: Indices, values: Value, like: Value | None = None) -> Value:
    indices = indices.reshape(values.shape[0])
    count: Dim = op.integer("output_first_dim", 0)
    if count == 0:
        count = _count_for(op, indices) if like is None else like.shape[0]
    zeros = ops.full((count, *values.shape[1:]), 0, values.dtype)
    return put_at(zeros, [indices], indices.shape, values, ops.add)


def _count_for(op: Call, indices: Value) -> Dim:
    return measure(ops.maximum(indices.astype(INT64).max(), -1) + 1, op.size_name)


@converter("SparseToDenseMask")
def sparse_to_dense_mask(
    op: Call, ids: Indices, values: Value, default: Weights, lengths: Counts | None = None
) -> list[Value]:
    mask = op.ints("mask")
    require(ids.rank == 1, f"its indices must be a vector, not {ids.type}")
    # An id that the mask lacks goes to a spare column.
    is_match = ops.equal(ids.astype(INT64)[:, None], np.array(mask, INT64))
    columns = ops.where(is_match, ops.arange(len(mask)), len(mask)).min(1)
    counts = ops.full((1,), ids.size, INT64) if lengths is None else lengths
    results = [
        _batched(counts, columns, items, len(mask) + 1, fill)[:, :-1]
        for items, fill in ((values, default), (ops.full(ids.shape, True), ops.as_value(False)))
    ]
    return [result[0] for result in results] if lengths is None else results


@converter("BatchSparseToDense")
def batch_sparse_to_dense(
    op: Call, lengths: Indices, indices: Indices, values: Value, like: Value | None = None
) -> Value:
    width: Dim = op.integer("dense_last_dim") if like is None else like.shape[1]
    return _batched(
        lengths, indices, values, width, ops.as_value(op.number("default_value", 0), values.dtype)
    )


def _batched(lengths: Value, columns: Value, items: Value, width: Dim, fill: Value) -> Value:
    """A row for each list, with its items in their columns and `fill` elsewhere."""
    rows = segment_of_each(lengths, columns.size)
    empty = ops.full((lengths.size + 1, width, *items.shape[1:]), fill)
    return put_at(empty, [rows, columns], rows.shape, items)[:-1]


@converter("FillExamplesWithIndicator")
def fill_examples(op: Call, rows: Value, indicator: Counts) -> Value:
    """The rows in turn where the indicator is not zero, and zeros elsewhere."""
    require(indicator.rank == 1, f"its indicator must be a vector, not {indicator.type}")
    is_set = indicator.astype(BOOL)
    padded = ops.pad(rows, [(1, 0), *[(0, 0)] * (rows.rank - 1)])
    return ops.take(padded, ops.where(is_set, ops.cumulate(ops.add, is_set.astype(INT64), 0), 0))


@converter("SparseLabelSplit")
def sparse_label_split(op: Call, lengths: Counts, labels: Indices, values: Value) -> list[Value]:
    """Each label's values; then each label's examples; then each item's place under its label."""
    count = op.integer("num_labels")
    require(0 < 2 * count <= len(op.outputs), f"it has too few outputs for {count} labels")
    # Looking the labels up stops the model if one is out of range.
    labels, values = ops.take(ops.arange(count), labels.reshape(-1)), values.reshape(labels.size)
    examples = segment_of_each(lengths.reshape(-1), labels.size).astype(INT32)
    is_labelled = ops.equal(labels, ops.arange(count)[:, None])
    chosen = [true_positions(is_labelled[label], op.size_name) for label in range(count)]
    ranks = ops.cumulate(ops.add, is_labelled.astype(INT32), 1)
    places = ops.where(is_labelled, ranks - 1, 0).sum(0)
    return [*(ops.take(x, at) for x in (values, examples) for at in chosen), places]


@converter("BatchOneHot")
def batch_one_hot(op: Call, x: Indices, lengths: Weights, candidates: Weights) -> Value:
    x = expect(x, (x.shape[0], lengths.size))
    repeated = ops.take(x, segment_of_each(lengths, candidates.size), 1)
    return ops.equal(repeated, candidates).astype(x.dtype)


@converter("Bucketize")
def bucketize(op: Call, x: Value) -> Value:
    boundaries = Constant(np.array(op.field("boundaries").floats, FLOAT32))
    return (boundaries < x[..., None]).astype(INT32).sum(-1)
