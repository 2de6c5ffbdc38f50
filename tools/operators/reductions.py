"""Reductions, running totals and the norms."""

import numpy as np

from tools.operators.case import Case, between_convolutions, cases, rounded
from tools.operators.graphs import Bounded, fed, microsoft, ml, op, stored

_x, _matrix, _tokens = fed(1, 64, 56, 56), fed(512, 1024), fed(1, 128, 768)
_gain, _channel = stored(768), stored(64)
_bytes = fed(1, 256, 28, 28).below(256, np.uint8)
_CODES = 0.05, np.uint8(128)
_KINDS = "Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"
_labels = fed(512).below(1024)

CASES = cases(
    *(getattr(op, f"Reduce{kind}")(_matrix, [1]) for kind in _KINDS),
    *(getattr(op, f"Reduce{kind}")(_matrix, [0]) for kind in ("Sum", "Max", "L2")),
    op.ReduceProd(_matrix.within(0.99, 1.01), [1]),
    op.ReduceLogSum(_matrix.within(1, 2), [1]),
    op.ReduceSum(_matrix),
    op.ReduceMax(_matrix),
    op.ReduceSum(fed(50000, 3), [1]),
    op.ReduceSum(fed(50000, 3), [0]),
    op.ReduceMax(fed(1, 8400, 80), [2]),
    op.ReduceMax(fed(1, 80, 8400), [1]),
    op.ReduceMean(_x, [1]),
    op.ReduceMean(fed(8, 64, 28, 28), [0, 2, 3]),
    op.ReduceMean(fed(1, Bounded(100, 512), 768), [1]),
    op.ReduceSum(_matrix.below(100), [1]),
    op.ReduceMax(_matrix.below(256, np.uint8), [1]),
    op.ArgMax(fed(1, 51865), axis=1),
    op.ArgMax(fed(1, 21, 256, 256), axis=1),
    op.ArgMax(fed(8400, 80), axis=1),
    op.ArgMin(fed(50000, 4), axis=1),
    op.Hardmax(_matrix),
    op.CumSum(_matrix, 0),
    op.CumSum(_matrix, 1),
    op.CumSum(_matrix, 1, exclusive=1, reverse=1),
    op.CumSum(fed(200000), 0),
    op.CumSum(fed(8, 512).below(2), 1),
    op.CumProd(_matrix.within(0.99, 1.01), 0, opset=26),
    op.Softmax(fed(1, 12, 197, 197)),
    op.Softmax(fed(1, 51865)),
    op.Softmax(fed(1, 21, 128, 128), axis=1),
    op.Softmax(fed(33600, 2)),
    op.Softmax(fed(8400, 4, 16)),
    op.Softmax(fed(12, Bounded(100, 512), Bounded(100, 512))),
    op.LogSoftmax(_matrix),
    op.LogSoftmax(_matrix, axis=0),
    op.SoftmaxCrossEntropyLoss(_matrix, _labels),
    op.NegativeLogLikelihoodLoss(_matrix, _labels),
    op.GlobalAveragePool(fed(1, 2048, 7, 7)),
    op.GlobalAveragePool(_x),
    op.GlobalMaxPool(fed(1, 2048, 7, 7)),
    op.GlobalLpPool(_x, opset=21),
    op.LayerNormalization(_tokens, _gain, _gain),
    op.LayerNormalization(fed(1, 768), _gain, _gain),
    op.LayerNormalization(fed(20000, 24), stored(24), stored(24)),
    op.RMSNormalization(_tokens, _gain),
    op.SimplifiedLayerNormalization(_tokens, _gain, opset=17),
    op.BatchNormalization(_x, _channel, _channel, _channel, _channel.within(1, 2)),
    op.InstanceNormalization(_x, _channel, _channel),
    op.GroupNormalization(_x, _channel, _channel, num_groups=8),
    op.MeanVarianceNormalization(_x),
    op.LpNormalization(_tokens, opset=21),
    op.LpNormalization(_x, axis=1, opset=21),
    op.LRN(_x, size=5),
    microsoft.SkipLayerNormalization(_tokens, fed(1, 128, 768), _gain, _gain),
    microsoft.SkipSimplifiedLayerNormalization(_tokens, fed(1, 128, 768), _gain),
    microsoft.EmbedLayerNormalization(
        *(fed(1, 128).below(8000, np.int32), None, stored(8000, 768), stored(512, 768)),
        *(None, _gain, _gain),
        outputs=2,
    ),
    rounded(microsoft.QLinearGlobalAveragePool(_bytes, *_CODES, *_CODES)),
    Case(
        microsoft.QLinearSoftmax(
            _matrix.below(256, np.uint8), *_CODES, 1 / 8192, np.uint8(0), axis=-1, opset_=13
        ),
        tolerance=5e-2,
    ),
    ml.Normalizer(fed(2000, 30), norm="L2"),
    between_convolutions(lambda x: op.InstanceNormalization(x, _channel, _channel), 64, 64),
    between_convolutions(
        lambda x: op.GroupNormalization(x, _channel, _channel, num_groups=32), 64, 64
    ),
    between_convolutions(lambda x: op.Softmax(x, axis=1), 32, 128),
    between_convolutions(lambda x: op.LRN(x, size=5), 96, 55),
    between_convolutions(lambda x: op.CumSum(x, 2), 32, 128),
)
