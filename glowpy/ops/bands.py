"""A loop that computes a tensor some rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from glowpy.graph import Array, Dim, Shape, Sizes, TensorType, dims
from glowpy.ops.axes import replaced
from glowpy.ops.control import Loop
from glowpy.ops.views import Slice, ViewOp


@dataclass(frozen=True)
class Bands(Loop):
    """Each iteration gives the rows from `first` on, of the result's `extent` along `axis`.

    Together the iterations cover the result. They may overlap, and must then agree.
    """

    axis: int = field(kw_only=True)
    first: Dim = field(kw_only=True)
    extent: Dim = field(kw_only=True)

    def result_types(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        (strip,) = self.bodies[0].results
        return [strip.type.with_shape(replaced(strip.shape, self.axis, self.extent))]

    def place_of(self, row: Shape) -> Sequence[ViewOp]:
        return [Slice(replaced((0,) * len(row), self.axis, self.first), row, (1,) * len(row))]

    def results_at(self, operands: Sequence[Array], sizes: Sizes) -> Sequence[Array]:
        (type,) = self.result_types(())
        result = np.empty(dims.fixed_shape(type.shape, sizes), type.dtype)
        for index in range(dims.fixed(self.trips, sizes)):
            known = {**sizes, self.index: index}
            (strip,) = self.bodies[0].evaluate(operands, known)
            (place,) = self.place_of(strip.shape)
            place.bind(known).evaluate(result)[...] = strip
        return [result]
