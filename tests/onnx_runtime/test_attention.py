"""ONNX Runtime's attentions and its rotary embedding."""

import numpy as np
import pytest

import glowpy
from tests.compiling import assert_close
from tests.onnx_loader.models import convert, expected_of, floats
from tests.onnx_runtime.nodes import Fed, assert_agrees, codes, int32, model_of

BATCH, ROWS, HEADS, WIDTH = 2, 5, 4, 16
HIDDEN = HEADS * WIDTH
PRESENT = "y", "keys", "values"


def tokens(width=HIDDEN, rows=ROWS, batch=BATCH, seed=0):
    return Fed(floats(batch, rows, width, seed=seed))


def mask_of(*shape):
    return Fed((floats(*shape) > -0.5).astype(np.int32))


def tables(half=WIDTH // 2):
    angles = floats(32, half) * 3
    return np.cos(angles), np.sin(angles)


WEIGHTS, BIAS = floats(24, 3 * HIDDEN) / 4, floats(3 * HIDDEN)
MASKS = {
    "none": None,
    "ends": Fed(int32(5, 2)),
    "nothing seen": Fed(int32(0, 2)),
    "ends and starts": Fed(int32(5, 4, 1, 2)),
    "keys": mask_of(BATCH, ROWS),
    "queries and keys": mask_of(BATCH, ROWS, ROWS),
}


@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_attention_masks(mask, is_causal):
    # Beside -10000, a score keeps three decimals, which show where a row has no other key.
    operands = tokens(24), WEIGHTS, BIAS, MASKS[mask]
    assert_agrees("Attention", *operands, num_heads=HEADS, unidirectional=is_causal, tolerance=1e-3)


@pytest.mark.parametrize("rows", [1, 3])
def test_attention_with_a_past(rows):
    operands = tokens(24, rows), WEIGHTS, BIAS, Fed(int32(rows + 4, 3))
    past = Fed(floats(2, BATCH, HEADS, 4, WIDTH))
    assert_agrees(
        "Attention", *operands, past, outputs=("y", "present"), num_heads=HEADS, unidirectional=1
    )


def test_attention_with_a_bias_a_scale_and_narrower_values():
    sizes, extra = [HIDDEN, HIDDEN, 32], Fed(floats(1, HEADS, ROWS, ROWS))
    operands = tokens(24), WEIGHTS[:, :160], BIAS[:160], MASKS["keys"], None, extra
    assert_agrees(
        "Attention",
        *operands,
        num_heads=HEADS,
        qkv_hidden_sizes=sizes,
        scale=0.1,
        mask_filter_value=-3.0,
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("columns", [(), (3 * HIDDEN,)])
def test_quantised_attention(dtype, columns):
    x, weights = Fed(codes(np.uint8, BATCH, ROWS, 24)), codes(dtype, 24, 3 * HIDDEN) // 2
    scales = np.float32(0.01), np.abs(floats(*columns)) / 200 + np.float32(0.001)
    zeros = np.uint8(120), np.full(columns, 64 * (dtype == np.uint8), dtype)
    assert_agrees("QAttention", x, weights, BIAS, *scales, MASKS["ends"], *zeros, num_heads=HEADS)


@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize("mask", ["none", "ends", "keys", "queries and keys"])
def test_multi_head_masks(mask, is_causal):
    operands = tokens(), tokens(seed=1), tokens(seed=2), BIAS, MASKS[mask]
    assert_agrees(
        "MultiHeadAttention", *operands, num_heads=HEADS, unidirectional=is_causal, tolerance=1e-3
    )


@pytest.mark.parametrize("bias", [None, BIAS])
def test_multi_head_across_keys_that_have_their_heads(bias):
    keys, values = (Fed(floats(BATCH, HEADS, 7, WIDTH, seed=seed)) for seed in (1, 2))
    assert_agrees("MultiHeadAttention", tokens(), keys, values, bias, num_heads=HEADS)


@pytest.mark.parametrize("rows", [1, 3])
def test_multi_head_with_a_past(rows):
    new = [tokens(rows=rows, seed=seed) for seed in range(3)]
    past = [Fed(floats(BATCH, HEADS, 4, WIDTH, seed=seed)) for seed in range(2)]
    extra = Fed(floats(BATCH, 1, rows, rows + 4))
    assert_agrees(
        "MultiHeadAttention",
        *new,
        BIAS,
        None,
        extra,
        *past,
        outputs=PRESENT,
        num_heads=HEADS,
        unidirectional=1,
    )


def test_multi_head_gives_its_scores():
    operands = tokens(), tokens(seed=1), tokens(seed=2), None, MASKS["keys"]
    model, feeds = model_of(
        "MultiHeadAttention", *operands, outputs=(*PRESENT, "qk"), num_heads=HEADS
    )
    model.graph.output[3].type.tensor_type.elem_type = 1  # ONNX Runtime cannot infer it.
    assert_close(convert(model, feeds).evaluate(feeds.values()), expected_of(model, feeds))


def test_packed_operands_are_the_separate_ones():
    """ONNX Runtime has these forms only on a GPU."""
    parts = [floats(BATCH, ROWS, HEADS, WIDTH, seed=seed) for seed in range(3)]
    q, k, v = (Fed(x.reshape(BATCH, ROWS, HIDDEN)) for x in parts)
    expected = expected_of(*model_of("MultiHeadAttention", q, k, v, num_heads=HEADS))
    for operands in [Fed(np.stack(parts, 3))], [q, Fed(np.stack(parts[1:], 3))]:
        model, feeds = model_of("MultiHeadAttention", *operands, num_heads=HEADS)
        assert_close(convert(model, feeds).evaluate(feeds.values()), expected)


def grouped(rows, lengths, capacity, *others, is_packed=False, **options):
    batch, shared = len(lengths), 2
    widths = [HIDDEN + 2 * shared * WIDTH] if is_packed else [HIDDEN, *[shared * WIDTH] * 2]
    new = [tokens(width, rows, batch, seed) for seed, width in enumerate(widths)]
    past = [Fed(floats(batch, shared, capacity, WIDTH, seed=seed)) for seed in range(2)]
    counts = Fed(int32(*lengths) - 1), Fed(np.int32(max(lengths)))
    operands = *new, *[None] * (3 - len(new)), *past, *counts, *others
    return (
        "GroupQueryAttention",
        operands,
        {"outputs": PRESENT, "num_heads": HEADS, "kv_num_heads": shared, **options},
    )


STEPS = {
    "prompt": (5, [5, 5], 0),
    "padded prompt": (5, [5, 3], 0),
    "prompt into a large cache": (5, [5], 12),
    "token": (1, [7, 7], 6),
    "tokens of two lengths": (1, [7, 4], 6),
    "token into a large cache": (1, [7, 4], 12),
    "second prompt": (3, [9], 6),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("others", "options"),
    [
        ((), {}),
        ((), {"is_packed": True, "scale": 0.1, "softcap": 2.0}),
        ((), {"local_window_size": 2}),
        ((), {"smooth_softmax": 1}),
        ((), {"causal": 0}),
        (tables(), {"do_rotary": 1}),
        (tables(), {"do_rotary": 1, "rotary_interleaved": 1, "is_packed": True}),
        ((None, None, None, None, floats(HEADS)), {}),
    ],
    ids=lambda x: ",".join(x) if isinstance(x, dict) else len(x),
)
def test_group_query_attention(step, others, options):
    operator, operands, options = grouped(*STEPS[step], *others, **options)
    assert_agrees(operator, *operands, **options)


@pytest.mark.parametrize("step", ["prompt", "token", "second prompt"])
def test_group_query_attention_with_positions_and_a_bias(step):
    rows, lengths, _ = STEPS[step]
    positions = Fed(np.arange(len(lengths) * rows).reshape(-1, rows) * 2 + 3)
    bias = Fed(floats(1, HEADS, rows, max(lengths)))
    operator, operands, options = grouped(*STEPS[step], *tables(), positions, bias, do_rotary=1)
    assert_agrees(operator, *operands, **options)


def test_a_length_beyond_the_cache_is_an_error():
    operator, operands, options = grouped(1, [7], 6)
    model, feeds = model_of(operator, *operands, **options)
    executable = glowpy.compile(model)
    for length in -1, 9:
        with pytest.raises(glowpy.RunError):
            executable.run(feeds | {"x5": int32(length)})


def test_what_is_not_implemented_is_named():
    operator, operands, options = grouped(1, [7], 6, k_quant_type="PER_TENSOR")
    with pytest.raises(glowpy.UnsupportedError, match="k_quant_type"):
        convert(*model_of(operator, *operands, **options))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.array([3]), np.arange(10).reshape(2, 5)[:, ::-1] * 3])
@pytest.mark.parametrize(
    ("shape", "half", "options"),
    [
        ((BATCH, ROWS, HIDDEN), 8, {}),
        ((BATCH, HEADS, ROWS, WIDTH), 8, {}),
        ((BATCH, ROWS, HIDDEN), 4, {"num_heads": HEADS, "rotary_embedding_dim": 8}),
        ((BATCH, HEADS, ROWS, WIDTH), 4, {"num_heads": HEADS, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(shape, half, options, positions, interleaved):
    operands = Fed(floats(*shape)), Fed(positions.copy()), *tables(half)
    assert_agrees("RotaryEmbedding", *operands, interleaved=interleaved, **options)
