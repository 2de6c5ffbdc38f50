"""Operators that move elements to places that are known when compiling."""

import numpy as np

from tools.operators.case import between_convolutions, cases, rounded
from tools.operators.graphs import Bounded, fed, microsoft, ml, op

_x = fed(1, 64, 56, 56)
_bytes = _x.below(256, np.uint8)
_CODES = 0.05, np.uint8(128)
_BORDER = [0, 0, 3, 3] * 2
_END = 2**31


def _shuffle_channels(x):
    grouped = op.Reshape(x, [1, 2, 58, 28, 28])
    return op.Reshape(op.Transpose(grouped, perm=[0, 2, 1, 3, 4]), [1, 116, 28, 28])


CASES = cases(
    op.Identity(_x),
    op.Dropout(_x),
    op.Reshape(_x, [64, -1]),
    op.Flatten(_x),
    op.Squeeze(_x, [0]),
    op.Unsqueeze(_x, [0]),
    op.Shape(_x),
    op.Size(_x),
    op.Transpose(_x, perm=[0, 2, 3, 1]),
    op.Transpose(_bytes, perm=[0, 2, 3, 1]),
    op.Transpose(fed(1024, 1024)),
    op.Transpose(fed(1, 3, 224, 224), perm=[0, 2, 3, 1]),
    op.Transpose(fed(1, 224, 224, 3), perm=[0, 3, 1, 2]),
    op.Transpose(fed(1, 480, 640, 3).below(256, np.uint8), perm=[0, 3, 1, 2]),
    op.Transpose(fed(1, 197, 12, 64), perm=[0, 2, 1, 3]),
    op.Transpose(fed(1, 84, Bounded(8400, 10000)), perm=[0, 2, 1]),
    op.Transpose(fed(20000, 2, 2), perm=[0, 2, 1]),
    op.Concat(_x, fed(1, 32, 56, 56), axis=1),
    op.Concat(_x, fed(1, 64, 56, 8), axis=3),
    op.Concat(*(fed(25200, 1) for _ in range(4)), axis=1),
    op.Concat(fed(1, 12, Bounded(300, 1024), 64), fed(1, 12, 1, 64), axis=2),
    op.Concat(_bytes, fed(1, 32, 56, 56).below(256, np.uint8), axis=1),
    op.Split(fed(1, 128, 2304), axis=2, num_outputs=3, outputs=3),
    op.Split(fed(25200, 4), axis=1, num_outputs=4, outputs=4),
    op.Slice(_x, [16], [48], [1]),
    op.Slice(fed(1, 3, 640, 640), [0, 0], [_END, _END], [2, 3], [2, 2]),
    op.Slice(_x, [-1], [-_END], [3], [-1]),
    op.Slice(fed(8400, 84), [0], [4], [1]),
    op.Pad(_x, _BORDER),
    op.Pad(_x, _BORDER, mode="reflect"),
    op.Pad(_x, _BORDER, mode="edge"),
    op.Pad(_x, _BORDER, mode="wrap"),
    op.Pad(fed(1, 1, 160000), [0, 0, 200] * 2, mode="reflect"),
    op.CenterCropPad(fed(256, 256, 3), [224, 224], axes=[0, 1]),
    op.Expand(fed(1, 1, 256, 256), [1, 12, 256, 256]),
    op.Expand(fed(50000, 1), [50000, 4]),
    op.Tile(fed(1, 64, 28, 28), [1, 1, 2, 2]),
    op.Tile(fed(20000, 3), [1, 3]),
    op.DepthToSpace(_x, blocksize=2),
    op.DepthToSpace(fed(1, 48, 64, 64), blocksize=4, mode="CRD"),
    op.SpaceToDepth(_x, blocksize=2),
    op.Trilu(fed(12, 256, 256)),
    op.EyeLike(fed(512, 512)),
    op.ConstantOfShape(op.Shape(fed(Bounded(300, 512), 512))),
    op.Range(0, op.Size(fed(Bounded(100000, 200000))), 1),
    op.Col2Im(fed(1, 288, 3136), [56, 56], [3, 3], pads=[1] * 4),
    op.ConcatFromSequence(op.SplitToSequence(fed(16, 128, 128)), axis=1),
    op.SequenceAt(op.SequenceInsert(op.SequenceConstruct(_x), fed(1, 64, 56, 56)), 1),
    op.OptionalGetElement(op.Optional(_x)),
    microsoft.UnfoldTensor(fed(1, 160000), dim=1, size=400, step=160),
    rounded(microsoft.QLinearConcat(*_CODES, _bytes, *_CODES, _bytes, 0.1, np.uint8(9), axis=1)),
    ml.FeatureVectorizer(fed(2000, 20), fed(2000, 10), inputdimensions=[20, 10]),
    between_convolutions(lambda x: op.Pad(x, _BORDER, mode="reflect"), 32, 128),
    between_convolutions(lambda x: op.DepthToSpace(x, blocksize=2, mode="CRD"), 64, 64, 16),
    between_convolutions(lambda x: op.SpaceToDepth(x, blocksize=2), 16, 128, 64),
    between_convolutions(_shuffle_channels, 116, 28),
)
