"""Whole models on emulated machines, against the interpreter."""

import os
from functools import cache

import numpy as np
import pytest

import glowpy
from glowpy import ops
from glowpy.graph import dims
from glowpy.ops.windows import Convolution
from glowpy.runtime import Compiled
from tests.compiling import Runner, assert_close, function_of, random_arrays
from tests.cpu import test_low_precision as low_precision
from tests.differential.graphs import BOUNDS, RandomGraph
from tests.differential.test_random_graphs import treat_as_large
from tests.sample_models import normal
from tests.targets import models
from tests.targets.machines import MACHINES, Engine, on_each, undefined_symbols

GRAPHS_EACH = int(os.environ.get("GLOWPY_RANDOM_GRAPHS", "2"))
# Those whose code differs from another's in more than its container or a detail of the CPU.
DISTINCT = ["aarch64", "dotprod", "armv7", "neon", "cortex-m0", "cortex-m4", "cortex-m55"]
DISTINCT += ["rv64gc", "rv64gcv", "rv32imac", "wasm"]


@cache
def case(model, is_int8, backend="interpreter"):
    function = model(is_int8)
    sizes = {symbol: symbol.high - 1 for symbol in function.symbols}
    arrays = random_arrays(function, sizes)
    return function, arrays, sizes, Runner(function, backend)(arrays, sizes)


@on_each()
def test_a_cnn(machine):
    function, arrays, sizes, expected = case(models.cnn, False)
    assert_close(machine.runner(function, threads=3)(arrays, sizes, threads=3), expected)


@on_each(["cortex-m55"])
@pytest.mark.parametrize("width", [5, 7, 9])
def test_a_depthwise_window_that_leaves_no_register_for_a_strip(machine, width):
    conv = ops.Conv(ops.Window.of([1, width], pads=[(0, 0), (width // 2, width // 2)]), groups=8)
    filters = ops.as_value(normal(8, 1, 1, width))
    function = function_of(lambda x: conv(x, filters), (1, 8, 2, 23))
    arrays = random_arrays(function)
    assert_close(machine.runner(function)(arrays, {}), function.evaluate(arrays))


@on_each(["aarch64"])
def test_a_depth_that_ends_before_its_last_part(machine):
    depth = dims.Symbol("depth", 0, 1500)
    function = function_of(lambda a, b: a @ b, (30, depth.dim), (depth.dim, 20))
    runner = machine.runner(function)
    for sizes in ({depth: 1}, {depth: 7}, {depth: 1499}):
        arrays = random_arrays(function, sizes)
        assert_close(runner(arrays, sizes), function.evaluate(arrays, sizes))


@on_each(DISTINCT)
def test_a_transformer_block(machine):
    function, arrays, sizes, expected = case(models.transformer, False)
    assert_close(machine.runner(function)(arrays, sizes), expected)


@on_each(["sse2", *DISTINCT])
def test_an_int8_cnn_gives_the_same_bits_everywhere(machine):
    function, arrays, sizes, (expected,) = case(models.cnn, True)
    (actual,) = machine.runner(function)(arrays, sizes)
    assert len(np.unique(expected)) > 8
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(actual, case(models.cnn, True, "cpu")[-1][0])


@on_each(["cortex-m0", "cortex-m3", "rv32imac"])
def test_our_own_int8_needs_no_floats(machine):
    module = glowpy.Module("model")
    conv = ops.Conv(ops.Window.of([3, 3], pads=[(1, 1)] * 2))
    x = module.input("x", (1, 4, 6, 6))
    y = conv(x, ops.as_value(normal(4, 4, 3, 3)), ops.as_value(normal(4)))
    module.define({"y": ops.clip(y, 0, 6) + x})
    profile = glowpy.calibrate(module, [{"x": normal(1, 4, 6, 6)}])
    options = {"integer_inputs": True, "integer_outputs": True, "profile": profile}
    compiled = glowpy.compile(module, target=machine.triple, cpu=machine.cpu, **options)
    needed = undefined_symbols(compiled.bundle.code)
    assert not [name for name in needed if "_f" in name or "_d" in name or "sf" in name]

    bundle = compiled.bundle
    emulated = Compiled(bundle.build, Engine(machine, bundle.code), bundle.weights, threads=1)
    inputs = {"x": np.random.default_rng(0).integers(-128, 128, (1, 4, 6, 6), np.int8)}
    actual, expected = (x.run(inputs)["y"] for x in (emulated, glowpy.compile(module, **options)))
    assert len(np.unique(expected)) > 50
    assert abs(actual.astype(int) - expected).max() <= 1


@on_each(["cortex-m0", "cortex-m4", "rv32imac"])
def test_bytes_in_a_single_channel(machine):
    filters = ops.as_value(np.random.default_rng(0).integers(-99, 99, (4, 4, 1, 20), np.int8))
    layer = Convolution(ops.Window.of((4, 4), (2, 1)))
    function = function_of(lambda x: layer(x, filters), (1, 10, 11, 1), dtype=np.int8)
    arrays = random_arrays(function)
    assert_close(machine.runner(function)(arrays, {}), function.evaluate(arrays))


@on_each(DISTINCT)
def test_an_int8_transformer_block(machine):
    function, arrays, sizes, (expected,) = case(models.transformer, True)
    (actual,) = machine.runner(function)(arrays, sizes)
    # The norm and the softmax are float. Their last bit can move a code, and with it its row.
    errors = abs(actual - expected).max(axis=1)
    assert errors.max() < 2 * models.STEP
    assert np.quantile(errors, 0.8) < 1e-5


@on_each(["aarch64", "dotprod", "neon", "cortex-m0", "cortex-m4", "wasm"])
@pytest.mark.parametrize("number", range(GRAPHS_EACH // 2))
def test_each_way_to_multiply_bytes(machine, number, monkeypatch):
    monkeypatch.setattr(
        low_precision, "Runner", lambda function, cpu, threads: machine.runner(function, threads=2)
    )
    low_precision.test_products_of_bytes(low_precision.ByteCase(number))
    low_precision.test_convolutions_of_bytes(low_precision.ByteCase(number))
    low_precision.test_depthwise_convolutions_of_bytes(low_precision.ByteCase(number))


@on_each(DISTINCT)
@pytest.mark.parametrize("number", range(GRAPHS_EACH))
def test_random_graphs(machine, number, monkeypatch):
    if number % 4 in (1, 2):
        treat_as_large(monkeypatch)
    is_bounded = number % 2 == 1
    graph = RandomGraph([number, list(MACHINES).index(machine.name)], is_bounded)
    function = glowpy.load(graph.model(), dims=BOUNDS if is_bounded else None).main
    arrays = list(graph.random_inputs().values())
    axes = zip(function.inputs[0].shape, arrays[0].shape, strict=True)
    sizes = {dims.as_symbol(dim): size for dim, size in axes if not isinstance(dim, int)}
    actual = machine.runner(function, threads=3)(arrays, sizes, threads=3)
    assert_close(actual, Runner(function, "interpreter")(arrays, sizes), 1e-4)
