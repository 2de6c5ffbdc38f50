"""Every primitive, in every element type that it takes."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.graph import Primitive, dims
from glowpy.graph.types import (
    BFLOAT16,
    BOOL,
    ELEMENT_TYPES,
    FLOAT64,
    FLOATS,
    STORAGE_TYPES,
    extremes,
)
from glowpy.loaders.onnx.export.registry import find_writer
from glowpy.ops import Window, control
from glowpy.ops.arrays.storage import bit_width, decode
from glowpy.ops.elementwise import Elementwise, Map
from glowpy.ops.indexing import ArgSort, Scatter
from glowpy.ops.layers.quantization import Conversion
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import reduce
from glowpy.ops.views import Sealed, ViewOp
from glowpy.ops.windows import Convolution, Unfold, WindowReduce
from tests.compiling import bounded, function_of, random_arrays
from tests.differential.test_random_graphs import oracle
from tests.onnx_export.exporting import assert_exports, exported, operators, run_reloaded

MAPS = [value for value in vars(ops.elementwise).values() if isinstance(value, Map)]
COMBINES = (ops.add, ops.multiply, ops.maximum, ops.minimum)
every_type = pytest.mark.parametrize("dtype", ELEMENT_TYPES, ids=str)


def assert_exports_as(dtype, folder, build, *arrays):
    """bfloat16 goes in and out as float32, as ONNX Runtime takes no such array from NumPy."""
    outside = np.dtype(np.float32) if dtype == BFLOAT16 else dtype

    def wrapped(*inputs):
        results = build(*(x.astype(dtype) for x in inputs))
        return [y.astype(outside) if y.dtype == dtype else y for y in results]

    function = function_of(wrapped, *(x.shape for x in arrays), dtype=outside)
    tolerance = {2: 2e-2, 4: 1e-5}.get(dtype.itemsize, 1e-12)
    with np.errstate(invalid="ignore"):
        arrays = [x.astype(dtype).astype(outside) for x in arrays]
    assert_exports(function, folder, arrays=arrays, tolerance=tolerance)


def test_every_primitive_has_a_writer():
    def kinds(base):
        for kind in base.__subclasses__():
            yield from [kind, *kinds(kind)] if kind.__module__.startswith("glowpy.ops") else []

    concrete = set(kinds(Primitive)) - {Elementwise, Map, ViewOp}
    concrete -= {Conversion, Sealed, Unfold}  # Only passes make these.
    assert len(concrete) > 15 and len(MAPS) > 30
    assert all(map(find_writer, [*MAPS, *map(object.__new__, concrete)]))


@every_type
def test_scalar_functions(tmp_path, dtype):
    a = np.array([-7, -1, 0, 1, 2, 3, 5, 9]) * (0.37 if dtype in FLOATS else 1)
    b = np.array([3, 2, 1, 7, 2, 1, 4, 2])

    def build(a, b):
        results = [ops.where(a < b, a, b)]
        for function in MAPS:
            is_beyond_runtime = dtype == FLOAT64 and function in (ops.erf, ops.arctan)
            if dtype in function.domain and not is_beyond_runtime:
                operands = [a, b][: getattr(function.meaning, "nin", 1 + (function != ops.erf))]
                results.append(function(*operands))
        return [
            *results,
            *(abs(b).astype(t) for t in ELEMENT_TYPES if BFLOAT16 != t != dtype != BOOL),
        ]

    assert_exports_as(dtype, tmp_path, build, a, b)


@pytest.mark.parametrize("dtype", [t for t in ELEMENT_TYPES if t.kind in "iu"], ids=str)
def test_integers_at_their_limits(tmp_path, dtype):
    low, high = extremes(dtype)
    a = np.array([low, high, high, high - 1, low + 1, 5], dtype)
    counts = np.array([1, bit_width(dtype) - 1, bit_width(dtype), 3, 100, -1]).astype(dtype)

    def build(a, n):
        orders = [ArgSort()(a), a.max(), a.min(), ops.maximum(a, n), ops.minimum(a, n)]
        return [a << n, a >> n, a >> 2, -a, a * n, ops.fmod(a, n), a / n, a**n, a**3, *orders]

    assert_exports_as(dtype, tmp_path, build, a, counts)


def test_log1p_and_expm1_keep_their_digits(tmp_path):
    x = np.float32([1e-30, -3e-8, 2e-7, -1e-4, 0.3, -0.6, -1, 50, 3e38, np.inf, -np.inf, np.nan])
    function = function_of(lambda x: [ops.log1p(x), ops.expm1(x)], x.shape)
    actual = oracle(exported(function, tmp_path)).run(None, {"x0": x})
    np.testing.assert_allclose(actual, function.evaluate([x]), rtol=1e-6)


@every_type
def test_views_reductions_and_indexing(tmp_path, dtype):
    def build(x):
        combines = [c for c in COMBINES if dtype in c.domain]
        at = ops.as_value(np.array([2, -1, 0]))
        return [
            ops.pad(ops.tile(x.transpose(), [1, 2])[::-2, 1:], [(1, -1), (0, 2)], 1).reshape(-1),
            ops.take(x, at, 1),
            ArgSort(descending=True)(x),
            *(reduce(c, x, 1) for c in combines),
            *(reduce(c, x[:0], 0) for c in combines),
            *(ops.cumulate(c, x, 1) for c in combines),
            *(Scatter(c)(x, at, x) for c in [None, *combines]),
        ]

    assert_exports_as(dtype, tmp_path, build, np.random.default_rng(0).integers(0, 4, (3, 5)))


@every_type
def test_products_and_windows(tmp_path, dtype):
    windows = [
        Window.of([2, 3], [2, 1], [1, 2], [(1, 0), (2, 1)]),
        Window.of([2, 3], pads=[(-1, 1), (0, 0)]),
    ]

    def build(x, filters):
        combines = [c for c in COMBINES if dtype in c.domain]
        results = [WindowReduce(c, window)(x) for c in combines for window in windows]
        if dtype != BOOL:
            results += [Convolution(w, 2, fill)(x, filters) for fill, w in enumerate(windows)]
            results += [MatMul()(x, x.transpose(0, 1, 3, 2)), x @ filters[0].reshape(4, 9)]
        return results

    rng = np.random.default_rng(0)
    arrays = rng.integers(0, 3, (2, 5, 6, 4)), rng.integers(0, 3, (2, 3, 2, 6))
    assert_exports_as(dtype, tmp_path, build, *arrays)


@pytest.mark.parametrize("dtype", STORAGE_TYPES, ids=str)
def test_every_code_of_a_storage_type(tmp_path, dtype):
    codes = np.arange(2 ** bit_width(dtype), dtype=np.uint8)
    numbers = decode
    function = function_of(
        lambda x: numbers(ops.bitcast(x, dtype)[::-1]), codes.shape, dtype=np.uint8
    )
    (actual,) = run_reloaded(exported(function, tmp_path), {"x0": codes})
    np.testing.assert_array_equal(actual, function.evaluate([codes])[0])


def test_a_floats_bits_need_a_later_opset(tmp_path):
    function = function_of(lambda x: ops.bitcast(x, np.int32), (3,))
    assert assert_exports(function, tmp_path).opset_import[0].version == 26


@pytest.mark.parametrize("size", [0, 1, 2, 7])
def test_expressions_of_a_dimension(tmp_path, size):
    n = bounded("n", 0, 9)

    def build(x):
        sizes = [(n - 4) // 3, 11 // n, dims.minimum(n * n, 5), dims.maximum(n, 2) % 2]
        views = [x[::-1], x[n - 2 :: -2], x[1::3], x.reshape(3, n), ops.tile(x, [n, 1])]
        return [*map(ops.as_value, sizes), *views, ops.arange(n), ops.cumulate(ops.maximum, x, 0)]

    function = function_of(build, (n, 3))
    assert_exports(function, tmp_path, {dims.as_symbol(n): size})


@pytest.mark.parametrize("size", [0, 1, 5])
def test_a_loop_with_a_branch_inside(tmp_path, size):
    n = bounded("n", 0, 9)

    def build(x):
        def step(index, total):
            (total,) = control.cond(x[index, 0] > 0, lambda: [total + x[index]], lambda: [total])
            return [total, x[:, 1] * total[0]]

        return control.loop(step, n, [ops.full((3,), 1.0)])

    model = exported(function := function_of(build, (n, 3)), tmp_path)
    assert operators(model).count("Loop") == 1
    assert_exports(function, tmp_path, {dims.as_symbol(n): size})


def test_a_loop_that_stops_early(tmp_path):
    def build(x):
        def step(index, going, total):
            return [total.sum() < 9, total + abs(x) + 1, total]

        _, total, rows = control.loop(step, 50, [ops.as_value(True), x * 0], stops_early=True)
        return [total, rows[:2], rows.reshape(-1)[:1]]

    function = function_of(build, (2,))
    assert_exports(function, tmp_path, arrays=random_arrays(function))
