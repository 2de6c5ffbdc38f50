"""Turn sweeps into the cost model's rates.

python -m tools.gpu_check.fit build/gpu_check/sweep.jsonl            # only say how well they fit
python -m tools.gpu_check.fit build/gpu_check/sweep.jsonl --write
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from glowpy.backends.cuda.kernels import cost
from glowpy.backends.cuda.kernels.cost import Problem, Variant
from glowpy.backends.cuda.kernels.tiles import Tile
from glowpy.backends.cuda.target import Target
from glowpy.graph import Array

RATES = Path(cost.__file__).with_name("rates.json")
_FOLDS = 5


@dataclass(frozen=True)
class Timing:
    problem: Problem
    variant: Variant
    microseconds: float

    def estimate(self, rates: Mapping[str, float]) -> float:
        return sum(rates[name] * x for name, x in self.problem.work(self.variant).items())


def read_sweeps(paths: Iterable[Path]) -> tuple[list[Timing], list[str]]:
    """The timings, and the GPUs that they are from."""
    lines = (line for path in paths for line in path.read_text().splitlines() if line.endswith("}"))
    records = [record for record in map(json.loads, lines) if record["passed"]]
    timings = []
    for record in records:
        problem, tile = record["problem"], record["tile"]
        problem |= {side: np.dtype(problem[side]) for side in ("left", "right")}
        problem["target"], tile["dtype"] = Target(**problem["target"]), np.dtype(tile["dtype"])
        variant = Variant(Tile(**tile), record["parts"])
        timings.append(Timing(Problem(**problem), variant, record["microseconds"]))
    return timings, sorted({record["gpu"] for record in records})


def fit(timings: Sequence[Timing]) -> dict[str, float]:
    """The rates with the least relative error. None is negative, so that they extrapolate."""
    work = [timing.problem.work(timing.variant) for timing in timings]
    amounts = np.array([list(own.values()) for own in work], float)
    amounts /= np.array([timing.microseconds for timing in timings])[:, None]
    rates = _non_negative_least_squares(amounts, np.ones(len(timings)))
    return {name: float(f"{rate:.3g}") for name, rate in zip(work[0], rates, strict=True)}


def _non_negative_least_squares(matrix: Array, target: Array) -> Array:
    """By coordinate descent."""
    scales = np.maximum(np.linalg.norm(matrix, axis=0), 1e-30)
    gram, moments = (matrix / scales).T @ (matrix / scales), (matrix / scales).T @ target
    solution = np.zeros(len(scales))
    for _ in range(3000):
        for at in range(len(solution)):
            solution[at] = max(0, solution[at] + moments[at] - gram[at] @ solution)
    rates: Array = solution / scales
    return rates


def regrets(timings: Sequence[Timing]) -> list[float]:
    """For each product, the chosen variant's time over the best's, with rates from the others."""
    by_problem: dict[Problem, list[Timing]] = defaultdict(list)
    for timing in timings:
        by_problem[timing.problem].append(timing)
    groups, found = list(by_problem.values()), []
    for fold in range(min(_FOLDS, len(groups))):
        others = [x for at, group in enumerate(groups) if at % _FOLDS != fold for x in group]
        rates = fit(others or timings)
        for group in groups[fold::_FOLDS]:
            chosen = min(group, key=lambda timing: timing.estimate(rates))
            found.append(chosen.microseconds / min(timing.microseconds for timing in group))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sweeps", nargs="+", type=Path)
    parser.add_argument("--write", action="store_true", help=f"update {RATES.name}")
    options = parser.parse_args()
    timings, gpus = read_sweeps(options.sweeps)
    rates = json.loads(RATES.read_text())["microseconds"]
    for kind in rates:
        if own := [timing for timing in timings if timing.variant.tile.kind == kind]:
            rates[kind], lost = fit(own), regrets(own)
            error = np.median([abs(x.estimate(rates[kind]) / x.microseconds - 1) for x in own])
            print(
                f"{kind}: {len(own):,} timings of {len(lost)} products, median error {error:.1%}; "
                f"on unseen products the choice takes {geometric_mean(lost):.3f} times the best "
                f"variant's time, and at worst {max(lost):.2f}"
            )
    if options.write:
        document = {"gpu": ", ".join(gpus), "microseconds": rates}
        RATES.write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()
