"""BatchNorm in training, spelled so that it makes few passes over [batch, channels, spatial...].

No two formulas share a tensor of the full size, as that would be written out and read back.
"""

from dataclasses import dataclass

from glowpy import ops
from glowpy.graph import Composite, Gradients, Value
from glowpy.ops.arrays.tiling import along


@dataclass(frozen=True)
class BatchStandardize(Composite):
    """Gives each channel the mean `bias` and the spread `scale`."""

    epsilon: float

    def lower(self, x: Value, scale: Value, bias: Value) -> Value:
        return ops.BatchNorm(self.epsilon)(x, scale, bias, *channel_moments(x))

    def gradient(self, dy: Value, y: Value, x: Value, scale: Value, bias: Value) -> Gradients:
        mean, variance = channel_moments(x)
        narrowing, count = 1 / ops.sqrt(variance + self.epsilon), samples_per_channel(x)
        d_bias = _channel_sums(dy)
        d_scale = _channel_sums(dy * (along(mean, 1, x.rank) - x)) * -narrowing
        gain = scale * narrowing
        slope = gain * narrowing * d_scale / count
        offset = slope * mean - gain * d_bias / count
        gain, slope, offset = (along(vector, 1, x.rank) for vector in (gain, slope, offset))
        return [dy * gain + (offset - x * slope), d_scale, d_bias]


def channel_moments(x: Value) -> tuple[Value, Value]:
    """Each channel's mean, and its variance about that."""
    mean = _channel_sums(x) / samples_per_channel(x)
    deviation = x - along(mean, 1, x.rank)
    return mean, _channel_sums(deviation * deviation) / samples_per_channel(x)


def samples_per_channel(x: Value) -> Value:
    return ops.as_value(x.size // x.shape[1], x.dtype)


def _channel_sums(x: Value) -> Value:
    """Lines of pixels go first: each stays in cache, and threads can share them."""
    lines = x.sum(-1, keepdims=True) if x.rank > 2 else x
    return lines.sum((0, *range(2, x.rank)))
