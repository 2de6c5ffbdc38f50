"""Resize and the operators that sample images, against ONNX Runtime."""

import numpy as np
import pytest

from glowpy.errors import RunError
from glowpy.ops.views import ViewOp
from tests.onnx_loader.models import (
    assert_agrees_at_every_size,
    assert_node_agrees,
    assert_runs_agree,
    convert,
    floats,
    ints,
    node_model,
    run_node,
)

X = {"x": floats(1, 2, 8, 10)}
IMAGES = [1, 2, ("height", 4, 13), ("width", 5, 12)]
TRANSFORMS = [
    "half_pixel",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
MODES = [{"mode": "linear"}, {"mode": "cubic"}, *({"nearest_mode": name} for name in ROUNDINGS)]


def scales(height, width):
    return [None, np.float32([1, 1, height, width])]


def sizes(height, width):
    return [None, None, ints(1, 2, height, width)]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_every_mode(mode, transform):
    for target in (scales(2, 3), scales(1.5, 0.7), scales(0.5, 1.25), sizes(16, 5), sizes(1, 13)):
        options = {"coordinate_transformation_mode": transform, **mode}
        assert_node_agrees("Resize", X, target, opset=19, tolerance=1e-4, **options)


@pytest.mark.parametrize("mode", MODES[:2], ids=str)
def test_a_symmetric_resize(mode):
    options = {"coordinate_transformation_mode": "half_pixel_symmetric", **mode}
    assert_node_agrees("Resize", X, scales(0.6, 1.25), opset=19, tolerance=1e-4, **options)


@pytest.mark.parametrize("mode", [*MODES[:3], {"mode": "linear", "antialias": 1}], ids=str)
@pytest.mark.parametrize("target", [scales(1.1, 1.05), scales(1.5, 1.05)])
def test_a_scale_too_slight_to_change_the_size(mode, target):
    assert_node_agrees("Resize", X, target, opset=19, tolerance=1e-4, **mode)


def test_a_coordinate_that_falls_on_an_element_is_exact():
    # In float32, as ONNX Runtime has it, 0.5 / (1 / 7) - 0.5 is just under 3.
    x = {"x": np.arange(7, dtype=np.float32)}
    assert run_node("Resize", x, [None, None, ints(1)], nearest_mode="floor").tolist() == [3]


@pytest.mark.parametrize("mode", [*MODES[:3], {"mode": "linear", "antialias": 1}], ids=str)
@pytest.mark.parametrize("target", [scales(2, 2), scales(0.5, 1.5), sizes(3, 8)])
def test_at_every_size(mode, target):
    assert_agrees_at_every_size("Resize", IMAGES, target, opset=19, tolerance=1e-4, **mode)


def test_a_scale_that_is_no_float_is_read_as_the_ratio_that_it_stands_for():
    assert_agrees_at_every_size("Resize", IMAGES, scales(1 / 3, 0.7), nearest_mode="floor")


def test_a_scale_that_is_no_simple_ratio_gives_a_measured_size():
    model = node_model("Resize", X, scales(1, 1.4999), nearest_mode="floor")
    runs = [{"x": floats(1, 2, 3, width)} for width in (1, 2, 7, 9)]
    assert_runs_agree(model, *runs, x=(1, 2, 3, ("W", 1, 9)))


@pytest.mark.parametrize(("operator", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(operator, opset, mode):
    factors = scales(2.5, 0.6 if operator == "Resize" else 2)[1:]
    assert_node_agrees(operator, X, factors, opset=opset, mode=mode)


@pytest.mark.parametrize(("factor", "is_view"), [(2, True), (2.05, False)])
def test_only_a_whole_factor_is_a_view(factor, is_view):
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    function = convert(node_model("Resize", X, scales(factor, 3), **options), X)
    assert all(isinstance(node.op, ViewOp) for node in function.nodes) == is_view
    assert_node_agrees("Resize", X, scales(factor, 3), **options)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample(padding, mode, aligned):
    feeds = {"x": floats(2, 3, 4, 5), "grid": floats(2, 6, 7, 2) * 1.5}
    options = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    assert_node_agrees("GridSample", feeds, opset=20, tolerance=1e-4, **options)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_wild_grid_reads_nothing_outside_the_image(padding):
    grid = np.float32([[[[np.nan, 0], [np.inf, -1e30], [0, 0]]]])
    feeds = {"x": np.ones((1, 1, 3, 3), np.float32), "grid": grid}
    assert run_node("GridSample", feeds, padding_mode=padding)[0, 0, 0, 2] == 1


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(mode, opset):
    boxes = np.float32([[0, 0, 9, 9], [-6, 2, 30, 5], [3, 3, 3.5, 3.2]])
    feeds = {"x": floats(2, 3, 6, 7), "boxes": boxes, "images": ints(1, 0, 1)}
    options = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "spatial_scale": 0.5}
    assert_node_agrees("RoiAlign", feeds, opset=opset, mode=mode, **options)
    with pytest.raises(RunError, match="index"):
        run_node("RoiAlign", feeds | {"images": ints(0, 2, 0)}, **options)


def test_max_roi_pool():
    boxes = np.float32([[1, 0, 0, 9, 9], [0, -6, 2, 30, 5], [1, 3, 3, 3, 3], [0, 40, 40, 50, 50]])
    feeds = {"x": floats(2, 3, 6, 7), "boxes": boxes}
    assert_node_agrees("MaxRoiPool", feeds, pooled_shape=[2, 3], spatial_scale=0.5)


def test_deformable_convolution():
    feeds = {"x": floats(2, 4, 6, 7), "w": floats(6, 2, 2, 3), "offsets": floats(2, 24, 3, 4)}
    options = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2]}
    constants = [floats(6), floats(2, 12, 3, 4)]
    assert_node_agrees("DeformConv", feeds, constants, opset=19, pads=[1, 0, 0, 1], **options)
