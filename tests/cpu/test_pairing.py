"""Winograd's inner product: where it is chosen, and how far it may be from the exact product."""

import re

import numpy as np
import pytest

from glowpy import ops
from glowpy.backends.cpu.kernels import pairing
from glowpy.backends.cpu.kernels.pairing import PairedGemm
from glowpy.backends.cpu.kernels.winograd import Winograd
from glowpy.graph import Symbol
from glowpy.ir import Region
from glowpy.ops.linalg import MatMul
from glowpy.ops.windows import Convolution, Window
from tests.compiling import CPUS, Runner, function_of, plan
from tests.cpu.test_fast_paths import checked, kernels_of, weight

# Any CPU that has the instructions can run this code, though only Zen gains by it.
ZENS = [
    zen for cpu, zen in [("x86-64-v3", "znver3"), ("x86-64-v4", "znver3+avx512f")] if cpu in CPUS
]
ROWS, DEPTH, WIDTH = 128, 400, 768
X, W = (
    np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    for shape in [(ROWS, DEPTH), (DEPTH + 1, WIDTH)]
)
W = W[1:] / 20


@pytest.fixture
def whatever_it_costs(monkeypatch):
    monkeypatch.setattr(pairing, "_WORTHWHILE", 9)


def on_zen(test):
    return pytest.mark.usefixtures("whatever_it_costs")(pytest.mark.parametrize("cpu", ZENS)(test))


def product(w):
    return function_of(lambda x: x @ ops.as_value(w.astype(np.float32)), (ROWS, DEPTH))


def is_paired(program):
    return any("paired" in str(kernel) for kernel in kernels_of(program))


def multiplied(x, w, cpu):
    run = Runner(product(w), cpu=cpu)
    assert is_paired(run.program)
    return run([x.astype(np.float32)])[0]


def assert_within_bound(x, w, cpu, bound=5e-6):
    """The error is measured by the size that an element of that row and column typically has."""
    x, w = (a.astype(np.float32).astype(np.float64) for a in (x, w))
    columns = np.sqrt((w**2).mean(0))
    features = np.sqrt(((w / columns) ** 2).mean(1))
    typical = np.linalg.norm(x * features, axis=1)[:, None] * columns
    assert (abs(multiplied(x, w, cpu) - x @ w) / typical).max() < bound


@on_zen
@pytest.mark.parametrize("seed", range(8))
def test_odd_sizes_with_an_epilogue_on_any_number_of_threads(cpu, seed):
    rng = np.random.default_rng(seed)
    depth, width = int(rng.integers(200, 1400)), int(rng.integers(500, 700))
    rows = Symbol("rows", 1, int(rng.integers(90, 200)))

    def build(x, skip):
        w = weight(depth, width)
        y = MatMul()(x, w) if seed % 2 else Convolution(Window.of((1,)))(x[None], w[None])[0]
        return ops.tanh(y + weight(width)) + skip if seed % 3 else y

    count = rows.dim if seed < 4 else rows.high
    function = function_of(build, (count, depth), (count, width))
    program = checked(function, cpu, [{rows: n} for n in (1, 7, rows.high)])
    assert isinstance(kernels_of(program)[0], PairedGemm)


@on_zen
@pytest.mark.parametrize("seed", range(8))
def test_windows_with_strides_dilations_and_padding(cpu, seed):
    rng = np.random.default_rng(seed)
    rank, channels = 1 + seed % 3, int(rng.choice([19, 32, 70]))
    size, dilations = (tuple(map(int, rng.integers(1, top, rank))) for top in (4, 3))
    pads = tuple((int(a), int(b)) for a, b in rng.integers(0, 3, (rank, 2)))
    op = Convolution(Window.of(size, strides=(2,) * rank, dilations=dilations, pads=pads))
    length = Symbol("length", 6, 40)
    shape = (2, *[9] * (rank - 1), length.dim if seed < 4 else 40, channels)
    function = function_of(lambda x: op(x, weight(*size, channels, 75)), shape)
    assert is_paired(checked(function, cpu, [{length: n} for n in (6, 40)]))


@on_zen
def test_it_follows_a_norm_in_a_chain(cpu):
    def build(x):
        centred = x - x.mean(1, keepdims=True)
        return centred / ops.sqrt((centred * centred).mean(1, keepdims=True)) @ weight(192, 320)

    (chain,) = kernels_of(checked(function_of(build, (1000, 192)), cpu))
    assert isinstance(chain.stages[-1].kernel, PairedGemm)


@on_zen
@pytest.mark.parametrize("size", [1e-30, 1e-20, 1, 1e20, 1e35])
def test_rows_of_any_magnitude(cpu, size):
    assert_within_bound(X * np.geomspace(size, 1, ROWS)[:, None], W, cpu)


@on_zen
@pytest.mark.parametrize("features", [[5], [0, 1], [6, 7, 8, 399]])
def test_outliers(cpu, features):
    x = X.copy()
    x[:, features] *= 1e4
    assert_within_bound(x, W, cpu, 4e-5)


@on_zen
def test_features_and_outputs_of_very_different_scales(cpu):
    rng = np.random.default_rng(1)
    features, outputs = 10 ** rng.uniform(-6, 6, DEPTH), 10 ** rng.uniform(-8, 0, WIDTH)
    assert_within_bound(X * features, W / features[:, None] * outputs / 1e2, cpu)


@on_zen
def test_activations_and_weights_of_one_sign(cpu):
    x, w = abs(X) + 3, abs(W) + 1
    np.testing.assert_allclose(multiplied(x, w, cpu), x.astype(np.float64) @ w, rtol=1e-6)


@on_zen
def test_zero_rows_and_columns_give_positive_zeros(cpu):
    x, w = X.copy(), W.copy()
    x[[3, -1]], w[:, [0, 77]], w[9] = 0, 0, 0
    x[:, 9] *= 1e30
    y = multiplied(x, w, cpu)
    assert not y[[3, -1]].view(np.int32).any()
    assert not y[:, [0, 77]].view(np.int32).any()
    np.testing.assert_allclose(y, x.astype(np.float64) @ w, atol=2e-5)


@on_zen
def test_an_infinity_or_nan_makes_its_row_nan_and_no_other(cpu):
    x, rows = X.copy(), np.arange(0, 90, 10)
    x[rows, [0, 1, 2, 3, 4, 5, 397, 398, 399]] = np.repeat([np.inf, -np.inf, np.nan], 3)
    y = multiplied(x, W, cpu)
    assert np.isnan(y[rows]).all()
    np.testing.assert_array_equal(np.delete(y, rows, 0), np.delete(multiplied(X, W, cpu), rows, 0))


def _changed(place, value):
    w = W.copy()
    w[place] = value
    return w


_BLOCKS = np.arange(DEPTH)[:, None] // 100 == np.arange(WIDTH) // 192
STRUCTURED = {
    "selection": np.eye(DEPTH, WIDTH),
    "integers": (W * 1e4).round(),
    "signs": np.sign(W) / 20,
    "pruned": W * (abs(W) > 0.03),
    "blocks": W * _BLOCKS,
    "faint blocks": W * np.where(_BLOCKS, 1, 1e-6),
    "triangle": np.triu(W),
    "one selecting column": _changed(np.s_[1:, 7], 0),
    "one selected row": _changed(np.s_[7, 1:], 0),
    "an infinity": _changed((3, 4), np.inf),
    "a NaN": _changed((3, 4), np.nan),
    "huge": W * 1e30,
    "subnormal": W * 1e-39,
}


@pytest.mark.parametrize("name", STRUCTURED)
def test_structured_weights_are_multiplied_plainly(name):
    assert not is_paired(plan(product(STRUCTURED[name]), "cpu", **_X86, cpu="znver5")[0])


_X86 = {"target": "x86_64-linux-gnu"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cpu": "znver3"}, False),
        ({"cpu": "znver4"}, True),
        ({"cpu": "znver5"}, True),
        ({"cpu": "x86-64-v3"}, False),
        ({"cpu": "x86-64-v4"}, False),
        ({"cpu": "sapphirerapids"}, False),
        ({"cpu": "x86-64-v3,znver5"}, False),
        ({"cpu": "znver5", "optimize": "size"}, False),
        ({"cpu": "znver5", "plain_arithmetic": True}, False),
    ],
)
def test_only_a_zen_with_wide_vectors_gets_it(options, expected):
    assert is_paired(plan(product(W), "cpu", **_X86, **options)[0]) == expected


@pytest.mark.parametrize("is_plain", [False, True])
def test_the_switch_covers_convolutions(is_plain):
    op = Convolution(Window.of((3, 3)))
    function = function_of(lambda x: op(x, weight(3, 3, 64, 64)), (1, 50, 50, 64))
    (kernel,) = kernels_of(plan(function, "cpu", plain_arithmetic=is_plain)[0])
    assert isinstance(kernel, Winograd) != is_plain


@pytest.mark.usefixtures("whatever_it_costs")
@pytest.mark.parametrize("cpu", ["znver3", "znver5"])
@pytest.mark.parametrize(
    ("rows", "depth", "width"),
    [(200, 2048, 768), (Symbol("rows", 1, 99).dim, 1000, 700), (3136, 64, 256), (49, 640, 1000)],
)
def test_the_sums_stay_in_registers(cpu, rows, depth, width):
    function = function_of(lambda x: ops.tanh(x @ weight(depth, width)), (rows, depth))
    run = Runner(function, **_X86, cpu=cpu)
    assembly = run.backend.listing(run.program, run.weights, "asm")
    blocks = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)+?)\tj\w+\t\1$", assembly, re.MULTILINE)
    tiles = [body for _, body in blocks if body.count("vaddps") == body.count("vfmadd") >= 16]
    assert tiles
    assert not any("(%rsp)" in body or "vmovaps" in body for body in tiles)


@pytest.mark.usefixtures("whatever_it_costs")
@pytest.mark.parametrize("cpu", [*ZENS[:1], CPUS[-1]])
@pytest.mark.parametrize("is_convolution", [False, True])
def test_layers_that_share_weights_store_them_once(cpu, is_convolution):
    op = Convolution(Window.of((3, 3), pads=[(1, 1)] * 2)) if is_convolution else MatMul()
    w = weight(3, 3, 60, 60) if is_convolution else weight(770, 770)
    shape = (1, 30, 30, 60) if is_convolution else (128, 770)
    once = plan(function_of(lambda x: op(x, w), shape), "cpu", cpu=cpu, threads=3)[0]
    twice = checked(function_of(lambda x: op(ops.tanh(op(x, w)), w), shape), cpu)
    assert twice.region_sizes[Region.CONSTANT] == once.region_sizes[Region.CONSTANT]
