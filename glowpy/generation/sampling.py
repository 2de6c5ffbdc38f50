"""Choosing the next token."""

import numpy as np

from glowpy.errors import ModelError
from glowpy.graph import Array


class Sampler:
    """At a temperature of zero it takes the likeliest. One seed gives one run of choices."""

    def __init__(self, temperature: float = 0, top_p: float = 1, seed: int | None = None) -> None:
        self._temperature, self._top_p = temperature, top_p
        self._generator = np.random.default_rng(seed)

    def __call__(self, logits: Array) -> int:
        best = int(logits.argmax())  # A NaN wins.
        if not np.isfinite(peak := float(logits[best])):
            raise ModelError(f"the model gave {peak} as a logit")
        if self._temperature == 0:
            return best
        with np.errstate(over="ignore"):
            weights = np.exp((logits.astype(np.float64) - peak) / self._temperature)
        tokens = self._nucleus(weights) if self._top_p < 1 else np.arange(len(weights))
        totals = np.cumsum(weights[tokens])
        return int(tokens[np.searchsorted(totals, self._generator.random() * totals[-1], "right")])

    def _nucleus(self, weights: Array) -> Array:
        """The fewest tokens that have `top_p` of the weight."""
        total = weights.sum()
        # All that are lighter have less than the rest together, and so need no sorting.
        tokens = np.flatnonzero(weights >= min(1, total * (1 - self._top_p) / len(weights)))
        tokens = tokens[np.argsort(-weights[tokens], kind="stable")]
        return tokens[: np.searchsorted(np.cumsum(weights[tokens]), self._top_p * total) + 1]
