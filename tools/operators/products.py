"""Matrix products, and what is made of them: attention, recurrences and transforms."""

import numpy as np
from onnx.parser import parse_graph

from tools.operators.case import Case, cases, rounded
from tools.operators.graphs import Bounded, fed, microsoft, ml, op, stored

_tokens, _weights = fed(128, 768), stored(768, 768)
_bytes, _codes = _tokens.below(256, np.uint8), _weights.within(-60, 60, np.int8)
_CODES = 0.05, np.uint8(128)
_ZERO = np.int8(0)
_angles = stored(512, 32), stored(512, 32)
_sequence = fed(100, 1, 128)


def _heads(queries: int | Bounded, keys: int | Bounded, heads: int = 6) -> list:
    return [fed(1, heads, length, 64) for length in (queries, keys, keys)]


def _recurrent(gates: int, directions: int = 1) -> list:
    return [stored(directions, gates * 128, 128) for _ in range(2)]


def _low_bits(rows: int) -> Case:
    blocks = stored(768, 24, 16).below(256, np.uint8)
    sizes = {"K": 768, "N": 768, "bits": 4, "block_size": 32}
    return Case(microsoft.MatMulNBits(fed(rows, 768), blocks, stored(768 * 24), **sizes))


_STEP = "(float[1,256] h, float[1,256] x) => (float[1,256] y) {s = Add(h, x) y = Tanh(s)}"
_TURN = """(int64 i, bool go, float[64,256] h) => (bool on, float[64,256] y)
    {on = Identity(go) y = Tanh(h)}"""

CASES = cases(
    op.MatMul(_tokens, _weights),
    op.MatMul(fed(1, 768), stored(768, 3072)),
    op.MatMul(fed(4, 768), stored(768, 3072)),
    op.MatMul(fed(Bounded(20, 512), 768), _weights),
    op.MatMul(fed(512, 512), fed(512, 512)),
    op.MatMul(fed(1, 1024), fed(1024, 1024)),
    op.MatMul(fed(1024, 1024), fed(1024)),
    op.MatMul(stored(1024, 1024), fed(1024, 1)),
    op.MatMul(stored(80, 201), fed(201, 3000)),
    op.MatMul(fed(5000, 256), stored(256, 2)),
    op.MatMul(fed(50000, 3), stored(3, 3)),
    op.MatMul(fed(5000, 4, 4), fed(5000, 4, 4)),
    op.MatMul(fed(192, 49, 32), fed(192, 32, 49)),
    op.MatMul(fed(200000), fed(200000)),
    op.MatMul(fed(6, 1, 1500), fed(6, 1500, 64)),
    op.MatMul(fed(6, 1, 64), op.Transpose(fed(6, 1500, 64), perm=[0, 2, 1])),
    op.MatMul(fed(6, 4, 64), op.Transpose(fed(6, Bounded(300, 448), 64), perm=[0, 2, 1])),
    op.MatMul(fed(256, 256).astype(np.float64), fed(256, 256).astype(np.float64)),
    op.Gemm(fed(1, 2048), stored(1000, 2048), stored(1000), transB=1),
    op.Gemm(fed(1, 384), fed(10000, 384), transB=1),
    op.Gemm(fed(512, 256), fed(512, 256), transA=1),
    op.Einsum(fed(12, 128, 64), fed(12, 128, 64), equation="hqd,hkd->hqk"),
    op.Einsum(fed(100, 256), fed(256, 48, 48), equation="qc,chw->qhw"),
    op.Einsum(fed(5000, 64), fed(5000, 64), equation="nd,nd->n"),
    op.Einsum(fed(512), fed(512), equation="i,j->ij"),
    op.Det(fed(5000, 3, 3)),
    op.Det(fed(64, 64).drawn(lambda rng, shape: rng.standard_normal(shape) / 4)),
    op.MatMulInteger(_bytes, _codes, np.uint8(128)),
    rounded(op.QLinearMatMul(_bytes, *_CODES, _codes, 0.001, _ZERO, *_CODES)),
    rounded(microsoft.QGemm(_bytes, *_CODES, _codes, 0.001, _ZERO, None, *_CODES)),
    rounded(microsoft.DynamicQuantizeMatMul(_tokens, _codes, 0.01)),
    microsoft.MatMulIntegerToFloat(_bytes, _codes, 0.05, 0.01),
    microsoft.FusedMatMul(_tokens, _weights, alpha=0.5, transB=1),
    microsoft.FusedGemm(_tokens, _weights, activation="Relu"),
    microsoft.CDist(fed(500, 64), fed(500, 64), metric="sqeuclidean"),
    _low_bits(1),
    _low_bits(128),
    ml.LinearRegressor(fed(2000, 30), coefficients=[0.5] * 30, intercepts=[1.0]),
    ml.LinearClassifier(
        fed(2000, 30),
        coefficients=np.random.default_rng(0).standard_normal(300).tolist(),
        intercepts=[0.0] * 10,
        classlabels_ints=range(10),
        post_transform="SOFTMAX",
        outputs=2,
    ),
    op.Attention(*_heads(197, 197, 12)),
    op.Attention(*_heads(1024, 1024), is_causal=1),
    op.Attention(*_heads(1, 1500)),
    op.Attention(fed(1, 32, 4, 64), fed(1, 4, 2000, 64), fed(1, 4, 2000, 64)),
    op.Attention(fed(1, 9, 512, 64), fed(1, 3, 512, 64), fed(1, 3, 512, 64), is_causal=1),
    op.Attention(*_heads(1, Bounded(300, 1024))),
    op.RotaryEmbedding(fed(1, 12, 128, 64), *_angles, fed(1, 128).below(512)),
    op.RotaryEmbedding(fed(1, 12, 128, 64), *_angles, fed(1, 128).below(512), interleaved=1),
    microsoft.RotaryEmbedding(fed(1, 128, 768), fed(1, 128).below(512), *_angles),
    microsoft.Attention(fed(1, 128, 384), stored(384, 1152), stored(1152), num_heads=12),
    microsoft.MultiHeadAttention(*(fed(1, 128, 384) for _ in range(3)), num_heads=6),
    microsoft.GroupQueryAttention(
        *(fed(1, 256, 576), fed(1, 256, 192), fed(1, 256, 192), None, None),
        *(np.array([255], np.int32), np.int32(256)),
        num_heads=9,
        kv_num_heads=3,
        outputs=3,
    ),
    op.LSTM(_sequence, *_recurrent(4), hidden_size=128),
    op.LSTM(fed(50, 16, 128), *_recurrent(4, 2), hidden_size=128, direction="bidirectional"),
    op.LSTM(fed(Bounded(100, 400), 1, 128), *_recurrent(4), hidden_size=128),
    op.GRU(_sequence, *_recurrent(3), hidden_size=128, linear_before_reset=1),
    op.RNN(_sequence, *_recurrent(1), hidden_size=128, opset=21),
    op.Scan(fed(1, 256), fed(500, 1, 256), body=parse_graph(f"step {_STEP}"), num_scan_inputs=1),
    op.Loop(20, True, fed(64, 256), body=parse_graph(f"turn {_TURN}")),
    op.If(
        op.Less(op.ReduceSum(fed(64, 256)), 1e9),
        then_branch=parse_graph("yes () => (float[1] y) {y = Constant<value_floats=[1.0]>()}"),
        else_branch=parse_graph("no () => (float[1] n) {n = Constant<value_floats=[2.0]>()}"),
    ),
    op.DFT(fed(64, 512, 1), onesided=1),
    op.DFT(fed(1, 16384, 2)),
    Case(op.DFT(fed(64, 400, 2), inverse=1), tolerance=1e-3),  # The peer's own error is 1e-4.
    op.STFT(fed(1, 48000, 1), 160, op.HannWindow(400)),
    op.STFT(fed(1, 48000, 1), 256, op.HammingWindow(1024)),
    op.MatMul(fed(300, 257), op.MelWeightMatrix(80, 512, 16000, 0.0, 8000.0)),
)
