"""Resizing images."""

from glowpy import ops
from glowpy.graph import Dim, Value, dims
from glowpy.graph.types import BYTES, FLOAT32, FLOATS, INT32, INT64
from glowpy.loaders.tflite.call import Call
from glowpy.loaders.tflite.converters.registry import converter
from glowpy.ops.arrays.tiling import along
from glowpy.ops.layers import resampling

# Integers are blended with weights of so many bits.
_BITS = 10


def _ratio(op: Call, old: Dim, new: Dim) -> tuple[Dim, Dim]:
    return (old - 1, dims.maximum(new - 1, 1)) if op["align_corners"] else (old, new)


def _coordinates(op: Call, old: Dim, new: Dim) -> Value:
    """In float32, and from the edge of the first pixel if centres are at halves."""
    numerator, denominator = (ops.as_value(size, FLOAT32) for size in _ratio(op, old, new))
    offset = 0.5 if op["half_pixel"] else 0
    return (ops.arange(new).astype(FLOAT32) + offset) * (numerator / denominator)


@converter("RESIZE_NEAREST_NEIGHBOR", options="align_corners:? half_pixel:?")
def nearest(op: Call, x: Value, size: Value) -> Value:
    for axis, new in enumerate(op.sizes(size, "size"), 1):
        factor = dims.exact_quotient(new, x.shape[axis])
        if factor is not None and not op["align_corners"]:
            x = ops.repeat(x, [factor if each == axis else 1 for each in range(x.rank)])
        else:
            at = _coordinates(op, x.shape[axis], new) + 0.5 * op["align_corners"]
            x = resampling.take_nearest(x, axis, ops.floor(at))
    return x


@converter("RESIZE_BILINEAR", options="height:i4 width:i4 align_corners:? half_pixel:?")
def bilinear(op: Call, x: Value, size: Value) -> Value:
    dtype, (height, width) = x.dtype, op.sizes(size, "size")
    for axis, new in (2, width), (1, height):
        if dtype in FLOATS:
            at = _coordinates(op, x.shape[axis], new) - 0.5 * op["half_pixel"]
            x = resampling.interpolate(x, axis, resampling.LINEAR.taps(at), FLOAT32)
            continue
        numerator, denominator = _ratio(op, x.shape[axis], new)
        step = (numerator * 2**_BITS + denominator // 2) // denominator
        at = ops.arange(new) * step + (step // 2 - 2 ** (_BITS - 1)) * int(op["half_pixel"])
        wide, share = INT32 if dtype in BYTES else INT64, at & 2**_BITS - 1
        first, second = (
            resampling.take_nearest(x, axis, (at >> _BITS) + n).astype(wide) for n in (0, 1)
        )
        x = (first << _BITS) + (second - first) * along(share.astype(wide), axis, x.rank)
    if dtype not in FLOATS:
        x = x - (x < 0).astype(x.dtype) + 2 ** (2 * _BITS - 1) >> 2 * _BITS
    return x.astype(dtype)
