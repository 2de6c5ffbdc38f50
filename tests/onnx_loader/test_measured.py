"""Sizes that data decides, compiled for both backends, against ONNX Runtime."""

import numpy as np
import pytest

from glowpy.errors import UnboundSizeError
from tests.onnx_loader.models import (
    assert_run_fails,
    assert_runs_agree,
    convert,
    floats,
    ints,
    node_model,
    parse,
)

X = floats(4, 6)


def assert_node_runs_agree(operator, *runs, constants=(), bounds=None, shapes=None, **options):
    model = node_model(operator, runs[0], constants, **options)
    return assert_runs_agree(model, *runs, bounds=bounds, **shapes or {})


def test_nonzero_at_a_bounded_size():
    runs = [{"x": np.maximum(floats(n, 2, 3), 0) * scale} for n, scale in [(4, 1), (1, 1), (2, 0)]]
    full = {"x": np.full((4, 2, 3), np.nan, np.float32)}
    assert_node_runs_agree("NonZero", *runs, full, shapes={"x": (("n", 1, 4), 2, 3)})


@pytest.mark.parametrize("axis", [None, 1])
def test_compress(axis):
    runs = [{"x": X, "mask": floats(5) > level} for level in (-9, 0, 9)]
    assert_node_runs_agree("Compress", *runs, axis=axis)


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_unique(axis, is_sorted):
    runs = [{"x": np.floor(floats(9, 3, seed=seed) / 2)} for seed in range(2)]
    same = {"x": np.ones((9, 3), np.float32)}
    assert_node_runs_agree("Unique", *runs, same, outputs=4, axis=axis, sorted=is_sorted)


@pytest.mark.parametrize("is_centred", [0, 1])
def test_non_max_suppression(is_centred):
    runs = [
        {"boxes": abs(floats(2, 30, 4)), "scores": floats(2, 3, 30), "most": ints(most)}
        for most in (0, 3, 100)
    ]
    limits = np.float32([[0.2], [-0.5]])
    assert_node_runs_agree(
        "NonMaxSuppression", *runs, constants=limits, center_point_box=is_centred
    )


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_needs_no_bound(step):
    ends = [(1, 4), (-2, 99), (-99, -1), (5, 0), (99, -99), (3, 3), (-99, -99)]
    runs = [{"x": X, "start": ints(start), "end": ints(end)} for start, end in ends]
    assert_node_runs_agree("Slice", *runs, constants=[ints(1), ints(step)])


def test_reshape_needs_no_bound():
    runs = [{"x": X, "shape": ints(*shape)} for shape in [(2, 3, 4), (0, -1, 2), (-1, 1, 1)]]
    function = assert_node_runs_agree("Reshape", *runs)
    for shape in (2, 3, 5), (-1, -1, 2), (-1, 5, 1), (-2, 3, -4):
        assert_run_fails(function, {"x": X, "shape": ints(*shape)})


def test_top_k_needs_no_bound():
    function = assert_node_runs_agree("TopK", *({"x": X, "k": ints(k)} for k in (1, 6)), outputs=2)
    assert_run_fails(function, {"x": X, "k": ints(7)})


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_range(dtype):
    cases = [(0, 5, 1), (-3, 8, 4), (7, -2, -3), (5, 1, 2)]
    runs = [dict(zip("abc", (np.array(n, dtype) for n in case), strict=True)) for case in cases]
    assert_node_runs_agree("Range", *runs, bounds={"it": 5})


@pytest.mark.parametrize(
    ("operator", "arguments"), [("Tile", (2, 3)), ("Pad", (1, 0, 3, 2)), ("Expand", (2, 4, 6))]
)
def test_each_element_of_an_input_has_a_name(operator, arguments):
    feeds = {"x": X, "n": ints(*arguments)}
    with pytest.raises(UnboundSizeError, match=r"dims=\{'n_at0'"):
        convert(node_model(operator, feeds), feeds)
    assert_node_runs_agree(operator, feeds, bounds={f"n_at{i}": 6 for i in range(4)})


def test_sizes_with_one_root_take_one_name():
    model = parse("""g (float[4, 6] x) => (y, z) {
        ["/head/Count"] n = Cast<to = 7>(top)
        top = ReduceMax<keepdims = 0>(x)
        zero = Constant<value_int = 0>() one = Constant<value_int = 1>()
        two = Constant<value_ints = [2]>()
        twice = Mul(n, two) shape = Concat<axis = 0>(twice, two) y = ConstantOfShape(shape)
        end = Add(n, one) z = Range(zero, end, one)
    }""")
    with pytest.raises(UnboundSizeError, match=r"dims=\{'head_Count'"):
        convert(model, {"x": X})
    function = assert_runs_agree(model, {"x": X}, {"x": 0 * X}, bounds={"head_Count": 5})
    (count,) = function.measures
    assert [y.shape for y in function.results] == [(2 * count.dim, 2), (count.dim + 1,)]
    assert_run_fails(function, {"x": X + 9})


def test_a_count_of_truths_bounds_itself():
    model = parse("""g (bool[5] mask) => (y) {
        ones = Cast<to = 7>(mask) n = ReduceSum(ones) y = ConstantOfShape(n)
    }""")
    runs = [{"mask": np.arange(5) < count} for count in (0, 5)]
    assert [symbol.high for symbol in assert_runs_agree(model, *runs).measures] == [5]


def test_a_size_measured_in_a_branch_is_measured_again_outside():
    model = parse("""g (bool c, int64[1] n) => (y, z) {
        y = If(c) <then_branch = t () => (a) { a = ConstantOfShape(n) },
                   else_branch = e () => (b) { b = Constant<value_floats = [1.0]>() }>
        z = ConstantOfShape(n)
    }""")
    runs = [{"c": np.array(c), "n": ints(n)} for c, n in [(True, 2), (False, 3)]]
    assert_runs_agree(model, *runs, bounds={"n": 3})


def test_a_measured_size_is_not_taken_for_an_inputs_of_the_same_name():
    model = parse(
        "g (float[n] x, int64[1] n) => (y) { z = ConstantOfShape(n) y = Concat<axis = 0>(x, z) }"
    )
    feeds = {"x": floats(3), "n": ints(1)}
    assert_runs_agree(model, feeds, bounds={"n": 4}, x=(("n", 0, 4),))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
def test_roi_align_with_as_many_samples_as_a_box_needs(mode, transform):
    boxes = np.float32([[0, 0, 9, 7], [2.5, 1, 3, 6.2], [-3, -2, 14, 4], [4, 4, 4, 4]])
    feeds = {"x": floats(2, 3, 8, 10), "boxes": boxes, "images": ints(1, 0, 0, 1)}
    options = {"mode": mode, "coordinate_transformation_mode": transform}
    assert_node_runs_agree("RoiAlign", feeds, output_height=2, output_width=3, **options)
