"""Operators whose addresses, or sizes, depend on data."""

import numpy as np

from tools.operators.case import Case, between_convolutions, cases
from tools.operators.graphs import Bounded, fed, microsoft, ml, op, stored

_x, _matrix = fed(1, 64, 56, 56), fed(512, 1024)


def _distinct(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.permutation(np.prod(shape)).reshape(shape)


def _boxes(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    corners = rng.uniform(0, 540, (*shape[:-1], 2))
    return np.concatenate([corners, corners + rng.uniform(20, 100, corners.shape)], -1)


def _suppression(boxes: int, classes: int, over: int, most: int) -> Case:
    def scores(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return 0.5 + (over - 0.5 - _distinct(rng, shape)) / (2 * boxes * classes)

    operands = fed(1, boxes, 4).drawn(_boxes), fed(1, classes, boxes).drawn(scores)
    label = f"NonMaxSuppression({boxes} boxes,{classes} classes,{over} candidates,{most} kept)"
    return Case(op.NonMaxSuppression(*operands, [most], [0.45], [0.5]), label)


def _top(k: int, *shape: int | Bounded, **attributes: int):
    return op.TopK(fed(*shape).drawn(_distinct), [k], outputs=2, **attributes)


def _unpooled_places(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(np.prod(shape)).reshape(shape) * 4 + rng.integers(4, size=shape)


CASES = cases(
    op.Gather(stored(30000, 384), fed(1, 128).below(30000)),
    op.Gather(fed(12000, 384), fed(4).below(12000)),
    op.Gather(_matrix, fed(300).below(1024), axis=1),
    op.Gather(fed(8400, 4), fed(3000).below(8400)),
    op.Gather(stored(256), fed(480, 640).below(256)),
    op.Gather(fed(1, 224, 224, 3), [2, 0, 1], axis=3),
    op.GatherElements(_matrix, fed(512, 300).below(1024), axis=1),
    op.GatherElements(_matrix, fed(300, 1024).below(512), axis=0),
    op.GatherElements(
        fed(1, 8400, 84), op.Expand(fed(1, 300, 1).below(8400), [1, 300, 84]), axis=1
    ),
    op.GatherND(fed(128, 128, 32), fed(5000, 2).below(128)),
    op.GatherND(_matrix, fed(50000, 2).below(512)),
    ml.ArrayFeatureExtractor(fed(2000, 100), stored(30).below(100)),
    microsoft.GatherBlockQuantized(
        stored(8000, 384).below(256, np.uint8),
        fed(1, 128).below(8000),
        stored(8000, 24),
        block_size=32,
    ),
    op.ScatterElements(
        _matrix, fed(512, 16).drawn(lambda *_: [range(16)] * 512, np.int64), fed(512, 16), axis=1
    ),
    op.ScatterElements(fed(1000, 64), fed(5000, 64).below(1000), fed(5000, 64), reduction="add"),
    op.ScatterND(fed(8000, 64), fed(2000, 1).drawn(_distinct, np.int64), fed(2000, 64)),
    op.ScatterND(fed(256, 256), fed(50000, 2).below(256), fed(50000), reduction="add"),
    op.TensorScatter(fed(1, 8, 512, 64), fed(1, 8, 1, 64), fed(1).below(512), opset=24),
    op.MaxUnpool(
        fed(1, 64, 28, 28),
        fed(1, 64, 28, 28).drawn(_unpooled_places, np.int64),
        kernel_shape=[2, 2],
        strides=[2, 2],
        opset=21,
    ),
    op.ReverseSequence(fed(100, 16, 128), fed(16).within(1, 100, np.int64)),
    op.OneHot(fed(512).below(1000), 1000, [0.0, 1.0]),
    _top(5, 1, 51865),
    _top(300, 1, 24000),
    _top(1, 512, 1000),
    _top(2, 2048, 8),
    _top(20, 1024, 1024, largest=0),
    _top(3, 1, 21, 64, 64, axis=1),
    _top(50, 1, Bounded(5000, 100000)),
    _top(200000, 200000),
    _top(100, 500, 100),
    op.Unique(fed(200000), outputs=4),
    op.Unique(fed(200000).below(1000), sorted=0),
    op.Unique(fed(20000, 3).below(16), axis=0),
    *(
        Case(op.NonZero(_matrix.true_for(p)), f"NonZero(512x1024,{p:.0%} true)")
        for p in (0.01, 0.5)
    ),
    op.NonZero(op.Greater(fed(672000), 3.0)),
    op.Compress(fed(8400, 84), fed(8400).true_for(0.05), axis=0),
    op.Compress(fed(200000), fed(200000).true_for(0.5)),
    _suppression(8400, 80, 200, 100),
    _suppression(8400, 80, 20000, 100),
    _suppression(3000, 1, 3000, 3000),
    _suppression(25200, 1, 25200, 100),
    between_convolutions(lambda x: op.Gather(x, stored(32).below(64), axis=1), 64, 64, 32),
    between_convolutions(lambda x: op.Gather(x, fed(64).below(64), axis=3), 64, 64),
    *(
        Case(draw, tolerance=np.inf)  # No two engines draw alike.
        for draw in (
            op.RandomNormalLike(_x, opset=21),
            op.RandomUniformLike(_x, opset=21),
            op.Bernoulli(_x.within(0, 1), opset=21),
            op.Multinomial(fed(8, 32000), opset=21),
            op.Multinomial(fed(1, 1000), sample_size=1000, opset=21),
        )
    ),
)
