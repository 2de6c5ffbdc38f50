"""Giving a strided convolution the stride of one that Winograd's method needs."""

from glowpy import ops
from glowpy.backends.cpu.kernels.winograd import fastest_winograd
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Constant, Function, Value, dims
from glowpy.graph.types import FLOAT32
from glowpy.ops.arrays.blocking import to_tiles
from glowpy.ops.windows import Convolution, Window
from glowpy.passes import Fused, Rule, rule

_FEWEST_TAPS = 3


def fold_strides(target: Target) -> Rule:
    """Each tile of the strides' size becomes one pixel's channels, in the input and the filters."""

    @rule(Convolution)
    def fold(op: Convolution, x: Value, filters: Value) -> Value | None:
        window = op.window
        taps = [
            -(-size // stride) for size, stride in zip(window.size, window.strides, strict=True)
        ]
        is_strided = max(window.strides, default=1) > 1 and {op.groups, *window.dilations} == {1}
        if not is_strided or max(taps) < _FEWEST_TAPS or x.dtype != FLOAT32:
            return None
        direct = op(x, filters)
        is_fixed = all(isinstance(n, int) and n for n in (*x.shape[1:], *direct.shape[1:]))
        # In a spectrogram, a loud frame's rounding errors would drown a quiet neighbour.
        is_waveform = x.shape[-1] == 1 and sum(size > 1 for size in window.size) == 1
        if not isinstance(filters, Constant) or not is_fixed or is_waveform:
            return None
        counts = [
            n + k - 1 for n, k in zip(dims.fixed_shape(direct.shape[1:-1]), taps, strict=True)
        ]
        tiles = _tiled(x, 1, counts, window.strides, [dims.fixed(n) for n, _ in window.pads])
        weights = _tiled(filters, 0, taps, window.strides, [0] * window.rank)
        folded = Convolution(Window.of(taps))
        weights = Constant(Function([], {"weights": weights}).evaluate([])[0], filters.name)
        group = Fused(Function.trace(folded, [tiles.type, weights.type]))
        kernel = fastest_winograd(group, weights, target, threads=1)
        assert direct.node
        pays = kernel and kernel.beats(direct.node, weights, target)
        return folded(tiles, weights) if pays else None

    return fold


def _tiled(
    x: Value, first: int, counts: list[int], size: tuple[int, ...], before: list[int]
) -> Value:
    """So many tiles on the axes from `first` on, padded with zeros. The channels follow."""
    last = first + len(size)
    leading, extents, (channels, *trailing) = x.shape[:first], x.shape[first:last], x.shape[last:]
    pads = [
        (start, n * k - start - extent)
        for start, n, k, extent in zip(before, counts, size, extents, strict=True)
    ]
    padded = ops.pad(x, [*[(0, 0)] * first, *pads, *[(0, 0)] * (x.rank - last)])
    tiles = to_tiles(padded, first, size)
    return tiles.reshape(*leading, *counts, dims.product(size) * channels, *trailing)
