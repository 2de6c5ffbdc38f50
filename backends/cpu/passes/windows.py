"""Rewrites of convolutions and pools whose shapes do not suit their kernels."""

import math
from dataclasses import replace

from glowpy import ops
from glowpy.backends.cpu.kernels.channelwise import WIDEST_UNROLLED
from glowpy.graph import Node, Value, dims
from glowpy.graph.types import FLOAT32, HALVES
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import Elementwise, Operand
from glowpy.ops.reductions import identity_of, reduce
from glowpy.ops.views import Transpose, layout_of
from glowpy.ops.windows import Convolution, Unfold, Window, WindowReduce
from glowpy.passes import rule
from glowpy.passes.constants import compact_array
from glowpy.passes.rewrite import Shared

# With fewer channels than this, finding a tap's addresses takes longer than its arithmetic.
_FEW_CHANNELS = 8
_LONG_ROW = 16
_WIDEST_STRIDE = 4
# What storing an element and reading it again costs, in taps.
_PASS = 6
# Beside a longer sum, turning its result takes little time.
_SHORT_SUM = 128
_MANY_PIXELS = 256


@rule(Convolution)
def pad_shallow_input(op: Convolution, x: Value, filters: Value) -> Value | None:
    """An image's few channels are cheap to copy, and without padding a row of taps is one run."""
    if op.groups > 1 or not op.window.is_padded or dims.upper_bound(x.shape[-1]) >= _FEW_CHANNELS:
        return None
    op, x = op.unpadded(x)
    return op(x, filters)


@rule(WindowReduce)
def separate_window(op: WindowReduce, x: Value) -> Value | None:
    """A large pool goes along one axis, and then along the others."""
    window, plain = op.window, Window.of([1] * op.window.rank)
    axis = next((axis for axis, size in enumerate(window.size) if size > 1), 0)
    first = window.size[axis] + _PASS
    taps = first * math.prod(window.strides[axis + 1 :]) + math.prod(window.size[axis + 1 :])
    if taps >= math.prod(window.size) or (x.dtype in HALVES and op.combine == ops.add):
        return None
    alone, others = _with_axis_of(window, plain, axis), _with_axis_of(plain, window, axis)
    return replace(op, window=others)(replace(op, window=alone)(x))


@rule(Convolution, WindowReduce)
def slide_along_rows(op: Convolution | WindowReduce, x: Value, *filters: Value) -> Value | None:
    """Vectors run along an image's rows if it has few channels, or lies that way for a pool."""
    window, has_few = op.window, dims.upper_bound(x.shape[-1]) < _FEW_CHANNELS
    if isinstance(op, Convolution):
        suits = has_few and _is_depthwise(op, *filters) and x.dtype == FLOAT32
    else:
        suits = has_few or (layout_of(x).strides[-2] == 1 and not window.is_padded)
    has_long_rows = dims.upper_bound(window.positions(x.type)[-1]) >= _LONG_ROW
    fills_vectors = has_long_rows if window.strides[-1] <= _WIDEST_STRIDE else window.size[-1] >= 8
    if not suits or not fills_vectors or x.dtype in HALVES:
        return None
    combine = op.combine if isinstance(op, WindowReduce) else ops.add
    seen = _unfolded(x, window, identity_of(combine, x.dtype))
    for weights in filters:
        seen *= ops.moveaxis(weights, -1, 0).reshape(-1, *window.size, *[1] * window.rank)
    return ops.moveaxis(reduce(combine, seen, range(2, window.rank + 2)), 1, -1)


@rule(Convolution, WindowReduce)
def pad_for_wide_window(op: Convolution | WindowReduce, x: Value, *filters: Value) -> Value | None:
    """Much of a row is then near an edge, where pixels would be computed one at a time."""
    window = op.window
    if window.size[-1] <= WIDEST_UNROLLED or window.pads[-1] == (0, 0):
        return None
    if isinstance(op, Convolution) and not _is_depthwise(op, *filters):
        return None
    fill = op.fill if isinstance(op, Convolution) else identity_of(op.combine, x.dtype)
    padded = ops.pad(x, replaced([(0, 0)] * x.rank, window.rank, window.pads[-1]), fill)
    return replace(op, window=replace(window, pads=(*window.pads[:-1], (0, 0))))(padded, *filters)


@rule(Transpose)
def convolve_planes(op: Transpose, y: Value, *, shared: Shared) -> Value | None:
    """A result that is wanted channels-first is the filters times the unfolded input.

    It pays if the sums are so short that unfolding writes far less than turning the result would.
    """
    if op.order != (0, y.rank - 1, *range(1, y.rank - 1)):
        return None
    epilogue: list[Node] = []
    while y.node and y not in shared and isinstance(y.op, Elementwise):
        computed = {x for x in y.operands if compact_array(x) is None}
        if len(computed) != 1:
            return None
        epilogue.append(y.node)
        (y,) = computed
    if y in shared or not isinstance(y.op, Convolution) or y.op.groups > 1 or y.dtype != FLOAT32:
        return None
    (x, filters), window, (batch, *positions, outputs) = y.operands, y.op.window, y.shape
    depth, pixels = dims.product(filters.shape[:-1]), dims.product(positions)
    is_shallow = dims.upper_bound(depth) <= min(_SHORT_SUM, dims.lower_bound(outputs) // 3)
    if not is_shallow or dims.upper_bound(pixels) < _MANY_PIXELS:
        return None
    matrix = filters.transpose(-1, -2, *range(window.rank)).reshape(outputs, depth)
    product = matrix @ _unfolded(x, window, y.op.fill).reshape(batch, depth, pixels)
    planes = {y: product.reshape(batch, outputs, *positions)}
    for node in reversed(epilogue):
        planes[node.result] = node.op(*(planes[x] if x in planes else op(x) for x in node.operands))
    return planes[epilogue[0].result if epilogue else y]


def _unfolded(x: Value, window: Window, fill: Operand) -> Value:
    planes = ops.pad(ops.moveaxis(x, -1, 1), [(0, 0), (0, 0), *window.pads], fill)
    return Unfold(replace(window, pads=((0, 0),) * window.rank))(planes)


def _is_depthwise(op: Convolution, filters: Value) -> bool:
    return filters.shape[-2:] == (1, op.groups)


def _with_axis_of(source: Window, window: Window, axis: int) -> Window:
    fields = ("size", "strides", "dilations", "pads")
    return Window(*(replaced(getattr(window, f), axis, getattr(source, f)[axis]) for f in fields))


RULES_FOR_SPEED = (separate_window, slide_along_rows, pad_for_wide_window, convolve_planes)
"""They take more memory, and a row of their results cannot be computed apart."""
