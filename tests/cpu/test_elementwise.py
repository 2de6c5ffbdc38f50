"""Each element-wise primitive in machine code, against its meaning in NumPy."""

from functools import cache

import ml_dtypes
import numpy as np
import pytest

from glowpy import ops
from glowpy.backends.cpu.codegen.elementwise import MAPS, Expression
from glowpy.backends.cpu.codegen.emitter import Span
from glowpy.backends.cpu.codegen.formats import bits_type
from glowpy.errors import RunError
from glowpy.graph import Placeholder, TensorType
from glowpy.graph.types import (
    BFLOAT16,
    BOOL,
    ELEMENT_TYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    NUMBERS,
)
from glowpy.ops import elementwise
from glowpy.ops.elementwise import Bitcast, Cast, Map, Where
from glowpy.ops.layers.fixed_point import multiply_high, shift_down
from tests.cpu.test_maths import BOUNDS
from tests.cpu.vector_loops import (
    AARCH64,
    AVX2,
    RUNNABLE_TARGETS,
    SSE2,
    Loop,
    compile_loops,
    for_each,
    object_of,
    ulps,
    undefined_symbols,
)

ALL_MAPS = [op for op in vars(elementwise).values() if isinstance(op, Map)]
HALVES = (FLOAT16, BFLOAT16)


def arity(op):
    return getattr(op.meaning, "nin", None) or op.meaning.__code__.co_argcount


def cases_of(dtype):
    """Each primitive that takes `dtype`, with the types of its operands."""
    same_size = [t for t in NUMBERS if t.itemsize == dtype.itemsize and dtype != BOOL]
    return [
        *((op, (dtype,) * arity(op)) for op in ALL_MAPS if dtype in op.domain),
        *((Cast(other), (dtype,)) for other in ELEMENT_TYPES),
        *((Bitcast(other), (dtype,)) for other in same_size),
        (Where(), (BOOL, dtype, dtype)),
    ]


def loop_of(build, operand_types, lanes):
    """A loop over the expression that `build` makes of its operands."""
    inputs = [Placeholder(TensorType(dtype, ())) for dtype in operand_types]
    output = build(*inputs)

    def evaluate(*vectors):
        load = dict(zip(inputs, vectors, strict=True)).__getitem__
        return Expression(vectors[0].emitter, Span.whole(lanes), load, {})[output]

    return Loop(evaluate, operand_types, output.dtype, lanes)


def run(target, build, *operands):
    types = tuple(x.dtype for x in operands)
    (function,) = compile_loops([loop_of(build, types, target.lanes(types[0]))], target)
    return function(*operands)


@cache
@np.errstate(all="ignore")
def edge_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    powers = [2**n + step for n in (0, 3, 4, 5, 6, 7, 8, 15, 16, 31, 32, 63) for step in (-1, 0, 1)]
    if dtype in INTEGERS:
        sizes = np.array(powers, np.uint64).astype(dtype)
    else:
        limits = ml_dtypes.finfo(dtype)
        ends = limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan
        sizes = np.array([*powers, 2.0**64, 0.5, 1.5, 2.5, *ends], FLOAT64).astype(dtype)
    return np.concatenate([sizes, -sizes])


@np.errstate(all="ignore")
def random_values(dtype, rng, count=500):
    if dtype == BOOL:
        return rng.random(2 * count) < 0.5
    any_bits = rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    if dtype in INTEGERS:
        return np.concatenate([any_bits, rng.integers(-9, 70, count).astype(dtype)])
    any_bits[np.isnan(any_bits)] = np.nan  # C gives no meaning to one that signals
    return np.concatenate([any_bits, rng.normal(0, 4, count).astype(dtype)])


def operands_of(op, types):
    rng, grids = np.random.default_rng(0), np.meshgrid(*map(edge_values, types))
    operands = [np.concatenate([grid.ravel(), random_values(grid.dtype, rng)]) for grid in grids]
    if op in (ops.divide, ops.fmod) and types[0] in INTEGERS:
        operands[1][operands[1] == 0] = 3
    return operands


def tolerance(op, dtype):
    """In ulps. NumPy's own functions are not exact either."""
    ours = BOUNDS.get(op.name, (0, 0))[dtype == FLOAT64]
    return ours and (1 if dtype in HALVES else ours + 4)


@np.errstate(all="ignore")
def assert_means_the_same(op, operands, actual):
    expected = op.evaluate(*operands).astype(actual.dtype)
    if op in (ops.maximum, ops.minimum):  # which of two zeros NumPy gives depends on the CPU
        actual, expected = (np.where(x == 0, np.zeros_like(x), x) for x in (actual, expected))
    if actual.dtype in FLOATS:
        wrong = ulps(actual, expected.astype(FLOAT64)) > tolerance(op, actual.dtype)
    else:
        wrong = actual != expected
    first = wrong.argmax()
    given = [x[first] for x in operands]
    assert not wrong.any(), f"{op} of {given} is {expected[first]!r}, not {actual[first]!r}"


def test_every_map_has_code():
    assert {*ALL_MAPS, multiply_high, shift_down} == set(MAPS)  # tests/tflite runs those two.


@for_each(RUNNABLE_TARGETS)
@pytest.mark.parametrize("dtype", ELEMENT_TYPES, ids=str)
def test_primitives_mean_what_they_do_in_numpy(target, dtype):
    cases = cases_of(dtype)
    functions = compile_loops([loop_of(*case, target.lanes(dtype)) for case in cases], target)
    for (op, types), function in zip(cases, functions, strict=True):
        operands = operands_of(op, types)
        assert_means_the_same(op, operands, function(*operands))


def test_no_library_is_called_on_aarch64():
    # The mathematical functions of floats have their own test, and are most of the code.
    loops = [
        loop_of(op, types, AARCH64.lanes(dtype))
        for dtype in (*FLOATS, INT64)
        for op, types in cases_of(dtype)
        if not (dtype in FLOATS and op.name in BOUNDS)
    ]
    assert undefined_symbols(object_of(loops, AARCH64)) == []


@for_each([SSE2, AVX2, AARCH64])
def test_no_library_is_called_to_cast_one_lane(target):
    types = (*FLOATS, np.dtype(np.uint64))
    loops = [loop_of(Cast(new), (old,), 1) for old in types for new in types if old != new]
    assert undefined_symbols(object_of(loops, target)) == []


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


@for_each(RUNNABLE_TARGETS)
@pytest.mark.parametrize("half", HALVES, ids=str)
def test_every_half_widens_exactly(target, half):
    x = every_value(half)
    assert_means_the_same(Cast(FLOAT32), [x], run(target, Cast(FLOAT32), x))


@for_each(RUNNABLE_TARGETS)
@pytest.mark.parametrize("half", HALVES, ids=str)
def test_bitcasts_of_halves_keep_the_bits_of_every_nan(target, half):
    bits = every_value(np.uint16)
    np.testing.assert_array_equal(run(target, Bitcast(half), bits).view(np.uint16), bits)
    np.testing.assert_array_equal(run(target, Bitcast(bits.dtype), bits.view(half)), bits)


@for_each(RUNNABLE_TARGETS)
@pytest.mark.parametrize("wide", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("half", HALVES, ids=str)
def test_narrowing_rounds_once_at_and_beside_every_tie(target, wide, half):
    infinity = np.array(np.inf, half).view(np.uint16)
    below = np.arange(infinity, dtype=np.uint16)
    values = below.view(half).astype(FLOAT64)
    steps = np.diff(values)
    ties = (values + np.append(steps, steps[-1]) / 2).astype(wide)
    x = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    expected = np.concatenate([below, below + below % 2, below + 1])
    actual = run(target, Cast(half), np.concatenate([x, -x])).view(np.uint16)
    np.testing.assert_array_equal(actual, np.concatenate([expected, expected | 0x8000]))


@for_each(RUNNABLE_TARGETS)
@pytest.mark.parametrize("wide", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("half", HALVES, ids=str)
def test_a_nan_with_any_payload_narrows_to_a_nan(target, wide, half):
    infinity = np.array(np.inf, wide).view(bits_type(wide))
    payloads = [2**n for n in range(np.finfo(wide).nmant)] + [2 ** np.finfo(wide).nmant - 1]
    x = (infinity + np.array(payloads, infinity.dtype)).view(wide)
    with np.errstate(invalid="ignore"):
        assert np.isnan(run(target, Cast(half), x)).all()


@for_each(RUNNABLE_TARGETS)
@pytest.mark.parametrize("dtype", [t for t in INTEGERS if t.itemsize >= 4], ids=str)
def test_long_integers_round_once_to_bfloat16(target, dtype):
    # The ties between 256 and 258, and between 258 and 260, scaled up.
    shifts = range(1, np.iinfo(dtype).max.bit_length() - 8)
    nearest = {(257, -1): 256, (257, 0): 256, (257, 1): 258, (259, -1): 258, (259, 0): 260}
    rows = [((tie << n) + step, to << n) for n in shifts for (tie, step), to in nearest.items()]
    x, expected = np.array(rows, dtype).T
    if dtype.kind == "i":
        x, expected = np.concatenate([x, -x]), np.concatenate([expected, -expected])
    np.testing.assert_array_equal(run(target, Cast(BFLOAT16), x).astype(FLOAT64), expected)


@for_each(RUNNABLE_TARGETS)
@pytest.mark.parametrize("op", [ops.divide, ops.fmod], ids=str)
def test_an_integer_divisor_of_zero_is_an_error(target, op):
    with pytest.raises(RunError, match="zero"):
        run(target, op, np.int32([1, 2, 3]), np.int32([1, 0, 1]))


@for_each(RUNNABLE_TARGETS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_step_of_an_expression_is_rounded(target, dtype):
    x = np.random.default_rng(0).normal(0, 4, 1000).astype(dtype)
    tenth = dtype.type(0.1)
    actual = run(target, lambda x: (x * tenth + x) * x - tenth, x)
    np.testing.assert_array_equal(actual, (x * tenth + x) * x - tenth)
