"""Bringing both sides of a product to one magnitude, as sums of a weight and an activation need.

Every scale is a power of two, and so exact. A weight is divided by its row's scale and its
column's. An activation is multiplied by the former, and divided by the norm of its own row.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from glowpy import ops
from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.maths.floats import at_least, bits_of, clamp
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.reduction import Reduction
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.backends.cpu.kernels.staging import Piece
from glowpy.graph import Array
from glowpy.graph.types import FLOAT32, INT32

_SAMPLE = 64
# Beside a balanced activation, a weight below this keeps half of its bits.
_FAINT = 2.0**-12
_MOST_FAINT = 1 / 4
_FEWEST_VALUES = 256
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-100, 2.0**20
# If two outliers are paired, the error grows with their size; if one is alone, it shrinks.
_LARGEST_ACTIVATION = 16
_EXPONENT = 0x7F800000


@dataclass(frozen=True)
class Scales:
    """Of a matrix of weights. A row or column of zeros has the scale zero."""

    rows: Array
    """At most one, and with random signs, so that products of neighbours add up to little."""
    columns: Array

    def divide(self, weights: Array, columns: slice, out: Array) -> None:
        np.multiply(weights[:, columns], _inverse(self.rows)[:, None], out=out)
        out *= _inverse(self.columns[columns])


@np.errstate(all="ignore")
def scales_of(weights: Array) -> Scales | None:
    """From a sample of each row and column. None where the error of each element matters.

    That is so for weights that are sparse, exact or extreme.
    """
    random = np.random.default_rng(0)
    some_rows, some_columns = (np.sort(random.permutation(n)[:_SAMPLE]) for n in weights.shape)
    across, down = abs(weights[some_rows]), abs(weights[:, some_columns])
    sample = down[some_rows]
    if len(np.unique(sample)) < _FEWEST_VALUES or (sample == sample.round()).all():
        return None

    rows = (down * _inverse(sample.mean(0))).mean(1)
    rows = _power_of_two(rows / rows.max())
    across = (across * _inverse(rows[some_rows])[:, None])[rows[some_rows] > 0]
    columns = _power_of_two(np.sqrt((across * across).sum(0) / len(across)))
    if not all(((x == 0) | (x >= _LEAST_SCALE)).all() for x in (rows, columns)):
        return None
    if not 0 < columns.max() <= _GREATEST_SCALE:
        return None
    if weights[rows == 0].any() or weights[:, columns == 0].any():
        return None
    down = (down * _inverse(columns[some_columns]))[:, columns[some_columns] > 0]
    faint = (across < _FAINT * columns).mean(0), (down < _FAINT * rows[:, None]).mean(1)
    if max(share.max() for share in faint) > _MOST_FAINT:
        return None
    return Scales(rows * random.choice([-1, 1], len(rows)).astype(FLOAT32), columns)


def _power_of_two(x: Array) -> Array:
    return np.exp2(np.log2(x, dtype=np.float64).round()).astype(FLOAT32)


def _inverse(x: Array) -> Array:
    return np.divide(1, x, out=np.zeros_like(x), where=x != 0)


def measure_row(
    pieces: Iterable[Piece], scales: Pointer, length: int, row: Pointer, padded: int
) -> None:
    """Write `padded` activations times `scales` to `row`, and behind them a zero and its scale."""
    e = row.emitter
    lanes = e.target.lanes(FLOAT32)
    peak = Reduction(e, ops.maximum, INT32, 4 * lanes)
    squares = Reduction(e, ops.add, FLOAT32, 4 * lanes)
    for source, start, count in pieces:
        for at, span in e.vectors(count, 4 * lanes, narrow=lanes):
            x = (source + at).load(span) * (scales + (start + at)).load(span)
            (row + (start + at)).store(x, span)
            peak.add(bits_of(abs(x)), span)
            squares.add(x * x, span)
    for at, span in e.vectors(padded + 1 - length, lanes):
        (row + (length + at)).store(Vector.constant(e, 0, FLOAT32, lanes), span)

    largest = peak.result().view(FLOAT32)
    norm = (squares.result() * (1 / length)).intrinsic("sqrt")
    # Where the squares overflow or vanish, take what a normal distribution would give.
    has_squares = (largest > 2.0**-60) & (largest < 2.0**50)
    norm = has_squares.select(at_least(norm, largest / _LARGEST_ACTIVATION), largest / 4)
    norm = clamp(norm * math.sqrt(2), 2.0**-126, 2.0**126)
    scale = (bits_of(norm) & _EXPONENT).view(FLOAT32)
    (row + (padded + 2)).store(1 / scale)
    # A row of zeros gives zeros, and one that is not finite gives NaN.
    (row + (padded + 1)).store(largest.equals(0).select(0, scale) + largest * 0)


def balance_row(row: Pointer, padded: int) -> None:
    """Divide a measured row by its scale, and put its term in place of the zero.

    The term is the sum of the products of the first two elements of each three.
    """
    e = row.emitter
    lanes = e.target.lanes(FLOAT32)
    whole = Span.whole(lanes)
    factor = (row + (padded + 2)).load(whole, stride=0)
    terms = [Accumulator(factor.like(0)) for _ in range(3)]
    for group in e.loop(0, padded, 3 * lanes):
        for first, term in zip(range(0, 3 * lanes, lanes), terms, strict=True):
            x, following = ((row + (group + first + n)).load(whole) for n in (0, 1))
            leads = Vector.constant(e, (np.arange(lanes) + first) % 3 == 0, FLOAT32, lanes)
            (row + (group + first)).store(x * factor, whole)
            term.value = (x * factor).fma(following * (factor * leads), term.value)
    total = Reduction(e, ops.add, FLOAT32, lanes)
    total.add(terms[0].value + terms[1].value + terms[2].value)
    (row + padded).store(total.result())
