"""Resize, and the Upsample that it replaced."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from glowpy import ops
from glowpy.errors import UnsupportedError
from glowpy.graph import Condition, Dim, Value, dims, require
from glowpy.graph.tracing import measure
from glowpy.graph.types import FLOAT32, FLOAT64, FLOATS, INT64, arithmetic_type, extremes
from glowpy.loader.shapes import scaled_size
from glowpy.loader.symbolic import Ratio
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.arrays.tiling import along
from glowpy.ops.axes import normalize_axis
from glowpy.ops.layers import resampling
from glowpy.ops.precision import widen
from glowpy.spelling import spelled

_HALF_PIXEL = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_TRANSFORMS = ("asymmetric", *_HALF_PIXEL, "align_corners", "tf_half_pixel_for_nn")
_CROP = "tf_crop_and_resize"

_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "floor": ops.floor,
    "ceil": ops.ceil,
    "round_prefer_floor": lambda at: ops.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: ops.floor(at + 0.5),
}

# The transforms and roundings under which a whole factor just repeats each element.
_REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *((name, f"round_prefer_{side}") for name in _HALF_PIXEL for side in ("floor", "ceil")),
}


@dataclass(frozen=True)
class _Axis:
    """How one axis changes."""

    index: int
    old: Dim
    new: Dim
    scale: float | np.float32 | Value | None = None
    """None means exactly `new / old`."""

    @property
    def whole_factor(self) -> Dim | None:
        factor = dims.exact_quotient(self.new, self.old)
        is_exact = self.scale is None or (
            not isinstance(self.scale, Value) and self.scale == factor
        )
        return factor if is_exact else None

    @property
    def most_shrinkage(self) -> float:
        if self.scale is None or isinstance(self.scale, Value):
            return dims.upper_bound(self.old) / max(dims.lower_bound(self.new), 1)
        return 1 / float(self.scale)

    @property
    def turn(self) -> tuple[bool, int]:
        """Shrinking goes first. An inner axis, the slowest, goes when the tensor is smallest."""
        grows = self.most_shrinkage <= 1
        return grows, -self.index if grows else self.index

    def unscaled(self, at: Value) -> Value:
        """`at / scale`. A float32 scale stands for a ratio that float32 division restores."""
        if self.scale is None:
            return at * self.old / self.new
        dtype = FLOAT64 if type(self.scale) is float else FLOAT32
        return (at.astype(dtype) / self.scale).astype(FLOAT64)


@converter("Resize", "Upsample", since=7)
def resize(node: Call, x: Value) -> Value:
    mode = node.choice("mode", "nearest", "linear", "cubic")
    transform = node.choice("coordinate_transformation_mode", *_TRANSFORMS, _CROP)
    axes, dtype = _axes(node, x), x.dtype
    wide = arithmetic_type(dtype) if dtype in FLOATS else FLOAT32 if dtype.itemsize < 4 else FLOAT64
    repeats: list[Dim] = [1] * x.rank
    inside = []
    for position, axis in sorted(enumerate(axes), key=lambda pair: pair[1].turn):
        if transform == _CROP:
            at = _cropped(axis, node.tensor("roi").reshape(2, len(axes))[:, position])
            inside.append(along((at >= 0) & (at <= axis.old - 1), axis.index, x.rank))
        elif axis.whole_factor == 1:
            continue
        else:
            at = _coordinates(axis, transform)
            at = _unless_same_size(axis, [axis] if node.get("antialias") else axes, at)
        if mode != "nearest":
            x = resampling.interpolate(x, axis.index, _taps(node, mode, axis, at), wide)
            continue
        # Before opset 11 the rounding was unstated; this is ONNX Runtime's.
        rounding = node.get("nearest_mode", "ceil" if axis.most_shrinkage > 1 else "floor")
        if "nearest_mode" not in node and isinstance(axis.scale, Value):
            at = ops.where(axis.scale < 1, ops.ceil(at), ops.floor(at))
        require(rounding in _ROUNDINGS, f"its nearest_mode cannot be {rounding!r}")
        if (transform, rounding) in _REPEATING and axis.whole_factor is not None:
            repeats[axis.index] = axis.whole_factor
        else:
            x = resampling.take_nearest(x, axis.index, _ROUNDINGS[rounding](at))
    if set(repeats) - {1}:
        x = ops.repeat(x, repeats)
    if x.dtype != dtype:
        x = (x if dtype in FLOATS else ops.clip(ops.rint(x), *extremes(dtype))).astype(dtype)
    if inside:
        fill = node.tensor("extrapolation_value").astype(dtype)
        x = ops.where(functools.reduce(ops.bitwise_and, inside), x, fill)
    return x


def _axes(node: Call, x: Value) -> list[_Axis]:
    indices = [normalize_axis(axis, x.rank) for axis in node.get("axes") or range(x.rank)]
    olds = [x.shape[axis] for axis in indices]
    given = [name for name in ("scales", "sizes") if name in node and node.tensor(name).size != 0]
    require(len(given) == 1, "it needs either scales or sizes")
    require(node.tensor(given[0]).shape == (len(olds),), f"its {given[0]} do not suit {x.type}")
    if given == ["scales"]:
        node.measurer.prefer_binding(node.tensor("scales"), "scales")
        return [_scaled(node, at, axis, x.shape[axis]) for at, axis in enumerate(indices)]
    sizes = node.dims("sizes")
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return list(map(_Axis, indices, olds, sizes))
    if dims.symbols_in([*olds, *sizes]):
        raise UnsupportedError(
            f"keeping the aspect ratio needs fixed sizes; give {spelled('shapes')}"
        )
    ratios = map(Fraction, dims.fixed_shape(sizes), dims.fixed_shape(olds))
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [
        _Axis(index, old, math.floor(ratio * old + Fraction(1, 2)), float(ratio))
        for index, old in zip(indices, dims.fixed_shape(olds), strict=True)
    ]


def _scaled(node: Call, position: int, axis: int, old: Dim) -> _Axis:
    """Where no expression equals the float32 product at every size, the new size is measured."""
    scales = node.tensor("scales").astype(FLOAT32)
    known = node.folder.peek(scales)
    scale = None if known is None else known[position]
    low, high = 0, None
    if isinstance(scale, Ratio):
        exact = old * scale.numerator // scale.denominator
        low, high = max(0, dims.lower_bound(exact) - 1), dims.upper_bound(exact)
    elif scale is not None:
        require(0 < scale < math.inf, "its scales must be positive")
        scale = np.float32(scale)
        with suppress(UnsupportedError):
            return _Axis(axis, old, scaled_size(old, scale), scale)
        low, high = (
            int(np.float32(end(old)) * scale) for end in (dims.lower_bound, dims.upper_bound)
        )
    count = (ops.as_value(old, FLOAT32) * scales[position]).astype(INT64)
    new = measure(count, f"{node.size_name}_axis{axis}", high, low)
    return _Axis(axis, old, new, scale if isinstance(scale, np.float32) else scales[position])


def _coordinates(axis: _Axis, transform: str) -> Value:
    """Where each element of the result lies in the input."""
    at = ops.arange(axis.new).astype(FLOAT64)
    if transform == "asymmetric":
        return axis.unscaled(at)
    if transform == "tf_half_pixel_for_nn":
        return axis.unscaled(at + 0.5)
    if transform == "align_corners":
        return at * (axis.old - 1) / dims.maximum(axis.new - 1, 1)
    centred = axis.unscaled(at + 0.5) - 0.5
    if transform == "pytorch_half_pixel":
        return centred * dims.minimum(dims.maximum(axis.new - 1, 0), 1)
    if transform == "half_pixel_symmetric":
        return centred + (axis.old - axis.unscaled(ops.as_value(axis.new, FLOAT64))) / 2
    return centred


def _unless_same_size(axis: _Axis, axes: Sequence[_Axis], at: Value) -> Value:
    """ONNX Runtime and PyTorch copy a tensor that keeps its shape, whatever the scales."""
    if axis.scale is None or any(Condition(a.old, "==", a.new).never for a in axes):
        return at
    is_same = functools.reduce(ops.bitwise_and, (ops.equal(a.old, a.new) for a in axes))
    return ops.where(is_same, ops.arange(axis.new).astype(FLOAT64), at)


def _cropped(axis: _Axis, region: Value) -> Value:
    start, end = widen(region)[0], widen(region)[1]
    steps = ops.arange(axis.new).astype(start.dtype)
    last = ops.as_value(axis.new - 1, start.dtype)
    spread = start * (axis.old - 1) + steps * (end - start) * (axis.old - 1) / last
    return ops.where(last > 0, spread, (start + end) * 0.5 * (axis.old - 1)).astype(FLOAT64)


def _taps(node: Call, mode: str, axis: _Axis, at: Value) -> list[list[Value]]:
    filter = resampling.LINEAR if mode == "linear" else resampling.cubic(node["cubic_coeff_a"])
    is_stretched = node.get("antialias") and axis.most_shrinkage > 1
    if not is_stretched:
        taps = filter.taps(at)
    elif dims.upper_bound(axis.old) < dims.UNBOUNDED or axis.scale is not None:
        stretch = ops.maximum(axis.unscaled(ops.as_value(1, FLOAT64)), 1)
        taps = filter.taps(at, stretch, axis.most_shrinkage)
    else:
        raise UnsupportedError(f"antialiasing needs a bound on the size {axis.old}")
    if node.get("exclude_outside"):
        taps = [[p, ops.where((p >= 0) & (p < axis.old), weight, 0)] for p, weight in taps]
    if is_stretched or node.get("exclude_outside"):
        total = functools.reduce(ops.add, (weight for _, weight in taps))
        taps = [[position, weight / total] for position, weight in taps]
    return taps
