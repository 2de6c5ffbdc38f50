"""Each rewrite on a small graph, and on the near miss where it must not fire."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.compiler.pipeline import LOWERED
from glowpy.graph import Function
from glowpy.ops import Conv, Window
from tests.compiling import assert_close, function_of, plan, random_arrays

SAME = Window.of((3, 3), pads=[(1, 1)] * 2)


def weight(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def conv(x, window=SAME, outputs=4):
    return Conv(window)(x, ops.as_value(weight(outputs, x.shape[1], *window.size)))


def optimised(build, *shapes, dtype=np.float32):
    """The operators that are left, broadcasts apart. The results must not have changed."""
    function = function_of(build, *shapes, dtype=dtype)
    lowered: Function = plan(function)[1][LOWERED]
    arrays = random_arrays(function)
    assert_close(lowered.evaluate(arrays), function.evaluate(arrays))
    return " ".join(node.op.name for node in lowered.nodes if node.op.name != "Broadcast")


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x: ops.exp(x) + ops.exp(x), "exp add"),
        (lambda x: x + ops.exp(ops.as_value(weight(3)) * 2), "add"),
        (lambda x: ops.tanh(1 * (x - 0) / 1), "tanh"),
        (lambda x: x + 0, "add"),  # -0 + 0 is +0
        (lambda x: x * 0, "multiply"),  # NaN * 0 is NaN
        (lambda x: x / 4, "multiply"),
        (lambda x: x / 3, "divide"),
        (lambda x: x**2, "multiply"),
        (lambda x: x**0.5, "power"),
        (lambda x: (x + 2.0**23) - 2.0**23, "add subtract"),
        (lambda x: ops.tanh(ops.negative(-x)), "tanh"),
        (lambda x: ops.maximum(ops.maximum(x, 0), -1), "maximum"),
        (lambda x: ops.tanh(x.astype("f8").astype("f4")), "tanh"),
        (lambda x: x.astype("f2").astype("f4"), "Cast Cast"),
        (lambda x: x.astype("i4").astype("f4"), "Cast Cast"),
        (lambda x: ops.tanh(x.transpose().transpose().reshape(6).reshape(2, 3)), "tanh"),
        (lambda x: x[:, ::-1][:, 1:], "Slice"),
        (lambda x: ops.concatenate([x, ops.exp(x)])[2:], "exp"),
        (lambda x: ops.concatenate([x, ops.exp(x)])[1:], "exp Concat Slice"),
        (lambda x: ops.exp(ops.concatenate([x, x[:0]])), "exp"),
        (lambda x: ops.where(np.ones(3, bool), ops.exp(x), x), "exp"),
        (lambda x: ops.where(np.arange(3) > 0, ops.exp(x), x), "exp Where"),
    ],
)
def test_algebra(build, left):
    assert optimised(build, (2, 3)) == left


def test_work_is_done_before_a_broadcast():
    function = function_of(lambda x: ops.exp(ops.broadcast_to(x, (50, 3))).transpose(), (1, 3))
    lowered = plan(function)[1][LOWERED]
    assert [node.result.size for node in lowered.nodes] == [3, 3, 150]


CHANNEL = weight(4, 1, 1)


@pytest.mark.parametrize(
    ("build", "between"),
    [
        (lambda x: (conv(x) + CHANNEL) * CHANNEL - CHANNEL, "Convolution add"),
        (lambda x: conv(x) / CHANNEL, "Convolution"),
        (lambda x: conv(x) * weight(5, 5), "Convolution multiply"),
        (lambda x: conv(x) * np.float32(np.inf), "Convolution multiply"),
        (lambda x: ops.maximum(conv(x), 0) * CHANNEL, "Convolution maximum multiply"),
        (lambda x: (y := conv(x)) * CHANNEL + y, "Convolution multiply add"),
        (lambda x: conv(ops.tanh(y := conv(x))) + y, "Convolution tanh Convolution add"),
        (
            lambda x: conv(ops.concatenate([conv(x)[:, 1:], x], 1)),
            "Convolution Slice Concat Convolution",
        ),
        (lambda x: (y := conv(x)) * y.max((2, 3), keepdims=True), "Convolution Reduce multiply"),
    ],
)
def test_transposes_cancel_between_layers_and_scales_fold(build, between):
    left = optimised(build, (2, 3, 5, 5)).split()
    assert left.count("Transpose") == 2 and left[-1] == "Transpose"
    assert " ".join(left[1:-1]) == between


def test_a_transpose_between_inputs_stays_where_it_is():
    assert optimised(lambda a, b: a + b.transpose(), (2, 3), (3, 2)) == "Transpose add"
    joined = optimised(lambda a, b: ops.concatenate([a, b.transpose()]), (2, 3), (3, 2))
    assert joined == "Transpose Concat"


def test_upsampling_stays_channels_last():
    def upsample(x):
        repeated = ops.broadcast_to(conv(x).reshape(1, 4, 5, 1, 5, 1), (1, 4, 5, 2, 5, 2))
        return conv(ops.tanh(repeated.reshape(1, 4, 10, 10)))

    assert optimised(upsample, (1, 3, 5, 5)).endswith("Reshape tanh Convolution Transpose")


def test_a_channel_shuffle_stays_channels_last():
    def shuffle(x):
        return conv(conv(x).reshape(1, 2, 2, 5, 5).transpose(0, 2, 1, 3, 4).reshape(1, 4, 5, 5))

    left = optimised(shuffle, (1, 3, 5, 5))
    assert left == "Transpose Convolution Reshape Transpose Reshape Convolution Transpose"


@pytest.mark.parametrize(
    ("pads", "fill", "is_absorbed"),
    [
        ([(0, 0), (0, 0), (1, 2), (0, 1)], 0, True),
        ([(0, 0), (0, 0), (1, 2), (0, 1)], 1, False),
        ([(0, 0), (1, 0), (0, 0), (0, 0)], 0, False),
    ],
)
def test_zero_borders_become_a_convolutions_padding(pads, fill, is_absorbed):
    left = optimised(lambda x: conv(ops.pad(conv(x), pads, fill)), (1, 3, 5, 5))
    assert ("Concat" not in left) == is_absorbed


def test_a_division_by_zero_is_left_for_run_time():
    function = function_of(lambda x: x + ops.as_value(1) / 0, (), dtype=np.int64)
    assert [node.op.name for node in plan(function)[1][LOWERED].nodes] == ["divide", "add"]
