"""Losses. Each is a mean over the samples."""

from glowpy import ops
from glowpy.graph import Composite, Gradients, Value, require
from glowpy.graph.types import INT64, INTEGERS
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.precision import widen
from glowpy.train.layer import eager_on_arrays


class CrossEntropy(Composite):
    """For each row of logits, minus the log-probability of its label. The last axis stays."""

    def lower(self, logits: Value, labels: Value) -> Value:
        return ops.logsumexp(logits, -1) - ops.take_along_axis(logits, labels, -1)

    def gradient(self, dy: Value, y: Value, logits: Value, labels: Value) -> Gradients:
        is_label = ops.equal(ops.arange(logits.shape[-1]), labels)
        chances = ops.exp(logits - ops.logsumexp(logits, -1))
        return [(chances - is_label.astype(logits.dtype)) * dy, None]


@eager_on_arrays
def cross_entropy(logits: Value, labels: Value, ignore: int | None = None) -> Value:
    """Classes lie along the last axis. Samples labelled `ignore`, such as padding, do not count."""
    require(logits.rank > 0, "logits need an axis of classes")
    require(labels.dtype in INTEGERS, f"labels must be integers, not {labels.dtype}")
    labels = expect(labels, logits.shape[:-1]).astype(INT64)[..., None]
    checked = ops.where(labels < 0, logits.shape[-1], labels)  # Not one that counts from the end.
    if ignore is None:
        return CrossEntropy()(widen(logits), checked).mean()
    counts = ~ops.equal(labels, ignore)
    losses = CrossEntropy()(widen(logits), ops.where(counts, checked, 0))
    return ops.where(counts, losses, 0).sum() / ops.maximum(counts.astype(losses.dtype).sum(), 1)


class BinaryCrossEntropy(Composite):
    def lower(self, logits: Value, targets: Value) -> Value:
        return ops.maximum(logits, 0) - logits * targets + ops.log1p(ops.exp(-abs(logits)))

    def gradient(self, dy: Value, y: Value, logits: Value, targets: Value) -> Gradients:
        return [(ops.Sigmoid()(logits) - targets) * dy, -logits * dy]


@eager_on_arrays
def binary_cross_entropy(logits: Value, targets: Value) -> Value:
    """Each logit is for a target from 0 to 1. One column of logits may meet a vector of targets."""
    if logits.rank == targets.rank + 1 and logits.shape[-1] == 1:
        targets = targets[..., None]
    wide = widen(logits)
    return BinaryCrossEntropy()(wide, expect(targets, logits.shape).astype(wide.dtype)).mean()


@eager_on_arrays
def squared_error(predictions: Value, targets: Value) -> Value:
    """The shapes must be equal: a column less a row would be a mistake that no one sees."""
    errors = widen(predictions) - widen(expect(targets, predictions.shape))
    return (errors * errors).mean()


@eager_on_arrays
def margin_ranking(first: Value, second: Value, signs: Value, margin: float = 0.0) -> Value:
    """`first` should exceed `second` by `margin` where the sign is 1, and the reverse at -1."""
    lead = widen(first) - widen(expect(second, first.shape))
    return ops.Relu()(margin - lead * expect(signs, first.shape).astype(lead.dtype)).mean()
