"""Seeded random ONNX models, with odd sizes, views and shared values.

A seed's graph depends on the steps of its class and their order.
"""

import numpy as np

from tests.differential.graphs import (
    control,
    elementwise,
    integers,
    layers,
    movement,
    quantised,
    reductions,
    windows,
)
from tests.differential.graphs.builder import BOUNDS, Builder

__all__ = ["BOUNDS", "IntegerGraph", "QuantisedGraph", "RandomGraph", "WideGraph"]

_VIEWS = (
    movement.transpose,
    movement.reshape,
    movement.slice,
    movement.concat,
    movement.pad,
    movement.gather,
)
_MORE_MOVEMENT = (
    movement.split,
    movement.expand,
    movement.shuffle_pixels,
    movement.pad_from_itself,
    movement.index_by_input,
    control.size_by_input,
)


class RandomGraph(Builder):
    """The layers of common networks. Small changes to the inputs make small ones to the outputs."""

    steps = (
        *(elementwise.unary, elementwise.activation, elementwise.binary, elementwise.select),
        *(windows.conv, windows.pool, layers.batch_norm, layers.linear, layers.self_product),
        *(reductions.reduce, layers.normalise, *_VIEWS, reductions.running_mean, reductions.top_k),
        *(movement.tile_or_triangle, windows.upsample, layers.recurrent),
        *(control.keep_some, control.masked_update, control.branch, control.loop, control.scan),
    )


class _Small(Builder):
    step_counts = 1, 4
    most_elements = 20_000
    opset, ir_version = 23, 11


class WideGraph(_Small):
    """Every family of operators on floats of any type, those that jump too."""

    steps = (
        *RandomGraph.steps,
        *(elementwise.maths, elementwise.arithmetic, elementwise.jump),
        *(elementwise.through_another_type, reductions.other_reductions, reductions.position),
        *(windows.other_pools, windows.transposed_conv, windows.resize, windows.sample),
        *(layers.other_norms, layers.attention, layers.fourier, *_MORE_MOVEMENT),
    )


class IntegerGraph(_Small):
    is_exact = True
    steps = (
        *(integers.unary, integers.bits, integers.divide, integers.choose, elementwise.binary),
        *(integers.through_another_type, integers.total, integers.product, reductions.position),
        *(*_VIEWS, *_MORE_MOVEMENT, movement.tile_or_triangle, reductions.top_k),
        *(control.unique, control.branch, control.loop),
    )

    def draw(self, shape):
        return self.rng.integers(-120, 121, shape)

    def weight(self, shape):
        return self.number(self.draw(shape))

    def tamed(self, x):
        return self.node("BitwiseAnd", x, self.number(63))


class QuantisedGraph(_Small):
    step_counts = 1, 3  # Each of its steps has several nodes.
    steps = (
        *(quantised.conv, quantised.linear, quantised.self_product, quantised.rounding),
        *(quantised.rounding_by_axis, quantised.join, quantised.pool, *_VIEWS),
        *(movement.index_by_input, movement.shuffle_pixels, control.branch, control.loop),
    )

    def __init__(self, seed, is_bounded=False, has_round_scales=True, most_nodes=None):
        self.has_round_scales = self.is_exact = has_round_scales
        super().__init__(seed, is_bounded, most_nodes=most_nodes)

    def draw(self, shape):
        values = super().draw(shape)
        return np.round(values * 64) / 64 if self.has_round_scales else values

    def tamed(self, x):
        return self.node("Clip", x, self.number(-2), self.number(2))
