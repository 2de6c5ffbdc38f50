"""Operators that read an image between its pixels."""

import numpy as np

from tools.operators.case import between_convolutions, cases, rounded
from tools.operators.graphs import Bounded, fed, op, stored

_x, _photo = fed(1, 64, 56, 56), fed(1, 3, 480, 640)


def _scaled(x, factor: float, mode: str = "linear", **attributes: object):
    return op.Resize(x, None, [1.0, 1.0, factor, factor], mode=mode, **attributes)


def _sized(x, *sizes: int, mode: str = "linear", **attributes: object):
    return op.Resize(x, None, None, sizes, mode=mode, **attributes)


def _boxes(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    corners = rng.uniform(0, 30, (shape[0], 2))
    boxes = np.hstack([corners, corners + rng.uniform(2, 19, corners.shape)])
    return np.pad(boxes, [(0, 0), (shape[1] - 4, 0)])


def _align(**attributes: object):
    operands = fed(1, 256, 50, 50), fed(100, 4).drawn(_boxes), fed(100).below(1)
    return op.RoiAlign(*operands, output_height=7, output_width=7, opset=21, **attributes)


def _grid(*shape: int):
    return fed(*shape).within(-1.1, 1.1)


CASES = cases(
    _scaled(_x, 2, "nearest"),
    _scaled(_x, 1.5, "nearest"),
    _scaled(_x, 2),
    _scaled(_x, 2, coordinate_transformation_mode="align_corners"),
    _scaled(_x, 0.5),
    _scaled(_x, 2, "cubic"),
    _scaled(fed(1, 21, 64, 64), 8),
    _scaled(fed(1, 21, Bounded(64, 128), Bounded(64, 128)), 4),
    _sized(_photo, 1, 3, 224, 224),
    _sized(_photo, 1, 3, 224, 224, antialias=1),
    _sized(_photo, 1, 3, 224, 224, mode="cubic", antialias=1),
    _sized(_photo, 1, 3, 224, 224, mode="nearest"),
    rounded(_sized(fed(1, 480, 640, 3).below(256, np.uint8), 1, 224, 224, 3)),
    _sized(fed(1, 8, 16, 32, 32), 1, 8, 32, 64, 64),
    _sized(fed(1, 80, 200), 1, 80, 3000),
    op.Upsample(_x, [1.0, 1.0, 2.0, 2.0], opset=9),
    op.GridSample(fed(8, 32, 80, 80), _grid(8, 300, 4, 2), opset=21),
    op.GridSample(fed(1, 3, 256, 256), _grid(1, 256, 256, 2), padding_mode="border", opset=21),
    op.GridSample(_x, _grid(1, 56, 56, 2), opset=21),
    op.GridSample(_x, _grid(1, 56, 56, 2), mode="nearest", opset=21),
    op.GridSample(_x, _grid(1, 56, 56, 2), mode="cubic", padding_mode="reflection", opset=21),
    op.GridSample(fed(1, 1, 32, 32, 32), _grid(1, 32, 32, 32, 3), opset=21),
    op.AffineGrid(fed(4, 2, 3), [4, 3, 224, 224]),
    _align(sampling_ratio=2),
    _align(),
    op.MaxRoiPool(fed(1, 256, 50, 50), fed(32, 5).drawn(_boxes), pooled_shape=[7, 7], opset=21),
    op.DeformConv(fed(1, 64, 28, 28), stored(64, 64, 3, 3), fed(1, 18, 28, 28), pads=[1] * 4),
    between_convolutions(lambda x: _scaled(x, 2), 32, 128),
    between_convolutions(lambda x: _scaled(x, 2), 32, Bounded(128, 256)),
    between_convolutions(lambda x: _scaled(x, 2, "nearest"), 32, 128),
    between_convolutions(lambda x: _scaled(x, 1.5, "nearest"), 32, 128),
    between_convolutions(lambda x: op.GridSample(x, _grid(1, 64, 64, 2), opset=21), 64, 64),
)
