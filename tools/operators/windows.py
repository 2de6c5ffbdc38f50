"""Convolutions and pools."""

import numpy as np

from tools.operators.case import Case, between_convolutions, cases, rounded
from tools.operators.graphs import Bounded, fed, microsoft, op, stored

_x = fed(1, 64, 56, 56)
_bytes = _x.below(256, np.uint8)
_filters = stored(64, 64, 3, 3).within(-60, 60, np.int8)
_CODES = 0.05, np.uint8(128)


def _square(size: int, stride: int = 1) -> dict[str, list[int]]:
    return {"kernel_shape": [size] * 2, "pads": [(size - 1) // 2] * 4, "strides": [stride] * 2}


def _convolve(x, outputs: int, size: int, stride: int = 1, group: int = 1, **more):
    filters = stored(outputs, x.shape[1] // group, size, size)
    return op.Conv(x, filters, **{**_square(size, stride), "group": group, **more})


CASES = cases(
    _convolve(_x, 64, 3),
    _convolve(_x, 128, 3, 2),
    _convolve(_x, 256, 1),
    _convolve(_x, 64, 3, dilations=[2, 2]),
    _convolve(_x, 64, 3, group=4),
    _convolve(_x, 64, 3, group=64),
    _convolve(_x, 128, 3, group=64),
    _convolve(_x, 64, 13, group=64),
    _convolve(_x, 1, 3),
    _convolve(fed(1, 3, 224, 224), 64, 7, 2),
    _convolve(fed(1, 3, 256, 256), 3, 5, group=3),
    _convolve(fed(1, 1, 256, 256), 1, 5),
    _convolve(fed(1, 2, 56, 56), 1, 7),
    _convolve(fed(1, 32, 128, 128), 3, 3),
    _convolve(fed(1, 512, 7, 7), 512, 3),
    _convolve(fed(1, 32, Bounded(60, 128), Bounded(80, 128)), 32, 3),
    op.Conv(fed(1, 3, 224, 224), stored(192, 3, 16, 16), strides=[16, 16]),
    op.Conv(_x, fed(64, 64, 3, 3), pads=[1] * 4),
    op.Conv(fed(1, 1, 16000), stored(512, 1, 10), strides=[5]),
    op.Conv(fed(1, 128, 2000), stored(128, 128, 7), pads=[9, 9], dilations=[3]),
    op.Conv(fed(1, 256, 500), stored(256, 1, 31), pads=[15, 15], group=256),
    op.Conv(fed(1, 768, 49), stored(768, 48, 128), pads=[64, 64], group=16),
    op.Conv(fed(1, 16, 16, 32, 32), stored(16, 16, 3, 3, 3), pads=[1] * 6),
    op.ConvTranspose(_x, stored(64, 32, 2, 2), strides=[2, 2]),
    op.ConvTranspose(_x, stored(64, 32, 4, 4), **_square(4, 2)),
    op.ConvTranspose(_x, stored(64, 3, 3, 3), **_square(3, 2), output_padding=[1, 1]),
    op.ConvTranspose(_x, stored(64, 1, 4, 4), **_square(4, 2), group=64),
    op.ConvTranspose(fed(1, 256, 200), stored(256, 128, 16), strides=[8], pads=[4, 4]),
    microsoft.FusedConv(_x, stored(64, 64, 3, 3), activation="Relu"),
    op.ConvInteger(_bytes, _filters, np.uint8(128), pads=[1] * 4),
    rounded(op.QLinearConv(_bytes, *_CODES, _filters, 0.001, np.int8(0), *_CODES, pads=[1] * 4)),
    op.MaxPool(fed(1, 64, 112, 112), **_square(3, 2)),
    op.MaxPool(_x, **_square(2, 2)),
    Case(op.MaxPool(_x, **_square(2, 2), outputs=2), "MaxPool(1x64x56x56,2x2) with indices"),
    op.MaxPool(_bytes, **_square(3, 2)),
    op.MaxPool(fed(1, 256, 20, 20), **_square(13)),
    op.MaxPool(fed(1, 1, 480, 640), **_square(9)),
    op.MaxPool(fed(1, 64, 4000), kernel_shape=[4], strides=[4]),
    op.MaxPool(fed(1, 16, 16, 56, 56), kernel_shape=[2] * 3, strides=[2] * 3),
    op.AveragePool(_x, **_square(3)),
    op.AveragePool(_x, **_square(2, 2)),
    op.AveragePool(fed(1, 3, 256, 256), **_square(11)),
    op.AveragePool(fed(1, 512, 60, 60), kernel_shape=[20, 20], strides=[20, 20]),
    op.AveragePool(fed(32, 7, 336), kernel_shape=[25], pads=[12, 12]),
    op.LpPool(_x, **_square(3, 2)),
    rounded(microsoft.QLinearAveragePool(_bytes, *_CODES, *_CODES, **_square(2, 2))),
    microsoft.NhwcMaxPool(fed(1, 56, 56, 64).below(256, np.uint8), **_square(3, 2)),
    between_convolutions(lambda x: op.MaxPool(x, **_square(13)), 64, 40),
    between_convolutions(lambda x: op.AveragePool(x, **_square(3)), 64, 56),
)
