"""The exponential and its kin in fixed point, with the bits that TFLite Micro gives.

An int32 in Qn stands for itself over 2**(31 - n), so n bits lie before the point.
"""

import math
from collections.abc import Callable

import numpy as np

from glowpy import ops
from glowpy.graph import Array, Constant, Value
from glowpy.graph.types import FLOAT32, INT32, INT64, UINT8
from glowpy.loaders.tflite.numbers import away, looked_up
from glowpy.ops.layers.fixed_point import rounded_shift

ONE = 2**31 - 1
"""In Q0, which has nothing nearer."""


def q(number: float, whole_bits: int = 0) -> int:
    return round(number * 2.0 ** (31 - whole_bits))


def times(a: Value, b: Value | int) -> Value:
    """Qm times Qn is in Qm+n."""
    wide = b.astype(INT64) if isinstance(b, Value) else b
    return (a.astype(INT64) * wide + 2**30 >> 31).astype(INT32)


def doubled(x: Value, count: int) -> Value:
    """So many times, saturating."""
    most = ONE >> count
    return ops.where(x > most, ONE, ops.where(x < -most, -ONE - 1, x << count))


def normalised(x: Value) -> tuple[Value, Value]:
    """A positive `x` doubled until it reaches 2**30, and how often that was."""
    count = ops.full(x.shape, 0, INT32)
    for bits in 16, 8, 4, 2, 1:
        step = (x < 1 << 31 - bits).astype(INT32) * bits
        x, count = x << step, count + step
    return x, count


def exp_of_negative(x: Value, whole_bits: int) -> Value:
    """In Q0: a series about -1/8 for the last quarter, times a factor for each higher bit."""
    quarter = q(0.25, whole_bits)
    rest = (x & quarter - 1) - quarter
    t = (rest << whole_bits) + q(1 / 8)
    square = times(t, t)
    higher = times(rounded_shift(times(square, square), 2) + times(square, t), q(1 / 3))
    centre = q(math.exp(-1 / 8))
    result = centre + times(t + rounded_shift(higher + square, 1), centre)
    for power in range(-2, whole_bits):
        is_set = (rest - x & q(2.0**power, whole_bits)) > 0
        result = ops.where(is_set, times(result, q(math.exp(-(2.0**power)))), result)
    return ops.where(ops.equal(x, 0), ONE, result)


def twice_reciprocal(x: Value) -> Value:
    """2 / (1 + x) in Q2, for x in Q0 from 0 up, by three of Newton's steps."""
    half = (x >> 1) + 2**30
    guess = q(48 / 17, 2) + times(half, q(-32 / 17, 2))
    for _ in range(3):
        guess = guess + (times(guess, q(1, 2) - times(half, guess)) << 2)
    return guess


def inverse_root(x: Value) -> tuple[Value, Value]:
    """For an integer from 2 to 2**27: a mantissa in Q0, and how far to shift that right."""
    pairs = (normalised(x)[1] >> 1) - 1
    half = rounded_shift(x << 2 * pairs >> 1, 1)
    guess = ops.full(x.shape, q(1, 3), INT32)
    for _ in range(5):
        cube = doubled(times(times(guess, guess), guess), 6)
        guess = doubled(times(guess, q(1.5, 3)) - times(half, cube), 3)
    shift = 11 - pairs
    return times(guess, q(math.sqrt(0.5))) << ops.maximum(-shift, 0), ops.maximum(shift, 0)


def _sigmoid_table() -> Array:
    """Of i / 24, in 16 bits, raised by half of what a chord would lack between two entries."""

    def sigmoid(at: Array) -> Array:
        return np.asarray(2**16 / (1 + np.exp(-at / 24)))

    at = np.arange(255.0)
    lack = sigmoid(at) - (sigmoid(at - 0.5) + sigmoid(at + 0.5)) / 2
    return np.append(np.rint(sigmoid(at) + lack / 2), 2**16 - 1).astype(np.uint16)


def _sigmoid_between(x: Value, bits: int, beyond: int) -> Value:
    """Of the magnitude, with its last `bits` between two entries."""
    table, entry = _sigmoid_table(), abs(x) >> bits
    index = ops.minimum(entry, 255).astype(UINT8)
    base, slope = (
        looked_up(t, index).astype(INT32) for t in (table, np.diff(table, append=table[-1]))
    )
    return ops.where(entry < 255, (base << bits) + slope * (abs(x) & 2**bits - 1), beyond)


def short_sigmoid(x: Value) -> Value:
    """From steps of 1 / 12,288 to steps of 2**-15."""
    y = _sigmoid_between(x, 9, 2**15 - 1 << 10)
    return ops.where(x < 0, 2**25 + 511 - y, y + 512) >> 10


def short_tanh(x: Value) -> Value:
    """Likewise."""
    y = _sigmoid_between(x, 8, 2**16 - 1 << 8) - 2**23
    return ops.where(x < 0, 127 - y, y + 128) >> 8


def interpolated(function: Callable[[Array], Array], low: int, high: int, x: Value) -> Value:
    """In steps of 2**-15, where the range of int16 stands for that from `low` to `high`."""
    at = np.linspace(low, high, 1025, dtype=FLOAT32)
    exact = function(at) * np.float32(2**15)
    ends, middles = away(exact[::2]), away(exact[1::2])
    excess = away((exact[2::2] + ends[:-1].astype(FLOAT32)) / 2) - middles
    table = np.minimum(ends - np.append(away(excess / 2), 0), 2**15 - 1).astype(np.int16)
    x = ops.clip(x, -(2**15), 2**15 - 1)
    base, following = (ops.take(Constant(table), (x >> 7) + n).astype(INT32) for n in (256, 257))
    return base + ((following - base) * (x & 127) + 64 >> 7)
