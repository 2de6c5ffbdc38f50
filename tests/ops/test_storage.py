"""The types that are only for storage, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

from glowpy import ops
from glowpy.errors import ShapeError
from glowpy.graph.types import SMALL_FLOATS, SMALL_INTEGERS, STORAGE_TYPES
from glowpy.ops.arrays.storage import POWER_OF_TWO, bit_width, convert
from tests.ops.evaluating import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# These hold every small float, every midpoint between two, and neighbours on both sides.
EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def converted(x, dtype, *options):
    result = evaluate(lambda value: convert(value, np.dtype(dtype), *options), x)
    assert result.dtype == dtype
    return result.astype(np.float32)


@pytest.mark.parametrize("dtype", STORAGE_TYPES, ids=str)
def test_every_code_is_decoded(dtype):
    x = np.arange(1 << bit_width(dtype), dtype=np.uint8).view(dtype)
    np.testing.assert_array_equal(converted(x, np.float32), x.astype(np.float32))


@pytest.mark.parametrize("dtype", [d for d in SMALL_FLOATS if d != POWER_OF_TWO], ids=str)
@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("saturate", [False, True])
def test_floats_round_to_the_nearest_even(dtype, source, saturate):
    largest = float(ml_dtypes.finfo(dtype).max)
    expected = (EVERY_HALF.clip(-largest, largest) if saturate else EVERY_HALF).astype(dtype)
    actual = converted(EVERY_HALF.astype(source), dtype, saturate)
    np.testing.assert_array_equal(actual, expected.astype(np.float32))
    is_zero = (actual == 0) & ~np.isnan(EVERY_HALF)
    np.testing.assert_array_equal(np.signbit(actual[is_zero]), np.signbit(expected[is_zero]))


@pytest.mark.parametrize("dtype", SMALL_INTEGERS, ids=str)
@pytest.mark.parametrize(
    "x", [np.arange(-300, 300), np.arange(-20, 20, 0.25)], ids=["int", "float"]
)
def test_small_integers(dtype, x):
    np.testing.assert_array_equal(converted(x, dtype), x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize(
    ("saturate", "rounding", "expected"),
    [
        (True, "up", [2.0**-127, 2, 4, 4, 2.0**127, np.nan]),
        (True, "down", [2.0**-127, 2, 2, 2, 2.0**127, np.nan]),
        (False, "nearest", [np.nan, 2, 2, 4, np.nan, np.nan]),
    ],
)
def test_powers_of_two(saturate, rounding, expected):
    x = np.float32([0, 2, 2.9, 3, np.inf, np.nan])
    np.testing.assert_array_equal(converted(x, POWER_OF_TWO, saturate, rounding), expected)


def test_storage_can_be_moved_but_has_no_arithmetic():
    x = np.float32([1, 2]).astype(ml_dtypes.float8_e5m2)
    assert evaluate(lambda value: ops.pad(value[::-1], [(1, 0)]), x).tolist() == [0, 2, 1]
    for build in (lambda value: value + value, lambda value: value.astype(np.float32)):
        with pytest.raises(ShapeError):
            evaluate(build, x)
