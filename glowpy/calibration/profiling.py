"""Recording the ranges of a model's tensors on sample data."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from glowpy.calibration.accuracy import Accuracy, tuned
from glowpy.calibration.statistics import Distribution, Method
from glowpy.calibration.trial import Trial
from glowpy.errors import UsageError, check_choice
from glowpy.frontend.sized_model import Variant
from glowpy.graph import Array, Function, Value
from glowpy.graph.function import numbered
from glowpy.graph.types import FLOAT32, FLOAT64, FLOATS
from glowpy.options import NumberOptions, Schema
from glowpy.quantize.blocks import has_matrix
from glowpy.quantize.int8 import checksums_of, int8_obstacles
from glowpy.quantize.naming import viewed
from glowpy.quantize.network import Network, check_patterns
from glowpy.quantize.numerics import Numerics
from glowpy.quantize.plan import Plan
from glowpy.quantize.profile import Profile
from glowpy.quantize.schemas import Range
from glowpy.spelling import spelled

_DEFAULT_PERCENTILE = 99.999
_SQUARES = "squares "


@dataclass(frozen=True)
class Calibration:
    """The fields are keywords of `glowpy.calibrate`."""

    method: Method | None = None
    percentile: float | None = None
    max_loss: float | None = None
    max_error: float | None = None

    def run(
        self, trial: Trial, schema: Schema, keep_float: Sequence[str]
    ) -> tuple[Profile, Accuracy | None]:
        """The profile, and its accuracy if a goal or labels ask for that."""
        method = self.method or ("minmax" if self.percentile is None else "percentile")
        is_measured = (self.max_loss, self.max_error, trial.samples.labels) != (None, None, None)
        self._check(method)
        if is_measured and not trial.samples.is_repeatable:
            raise UsageError("measuring accuracy reads the data again, so give a list or a path")
        numerics = Numerics.of(
            NumberOptions(profile=Profile({}), schema=schema, keep_float=keep_float)
        )
        profile = _record_ranges(trial, method, self.percentile or _DEFAULT_PERCENTILE, keep_float)
        if not is_measured:
            return profile, None
        numerics = replace(numerics, profile=profile, keep_float=())
        return tuned(trial, numerics, self.max_loss, self.max_error)

    def _check(self, method: Method) -> None:
        check_choice("method", method, get_args(Method))
        if self.percentile is not None and method != "percentile":
            raise UsageError(f"{spelled('percentile')} does not apply to the method {method}")
        if self.percentile is not None and not 50 < self.percentile <= 100:
            raise UsageError(
                f"{spelled('percentile')} must be above 50 and at most 100: {self.percentile}"
            )
        if not all(goal is None or goal >= 0 for goal in (self.max_loss, self.max_error)):
            raise UsageError(f"{spelled('max_loss')} and {spelled('max_error')} must be 0 or more")


class _Watching(Variant):
    """The model with an output, named `POSITION:NAME`, for each tensor that needs a range.

    The input of a matrix of weights has another, with its sums of squares.
    """

    def __init__(self, keep_float: Sequence[str]) -> None:
        self._patterns = keep_float
        self.kept: dict[str, None] = {}
        self.checksums: dict[str, str] = {}
        self.layer_inputs: set[str] = set()
        self.outputs: set[str] = set()

    def apply(self, function: Function) -> Function:
        check_patterns(self._patterns, function)
        network = Network(function)
        kept = network.select(self._patterns)
        self.kept |= {
            network.label_of(node): None for node in network.function.nodes if node in kept
        }
        obstacles, names = int8_obstacles(network), network.names
        layers = [layer for layer in network.layers if layer not in obstacles]
        plan = Plan(network, layers)
        self.outputs.update(function.outputs)
        self.checksums |= checksums_of(network)
        self.layer_inputs.update(names[x] for y in layers if y.node not in kept for x in y.data)

        needed = {*plan.read, *plan.stored}
        inside = [x for x in network.function.users if x in needed]
        watched: list[tuple[str, Value]] = [(x.name, x) for x in function.inputs]
        watched += [(names[x], viewed(x)) for x in inside]
        watched += network.function.outputs.items()
        floats = dict.fromkeys((name, x) for name, x in watched if x.dtype in FLOATS)
        outputs = {f"{at}:{name}": x.astype(FLOAT32) for at, (name, x) in enumerate(floats)}
        for x in dict.fromkeys(y.data[0] for y in layers if has_matrix(y)):
            squares = (x.astype(FLOAT32) ** 2).sum(range(x.rank - 1))
            outputs[f"{_SQUARES}{len(outputs)}:{names[x]}"] = squares
        return network.function.replace(outputs=outputs or numbered(network.function.results))


def _record_ranges(
    trial: Trial, method: Method, percentile: float, keep_float: Sequence[str]
) -> Profile:
    watching, count = _Watching(keep_float), 0
    seen: dict[str, Distribution] = defaultdict(lambda: Distribution(method != "minmax"))
    unbounded: set[str] = set()
    squares: dict[tuple[str, int], Array] = {}
    for batch, (outputs,) in trial.runs("Calibrating", [watching]):
        count += len(batch)
        for key, array in outputs.items():
            name = key.partition(":")[2]
            if key.startswith(_SQUARES):
                earlier = squares.get((name, len(array)), 0)
                squares[name, len(array)] = earlier + array.astype(FLOAT64)
                continue
            if not array.size or array.dtype != FLOAT32:
                continue
            extremes = Range(float(array.min()), float(array.max()))
            if all(map(math.isfinite, extremes)):
                seen[name].add(array, extremes)
            elif name in watching.layer_inputs:
                kind = "NaN" if math.isnan(extremes.low) else "infinity"
                raise UsageError(
                    f"the tensor {name!r} holds {kind} for {batch.place()}, so it has no range"
                )
            else:
                unbounded.add(name)  # Such as a mask, which then stays float.
    # An output's largest values are its answer, so those are never clipped.
    ranges = {
        name: values.extremes if name in watching.outputs else values.range(method, percentile)
        for name, values in seen.items()
        if name not in unbounded
    }
    described = f"percentile {percentile:g}" if method == "percentile" else method
    importance = {
        name: tuple(float(f"{x:.3g}") for x in sums / sums.mean())
        for (name, _), sums in squares.items()
        if 0 < sums.mean() < math.inf
    }
    kept = tuple(watching.kept)
    return Profile(ranges, watching.checksums, kept, described, count, importance=importance)
