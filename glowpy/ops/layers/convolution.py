"""Convolution as models spell it: on [batch, channels, spatial...]."""

from dataclasses import dataclass

from glowpy.graph import Composite, Value, require
from glowpy.ops.arrays.shaping import expect, moveaxis
from glowpy.ops.windows import Convolution, Window


@dataclass(frozen=True)
class Conv(Composite):
    """Filters are [outputs, channels / groups, window...]; the bias is optional."""

    window: Window
    groups: int = 1

    def lower(self, x: Value, filters: Value, bias: Value | None = None) -> Value:
        fits = x.rank == filters.rank > 2 and x.dtype == filters.dtype
        require(fits, f"filters {filters.type} do not suit {x.type}")
        x = expect(x, (x.shape[0], filters.shape[1] * self.groups, *x.shape[2:]))
        filters = filters.transpose(*range(2, filters.rank), 1, 0)
        result = Convolution(self.window, self.groups)(moveaxis(x, 1, -1), filters).astype(x.dtype)
        if bias is not None:
            result = result + expect(bias, result.shape[-1:])
        return moveaxis(result, -1, 1)
