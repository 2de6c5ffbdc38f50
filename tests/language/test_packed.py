"""Weights that stay packed in blocks."""

import shutil

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import glowpy
from glowpy import ops
from glowpy.ops.layers.blocks import RoundBlocks
from tests.compiling import CPUS, Runner, assert_close, function_of, random_arrays
from tests.cpu.test_levels import levels_of
from tests.cpu.test_low_precision import DOT_CPUS
from tests.cuda.running import emulated
from tests.language.blocks import BlockCase
from tests.onnx_loader.models import expected_of
from tests.onnx_runtime.nodes import Fed, codes, model_of
from tests.sample_models import normal, parse
from tests.targets.machines import MACHINES, on_each


def weight_bytes(executable):
    return executable.build.signature.constant_bytes


@pytest.mark.parametrize("seed", range(42))
def test_on_the_cpu(seed):
    case = BlockCase(seed)
    run = Runner(case.function, cpu=DOT_CPUS[seed // 7 % len(DOT_CPUS)], threads=3)
    assert any("bits=" in str(getattr(step, "kernel", "")) for step in run.program.steps)
    case.check(run, threads=3)


@pytest.mark.parametrize("seed", range(7))
def test_on_the_interpreter(seed):
    case = BlockCase(seed)
    case.check(Runner(case.function, "interpreter"))


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
@pytest.mark.parametrize(("seed", "most_rows"), [(0, 1), (4, 40), (5, 3)])
def test_on_cuda(seed, most_rows):
    case = BlockCase(seed, most_rows)
    case.rounds = False  # It has nothing to gain from that.
    run = emulated(case.function)
    assert any("bits=" in str(getattr(step, "kernel", "")) for step in run.program.steps)
    case.check(run, {1, most_rows})


@on_each(["aarch64", "dotprod", "neon", "cortex-m0", "cortex-m4", "cortex-m55", "rv64gcv", "wasm"])
def test_on_other_machines(machine):
    for seed in 0, 3, 5 + list(MACHINES).index(machine.name):
        case = BlockCase(seed)
        if case.width * case.depth < 12000 or machine.name != "cortex-m0":
            case.check(machine.runner(case.function), [1, 5])


@pytest.mark.skipif("x86-64-v3" not in CPUS, reason="this machine has no AVX2")
@pytest.mark.parametrize("seed", [0, 2, 3, 4])
def test_in_a_bundle_for_several_cpus(seed):
    case = BlockCase(seed)
    for run in levels_of(case.function):
        case.check(run)


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_infinities_and_nan_stay_in_their_rows(backend):
    operands = codes(np.int8, 20, 64) // 16, normal(20, 2)
    weights = ops.Dequantize(block=32, axis=1)(*map(ops.as_value, operands))
    function = function_of(lambda x: RoundBlocks(32)(x) @ weights.transpose(), (5, 64))
    (x,) = random_arrays(function)
    x[0, 3], x[1, 40], x[2], x[3] = np.nan, np.inf, 0, 1e-42
    (y,) = Runner(function, backend)([x])
    assert np.isnan(y[:2]).all() and not y[2:4].any() and np.isfinite(y[4]).all()


def test_a_wild_index_is_not_taken_for_padding():
    module = glowpy.Module()
    table = ops.Dequantize(block=32, axis=1)(
        *map(module.constant, (codes(np.int8, 5, 32), normal(5, 1)))
    )
    module.define({"y": ops.take(table, module.input("at", (1,), np.int64))})
    executable = glowpy.compile(module)
    for at in 5, -6, 2**60:
        with pytest.raises(glowpy.RunError, match="index"):
            executable.run({"at": [at]})


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_n_bits_rounds_only_where_it_may(bits, backend):
    x, stored = normal(3, 512), (codes(np.uint8, 256, 16, 4 * bits), normal(256, 16))
    errors = []
    for level, is_plain in (0, False), (4, True), (4, False):
        attributes = {"K": 512, "N": 256, "bits": bits, "block_size": 32}
        model, feeds = model_of("MatMulNBits", Fed(x), *stored, accuracy_level=level, **attributes)
        executable = glowpy.compile(
            model, shapes={"x0": x.shape}, backend=backend, plain_arithmetic=is_plain
        )
        assert weight_bytes(executable) < 1.02 * sum(part.nbytes for part in stored)
        if level == 0:
            (exact,) = expected_of(model, feeds)
        errors.append(abs(executable.run(feeds)["y"] - exact).max() / abs(exact).max())
    assert max(errors[:2]) < 1e-5 and 1e-4 < errors[2] < 2e-2


@pytest.mark.parametrize("axis", [0, 1])
def test_blocked_dequantize_linear_is_packed_if_its_blocks_lie_along_the_sum(axis):
    graph = f"""m (float[3, 256] x) => (float[] y) {{
        w = DequantizeLinear<axis = {axis}, block_size = 32>(q, s, z) y = MatMul(x, w) }}"""
    shape = (256, 8) if axis else (8, 256)
    q, z = ((codes(np.int8, *x) // 16).astype(ml_dtypes.int4) for x in ((256, 256), shape))
    model, feeds = parse(graph, 21, q=q, s=normal(*shape), z=z), {"x": normal(3, 256)}
    model.ir_version = 10
    executable = glowpy.compile(model)
    assert_close(list(executable.run(feeds).values()), expected_of(model, feeds))
    assert (weight_bytes(executable) < 1.1 * model.ByteSize()) == (axis == 0)


@pytest.mark.parametrize(
    ("name", "size", "growth"),
    [
        *[("q4_0", 18, 1.03), ("q5_0", 22, 1.03), ("q8_0", 34, 1.03), ("q8_1", 36, 1)],
        *[("q4_1", 20, 1.13), ("q5_1", 24, 1.11), ("iq4_nl", 18, 2), ("mxfp4", 17, 1.5)],
    ],
)
def test_gguf_blocks(name, size, growth):
    blocks = codes(np.uint8, 256 * 8, size)
    if name == "mxfp4":
        blocks[:, 0] = 120 + blocks[:, 0] % 8
    else:
        blocks[:, :4] = normal(len(blocks), 2).astype(np.float16).view(np.uint8)
        blocks[5, :2] = 0
    graph = f"""m (float[3, 256] x) => (float[] y) {{
        w = DequantizePacked<format = "gguf:{name}", shape = [256, 256], output_dtype = 1>(q)
        y = Gemm<transB = 1>(x, w) }}"""
    model, feeds = parse(graph, 29), {"x": normal(3, 256)}
    model.graph.initializer.append(numpy_helper.from_array(blocks.ravel(), "q"))
    executable = glowpy.compile(model)
    assert_close(list(executable.run(feeds).values()), ReferenceEvaluator(model).run(None, feeds))
    assert weight_bytes(executable) < growth * blocks.nbytes
