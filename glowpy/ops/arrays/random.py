"""Random numbers as a hash of a key and each element's position: the same on every backend."""

import hashlib
import math
from collections.abc import Iterable

import numpy as np

from glowpy.graph import Dim, DType, Value, dims
from glowpy.graph.types import arithmetic_type
from glowpy.ops.arrays.storage import float_info
from glowpy.ops.elementwise import as_value, cos, log1p, sqrt
from glowpy.ops.sources import arange


def uniform(key: str, shape: Iterable[Dim], dtype: DType, counter: Value | None = None) -> Value:
    """Numbers from zero up to, but never reaching, one. Each `counter` draws different ones."""
    sizes = tuple(shape)
    digits = float_info(dtype).nmant + 1
    integers = _hash(key, dims.product(sizes), counter) >> (64 - digits)
    return (integers.astype(arithmetic_type(dtype)) * 2.0**-digits).astype(dtype).reshape(sizes)


def normal(key: str, shape: Iterable[Dim], dtype: DType, counter: Value | None = None) -> Value:
    """Standard normal numbers, by the Box-Muller transform."""
    sizes, wide = tuple(shape), arithmetic_type(dtype)
    radius = sqrt(log1p(-uniform(f"{key}/radius", sizes, wide, counter)) * -2)
    return (radius * cos(uniform(f"{key}/angle", sizes, wide, counter) * (2 * math.pi))).astype(
        dtype
    )


def nested(counter: Value | None, index: Dim) -> Value:
    """A counter for each iteration of a loop."""
    own = as_value(index).astype(np.uint64)
    return own if counter is None else _mixed(counter.astype(np.uint64) + 1) + own


def _hash(key: str, count: Dim, counter: Value | None) -> Value:
    """The SplitMix64 sequence."""
    start = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], "little")
    offset = start if counter is None else _mixed(counter.astype(np.uint64) + start)
    return _mixed(arange(count).astype(np.uint64) * 0x9E3779B97F4A7C15 + offset)


def _mixed(z: Value) -> Value:
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31
