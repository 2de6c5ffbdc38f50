"""The 8-bit and bfloat16 kernels against their operators' meaning, with each instruction set."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.backends.cpu.kernels import products
from glowpy.backends.cpu.kernels.packing import Packing
from glowpy.backends.cpu.targets.host import host_features
from glowpy.backends.cpu.targets.names import resolve_target
from glowpy.graph.types import BFLOAT16
from glowpy.ops.linalg import MatMul
from glowpy.ops.windows import Convolution, Window
from tests.compiling import CPUS, Runner, assert_close, function_of
from tests.cpu.cases import Case

_WITH_DOTS = ["alderlake", "znver4"] if resolve_target().is_x86 else []
DOT_CPUS = [
    *CPUS,
    *(cpu for cpu in _WITH_DOTS if host_features().issuperset(resolve_target(cpu=cpu).features)),
]


def any_codes(rng, shape, dtype):
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


class ByteCase(Case):
    def __init__(self, seed):
        super().__init__(seed)
        self.cpu = DOT_CPUS[seed % len(DOT_CPUS)]
        self.dtype = np.dtype(np.int8 if seed % 3 == 0 else np.uint8)
        self.fill = int(any_codes(self.rng, (), self.dtype))

    def weight(self, *shape):
        return ops.as_value(any_codes(self.rng, shape, np.int8))

    def check(self, build, *shapes):
        function = function_of(build, *shapes, dtype=self.dtype)
        types = [x.type.bind(self.sizes) for x in function.inputs]
        arrays = [any_codes(self.rng, type.shape, self.dtype) for type in types]
        actual = Runner(function, cpu=self.cpu, threads=2)(arrays, self.sizes, 2)
        assert_close(actual, function.evaluate(arrays, self.sizes))


@pytest.fixture(params=range(15))
def case(request):
    return ByteCase(request.param)


def test_products_of_bytes(case):
    rows, depth, columns = case.size(1, 40), case.size(1, 70), case.size(1, 100)
    long = case.number(1025, 1100)
    weights = case.weight(long, case.number(1, 70))

    def build(a, b, c):
        return MatMul()(a, ops.bitcast(b, np.int8)), MatMul()(c, weights)

    case.check(build, (2, rows, depth), (2, depth, columns), (rows, long))


def test_convolutions_of_bytes(case):
    rank, groups = case.number(1, 2), case.number(1, 3)
    depth = case.number(1, 5) if case.number(0, 1) else case.number(6, 40)
    layer = Convolution(case.window(rank), groups, case.fill)
    filters = case.weight(*layer.window.size, depth, groups * case.number(1, 40))
    shape = (2, *(case.size(9, 12) for _ in range(rank)), groups * depth)
    case.check(lambda x: layer(x, filters), shape)


def test_depthwise_convolutions_of_bytes(case):
    rank, groups, depth = case.number(1, 2), case.number(1, 37), 2 ** max(0, case.number(-3, 2))
    layer = Convolution(case.window(rank), groups, case.fill * case.number(0, 1))
    filters = case.weight(*layer.window.size, depth, groups * depth)
    shape = (1, *(case.size(9, 30) for _ in range(rank)), groups * depth)
    case.check(lambda x: layer(x, filters), shape)


@pytest.mark.parametrize("cpu", DOT_CPUS)
def test_the_largest_products_do_not_saturate(cpu):
    weights = np.tile(np.array([-128, 127], np.int8), (64, 8))
    function = function_of(lambda x: MatMul()(x, ops.as_value(weights)), (3, 64), dtype=np.uint8)
    (sums,) = Runner(function, cpu=cpu)([np.full((3, 64), 255, np.uint8)])
    assert sums.tolist() == [[64 * 255 * -128, 64 * 255 * 127] * 8] * 3


def sums_and_functions_of_them(x):
    rng = np.random.default_rng(0)
    sums = MatMul()(x, ops.as_value(any_codes(rng, (x.shape[-1], 48), np.int8)))
    y = sums.astype(np.float32) * (rng.random(48, np.float32) * 1e-4) + 0.3
    return ops.erf(y) + ops.tanh(y) * ops.exp(y)


def test_float_epilogues_of_bytes_give_the_same_bits_on_every_cpu():
    function = function_of(sums_and_functions_of_them, (50, 20), dtype=np.uint8)
    codes = [any_codes(np.random.default_rng(1), (50, 20), np.uint8)]
    results = [Runner(function, cpu=cpu)(codes) for cpu in DOT_CPUS]
    assert_close(results[0], function.evaluate(codes))
    assert len({result.tobytes() for (result,) in results}) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_tile_reads_panels_that_were_packed_for_a_wider_one(seed, monkeypatch):
    monkeypatch.setattr(products, "Packing", lambda columns, depth: Packing(3 * columns, depth))
    case = ByteCase(seed)
    layer, filters = Convolution(Window.of((2,)), groups=2), case.weight(2, 9, 2 * 410)
    case.check(lambda x: layer(x, filters), (1, 30, 18))


@pytest.mark.parametrize("seed", range(6))
def test_bfloat16_on_this_cpu(seed):
    case = Case(seed)
    case.cpu, case.dtype = "native", BFLOAT16
    rows, depth, columns = case.size(1, 40), case.size(1, 600), case.size(1, 70)
    window, channels = case.window(2), case.number(1, 12)
    filters = case.weight(*window.size, channels, 20)

    def build(a, b, image):
        return a @ b, Convolution(window)(image, filters)

    case.check(build, (rows, depth), (depth, columns), (1, 10, 11, channels))


def test_an_odd_row_of_bfloat16_does_not_reach_into_the_next():
    ones = ops.as_value(np.ones((3, 4), BFLOAT16))
    x = np.array([[1, 2, 3], [np.nan, 0, 0], [0, 0, np.inf]], BFLOAT16)
    (product,) = Runner(function_of(lambda x: x @ ones, x.shape, dtype=BFLOAT16))([x])
    np.testing.assert_array_equal(product.astype(np.float32).T, [[6, np.nan, np.inf]] * 4)
