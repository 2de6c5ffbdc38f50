"""What a converter sees of an operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from glowpy.errors import UnsupportedError
from glowpy.graph import Dim, Value, dims, require
from glowpy.graph.types import INT64, INTEGERS
from glowpy.loader.dynamic_sizes import size_name
from glowpy.loaders.tflite.file import Operator
from glowpy.loaders.tflite.numbers import UNBOUNDED, Bounds, Numbers
from glowpy.loaders.tflite.tables import Fields
from glowpy.ops.windows import Window

if TYPE_CHECKING:
    from glowpy.loaders.tflite.conversion import Scope

_BOUNDS = {0: UNBOUNDED, 1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}
TANH = 4
SAME = 0


class Call:
    def __init__(self, operator: Operator, own: Fields, scope: Scope) -> None:
        self.operator, self.scope, self.measurer = operator, scope, scope.measurer
        self._fields, self._options = own, operator.options(own) if own else None
        self.size_name = size_name(operator.name)

    def __getitem__(self, option: str) -> Any:
        return self._options[option] if self._options else self._fields[option][2]

    def listed(self, option: str) -> list[int] | None:
        return (
            self._options.array(option).tolist()
            if self._options and option in self._options
            else None
        )

    @property
    def result(self) -> Numbers:
        return Numbers.of(self.operator.outputs[0])

    @property
    def bounds(self) -> Bounds:
        """Those of its fused activation, if it has one."""
        activation = self["activation"] if "activation" in self._fields else 0
        if activation not in _BOUNDS:
            raise UnsupportedError(f"its fused activation number {activation} is unsupported")
        return _BOUNDS[activation]

    def finished(self, real: Value) -> Value:
        return self.result.encode(real, self.bounds)

    def ints(self, value: Value, role: str) -> list[int]:
        """An operand that must be known while compiling."""
        return list(self.measurer.folder.fold(_integers(value, role), role).ravel().tolist())

    def sizes(self, value: Value, role: str, most: int | None = None) -> list[Dim]:
        """What data decides is measured."""
        return self.measurer.sizes(_integers(value, role), role, most)

    def signed_sizes(self, value: Value, role: str) -> list[Dim | Value]:
        """What data decides is left as int64 scalars."""
        return self.measurer.known(_integers(value, role), role)

    def window(self, x: Value, size: Sequence[Dim]) -> Window:
        """SAME puts an odd position of padding at the end."""
        axes = "dhw"[-len(size) :]
        strides = [self[f"stride_{axis}"] for axis in axes]
        has_gaps = "dilation_w" in self._fields
        gaps = [self[f"dilation_{axis}"] if has_gaps else 1 for axis in axes]
        window = Window.of(dims.fixed_shape(tuple(size)), strides, gaps)
        require(x.rank == window.rank + 2, f"a {window.rank}-D window does not suit {x.type}")
        return padded_alike(window, x.shape[1:-1]) if self["padding"] == SAME else window


def padded_alike(window: Window, extents: Sequence[Dim]) -> Window:
    pads = []
    for extent, stride, span in zip(extents, window.strides, window.spans, strict=True):
        total = dims.maximum((dims.ceildiv(extent, stride) - 1) * stride + span - extent, 0)
        pads.append((total // 2, total - total // 2))
    return Window.of(window.size, window.strides, window.dilations, pads)


def _integers(value: Value, role: str) -> Value:
    require(value.dtype in INTEGERS, f"its {role} must be integers, not {value.dtype}")
    return value.astype(INT64)
