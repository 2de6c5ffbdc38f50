"""Activation functions.

One has its own gradient where its definition's would multiply zero by an overflow, be wrong at
zero, or keep tensors that the result alone can stand for.
"""

import math
from dataclasses import dataclass

from glowpy.graph import Composite, Gradients, Value
from glowpy.ops.arrays.statistics import argmax
from glowpy.ops.arrays.tiling import positions_along
from glowpy.ops.elementwise import clip, equal, erf, exp, expm1, log1p, maximum, tanh, where
from glowpy.ops.precision import widening

_GELU_CUBIC = 0.044715
_GELU_SCALE = math.sqrt(8 / math.pi)


class Relu(Composite):
    """`max(x, 0)`"""

    def lower(self, x: Value) -> Value:
        return maximum(x, 0)

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        return [where(y > 0, dy, 0)]


@dataclass(frozen=True)
class LeakyRelu(Composite):
    """`x`, or `slope * x` below zero."""

    slope: float

    def lower(self, x: Value) -> Value:
        return where(x < 0, x * self.slope, x)


@dataclass(frozen=True)
class Elu(Composite):
    """With the right `alpha` and `scale`, this is SELU."""

    alpha: float
    scale: float = 1.0

    @widening
    def lower(self, x: Value) -> Value:
        result = where(x < 0, expm1(x) * self.alpha, x)
        return result if self.scale == 1 else result * self.scale

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        return [dy * where(x > 0, 1, exp(x) * self.alpha) * self.scale]


@dataclass(frozen=True)
class Celu(Composite):
    """`x`, or `alpha * (exp(x / alpha) - 1)` below zero."""

    alpha: float

    @widening
    def lower(self, x: Value) -> Value:
        return where(x < 0, expm1(x / self.alpha) * self.alpha, x)

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        return [where(x < 0, dy * exp(x / self.alpha), dy)]


class Sigmoid(Composite):
    """`1 / (1 + exp(-x))`"""

    @widening
    def lower(self, x: Value) -> Value:
        return 1 / (1 + exp(-x))

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        return [dy * y * (1 - y)]


@dataclass(frozen=True)
class HardSigmoid(Composite):
    """`slope * x + offset`, clipped to 0..1."""

    slope: float
    offset: float

    @widening
    def lower(self, x: Value) -> Value:
        return clip(x * self.slope + self.offset, 0, 1)


@dataclass(frozen=True)
class Swish(Composite):
    """`x * sigmoid(sharpness * x)`"""

    sharpness: float = 1.0

    @widening
    def lower(self, x: Value) -> Value:
        return x / (1 + exp(x * -self.sharpness))

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        gate = Sigmoid()(x * self.sharpness)
        return [dy * (gate + y * (1 - gate) * self.sharpness)]


class HardSwish(Composite):
    """`x * clip(x / 6 + 0.5, 0, 1)`"""

    @widening
    def lower(self, x: Value) -> Value:
        return x * HardSigmoid(1 / 6, 0.5)(x)


@dataclass(frozen=True)
class Gelu(Composite):
    """`x` times the normal distribution function of `x`, exact or approximated by tanh."""

    use_tanh: bool = False

    @widening
    def lower(self, x: Value) -> Value:
        if self.use_tanh:
            # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), in which nothing cancels for negative u.
            return x / (1 + exp((x + x * x * x * _GELU_CUBIC) * -_GELU_SCALE))
        return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        return [dy * self._slope(x)]

    @widening
    def _slope(self, x: Value) -> Value:
        if self.use_tanh:
            gate = Sigmoid()((x + x * x * x * _GELU_CUBIC) * _GELU_SCALE)
            return gate + x * gate * (1 - gate) * (1 + x * x * (3 * _GELU_CUBIC)) * _GELU_SCALE
        return 0.5 * (1 + erf(x * math.sqrt(0.5))) + x * exp(x * x * -0.5) / math.sqrt(2 * math.pi)


class Softplus(Composite):
    """`log(1 + exp(x))`"""

    @widening
    def lower(self, x: Value) -> Value:
        return maximum(x, 0) + log1p(exp(-abs(x)))

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        return [dy * Sigmoid()(x)]


class Softsign(Composite):
    """`x / (1 + |x|)`"""

    @widening
    def lower(self, x: Value) -> Value:
        return x / (1 + abs(x))


class Mish(Composite):
    """`x * tanh(softplus(x))`"""

    @widening
    def lower(self, x: Value) -> Value:
        return x * tanh(Softplus()(x))


@dataclass(frozen=True)
class Softmax(Composite):
    """Exponentials along `axis`, scaled to sum to one."""

    axis: int

    @widening
    def lower(self, x: Value) -> Value:
        shifted = exp(x - x.max(self.axis, keepdims=True))
        return shifted / shifted.sum(self.axis, keepdims=True)

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        return [y * (dy - (dy * y).sum(self.axis, keepdims=True))]


@dataclass(frozen=True)
class LogSoftmax(Composite):
    """The logarithm of `Softmax`, without its underflow."""

    axis: int

    @widening
    def lower(self, x: Value) -> Value:
        shifted = x - x.max(self.axis, keepdims=True)
        # The peak's one stays out of the sum, or it would round away a tiny log-probability.
        peaks = equal(shifted, 0).astype(x.dtype)
        others = (exp(shifted) - peaks).sum(self.axis, keepdims=True)
        return shifted - log1p(others + (peaks.sum(self.axis, keepdims=True) - 1))

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        return [dy - exp(y) * dy.sum(self.axis, keepdims=True)]


@dataclass(frozen=True)
class Hardmax(Composite):
    """One at the first greatest element along `axis`, and zero elsewhere."""

    axis: int

    def lower(self, x: Value) -> Value:
        winner = argmax(x, self.axis, keepdims=True)
        return equal(positions_along(x.shape, self.axis), winner).astype(x.dtype)
