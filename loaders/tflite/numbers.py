"""Tensors with what their integers stand for, and TFLite Micro's ways to go between scales."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glowpy import ops
from glowpy.graph import Array, Constant, DType, Function, Value, require
from glowpy.graph.function import numbered
from glowpy.graph.types import BYTES, FLOAT32, FLOAT64, INT8, INT32, INTEGERS, SMALL_INTEGERS, UINT8
from glowpy.loaders.tflite.file import Quantization, Tensor
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.arrays.storage import integer_range
from glowpy.ops.arrays.tiling import along
from glowpy.ops.layers.fixed_point import mantissa_and_exponent

Bounds = tuple[float, float]
UNBOUNDED: Bounds = -np.inf, np.inf


@dataclass(frozen=True)
class Numbers:
    """A tensor's element type, and its scales if it is quantised."""

    dtype: DType
    quantization: Quantization | None = None

    @staticmethod
    def of(tensor: Tensor) -> Numbers:
        return Numbers(
            INT8 if tensor.dtype in SMALL_INTEGERS else tensor.dtype, tensor.quantization
        )

    @staticmethod
    def scaled(dtype: DType, scale: float, zero: int = 0) -> Numbers:
        return Numbers(dtype, Quantization(np.array([scale], FLOAT32), np.array([zero]), 0))

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None

    @property
    def scales(self) -> Array:
        """In float32."""
        require(self.is_quantized, f"one of its {self.dtype} tensors has no scale")
        assert self.quantization
        return self.quantization.scales

    @property
    def scale(self) -> float:
        require(len(self.scales) == 1, "only its weights may have several scales")
        return float(self.scales[0])

    @property
    def zero(self) -> int:
        return int(self.quantization.zeros[0]) if self.quantization else 0

    def is_like(self, other: Numbers) -> bool:
        """Whether an element means the same in both, as far as they say."""
        if not self.is_quantized or not other.is_quantized:
            return self.dtype == other.dtype
        is_same = np.array_equal(self.scales, other.scales) and self.zero == other.zero
        return is_same and self.dtype == other.dtype

    def encode(self, real: Value, bounds: Bounds = UNBOUNDED) -> Value:
        if self.is_quantized:
            layer = ops.Quantize(self.dtype, rounding="away")
            real = layer(real.astype(FLOAT32), ops.as_value(self.scale), self._zero)
        return self.clamp(real, bounds)

    def requantize(self, sums: Value, factor: Array | float, bounds: Bounds = UNBOUNDED) -> Value:
        """Elements for `sums * factor` steps. Several factors lie along the last axis."""
        mantissa, exponent = fixed_point(factor)
        if sums.dtype == INT32:
            # With the factor rounded already, taking its reciprocal twice cannot change that.
            scale = Constant(np.asarray(1 / np.ldexp(mantissa.astype(FLOAT64), exponent - 31)))
            codes = ops.Quantize(self.dtype, rounding="twice")(sums, scale, self._zero)
            return self.clamp(codes, bounds)
        # Sums of 64 bits meet a mantissa of 16, and are rounded once.
        short, shift = np.minimum(mantissa + 2**15 >> 16, 2**15 - 1), np.maximum(15 - exponent, 1)
        return self.saturate((sums * short + (1 << shift - 1) >> shift) + self.zero, bounds)

    def saturate(self, codes: Value, bounds: Bounds = UNBOUNDED) -> Value:
        return self.clamp(ops.clip(codes, *integer_range(self.dtype)).astype(self.dtype), bounds)

    def clamp(self, x: Value, bounds: Bounds) -> Value:
        """`x`, held within two real numbers."""
        if bounds == UNBOUNDED:
            return x
        ends: Array = np.array(bounds, FLOAT32)
        if self.is_quantized:
            ends = away(ends / self.scales[0]) + self.zero
        low, high = integer_range(x.dtype) if x.dtype in INTEGERS else UNBOUNDED
        x = ops.maximum(x, min(float(ends[0]), high)) if ends[0] > low else x
        return ops.minimum(x, max(float(ends[1]), low)) if ends[1] < high else x

    def holding(self, value: Value) -> Operand:
        return Operand(self.dtype, self.quantization, value=value)

    @property
    def _zero(self) -> Value:
        return ops.full((), self.zero, self.dtype)


@dataclass(frozen=True, kw_only=True)
class Operand(Numbers):
    value: Value

    @property
    def real(self) -> Value:
        """What it stands for."""
        if not self.quantization:
            return self.value
        return ops.Dequantize()(self.value, self._spread(self.scales), self._zeros)

    @property
    def centred(self) -> Value:
        """In int32, and in the form from which a product takes its integers."""
        return ops.Dequantize()(self.value, ops.full((), 1, INT32), self._zeros)

    def converted(self, numbers: Numbers) -> Value:
        if self.is_like(numbers):
            return self.value
        if self.is_quantized and numbers.is_quantized:
            return numbers.requantize(self.centred, self.scale / numbers.scale)
        return (
            numbers.encode(self.real) if numbers.is_quantized else self.real.astype(numbers.dtype)
        )

    def mapped(self, function: Callable[[Operand], Value]) -> Value:
        """An element-wise function, which for bytes is worked out now, as a table."""
        if self.dtype not in BYTES:
            return function(self)
        codes = Constant(np.arange(256, dtype=UINT8).view(self.dtype))
        return looked_up(evaluated(function(replace(self, value=codes))), self.value)

    @property
    def _zeros(self) -> Value:
        zeros = self.quantization.zeros if self.quantization else np.zeros(1)
        is_uniform = (zeros == zeros[0]).all()
        return self._zero if is_uniform else self._spread(zeros.astype(self.dtype))

    def _spread(self, parameters: Array) -> Value:
        assert self.quantization
        if len(parameters) == 1:
            return Constant(parameters.reshape(()))
        return along(Constant(parameters), self.quantization.axis, self.value.rank)


def looked_up(table: Array, codes: Value) -> Value:
    """In a table of 256, by the bits of each byte."""
    flat = codes if codes.rank else codes.reshape(1)
    lookup = TakeAlong(flat.rank - 1, in_bounds=True)
    return lookup(along(Constant(table), -1, flat.rank), flat).reshape(codes.shape)


def evaluated(constant: Value) -> Array:
    return Function((), numbered([constant])).evaluate([])[0]


def fixed_point(factor: Array | float) -> tuple[Array, Array]:
    """The mantissas and exponents, in int64."""
    parts = mantissa_and_exponent(Constant(np.asarray(factor, FLOAT64)))
    mantissa, exponent = (evaluated(part).astype(np.int64) for part in parts)
    return mantissa, exponent


def product_factor(x: Numbers, weights: Numbers, result: Numbers) -> Array:
    """For a product that has one scale, TFLite multiplies the first two in float32."""
    own = weights.scales if len(weights.scales) == 1 else weights.scales.astype(FLOAT64)
    return np.asarray((own * np.float32(x.scale)).astype(FLOAT64) / result.scale)


def single(number: float) -> float:
    """Rounded to float32, as by a step of C that has only floats."""
    return float(np.float32(number))


def away(x: Any) -> Array:
    """To the nearest whole number, with halves away from zero."""
    return np.asarray(np.copysign(np.floor(np.abs(x, dtype=FLOAT64) + 0.5), x))
