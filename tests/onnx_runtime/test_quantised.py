"""Weights in blocks, and activations that are quantised as the model runs."""

import ml_dtypes
import numpy as np
import pytest

import glowpy
from tests.onnx_loader.models import convert, floats
from tests.onnx_runtime.nodes import Fed, assert_agrees, codes, int32, model_of
from tests.passes.test_integers import product_types

COLUMNS = 6


def low_bits(depth, bits, zeros=None, dtype=np.float32):
    blocks = -(-depth // 16)
    points = {
        None: None,
        "packed": codes(np.uint8, COLUMNS, -(-blocks * bits // 8)),
        "float": (floats(COLUMNS, blocks) + 3).astype(dtype),
    }[zeros]
    x, scales = floats(2, 3, depth).astype(dtype), floats(COLUMNS, blocks).astype(dtype) / 9
    options = {"K": depth, "N": COLUMNS, "bits": bits, "block_size": 16}
    return [Fed(x), codes(np.uint8, COLUMNS, blocks, 2 * bits), scales, points], options


@pytest.mark.parametrize("depth", [16, 48, 41])
@pytest.mark.parametrize(
    ("bits", "zeros"),
    [*((bits, zeros) for bits in (2, 4, 8) for zeros in (None, "packed")), (4, "float")],
)
def test_matmul_nbits(depth, bits, zeros):
    operands, options = low_bits(depth, bits, zeros)
    assert_agrees("MatMulNBits", *operands, None, floats(COLUMNS), **options)


def test_matmul_nbits_of_halves():
    operands, options = low_bits(48, 4, "packed", np.float16)
    assert_agrees("MatMulNBits", *operands, tolerance=3e-3, **options)


def test_group_indices_are_refused_by_name():
    operands, options = low_bits(16, 4)
    with pytest.raises(glowpy.UnsupportedError, match="g_idx"):
        convert(*model_of("MatMulNBits", *operands, np.zeros(16, np.int32), **options))


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize("depth", [32, 21])
def test_bitsandbytes(quant_type, depth):
    count = 5 * depth
    operands = Fed(floats(3, depth)), codes(np.uint8, (count + 1) // 2), floats(-(-count // 16))
    assert_agrees("MatMulBnb4", *operands, K=depth, N=5, block_size=16, quant_type=quant_type)


INDICES = Fed(np.array([[0, 6, -1], [2, 7, -9]]))


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_of_packed_bytes(bits, has_zeros):
    zeros = codes(np.uint8, 7, -(-3 * bits // 8)) if has_zeros else None
    operands = codes(np.uint8, 7, 6 * bits), INDICES, floats(7, 3), zeros
    assert_agrees("GatherBlockQuantized", *operands, bits=bits, block_size=16)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gathered", "blocked"), [(0, 1), (1, 1), (1, 0)])
def test_gather_of_four_bits(gathered, blocked, dtype, has_zeros):
    shape = [20, 20]
    shape[blocked] = 2
    data, zeros = ((codes(np.uint8, *s) & 15).view(dtype) for s in ((20, 20), shape))
    operands = data, INDICES, floats(*shape), zeros if has_zeros else None
    options = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16}
    assert_agrees("GatherBlockQuantized", *operands, **options)


def weights(dtype, *shape):
    """Of seven bits, which no CPU's instructions saturate on."""
    return codes(dtype, *shape) // 2


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("columns", [(), (COLUMNS,)])
def test_dynamic_products(dtype, columns):
    b, scale = weights(dtype, 9, COLUMNS), np.abs(floats(*columns)) + np.float32(0.1)
    zero, bias = np.full(columns, 60 * (dtype == np.uint8), dtype), floats(COLUMNS)
    dynamic = Fed(floats(2, 3, 9)), b, scale, zero, bias
    assert_agrees("DynamicQuantizeMatMul", *dynamic)
    assert product_types(convert(*model_of("DynamicQuantizeMatMul", *dynamic))) == {"int8"}
    a = Fed(codes(np.uint8, 2, 3, 9))
    assert_agrees("MatMulIntegerToFloat", a, b, np.float32(0.1), scale, np.uint8(99), zero, bias)


@pytest.mark.parametrize("columns", [(), (16,)])
@pytest.mark.parametrize(
    ("direction", "ways"), [("forward", 1), ("reverse", 1), ("bidirectional", 2)]
)
def test_dynamic_lstm(direction, ways, columns):
    scale = np.abs(floats(ways, *columns)) / 200 + np.float32(0.003)
    coding = scale, np.zeros(scale.shape, np.int8)
    state = [Fed(floats(ways, 2, 4, seed=seed)) for seed in range(2)]
    matrices = weights(np.int8, ways, 7, 16), weights(np.int8, ways, 4, 16), floats(ways, 32)
    operands = Fed(floats(5, 2, 7)), *matrices, Fed(int32(5, 5)), *state, None, *coding, *coding
    assert_agrees(
        "DynamicQuantizeLSTM",
        *operands,
        outputs=("y", "h", "c"),
        direction=direction,
        hidden_size=4,
    )
