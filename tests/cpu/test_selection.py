"""Kernels whose work depends on data: sorts, lookups, masks and suppression."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.errors import RunError, Status
from glowpy.graph import Module, Symbol, dims
from glowpy.graph.types import BFLOAT16
from glowpy.ir import Call
from glowpy.ops.indexing import ArgSort
from glowpy.ops.layers import resampling
from glowpy.ops.windows import Window
from tests.compiling import CPUS, Runner, assert_close, function_of, plan
from tests.onnx_loader.models import assert_runs_agree, convert, node_model


def rows_to_sort(rng, length, dtype):
    """Random, with many ties, rising, falling, all equal, and with the best in one lane."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        row = rng.integers(limits.min, limits.max, length, dtype, endpoint=True)
    else:
        row = rng.standard_normal(length) * 10.0 ** rng.integers(-3, 4, length)
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40]
        row[rng.integers(length, size=8)] = special
    rising = np.sort(row)
    ties, periodic = (
        rng.choice(row[:3], length),
        np.roll(rising, length // 2)[np.argsort(np.arange(length) % 16)],
    )
    return np.stack([row, ties, rising, rising[::-1], np.full(length, row[0]), periodic]).astype(
        dtype
    )


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", BFLOAT16, "i1", "u2", "i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_and_selecting_agree_with_a_stable_sort(dtype, descending):
    dtype, rng = np.dtype(dtype), np.random.default_rng(int(descending))
    length = Symbol("length", 70, 3000)
    counts = (1, 5, 70)

    def build(x):
        return [
            ArgSort(descending)(x[:, ::-1]),
            *(ops.top_k(x, k, 1, descending)[1] for k in counts),
        ]

    function = function_of(build, (6, length.dim), dtype=dtype)
    run = Runner(function, cpu=CPUS[dtype.num % len(CPUS)], threads=2)
    for size in (70, 129, 1000, 3000):
        x = rows_to_sort(rng, size, dtype)
        assert_close(run([x], {length: size}, 2), function.evaluate([x], {length: size}))


def test_the_first_few_are_selected_and_not_sorted():
    program, _ = plan(function_of(lambda x: ops.top_k(x, 5, 0), (50_000,)), "cpu")
    sorts = [step for step in program.steps if isinstance(step, Call) and step.kernel.group.anchor]
    assert [step.output.shape for step in sorts] == [(5,)]


def test_lookups(case):
    shape = tuple(case.size(1, top) for top in (4, 9, 40))
    axis, count = case.number(0, 2), case.size(1, 37)

    def build(x, y, _):
        def indices(*sizes):
            """Half of them are negative, and nothing proves their range."""
            return (
                ops.arange(dims.product(sizes)).reshape(sizes) * 7 % (2 * shape[axis]) - shape[axis]
            )

        chosen = tuple(count if at == axis else size for at, size in enumerate(shape))
        rows = ops.take(x, indices(2, count), axis)
        spread = ops.broadcast_to(indices(*chosen[:2], 1), chosen)
        return [
            rows,
            (ops.take(x + y, indices(count), axis) * ops.take(y, indices(count)[::-1], axis)).max(
                1
            ),
            ops.take(ops.maximum(x, y).transpose(2, 0, 1), indices(count), (axis + 1) % 3),
            ops.take(x, indices(), axis),
            ops.take(x, np.int64([0, 0, 0]), axis),
            ops.take_along_axis(x, indices(*chosen), axis) + ops.take_along_axis(y, spread, axis),
        ]

    case.check(build, shape, shape, (count,))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("wild", [20, -21, 2**40, -(2**63)])
def test_a_wild_index_in_any_lane_is_an_error(cpu, wild):
    module = Module()
    x, indices = module.input("x", (3, 20), np.float32), module.input("at", (3, 19), np.int64)
    run = Runner(module.define({"y": ops.take_along_axis(x, indices, 1) * 2}), cpu=cpu)
    for place in range(0, 57, 4):
        at = np.zeros((3, 19), np.int64)
        at.flat[place] = wild
        with pytest.raises(RunError) as error:
            run([np.ones((3, 20), np.float32), at])
        assert error.value.status == Status.BAD_INDEX


def test_a_resize_between_convolutions_is_a_pass_for_each_axis_and_keeps_the_layout():
    def build(x):
        convolve = ops.Conv(Window.of((1, 1)))
        filters = ops.as_value(np.eye(16, dtype=np.float32)[..., None, None])
        y = convolve(x.transpose(0, 3, 1, 2), filters)
        for axis in (3, 2):
            taps = resampling.LINEAR.taps(ops.arange(24).astype(np.float64) / 2)
            y = resampling.interpolate(y, axis, taps, y.dtype)
        return convolve(y, filters).transpose(0, 2, 3, 1)

    program, _ = plan(function_of(build, (1, 12, 12, 16)), "cpu")
    shapes = [step.output.shape[1:] for step in program.steps]
    assert shapes == [(12, 12, 16), (12, 24, 16), (24, 24, 16), (24, 24, 16)]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("share", [0, 0.03, 0.5, 1])
def test_true_positions(cpu, share):
    feeds = {"mask": np.random.default_rng(0).random((7, 45)) < share}
    function = convert(node_model("NonZero", feeds), feeds)
    (found,) = Runner(function, cpu=cpu)([feeds["mask"]])
    np.testing.assert_array_equal(found, np.nonzero(feeds["mask"]))


@pytest.mark.parametrize("seed", range(8))
def test_suppression_agrees_with_onnx_runtime(seed):
    rng = np.random.default_rng(seed)
    count, quota = [5, 40, 150, 333][seed % 4], [3, 1000][seed // 4]
    corners = rng.uniform(0, 50, (2, count, 2))
    feeds = {
        "boxes": np.float32(
            np.concatenate([corners, corners + rng.uniform(-20, 20, corners.shape)], 2)
        ),
        "scores": np.float32(rng.integers(0, 200, (2, 3, count)) / 200),
    }
    options = [np.int64([quota]), np.float32([0.3]), np.float32([0.4])][: 2 + seed % 2]
    assert_runs_agree(node_model("NonMaxSuppression", feeds, options), feeds)
