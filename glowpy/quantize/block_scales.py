"""Choosing the scale and the codes of each block of weights."""

import numpy as np

from glowpy.graph import Array, DType
from glowpy.graph.types import FLOAT16, FLOAT32, HALVES, INT8
from glowpy.support import mapped

BLOCK = 32

# How far past the last code the largest weight may land. Clipping it can suit the rest better.
_OVERSHOOTS = (0, -1, -0.6, -0.3, 0.3, 0.6, 1)
# Below this a scale would lose most of its digits in float16.
_LEAST_SCALE = 2.0**-17
_ELEMENTS_AT_ONCE = 1 << 16


def quantize_blocks(
    matrix: Array, bits: int, importance: Array | None = None
) -> tuple[Array, Array]:
    """For [width, depth]: int8 codes, and scales of the matrix's type that float16 holds if it can.

    Each scale gives the least squared error, with each place along the depth weighted by its
    `importance`: the mean square of the activations that meet it.
    """
    (width, depth), half = matrix.shape, 2 ** (bits - 1)
    blocks = -(-depth // BLOCK)
    weights = _in_blocks(np.ones((1, depth)) if importance is None else importance[None], blocks)
    codes, scales = mapped.empty((width, depth), INT8), np.empty((width, blocks), matrix.dtype)
    stored, count = _scale_type(matrix, half), max(1, _ELEMENTS_AT_ONCE // depth)
    for first in range(0, width, count):
        part = slice(first, first + count)
        values = _in_blocks(matrix[part], blocks)
        scale = _best_scales(values, weights, half).astype(stored).astype(FLOAT32)
        rounded = _nearest(values, np.where(scale == 0, 1, scale), half)
        codes[part] = rounded.transpose(1, 2, 0).reshape(len(scale), -1)[:, :depth]
        scales[part] = scale
    return codes, scales


def _in_blocks(rows: Array, blocks: int) -> Array:
    """[BLOCK, rows, blocks], as NumPy is slow along a short axis."""
    padded = np.pad(rows.astype(FLOAT32), [(0, 0), (0, blocks * BLOCK - rows.shape[1])])
    return np.ascontiguousarray(padded.reshape(len(rows), blocks, BLOCK).transpose(2, 0, 1))


def _scale_type(matrix: Array, half: int) -> DType:
    if matrix.dtype in HALVES:
        return matrix.dtype
    scales = np.maximum(matrix.max(1), -matrix.min(1)) / half
    fits = ((scales == 0) | ((scales >= _LEAST_SCALE) & (scales < 2.0**14))).all()
    return FLOAT16 if fits else FLOAT32


def _nearest(values: Array, scale: Array | float, half: int) -> Array:
    steps: Array = values / scale
    return np.clip(np.rint(steps, out=steps), -half, half - 1, out=steps)


def _best_scales(values: Array, weights: Array, half: int) -> Array:
    """A scale is negative if the largest weight is positive, as there is one more negative code."""
    high, low = values.max(0), values.min(0)
    peak = np.where(high > -low, high, low)
    shares = values / np.where(peak == 0, 1, -peak)
    weighted = shares * weights
    best, scale = np.zeros_like(peak), np.full_like(peak, 1 / half)
    for overshoot in _OVERSHOOTS:
        codes = _nearest(shares, 1 / (half + overshoot), half)
        agreement = np.einsum("ijk,ijk->jk", weighted, codes)
        energy = np.einsum("ijk,ijk->jk", codes * weights, codes)
        # By least squares. The error is then a constant, less fitted * agreement.
        fitted = agreement / np.maximum(energy, np.finfo(FLOAT32).tiny)
        is_better = fitted * agreement > best
        best, scale = (
            np.where(is_better, fitted * agreement, best),
            np.where(is_better, fitted, scale),
        )
    return np.asarray(scale * -peak)
