"""Fourier transforms and filter banks."""

from glowpy import ops
from glowpy.graph import Value, require
from glowpy.graph.types import FLOAT64
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.axes import normalize_axis
from glowpy.ops.precision import widen


@converter("DFT")
def fourier(node: Call, x: Value) -> Value:
    axis = normalize_axis(node.scalar("axis") if "axis" in node else -2, x.rank)
    require(axis < x.rank - 1, "its axis cannot be the last, which holds complex parts")
    inverse, onesided = bool(node["inverse"]), bool(node["onesided"])
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = node.dim("dft_length") if "dft_length" in node else natural
    spectrum = ops.Fourier(length, inverse, onesided)(ops.moveaxis(x, axis, -2))
    return ops.moveaxis(spectrum, -2, axis)


@converter("STFT")
def short_time_fourier(node: Call, x: Value, step: Value, window: Value | None = None) -> Value:
    if x.rank == 2:  # PyTorch leaves out the axis of complex parts
        x = x[..., None]
    natural = x.shape[1] if window is None else window.shape[0]
    length = node.dim("frame_length") if "frame_length" in node else natural
    hop = node.scalar("frame_step")
    require(hop > 0, "its frame_step must be positive")
    starts = ops.arange((x.shape[1] - length) // hop + 1) * hop
    frames = ops.take(widen(x), starts[:, None] + ops.arange(length), 1)
    if window is not None:
        frames = frames * widen(expect(window, (length,)))[:, None]
    onesided = bool(node["onesided"]) and x.shape[-1] == 1
    return ops.Fourier(length, onesided=onesided)(frames).astype(x.dtype)


@converter("MelWeightMatrix")
def mel_weights(
    node: Call, bands: Value, length: Value, rate: Value, lowest: Value, highest: Value
) -> Value:
    count, samples = node.dim("num_mel_bins"), node.dim("dft_length")
    # The mel scale is log(1 + hertz / 700), up to a factor that cancels.
    low, high = (ops.log1p(edge.reshape(()).astype(FLOAT64) / 700) for edge in (lowest, highest))
    mels = low + ops.arange(count + 2).astype(FLOAT64) * ((high - low) / (count + 2))
    edges = ops.floor(ops.expm1(mels) * 700 * (samples + 1) / rate.reshape(()).astype(FLOAT64))
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    bins = ops.arange(samples // 2 + 1).astype(FLOAT64)[:, None]
    slopes = ops.where(
        bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre)
    )
    weights = ops.where(ops.equal(bins, centre), 1, ops.maximum(slopes, 0))
    return weights.astype(node.dtype("output_datatype"))
