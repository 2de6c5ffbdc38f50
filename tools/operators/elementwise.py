"""Operators that treat each element alone."""

import numpy as np
from onnx import TensorProto

from tools.operators.case import between_convolutions, cases, rounded
from tools.operators.graphs import Bounded, fed, microsoft, ml, op, stored

_IMAGE = 1, 64, 56, 56
_TOKENS = 1, 128, 1536
_x, _y, _tokens = fed(*_IMAGE), fed(*_IMAGE), fed(*_TOKENS)
_positive, _unit = _x.within(1, 9), _x.within(-0.9, 0.9)
_p, _q = _x.true_for(0.5), _y.true_for(0.5)
_i, _j = _x.below(1000, np.int32), _y.within(1, 30, np.int32)
_bytes, _more_bytes = _x.below(256, np.uint8), _y.below(256, np.uint8)
_CODES = 0.05, np.uint8(128)


def _each(names: str, *operands: object) -> list:
    return [getattr(op, name)(*operands) for name in names.split()]


CASES = cases(
    *_each("Abs Neg Ceil Floor Round Sign Exp Erf Sin Cos Atan Sinh Cosh Asinh IsInf IsNaN", _x),
    *_each("Log Sqrt Reciprocal Acosh", _positive),
    *_each("Acos Asin Atanh Tan", _unit),
    *_each("Relu LeakyRelu Elu Celu Selu Sigmoid Tanh HardSigmoid HardSwish Mish", _x),
    *_each("Softplus Softsign Shrink ThresholdedRelu Gelu", _x),
    op.Gelu(_tokens, approximate="tanh"),
    op.Swish(_x, opset=24),
    op.Clip(_x, 0.0, 6.0),
    op.PRelu(_x, stored(64, 1, 1)),
    *_each("Add Sub Mul Div Max Min Equal Less LessOrEqual Greater GreaterOrEqual", _x, _y),
    *_each("Sum Mean", _x, _y, fed(*_IMAGE)),
    *_each("And Or Xor", _p, _q),
    op.Not(_p),
    *_each("BitwiseAnd BitwiseOr BitwiseXor Div Mod", _i, _j),
    op.BitwiseNot(_i),
    op.BitShift(_i.astype(np.uint32), _j.astype(np.uint32), direction="LEFT"),
    op.Div(_i.astype(np.int64), 7),
    op.Mod(_x, _positive, fmod=1),
    op.Pow(_x, 2.0),
    op.Pow(_positive, 0.7),
    op.Pow(_positive, _y),
    op.Where(_p, _x, _y),
    op.Where(fed(1, 1, 256, 256).true_for(0.5), fed(1, 12, 256, 256), -1e4),
    op.Add(_x, stored(64, 1, 1)),
    op.Add(_bytes, _more_bytes),
    op.Add(_x.astype(np.float64), _y.astype(np.float64)),
    rounded(op.Add(_x.astype(np.float16), _y.astype(np.float16))),
    op.Add(fed(1, Bounded(100, 512), 768), stored(768)),
    op.Mul(fed(1, 224, 224, 3), stored(3)),
    op.Mul(fed(50000, 4), fed(50000, 1)),
    op.Mul(fed(1, 1024, 7, 7), fed(1, 1024, 1, 1)),
    op.Sub(fed(1000, 1, 2), fed(1, 200, 2)),
    op.Add(fed(1, 384), fed(1, 384)),
    op.Cast(_x, to=TensorProto.FLOAT16),
    op.Cast(_x, to=TensorProto.INT32),
    op.Cast(_x, to=TensorProto.INT64),
    op.Cast(_x.below(256), to=TensorProto.UINT8),
    op.Cast(_x.below(255, np.float32), to=TensorProto.UINT8),
    op.Cast(_i.astype(np.int64), to=TensorProto.FLOAT),
    op.CastLike(_bytes, 1.0),
    rounded(op.QuantizeLinear(_x, *_CODES)),
    op.DequantizeLinear(_bytes, *_CODES),
    op.DequantizeLinear(_bytes, stored(64), axis=1),
    rounded(op.DynamicQuantizeLinear(_tokens, outputs=3)),
    *(getattr(microsoft, name)(_tokens) for name in ("Gelu", "QuickGelu")),
    *(getattr(microsoft, name)(_tokens, stored(1536)) for name in ("BiasGelu", "FastGelu")),
    rounded(microsoft.QLinearAdd(_bytes, *_CODES, _more_bytes, *_CODES, *_CODES)),
    rounded(microsoft.QLinearMul(_bytes, *_CODES, _more_bytes, *_CODES, *_CODES)),
    rounded(microsoft.QLinearSigmoid(_bytes, *_CODES, 1 / 256, np.uint8(0))),
    rounded(microsoft.QLinearLeakyRelu(_bytes, *_CODES, *_CODES)),
    rounded(microsoft.QLinearWhere(_p, _bytes, *_CODES, _more_bytes, *_CODES, *_CODES)),
    ml.Binarizer(fed(2000, 30)),
    ml.Scaler(fed(2000, 30), offset=[0.5] * 30, scale=[2.0] * 30),
    ml.Imputer(fed(2000, 30), imputed_value_floats=[1.0] * 30, replaced_value_float=np.nan),
    ml.LabelEncoder(fed(20000).below(50), keys_int64s=range(50), values_int64s=range(50, 100)),
    ml.OneHotEncoder(fed(2000, 1).below(50), cats_int64s=range(50)),
    between_convolutions(lambda x: op.PRelu(x, stored(32, 1, 1)), 32, 128),
)
