"""Our own mathematical functions, against the C library's in a wider type."""

import math
from functools import cache

import numpy as np
import pytest

from glowpy.backends.cpu.codegen import maths
from glowpy.graph.types import FLOAT32, FLOAT64
from tests.cpu.vector_loops import (
    AARCH64,
    AVX512,
    HOST,
    RUNNABLE_TARGETS,
    SSE2,
    SSE4,
    Loop,
    assembly_of,
    compile_loops,
    for_each,
    module_of,
    object_of,
    ulps,
    undefined_symbols,
)

# The error allowed in float32 and in float64, in ulps: just above the package's measured ones.
BOUNDS = {
    "floor": (0, 0),
    "ceil": (0, 0),
    "rint": (0, 0),
    "fmod": (0, 0),
    "exp": (2, 2),
    "expm1": (2, 2),
    "log": (1, 1),
    "log1p": (1, 1),
    "sin": (2, 3),
    "cos": (2, 3),
    "arctan": (2, 2),
    "tanh": (4, 3),
    "erf": (4, 5),
    "power": (1, 1),
}
BINARY = ("power", "fmod")
CASES = [(name, dtype) for name in BOUNDS for dtype in (FLOAT32, FLOAT64)]
each_case = pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
LONG_DOUBLE_IS_LONGER = np.finfo(np.longdouble).nmant > np.finfo(FLOAT64).nmant


def loop_of(name, dtype, lanes):
    return Loop(getattr(maths, name), (dtype,) * (2 if name in BINARY else 1), dtype, lanes)


@cache
def compiled(target, lanes=None):
    loops = [loop_of(name, dtype, lanes or target.lanes(dtype)) for name, dtype in CASES]
    return dict(zip(CASES, compile_loops(loops, target), strict=True))


def special_values(dtype):
    limits = np.finfo(dtype)
    least, whole = limits.smallest_subnormal, 2.0**limits.nmant
    edges = [
        *(least, limits.tiny, limits.eps, limits.max, whole / 2, whole, 2 * whole, 2.0**20, 1e30),
        *(0.5, 1, 1.5, 2, 2.5, 3, 7, math.sqrt(0.5), math.pi / 4, math.pi / 2, math.pi),
        *(math.log(limits.max), -math.log(limits.tiny), math.log(2) - math.log(least)),
    ]
    edges = np.array(edges, dtype)
    sizes = [0, np.inf, np.nan, *edges, *np.nextafter(edges, 0), *np.nextafter(edges, limits.max)]
    return np.concatenate([np.array(sizes, dtype), -np.array(sizes, dtype)])


def samples(dtype, rng, count):
    """Any bits at all, and then the ranges in which the functions do their work."""
    any_bits = rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    signs, reach = rng.choice([-1, 1], count), 1.2 * math.log(np.finfo(dtype).max)
    ranges = [
        *(rng.uniform(-size, size, count) for size in (1.1, 7, reach)),
        signs * 2 ** rng.uniform(-30, 24, count),
        1 + signs * 2 ** rng.uniform(-50, 0, count),
        np.rint(2 ** rng.uniform(0, 30, count)) * (math.pi / 2),
        rng.uniform(-2, 2, count) * float(np.finfo(dtype).tiny),
    ]
    return np.concatenate([any_bits, *(x.astype(dtype) for x in ranges)])


@np.errstate(all="ignore")
def operands_of(name, dtype, count=4000, seed=0):
    rng, special = np.random.default_rng(seed), special_values(dtype)
    x = samples(dtype, rng, count)
    x[np.isnan(x)] = np.nan  # C gives no meaning to one that signals
    if name not in BINARY:
        return (np.concatenate([special, x]),)
    if name == "power":  # results all over the range
        paired = rng.uniform(-1.1, 1.1, len(x)) * math.log(np.finfo(dtype).max) / np.log(abs(x))
        paired = np.where(x < 0, np.rint(paired), paired)
    else:  # remainders close to zero or to the divisor
        paired = x / np.rint(2 ** rng.uniform(0, 30, len(x)))
    first, second = (grid.ravel() for grid in np.meshgrid(special, special))
    y = np.concatenate([second, rng.permutation(x), paired.astype(dtype)])
    return np.concatenate([first, x, x]), y


@np.errstate(all="ignore")
def exact_result(name, *operands):
    if name == "erf":
        return np.array([math.erf(x) for x in operands[0].tolist()])
    wide = FLOAT64 if operands[0].dtype == FLOAT32 else np.longdouble
    return getattr(np, name)(*(x.astype(wide) for x in operands))


@cache
def examples(name, dtype):
    operands = operands_of(name, dtype)
    return operands, exact_result(name, *operands)


@for_each(RUNNABLE_TARGETS)
@each_case
def test_errors_are_within_the_bounds(target, name, dtype):
    operands, exact = examples(name, dtype)
    bound = BOUNDS[name][dtype == FLOAT64]
    if bound and dtype == FLOAT64 and not LONG_DOUBLE_IS_LONGER:
        bound += 1
    actual = compiled(target)[name, dtype](*operands)
    errors = ulps(actual, exact)
    worst = errors.argmax()
    assert errors[worst] <= bound, f"{[x[worst] for x in operands]} gives {actual[worst]}"


@pytest.mark.parametrize("lanes", [1, 2, 4, 8, 16])
def test_a_result_depends_neither_on_the_lane_count_nor_on_neighbours(lanes):
    for case, run in compiled(HOST, lanes).items():
        operands, _ = examples(*case)
        order = np.random.default_rng(lanes).permutation(len(operands[0]))[:8000]
        expected = compiled(HOST)[case](*operands)[order]
        assert not ulps(run(*(x[order] for x in operands)), expected).any(), case


@for_each(RUNNABLE_TARGETS)
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_round_results_are_exact(target, dtype):
    def result(name, *operands):
        return compiled(target)[name, dtype](*(np.array(x, dtype) for x in operands)).tolist()

    assert result("exp", [0, -1e4, -1e9, np.finfo(dtype).min, -np.inf]) == [1, 0, 0, 0, 0]
    assert result("log", [1]) == [0]
    assert result("cos", [0]) == [1]
    assert result("expm1", [-50, -np.inf]) == [-1, -1]
    for name in "erf", "tanh":
        assert result(name, [-np.inf, -20, 20, np.inf]) == [-1, -1, 1, 1]
        assert max(result(name, np.linspace(3, 20, 50_000))) == 1
    assert result("power", [2, -3, 10, 9, 2], [10, 3, 4, 0.5, -2]) == [1024, -27, 1e4, 3, 0.25]


@for_each(RUNNABLE_TARGETS)
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_whole_powers_are_exact(target, dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    rows = [(a, n, a**n) for a in range(-3000, 3000) for n in range(54) if abs(a**n) <= limit]
    base, exponent, expected = np.array(rows, dtype).T.copy()
    np.testing.assert_array_equal(compiled(target)["power", dtype](base, exponent), expected)


@for_each(RUNNABLE_TARGETS)
def test_the_float64_that_is_closest_to_a_multiple_of_half_pi(target):
    x = np.array([math.ldexp(6381956970095103, 797)])
    assert ulps(compiled(target)["cos", FLOAT64](x), exact_result("cos", x)) <= BOUNDS["cos"][1]


@for_each([SSE2, SSE4, AVX512, AARCH64])
def test_no_library_is_called(target):
    loops = [loop_of(name, dtype, n) for name, dtype in CASES for n in (1, target.lanes(dtype))]
    assert undefined_symbols(object_of(loops, target)) == []


def test_a_call_to_a_library_would_be_noticed():
    loop = Loop(lambda x: x.intrinsic("exp"), (FLOAT32,), FLOAT32, 1)
    assert undefined_symbols(object_of([loop], SSE2)) == [b"expf"]


@pytest.mark.parametrize(("name", "limit"), [("exp", 12), ("tanh", 16), ("erf", 17)])
def test_what_softmax_and_gelu_run_on_is_short_and_straight(name, limit):
    assembly = assembly_of(module_of([loop_of(name, FLOAT32, 16)], AVX512), AVX512)
    mnemonics = [line.split()[0] for line in assembly.splitlines() if line.startswith("\t")]
    moves = "vmov", "vbroadcast", "vpbroadcast", "vzeroupper"
    assert sum(m.startswith("v") and not m.startswith(moves) for m in mnemonics) <= limit
    assert sum(m.startswith("j") for m in mnemonics) == 2  # into the loop, and round it
