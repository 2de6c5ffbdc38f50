"""From a stream of tensors to the range that int8 should cover, in one pass."""

import math
from typing import Literal, TypeAlias

import numpy as np

from glowpy.graph import Array
from glowpy.graph.types import FLOAT64
from glowpy.quantize.schemas import Range

Method: TypeAlias = Literal["minmax", "percentile", "kl"]

_BINS = 8192
_LEVELS = 255
_KL_CANDIDATES = 64
_PIECE = 1 << 16


class Distribution:
    """The exact extremes and, if wanted, a histogram about zero that doubles its reach to fit."""

    def __init__(self, with_histogram: bool) -> None:
        self.extremes = Range(math.inf, -math.inf)
        self._counts = np.zeros(_BINS if with_histogram else 0, np.int64)
        self._reach = 0.0

    def add(self, values: Array, extremes: Range) -> None:
        self.extremes = Range.covering([self.extremes, extremes])
        if not self._counts.size:
            return
        self._extend(max(-extremes.low, extremes.high))
        flat = values.reshape(-1)
        zeros = flat.size - int(np.count_nonzero(flat))
        if zeros < flat.size:
            for start in range(0, flat.size, _PIECE):
                piece = flat[start : start + _PIECE].astype(FLOAT64)
                bins = (piece * (_BINS / 2 / self._reach) + _BINS // 2).astype(np.intp)
                self._counts += np.bincount(bins, minlength=_BINS + 1)[:_BINS]
            self._counts[_BINS // 2] -= zeros

    def range(self, method: Method, percentile: float) -> Range:
        if method == "minmax" or not self._counts.any():
            return self.extremes
        first, last = self._by_percentile(percentile) if method == "percentile" else self._by_kl()
        low, high = ((edge * 2 / _BINS - 1) * self._reach for edge in (first, last + 1))
        return Range(*(min(max(end, self.extremes.low), self.extremes.high) for end in (low, high)))

    def _extend(self, magnitude: float) -> None:
        """Reaches are powers of two, so that old bins merge exactly, in any order of samples."""
        if magnitude and not self._reach:
            self._reach = 2.0 ** math.frexp(magnitude)[1]
        while magnitude and magnitude >= self._reach:
            self._counts = np.pad(self._counts.reshape(-1, 2).sum(1), _BINS // 4)
            self._reach *= 2

    def _by_percentile(self, percentile: float) -> tuple[int, int]:
        """Each tail loses as much. Zeros do not count, as any range holds them exactly."""
        below = np.cumsum(self._counts)
        lost = below[-1] * (1 - percentile / 100)
        first = np.searchsorted(below, lost, "right")
        return int(first), int(np.searchsorted(below, below[-1] - lost))

    def _by_kl(self) -> tuple[int, int]:
        """The limit on magnitudes at which the histogram changes least when it is quantised."""
        used, middle = np.flatnonzero(self._counts), _BINS // 2
        first, last = min(used[0], middle), max(used[-1], middle - 1)
        widest = max(middle - first, last + 1 - middle)
        limits = np.geomspace(widest, _LEVELS, _KL_CANDIDATES).round().astype(int)
        spans = [(int(max(first, middle - n)), int(min(last, middle + n - 1))) for n in limits]
        return min(spans, key=lambda span: _divergence(self._counts, *span))


def _divergence(counts: Array, first: int, last: int) -> float:
    """Between the counts clipped to these bins, and those inside with each level spread evenly."""
    inside = counts[first : last + 1].astype(FLOAT64)
    clipped = inside.copy()
    clipped[0] += counts[:first].sum()
    clipped[-1] += counts[last + 1 :].sum()
    used = clipped > 0
    levels = (np.arange(len(inside)) * _LEVELS // len(inside))[used]
    spread = np.bincount(levels, inside[used])[levels] / np.bincount(levels)[levels]
    # Both are shares of all the values, so that clipping many cannot pass for a good fit.
    p, q = clipped[used] / counts.sum(), np.maximum(spread, 1e-3) / counts.sum()
    return float(np.sum(p * np.log(p / q)))
