"""Int8 ops, each as its float op between Dequantize and Quantize."""

from typing import Annotated

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, DType, Value, require
from glowpy.graph.types import INT32, UINT8
from glowpy.loaders.caffe2.call import Blob, Call, Quantized
from glowpy.loaders.caffe2.converters import layers, windows
from glowpy.loaders.caffe2.converters.fills import given_tensor
from glowpy.loaders.caffe2.converters.registry import WEIGHT, converter

# The DNNLOWP engine also takes weights and biases that are still floats.
_Weights = Annotated[Blob, WEIGHT]


@converter("Int8GivenTensorFill")
def given_bytes(op: Call) -> Quantized:
    return Quantized(given_tensor(op, UINT8), *_parameters(op, UINT8))


@converter("Int8GivenIntTensorFill")
def given_integers(op: Call) -> Quantized:
    return Quantized(given_tensor(op, INT32), *_parameters(op, INT32))


@converter("Int8Quantize")
def quantize(op: Call, x: Value) -> Quantized:
    return _quantized(x, *_parameters(op, UINT8))


@converter("Int8Dequantize")
def dequantize(op: Call, x: Quantized) -> Value:
    return x.real


@converter("Int8Conv")
def conv(op: Call, x: Quantized, filters: _Weights, bias: _Weights | None = None) -> Blob:
    return _result(op, _convolved(op, x, filters, bias))


@converter("Int8ConvRelu")
def conv_relu(op: Call, x: Quantized, filters: _Weights, bias: _Weights | None = None) -> Blob:
    return _result(op, ops.Relu()(_convolved(op, x, filters, bias)))


@converter("Int8FC")
def fully_connected(op: Call, x: Quantized, weights: _Weights, bias: _Weights) -> Blob:
    return _result(op, layers.fully_connected(op, x.real, _real(weights), _bias(bias, x, weights)))


@converter("Int8SumRelu")
def sum_relu(op: Call, first: Quantized, *others: Quantized) -> Blob:
    return _result(op, ops.Relu()(sum((x.real for x in others), first.real)))


@converter("Int8AveragePool")
def average_pool(op: Call, x: Quantized) -> Blob:
    return _result(op, windows.averaged(op, x.real, counts_padding=True))


@converter("Int8Relu")
def relu(op: Call, x: Quantized) -> Quantized:
    return _quantized(ops.Relu()(x.real), x.scale, x.zero)


@converter("Int8MaxPool")
def max_pool(op: Call, x: Quantized) -> Quantized:
    return _quantized(windows.max_pool(op, x.real), x.scale, x.zero)


def _parameters(op: Call, dtype: DType) -> tuple[Value, Value]:
    scale, zero = op.number("Y_scale", 1), op.integer("Y_zero_point", 0)
    require(0 < scale < np.inf, f"its Y_scale must be positive, not {scale}")
    return Constant(np.float32(scale)), Constant(np.array(zero, dtype))


def _quantized(x: Value, scale: Value, zero: Value) -> Quantized:
    return Quantized(ops.Quantize(UINT8)(x, scale, zero), scale, zero)


def _result(op: Call, real: Value) -> Blob:
    return real if op.flag("dequantize_output") else quantize(op, real)


def _real(blob: Blob) -> Value:
    return blob.real if isinstance(blob, Quantized) else blob


def _bias(bias: Blob, x: Quantized, weights: Blob) -> Value:
    """Caffe2 adds an integer bias to the integer sum, whatever scale the bias itself claims."""
    if isinstance(bias, Quantized) and isinstance(weights, Quantized):
        return ops.Dequantize()(bias.integers, x.scale * weights.scale)
    return _real(bias)


def _convolved(op: Call, x: Quantized, filters: Blob, bias: Blob | None) -> Value:
    return windows.conv(
        op, x.real, _real(filters), None if bias is None else _bias(bias, x, filters)
    )
