"""Kernels that were planned for one CPU and retargeted to the others of a list."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.backends.cpu.kernels.chains import Chain
from glowpy.backends.cpu.kernels.winograd import Winograd
from glowpy.backends.cpu.targets.names import resolve_target
from glowpy.graph import Symbol
from glowpy.graph.types import BFLOAT16
from glowpy.ops.linalg import MatMul
from glowpy.ops.windows import Convolution, Window
from tests.compiling import CPUS, Runner, assert_close, function_of, plan, random_arrays
from tests.cpu import test_kernels, test_low_precision
from tests.cpu.cases import Case
from tests.cpu.test_fast_paths import attention, kernels_of, weight
from tests.cpu.test_low_precision import DOT_CPUS, ByteCase, any_codes
from tests.ir.test_limit import arena_bytes, bottleneck, loops
from tests.targets import models
from tests.targets.test_models import case as model_case
from tools.older_cpu import as_if_on

pytestmark = pytest.mark.skipif("x86-64-v3" not in CPUS, reason="this machine has no AVX2")

OLDER = ["x86-64", "x86-64-v3"]
# The plan is for the last, whether or not this machine can run it.
LIST = ",".join([*OLDER, "znver4"])


def levels_of(function, cpu=LIST, on=OLDER, **options):
    """One bundle, as each of these CPUs runs it."""
    run = Runner(function, cpu=cpu, threads=3, **options)
    code = run.engine.code
    for name in on:
        run.engine = run.backend.load(as_if_on(name, code))
        yield run


def checked(function, all_sizes=({},), tolerance=2e-5, **options):
    """The program, once its levels have proved right, and the same on any number of threads."""
    inputs = [(random_arrays(function, sizes), sizes) for sizes in all_sizes]
    expected = [function.evaluate(*given) for given in inputs]
    for run in levels_of(function, **options):
        for given, wanted in zip(inputs, expected, strict=True):
            assert_close(alone := run(*given), wanted, tolerance)
            assert [y.tobytes() for y in run(*given, threads=3)] == [y.tobytes() for y in alone]
    return run.program


class Floats(Case):
    def check(self, build, *shapes):
        function = function_of(build, *shapes, dtype=self.dtype)
        tolerance = 2e-2 if self.dtype.itemsize == 2 else 1e-5
        checked(function, [self.sizes], tolerance)


class Bytes(ByteCase):
    def check(self, build, *shapes):
        function = function_of(build, *shapes, dtype=self.dtype)
        types = [x.type.bind(self.sizes) for x in function.inputs]
        arrays = [any_codes(self.rng, type.shape, self.dtype) for type in types]
        for run in levels_of(function, ",".join([LIST, *DOT_CPUS]), DOT_CPUS):
            assert_close(run(arrays, self.sizes, 2), function.evaluate(arrays, self.sizes))


@pytest.mark.parametrize("seed", [0, 3, 9, 15, 21])
@pytest.mark.parametrize(
    "name",
    [
        "matrix_products",
        "convolutions",
        "narrow_groups_and_pools",
        "products_with_few_columns_or_few_rows",
    ],
)
def test_floats(name, seed):
    getattr(test_kernels, f"test_{name}")(Floats(seed))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["products", "convolutions", "depthwise_convolutions"])
def test_bytes(name, seed):
    getattr(test_low_precision, f"test_{name}_of_bytes")(Bytes(seed))


@pytest.mark.parametrize("case", [Floats(0), Floats(3), Bytes(0), Bytes(1)])
def test_groups_that_are_wider_than_an_older_vector(case):
    layer = Convolution(Window.of((3, 3), pads=[(1, 1)] * 2), groups=3)
    case.check(lambda x: layer(x, case.weight(3, 3, 8, 24)), (1, 9, 11, 24))


@pytest.mark.parametrize("newest", ["cooperlake", "icelake-server+avxvnni"])
@pytest.mark.parametrize("depth", [1, 37, 600])
def test_bfloat16_follows_the_packing_of_the_plan(newest, depth):
    case = Floats(depth)
    case.dtype = BFLOAT16
    function = function_of(lambda x: x @ case.weight(depth, 70), (20, depth), dtype=BFLOAT16)
    program = checked(function, tolerance=1e-2, cpu=",".join([*OLDER, "cooperlake", newest]))
    assert kernels_of(program)[0].packing.depth == (2 if newest == "cooperlake" else 1)


@pytest.mark.parametrize(
    ("size", "extents", "width"),
    [((3, 3), (28, 27), 96), ((3, 3), (14, 13), 139), ((1, 7), (17, 17), 128), ((3,), (333,), 90)],
)
def test_winograd(size, extents, width):
    layer = Convolution(Window.of(size, pads=[(1, 1)] * len(size)))
    first = Symbol("first", 7, extents[0])
    shape = 1, first.dim, *extents[1:], 110
    function = function_of(lambda x: ops.maximum(layer(x, weight(*size, 110, width)), 0), shape)
    (kernel,) = kernels_of(checked(function, [{first: 7}, {first: extents[0]}]))
    assert isinstance(kernel, Winograd)
    assert kernel.retargeted(resolve_target(cpu="x86-64-v3")).across > 1


def test_sums_in_parts_and_chains():
    rows = Symbol("rows", 1, 300)

    def build(x, q, mask):
        return MatMul()(x, weight(1100, 200)), attention(q, q, q, mask, merges_heads=False)

    function = function_of(build, (rows.dim, 1100), (1, rows.dim, 2, 24), (rows.dim,))
    kernels = kernels_of(checked(function, [{rows: 300}, {rows: 7}]))
    assert any(isinstance(kernel, Chain) for kernel in kernels)
    assert any(getattr(kernel, "parts", 1) > 1 for kernel in kernels)


@pytest.mark.parametrize("seed", range(20))
def test_no_level_needs_more_scratch_than_was_planned(seed):
    rng = np.random.default_rng(seed)
    extent, depth, width = (int(rng.integers(1, top)) for top in (30, 700, 300))
    size = (3, 3) if seed % 2 else (1, 1)
    layer = Convolution(Window.of(size, pads=[(seed % 2, seed % 2)] * 2))
    shape = 1, extent, extent, depth
    function = function_of(lambda x: layer(x, weight(*size, depth, width)), shape)
    for kernel in kernels_of(plan(function, "cpu", cpu=LIST, threads=4)[0]):
        for cpu in OLDER:
            assert kernel.retargeted(resolve_target(cpu=cpu)).worker_bytes <= kernel.worker_bytes


def test_strips_under_a_memory_limit():
    program = checked(function_of(bottleneck, (1, 16, 47, 24)), memory_limit=100_000)
    assert loops(program) and arena_bytes(program) <= 100_000


def test_an_int8_cnn_gives_the_same_bits_at_every_level():
    function, arrays, sizes, (expected,) = model_case(models.cnn, True)
    for run in levels_of(function, ",".join(DOT_CPUS), DOT_CPUS):
        np.testing.assert_array_equal(run(arrays, sizes)[0], expected)
