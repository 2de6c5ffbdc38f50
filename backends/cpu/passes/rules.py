"""Rewrites that suit the CPU's kernels."""

from glowpy import ops
from glowpy.graph import Constant, Function, Value, dims
from glowpy.graph.types import FLOAT32
from glowpy.ops.elementwise import Map
from glowpy.ops.linalg import MatMul, has_wide_sums
from glowpy.ops.reductions import Reduce
from glowpy.ops.windows import Convolution
from glowpy.passes import Rule, rule
from glowpy.passes.constants import compact, compact_array

# With fewer channels than this, finding a tap's addresses takes longer than its arithmetic.
_FEW_CHANNELS = 8


@rule(Convolution)
def pad_shallow_input(op: Convolution, x: Value, filters: Value) -> Value | None:
    """An image's few channels are cheap to copy, and without padding a row of taps is one run."""
    if op.groups > 1 or not op.window.is_padded or dims.upper_bound(x.shape[-1]) >= _FEW_CHANNELS:
        return None
    op, x = op.unpadded(x)
    return op(x, filters)


@rule(ops.divide)
def multiply_in_softmax(op: Map, x: Value, divisor: Value) -> Value | None:
    """exp(a) / sum(exp(a)) takes one division for each row, and not for each element."""
    total = compact(divisor)
    is_sum = isinstance(total.op, Reduce) and total.op.combine == ops.add
    if x.op != ops.exp or x.dtype != FLOAT32 or not is_sum or total.operands != (x,):
        return None
    # The reciprocal of a tiny sum would overflow.
    scale = ops.where(total < 2.0**-64, 2.0**64, 1.0)
    return x * scale * (1 / (total * scale))


RULES = (pad_shallow_input, multiply_in_softmax)


def read_tied_weights_in_place(function: Function) -> Rule:
    """a @ w.T = (w @ a.T).T, where the function reads `w` anyway, as an embedding table.

    A left operand is not packed, so the weights are stored once. It is slower. Bytes cannot change
    sides, as only the left may be unsigned.
    """
    stored = {constant.place: constant for constant in function.constants}

    @rule(MatMul)
    def swap_operands(op: MatMul, a: Value, b: Value) -> Value | None:
        array = None if has_wide_sums(a.dtype, b.dtype) else compact_array(b)
        if array is None or array.shape[-2:] != b.shape[-2:] or set(array.shape[:-2]) - {1}:
            return None
        table = stored.get(Constant(array.mT).place)
        if table is None or table is compact(b) or compact_array(a) is not None:
            return None
        return ops.moveaxis(table.reshape(array.mT.shape) @ ops.moveaxis(a, -1, -2), -1, -2)

    return swap_operands
