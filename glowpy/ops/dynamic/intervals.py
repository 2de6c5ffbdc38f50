"""What the operators behind a tensor prove about the range of its elements."""

import math
import operator

from glowpy.graph import Constant, Value, dims
from glowpy.graph.types import BOOL, INT64, UINT8, extremes
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.elementwise import Cast, Map, Where
from glowpy.ops.indexing import ArgSort, Gather
from glowpy.ops.reductions import Reduce
from glowpy.ops.sources import Iota
from glowpy.ops.views import ViewOp

_ANYTHING = -math.inf, math.inf


def interval(x: Value, depth: int = 12) -> tuple[float, float]:
    """The least and the greatest element possible, NaN aside, from so many operators back."""
    if x.dtype == BOOL:
        return 0, 1
    if isinstance(x, Constant):
        return (float(x.array.min()), float(x.array.max())) if x.array.size else _ANYTHING
    if depth == 0:
        return _ANYTHING

    def of(position: int) -> tuple[float, float]:
        return interval(x.operands[position], depth - 1)

    match x.op:
        case Iota(size, start):
            return dims.lower_bound(start), dims.upper_bound(start + size - 1)
        case ViewOp() | Gather() | TakeAlong():
            return of(0)
        case ArgSort():
            return 0, dims.upper_bound(x.operands[0].shape[-1]) - 1
        case Cast(dtype) if dtype == INT64 and x.operands[0].dtype == UINT8:
            return 0, min(of(0)[1], 255)
        case Cast(dtype) if dtype == INT64 or x.operands[0].dtype == BOOL:
            return of(0)
        case Map("maximum" | "minimum" as function):
            pick = max if function == "maximum" else min
            (a, b), (c, d) = of(0), of(1)
            return pick(a, c), pick(b, d)
        case Map("add" | "multiply" as function) if x.dtype == INT64:
            combine = operator.add if function == "add" else operator.mul
            left, right = of(0), of(1)
            if max(map(abs, (*left, *right))) < 2**26:  # No wrapping, and floats are exact.
                ends = [combine(a, b) for a in left for b in right]
                return min(ends), max(ends)
        case Where():
            (a, b), (c, d) = of(1), of(2)
            return min(a, c), max(b, d)
        case Reduce(combine, axes):
            count = dims.product(x.operands[0].shape[axis] for axis in axes)
            low, high = of(0)
            if combine.function in ("maximum", "minimum") and dims.lower_bound(count) > 0:
                return low, high
            if combine.function == "add" and 0 <= low <= high < math.inf:
                total = high * dims.upper_bound(count)
                return (0, total) if total <= extremes(x.dtype)[1] else _ANYTHING
    return _ANYTHING
