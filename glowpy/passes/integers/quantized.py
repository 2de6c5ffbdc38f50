"""Recognising a tensor that is only dequantised bytes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from glowpy.graph import Value
from glowpy.graph.types import BYTES
from glowpy.ops.layers.quantization import Dequantize
from glowpy.passes.constants import compact, uniform_value


@dataclass(frozen=True)
class Quantized:
    """The operands of a Dequantize of bytes. All have one shape."""

    integers: Value
    scale: Value
    zero: Value

    @property
    def step(self) -> Any:
        """The scale, if it is one known number."""
        return uniform_value(self.scale)

    def like(self, integers: Value) -> Value:
        """What other integers stand for. There must be one scale and one zero point."""
        return Dequantize()(integers, *(compact(p).reshape(()) for p in (self.scale, self.zero)))

    def is_alike_along(self, axes: Iterable[int]) -> bool:
        return all(compact(p).shape[axis] == 1 for axis in axes for p in (self.scale, self.zero))


def as_quantized(x: Value) -> Quantized | None:
    is_quantized = x.op == Dequantize() and x.operands[0].dtype in BYTES
    return Quantized(*x.operands) if is_quantized else None
