"""Normalisation layers. Those with channels take [batch, channels, spatial...]."""

from collections.abc import Iterable
from dataclasses import dataclass

from glowpy.graph import Composite, Gradients, Value, dims, require
from glowpy.ops.arrays.shaping import broadcast_to, expect
from glowpy.ops.arrays.tiling import along
from glowpy.ops.elementwise import add, sqrt
from glowpy.ops.precision import widening
from glowpy.ops.windows import Window, WindowReduce


def moments(x: Value, axes: Iterable[int]) -> tuple[Value, Value]:
    """The mean, and the variance about it. The axes keep a size of one."""
    mean, _, variance = _centre(x, tuple(axes))
    return mean, variance


@dataclass(frozen=True)
class Standardize(Composite):
    """A mean of zero and a variance of one over `axes`."""

    axes: tuple[int, ...]
    epsilon: float

    def lower(self, x: Value) -> Value:
        _, deviation, variance = _centre(x, self.axes)
        return deviation * (1 / sqrt(variance + self.epsilon))

    def gradient(self, dy: Value, y: Value, x: Value) -> Gradients:
        _, variance = moments(x, self.axes)
        shift, stretch = (terms.mean(self.axes, keepdims=True) for terms in (dy, dy * y))
        return [(dy - shift - y * stretch) * (1 / sqrt(variance + self.epsilon))]


@dataclass(frozen=True)
class BatchNorm(Composite):
    """Normalisation by given statistics. All operands but the first have one entry per channel."""

    epsilon: float

    @widening
    def lower(self, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> Value:
        factor = scale / sqrt(variance + self.epsilon)
        return x * _per_channel(factor, x) + _per_channel(bias - mean * factor, x)


@dataclass(frozen=True)
class LayerNorm(Composite):
    """Normalisation over the axes from `axis` on."""

    axis: int
    epsilon: float

    @widening
    def lower(self, x: Value, scale: Value, bias: Value | None = None) -> Value:
        scaled = _standardize(x, self.axis, self.epsilon) * broadcast_to(scale, x.shape)
        return scaled if bias is None else scaled + broadcast_to(bias, x.shape)


@dataclass(frozen=True)
class RMSNorm(Composite):
    """Division by the root mean square over the axes from `axis` on."""

    axis: int
    epsilon: float

    @widening
    def lower(self, x: Value, scale: Value) -> Value:
        power = (x * x).mean(range(self.axis, x.rank), keepdims=True)
        return x * (1 / sqrt(power + self.epsilon)) * broadcast_to(scale, x.shape)


@dataclass(frozen=True)
class InstanceNorm(Composite):
    """Normalisation of each channel of each sample."""

    epsilon: float

    @widening
    def lower(self, x: Value, scale: Value, bias: Value) -> Value:
        return _standardize(x, 2, self.epsilon) * _per_channel(scale, x) + _per_channel(bias, x)


@dataclass(frozen=True)
class GroupNorm(Composite):
    """Normalisation of each group of channels of each sample."""

    groups: int
    epsilon: float

    @widening
    def lower(self, x: Value, scale: Value, bias: Value) -> Value:
        require(x.rank > 1 and self.groups > 0, f"{self} does not suit {x.type}")
        grouped = x.reshape(x.shape[0], self.groups, x.shape[1] // self.groups, *x.shape[2:])
        standard = _standardize(grouped, 2, self.epsilon).reshape(x.shape)
        return standard * _per_channel(scale, x) + _per_channel(bias, x)


@dataclass(frozen=True)
class LocalResponseNorm(Composite):
    """Division by a power of the mean square over `size` neighbouring channels."""

    size: int
    alpha: float
    beta: float
    bias: float

    @widening
    def lower(self, x: Value) -> Value:
        window = Window.of([self.size], pads=[((self.size - 1) // 2, self.size // 2)])
        squares = (x * x).reshape(*x.shape[:2], dims.product(x.shape[2:]))
        total = WindowReduce(add, window)(squares).reshape(x.shape)
        return x * (total * (self.alpha / self.size) + self.bias) ** -self.beta


def _centre(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value, Value]:
    mean = x.mean(axes, keepdims=True)
    deviation = x - mean
    return mean, deviation, (deviation * deviation).mean(axes, keepdims=True)


def _standardize(x: Value, first_axis: int, epsilon: float) -> Value:
    return Standardize(tuple(range(first_axis, x.rank)), epsilon)(x)


def _per_channel(vector: Value, x: Value) -> Value:
    require(x.rank > 1, f"{x.type} has no channels")
    return along(expect(vector, x.shape[1:2]), 1, x.rank)
