"""Quantize and Dequantize stay whole until kernels are chosen. Blocks and roundings."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import glowpy
from glowpy import ops
from glowpy.backend import BuildOptions
from glowpy.backends.interpreter import InterpreterBackend
from glowpy.compiler.pipeline import compile_function
from glowpy.graph import Constant, Op, Primitive
from glowpy.ops.layers.quantization import Conversion
from glowpy.passes import rule
from tests.compiling import assert_backend_agrees, function_of, plan

SCALE, ZERO = Constant(np.float32(0.25)), Constant(np.int8(3))
RNG = np.random.default_rng(0)
TABLE = RNG.integers(-8, 8, (200, 70)).astype(ml_dtypes.int4)
SCALES = RNG.random((200, 3), np.float32)


def requantizing(q):
    rounded = ops.Quantize(q.dtype)(ops.Dequantize()(q, SCALE, ZERO) * 1.3, SCALE, ZERO)
    return ops.Dequantize()(rounded, SCALE, ZERO) + 1


def table():
    return ops.Dequantize(block=32, axis=1)(Constant(TABLE), Constant(SCALES))


def seen_by_rules(function, fuses_conversions):
    seen = []

    class Watching(InterpreterBackend):
        def rules(self, function):
            return [rule(Op)(lambda op, *operands: seen.append(op))]

    Watching.fuses_conversions = fuses_conversions
    compile_function(function, Watching(BuildOptions()))
    return seen


def test_fusion_sees_them_whole_and_kernels_see_primitives():
    function = function_of(requantizing, (40,), dtype=np.int8)
    _, stages = plan(function, "cpu")
    fused = stages["fuse"].nodes[0].op.body.nodes
    names = [node.op.name for node in fused if isinstance(node.op, Conversion)]
    assert names == ["Dequantize", "Quantize", "Dequantize"]
    lowered = stages["select kernels"].nodes[0].op.group.body.nodes
    assert not any(isinstance(x.op, Conversion) or x.result.dtype == np.int8 for x in lowered)
    assert_backend_agrees(function, tolerance=0)


def test_a_backend_that_does_not_ask_for_them_gets_primitives():
    seen = seen_by_rules(function_of(requantizing, (40,), dtype=np.int8), False)
    assert seen and all(isinstance(op, Primitive) and not isinstance(op, Conversion) for op in seen)


def test_a_backend_sees_weights_in_blocks_before_they_are_folded():
    function = function_of(lambda x: x @ table(), (2, 200))
    assert ops.Dequantize(block=32, axis=1) in seen_by_rules(function, True)
    assert len(plan(function, "cpu")[0].steps) == 1
    assert_backend_agrees(function)


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_a_four_bit_table_is_stored_packed(backend, tmp_path):
    module = glowpy.Module()
    module.define({"y": ops.take(table(), module.input("ids", (2, 3), np.int64))})
    executable, ids = glowpy.compile(module, backend=backend), np.array([[0, 199, 5], [-1, 7, 7]])
    padded = 224 * 96  # To whole panels and whole blocks.
    assert executable.build.signature.constant_bytes < padded * 5 // 8 + 2048
    glowpy.export(module, tmp_path / "m.onnx")
    (expected,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"ids": ids})
    np.testing.assert_array_equal(executable.run({"ids": ids})["y"], expected)
    np.testing.assert_array_equal(expected, (TABLE.astype("f") * SCALES.repeat(32, 1)[:, :70])[ids])


def test_halves_may_round_away_from_zero():
    x = np.float32([-2.5, -1.5, -0.5, -0.49999997, 0.49999997, 0.5, 1.5, 2.5, 2.6, 900, -np.inf])
    module = glowpy.Module()
    layer = ops.Quantize(np.dtype(np.int8), rounding="away")
    module.define({"y": layer(module.input("x", x.shape), SCALE, ZERO)})
    found = glowpy.compile(module).run({"x": x / 4})["y"].astype(int) - 3
    assert found.tolist() == [-3, -2, -1, 0, 0, 1, 2, 3, 3, 124, -131]
