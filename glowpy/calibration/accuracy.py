"""What narrower numbers cost, in each layer and in all; and keeping the worst layers float."""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from glowpy.calibration.trial import Trial
from glowpy.errors import UsageError
from glowpy.frontend.sized_model import Variant
from glowpy.graph import Array, Function, origin
from glowpy.graph.types import FLOAT32, FLOAT64, FLOATS
from glowpy.quantize.network import Network
from glowpy.quantize.numerics import Numerics
from glowpy.quantize.profile import Profile
from glowpy.spelling import spelled


@dataclass(frozen=True)
class Accuracy:
    samples: int
    errors: dict[str, float]
    """For each output, the root mean square of the difference over that of the float result."""
    agreement: float | None
    """The percentage of top classes that are the float model's. None if there are no classes."""
    correct: tuple[float, float] | None
    """The percentages that are the label, in float and then as compared."""

    @property
    def loss(self) -> float | None:
        """In points of top-1 accuracy. With no labels, the float model is taken to be right."""
        if self.correct:
            return round(self.correct[0] - self.correct[1], 9)
        return None if self.agreement is None else round(100 - self.agreement, 9)


def measure(trial: Trial, numerics: Numerics, activity: str = "Comparing") -> Accuracy:
    """Against the float model. The classes lie along the last axis of the first output."""
    squares: dict[str, Array] = defaultdict(lambda: np.zeros(2))
    samples, decisions, same, right = 0, 0, 0, np.zeros(2)
    is_labelled = False
    inside = replace(numerics, integer_inputs=False, integer_outputs=False)
    for batch, results in trial.runs(activity, [Variant(), inside]):
        samples += len(batch)
        for name, expected in results[0].items():
            squares[name] += _squares(results[1][name], expected)
        classes = [_top_classes(next(iter(outputs.values()))) for outputs in results]
        if classes[0].shape != classes[1].shape:
            classes[1] = np.full_like(classes[0], -1)
        if len(batch) < trial.batch_size and len(classes[0]) % trial.batch_size == 0:
            classes = [x[: len(x) // trial.batch_size * len(batch)] for x in classes]
        decisions, same = decisions + len(classes[0]), same + int(np.equal(*classes).sum())
        if batch.labels is not None and (classes[0].size or not trial.model.preparation):
            if classes[0].shape != batch.labels.shape:
                raise UsageError("labels need a first output with one row of scores for a sample")
            right, is_labelled = right + [np.sum(x == batch.labels) for x in classes], True
    correct = (float(100 * right[0] / samples), float(100 * right[1] / samples))
    return Accuracy(
        samples,
        {name: _ratio(sums) for name, sums in squares.items()},
        100 * same / decisions if decisions else None,
        correct if is_labelled else None,
    )


@dataclass(frozen=True)
class _LayerErrors(Variant):
    """The float model, with each layer in narrow numbers too and the squares of the difference."""

    numerics: Numerics

    def apply(self, function: Function) -> Function:
        plan, format = self.numerics.narrowest(Network(function))
        outputs = {}
        for at, (node, layer) in enumerate(plan.layers.items()):
            with origin(node.origin):
                rounded = format.compute(layer, lambda x: format.encode(x, x), lambda x: x)
                exact = node.result.astype(FLOAT32)
                for kind, part in enumerate([rounded.astype(FLOAT32) - exact, exact]):
                    outputs[f"{kind}:{at}:{layer.label}"] = (part * part).sum()
        return plan.network.function.replace(outputs=outputs)


def layer_errors(trial: Trial, numerics: Numerics) -> dict[str, float]:
    """The error that each narrow layer makes of an exact input, the largest first."""
    squares: dict[str, Array] = defaultdict(lambda: np.zeros(2))
    for _, (outputs,) in trial.runs("Ranking layers", [_LayerErrors(numerics)]):
        for key, total in outputs.items():
            kind, _, label = key.split(":", 2)
            squares[label][int(kind)] += total
    errors = {label: _ratio(sums) for label, sums in squares.items()}
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


def tuned(
    trial: Trial, numerics: Numerics, max_loss: float | None, max_error: float | None
) -> tuple[Profile, Accuracy]:
    """The profile with the worst layers kept float, as few as bisection finds enough."""
    profile = numerics.profile
    assert profile
    worst_first: list[str] = []
    tried: dict[int, Accuracy] = {}

    def keeping(count: int) -> Profile:
        return replace(profile, keep_float=(*profile.keep_float, *worst_first[:count]))

    def holds(count: int) -> bool:
        if count not in tried:
            candidate = replace(numerics, profile=keeping(count))
            tried[count] = measure(trial, candidate, f"Trying {count} more float layers")
        loss, errors = tried[count].loss, tried[count].errors.values()
        if max_loss is not None and loss is None:
            raise UsageError(
                f"{spelled('max_loss')} needs a first output of class scores; "
                f"use {spelled('max_error')}"
            )
        is_right = max_loss is None or loss is None or loss <= max_loss
        return is_right and (max_error is None or max(errors, default=0) <= max_error)

    count = 0
    if not holds(0):
        worst_first += layer_errors(trial, numerics)
        count = bisect_left(range(len(worst_first)), True, key=holds)
        holds(count)  # With every layer float, it is the float model.
    return keeping(count), tried[count]


def _top_classes(output: Array) -> Array:
    """An output of integers is the classes themselves."""
    if output.dtype not in FLOATS:
        return output.reshape(-1)
    scores = output.squeeze(tuple(a for a in range(1, output.ndim) if output.shape[a] == 1))
    return scores.argmax(-1).reshape(-1) if scores.ndim > 1 and scores.size else np.zeros(0, int)


def _squares(actual: Array, expected: Array) -> list[float]:
    """The sums of squares of the difference, and of `expected`. Equal infinities do not count."""
    if actual.shape != expected.shape:
        return [math.inf, 0]
    actual, expected = actual.astype(FLOAT64), expected.astype(FLOAT64)
    differ = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    difference, finite = actual[differ] - expected[differ], expected[np.isfinite(expected)]
    return [float(np.square(difference).sum()), float(np.square(finite).sum())]


def _ratio(squares: Array) -> float:
    error = math.sqrt(squares[0] / (squares[1] or 1))
    return math.inf if math.isnan(error) else error
