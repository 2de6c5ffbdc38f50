"""A constant's elements from its bytes, which may be sparse, or hold two elements each."""

import math

import numpy as np

from glowpy.graph import Array, DType
from glowpy.graph.types import BOOL, INT8, SMALL_INTEGERS
from glowpy.loaders.tflite import schema
from glowpy.loaders.tflite.tables import DamagedError, Table
from glowpy.support import limits


def decoded(
    stored: Array, dtype: DType, shape: tuple[int, ...], sparsity: Table | None, subject: str
) -> Array:
    """int4 becomes int8."""
    count = math.prod(shape)
    if dtype in SMALL_INTEGERS:
        elements = np.stack([stored << 4, stored], -1).ravel().view(INT8)[:count] >> 4
    else:
        whole = stored[: len(stored) - len(stored) % dtype.itemsize]
        elements = whole != 0 if dtype == BOOL else np.require(whole.view(dtype), None, "A")
    if sparsity:
        limits.SPARSE_ELEMENTS.check(count, subject)
        try:
            return _densified(elements, shape, sparsity)
        except (ArithmeticError, LookupError, ValueError) as error:
            raise DamagedError(f"{subject} is not a valid sparse tensor: {error}") from None
    if len(elements) < count:
        raise DamagedError(f"{subject} has {len(stored):,} bytes, too few for {list(shape)}")
    return elements[:count].reshape(shape)


def _densified(elements: Array, shape: tuple[int, ...], sparsity: Table) -> Array:
    """The axes, and then those within a block, are stored in some order, each whole or by index."""
    order, blocked = (sparsity.array(name).tolist() for name in ("traversal_order", "block_map"))
    levels = sparsity.tables("dim_metadata", schema.DIMENSION)
    if sorted(order) != [*range(len(shape) + len(blocked))] or len(levels) != len(order):
        raise ValueError("its axes do not suit its shape")
    inner = [levels[order.index(len(shape) + at)]["dense_size"] for at in range(len(blocked))]
    outer = [n // inner[blocked.index(a)] if a in blocked else n for a, n in enumerate(shape)]
    extents = [[*outer, *inner][axis] for axis in order]
    if math.prod(extents) != math.prod(shape):
        raise ValueError("its blocks do not divide it")
    places = np.zeros(1, np.int64)
    for level, extent in zip(levels, extents, strict=True):
        if level["format"] == 0:
            places = (places[:, None] * extent + np.arange(extent)).ravel()
        else:
            counts, indices = np.diff(_indices(level, "segments")), _indices(level, "indices")
            if counts.sum() != len(indices) or counts.max(initial=0) > extent:
                raise ValueError("its segments do not suit its indices")
            places = np.repeat(places, counts) * extent + indices
    stored = np.zeros(extents, elements.dtype)
    stored.reshape(-1)[places] = elements[: len(places)]
    pairs = ([a, len(shape) + blocked.index(a)] if a in blocked else [a] for a in range(len(shape)))
    return stored.transpose([order.index(axis) for pair in pairs for axis in pair]).reshape(shape)


def _indices(level: Table, name: str) -> Array:
    vector = level.table(name, schema.INDEX_VECTOR)
    if vector is None:
        raise ValueError(f"it has no {name}")
    return vector.array("values", schema.INDEX_TYPES[level[f"{name}_type"]]).astype(np.int64)
