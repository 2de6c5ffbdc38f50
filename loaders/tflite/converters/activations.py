"""Functions of one tensor."""

import math
from collections.abc import Callable

import numpy as np

from glowpy import ops
from glowpy.graph import Constant, Value, require
from glowpy.graph.types import BYTES, INT8, INT32, UINT8
from glowpy.loader.broadcasting import stretched
from glowpy.loaders.tflite import fixed_functions as fixed
from glowpy.loaders.tflite.call import Call
from glowpy.loaders.tflite.converters.arithmetic import scaled
from glowpy.loaders.tflite.converters.registry import converter
from glowpy.loaders.tflite.numbers import (
    Numbers,
    Operand,
    evaluated,
    fixed_point,
    looked_up,
    single,
)
from glowpy.ops.arrays.storage import integer_range
from glowpy.ops.layers.fixed_point import rounded_shift

INT16 = np.dtype(np.int16)

_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "CEIL": ops.ceil,
    "COS": ops.cos,
    "ELU": ops.Elu(1),
    "EXP": ops.exp,
    "FLOOR": ops.floor,
    "LOG": ops.log,
    "LOGICAL_NOT": ops.invert,
    "NEG": ops.negative,
    "ROUND": ops.rint,
    "SIGN": ops.sign,
    "SIN": ops.sin,
    "SQRT": ops.sqrt,
    "SQUARE": lambda x: x * x,
}
_RELUS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_SHORT = -(2**15), 2**15 - 1


def _of_reals(op: Call, x: Operand, function: Callable[[Value], Value]) -> Value:
    def encoded(each: Operand) -> Value:
        y = function(each.real)
        return op.finished(ops.where(ops.isnan(y), -np.inf, y) if op.result.is_quantized else y)

    return x.mapped(encoded) if x.is_quantized else encoded(x)


@converter(*_FUNCTIONS)
def plain(op: Call, x: Operand) -> Value:
    return _of_reals(op, x, _FUNCTIONS[op.operator.kind])


@converter("GELU", options="approximate:?")
def gelu(op: Call, x: Operand) -> Value:
    return _of_reals(op, x, ops.Gelu(bool(op["approximate"])))


@converter(*_RELUS)
def relu(op: Call, x: Operand) -> Value:
    y, bounds = op.result, _RELUS[op.operator.kind]
    if x.is_like(y):
        return y.clamp(x.value, bounds)
    return y.requantize(x.centred, single(x.scale / y.scale), bounds)


@converter("ABS")
def absolute(op: Call, x: Operand) -> Value:
    if not x.is_quantized:
        return abs(x.value)
    return op.result.requantize(abs(x.centred), single(x.scale / op.result.scale))


@converter("LEAKY_RELU", options="alpha:f4")
def leaky_relu(op: Call, x: Operand) -> Value:
    y, slope = op.result, op["alpha"]
    if not x.is_quantized:
        return ops.LeakyRelu(slope)(x.value)
    above, below = (single(single(x.scale * by) / y.scale) for by in (1, abs(slope)))
    lowered = scaled(x.centred if slope > 0 else -x.centred, below)
    return y.saturate(ops.where(x.centred < 0, lowered, scaled(x.centred, above)) + y.zero)


@converter("PRELU")
def prelu(op: Call, x: Operand, slopes: Operand) -> Value:
    y = op.result
    if not x.is_quantized:
        real, factors = stretched(x.real, slopes.real)
        return ops.where(real < 0, real * factors, real)
    steps, factors = stretched(x.centred, slopes.centred)
    lowered = scaled(steps * factors, x.scale * slopes.scale / y.scale)
    return y.saturate(ops.where(steps < 0, lowered, scaled(steps, x.scale / y.scale)) + y.zero)


@converter("RSQRT")
def inverse_root(op: Call, x: Operand) -> Value:
    if x.dtype not in BYTES:
        return _of_reals(op, x, lambda real: 1 / ops.sqrt(real))
    y = op.result

    def of_codes(each: Operand) -> Value:
        mantissa, shift = fixed.inverse_root(ops.maximum(each.centred, 2))
        root = ops.where(each.centred < 2, 2**20, fixed.times(2**20 >> shift, mantissa))
        codes = y.requantize(root, single(1 / single(single(math.sqrt(x.scale)) * y.scale)) / 2**20)
        return ops.where(each.centred < 1, integer_range(y.dtype)[1], codes)

    return x.mapped(of_codes)


@converter("HARD_SWISH")
def hard_swish(op: Call, x: Operand) -> Value:
    """For bytes, each step has 16 bits."""
    if x.dtype not in BYTES:
        return _of_reals(op, x, ops.HardSwish())
    y = op.result

    def scaled_short(steps: Value, factor: float) -> tuple[Value, int]:
        mantissa, exponent = map(int, fixed_point(single(factor)))
        steps = ops.clip(steps << min(max(exponent - 1, 0), 16), *_SHORT)
        return steps * min(mantissa + 2**15 >> 16, 2**15 - 1) + 2**14 >> 15, exponent

    def of_codes(each: Operand) -> Value:
        gate, exponent = scaled_short(each.centred << 7, x.scale / 128 / single(3 / 2**15))
        gate = ops.clip(gate * 2, *_SHORT) if exponent > 0 else rounded_shift(gate, -exponent)
        line, exponent = scaled_short(each.centred << 7, x.scale / 128 / y.scale)
        require(exponent <= 0, "its result's scale is far too small")
        return y.saturate(rounded_shift((gate + 2**15 >> 1) * line / 2**15, -exponent, y.zero))

    return x.mapped(of_codes)


@converter("LOGISTIC", "TANH")
def squash(op: Call, x: Operand) -> Value:
    is_tanh, y = op.operator.kind == "TANH", op.result
    usual = 1 / (128 if x.dtype == INT8 else 2**15) / (1 + (x.dtype == INT8 and not is_tanh))
    if x.dtype not in (INT8, INT16) or y.dtype != x.dtype or y.scale != usual:
        return _of_reals(op, x, ops.tanh if is_tanh else ops.Sigmoid())
    if x.dtype == INT8:
        return x.mapped(lambda each: y.saturate(_squashed_byte(each, is_tanh) + y.zero))
    factor, shift = x.scale * 3 * 4096, 0
    while factor <= (2**15 - 1) / 2 and shift <= 30:
        factor, shift = 2 * factor, shift + 1
    require(factor < 2**15, "its input's scale is far too large")
    steps = x.centred * int(factor) + (1 << shift >> 1) >> shift
    return (fixed.short_tanh if is_tanh else fixed.short_sigmoid)(steps).astype(INT16)


def _squashed_byte(x: Operand, is_tanh: bool) -> Value:
    """By way of Q4. Beyond the radius that is sure to fit there, it saturates."""
    radius = math.floor(15 * 2.0 ** (27 - int(fixed_point(x.scale * 2**27)[1])))
    size = abs(scaled(ops.clip(x.centred, -radius, radius), x.scale * 2**27))
    reciprocal = fixed.twice_reciprocal(fixed.exp_of_negative(-size, 4 + is_tanh))
    if is_tanh:
        steps = rounded_shift(fixed.doubled(reciprocal - fixed.q(1, 2), 2), 24)
        return ops.sign(x.centred) * ops.where(abs(x.centred) < radius, steps, 128)
    share = ops.where(abs(x.centred) < radius, fixed.doubled(reciprocal, 1), fixed.ONE)
    return rounded_shift(ops.where(x.centred < 0, fixed.ONE - share, share), 23)


@converter("SOFTMAX", options="beta:f4")
def softmax(op: Call, x: Operand) -> Value:
    y, beta = op.result, op["beta"]
    if x.dtype in BYTES and y.scale == 2.0 ** (-8 * y.dtype.itemsize) and beta > 0:
        return _softmax_of_bytes(x, beta, y)
    if x.dtype == y.dtype == INT16 and beta > 0:
        return _softmax_of_shorts(x, beta, y)
    return op.finished(ops.Softmax(-1)(x.real if beta == 1 else x.real * beta))


def _softmax_of_bytes(x: Operand, beta: float, y: Numbers) -> Value:
    """A gap below the greatest is a byte too, so its exponential comes from a table."""
    factor = min(beta * x.scale * 2**26, 2**30 - 1)
    radius = math.floor(31 * 2.0 ** (26 - int(fixed_point(factor)[1])))
    gaps = Constant(np.arange(256, dtype=INT32))
    table = fixed.exp_of_negative(scaled(-ops.minimum(gaps, radius), factor), 5)
    gap = ops.bitcast(x.value.max(-1, keepdims=True) - x.value, UINT8)
    powers = looked_up(evaluated(ops.where(gaps <= radius, table, 0)), gap)
    total, doublings = fixed.normalised(rounded_shift(powers, 12).sum(-1, keepdims=True))
    reciprocal = fixed.doubled(fixed.twice_reciprocal(total - 2**30 << 1), 1)
    shift = 42 - 8 * y.dtype.itemsize - doublings
    steps = rounded_shift(fixed.times(reciprocal, powers), shift, is_signed=False)
    return y.saturate(ops.where(shift < 32, steps, 0) + integer_range(y.dtype)[0])


def _softmax_of_shorts(x: Operand, beta: float, y: Numbers) -> Value:
    gaps = scaled(x.centred - x.centred.max(-1, keepdims=True), x.scale * beta / (10 / 65535))
    powers = fixed.interpolated(np.exp, -10, 0, gaps + (2**15 - 1))
    total, doublings = fixed.normalised(powers.sum(-1, keepdims=True))
    fraction = rounded_shift(total, 14, -3 * 2**15, is_signed=False)
    reciprocal = fixed.interpolated(lambda at: 1 / (1 + at), 0, 1, fraction)
    return y.saturate(rounded_shift(powers * reciprocal, 30 - doublings, is_signed=False))


@converter("LOG_SOFTMAX")
def log_softmax(op: Call, x: Operand) -> Value:
    return op.finished(ops.LogSoftmax(-1)(x.real))
