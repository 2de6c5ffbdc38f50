"""What a converter sees of an op."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from glowpy import ops
from glowpy.errors import ModelError, UnsupportedError
from glowpy.graph import Dim, DType, Value, require
from glowpy.graph.types import INTEGERS
from glowpy.loader.dynamic_sizes import Measurer, size_name
from glowpy.loaders.caffe2.nets import Step
from glowpy.loaders.caffe2.schema import decoded

# In Caffe2's numbering, which is not ONNX's. A type may also be given by its name here.
_ELEMENT_TYPES = {
    1: ("float", np.float32),
    2: ("int32", np.int32),
    5: ("bool", np.bool_),
    6: ("uint8", np.uint8),
    7: ("int8", np.int8),
    8: ("uint16", np.uint16),
    9: ("int16", np.int16),
    10: ("int64", np.int64),
    12: ("float16", np.float16),
    13: ("double", np.float64),
}

_REQUIRED: Any = object()


@dataclass(frozen=True)
class Quantized:
    """An Int8 blob, which carries its own scale and zero point."""

    integers: Value
    scale: Value
    zero: Value

    @property
    def real(self) -> Value:
        return ops.Dequantize()(self.integers, self.scale, self.zero)


Blob: TypeAlias = Value | Quantized


class Call:
    """An op's arguments. One that has no default is required."""

    def __init__(self, step: Step, measurer: Measurer) -> None:
        self.name, self.outputs, self._measurer = step.name, step.writes, measurer
        self._arguments = {decoded(argument.name): argument for argument in step.proto.arg}

    def __contains__(self, argument: str) -> bool:
        return argument in self._arguments

    @property
    def size_name(self) -> str:
        """What `--dim` calls a size that this op's data decides."""
        return size_name(self.name)

    @property
    def channels_last(self) -> bool:
        order = self.text("order", "NCHW").upper()
        require(order in ("NCHW", "NHWC"), f"its order is {order!r}, not NCHW or NHWC")
        return order == "NHWC"

    def has(self, argument: str, field: str) -> bool:
        """Whether the argument is there, in the schema's single field `f`, `i` or `s`."""
        return argument in self and bool(self._arguments[argument].HasField(field))

    def integer(self, argument: str, default: int = _REQUIRED) -> int:
        return int(self._single(argument, default, "an integer", "i"))

    def flag(self, argument: str, default: bool = False) -> bool:
        return bool(self.integer(argument, default))

    def number(self, argument: str, default: float = _REQUIRED) -> float:
        number: float = self._single(argument, default, "a number", "f", "i")
        return number

    def text(self, argument: str, default: str) -> str:
        return decoded(self._single(argument, default.encode(), "a string", "s"))

    def ints(self, argument: str, default: Sequence[int] = _REQUIRED) -> list[int]:
        if argument not in self and default is not _REQUIRED:
            return list(default)
        return [self.integer(argument)] if self.has(argument, "i") else [*self.field(argument).ints]

    def dtype(self, argument: str) -> DType:
        is_name = self.has(argument, "s")
        given = self.text(argument, "").lower() if is_name else self.integer(argument)
        for code, (name, dtype) in _ELEMENT_TYPES.items():
            if given in (code, name):
                return np.dtype(dtype)
        raise UnsupportedError(f"its {argument}, {given!r}, is not a numeric element type")

    def sizes(self, argument: str, operand: Value | None, most: int | None = None) -> list[Dim]:
        """An argument, or the operand in its place. What data decides is measured, to `most`."""
        if operand is None:
            return [*self.ints(argument)]
        return self._measurer.sizes(_integers(operand, argument), argument, most)

    def signed_sizes(self, argument: str, operand: Value | None) -> list[Dim | Value]:
        """Like `sizes`, but what data decides is left as int64 scalars, as it may be negative."""
        if operand is None:
            return [*self.ints(argument)]
        return self._measurer.known(_integers(operand, argument), argument)

    def refuse(self, *flags: str) -> None:
        for flag in flags:
            if self.flag(flag):
                raise UnsupportedError(f"its argument {flag!r} is unsupported")

    def field(self, argument: str) -> Any:
        """The argument's own message."""
        if argument not in self:
            raise ModelError(f"it lacks the argument {argument!r}")
        return self._arguments[argument]

    def _single(self, argument: str, default: Any, kind: str, *fields: str) -> Any:
        if argument not in self and default is not _REQUIRED:
            return default
        message = self.field(argument)
        for field in fields:
            if message.HasField(field):
                return getattr(message, field)
        raise ModelError(f"its argument {argument!r} must be {kind}")


def _integers(operand: Value, role: str) -> Value:
    require(operand.dtype in INTEGERS, f"its {role} must be integers, not {operand.dtype}")
    return operand
