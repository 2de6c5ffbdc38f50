"""Convolutions and pools, on random geometry, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from glowpy.graph import Function
from glowpy.ops.windows import Convolution
from tests.onnx_loader.models import (
    assert_agrees_at_every_size,
    assert_node_agrees,
    assert_runs_agree,
    convert,
    floats,
    node_model,
    run_node,
)

IMAGES = [("batch", 1, 2), 2, ("height", 5, 12), ("width", 6, 10)]


def geometry(seed, dilated=True):
    """Spatial sizes, a kernel's size, and attributes under which the kernel fits."""
    generator = np.random.default_rng(seed)
    rank = generator.integers(1, 4)
    kernel, strides = generator.integers(1, 5, rank), generator.integers(1, 4, rank)
    dilations = generator.integers(1, 4 if dilated else 2, rank)
    extents = (kernel - 1) * dilations + generator.integers(2, 7, rank)
    pads = generator.integers(0, np.tile(kernel, 2))
    attributes = {"strides": strides, "dilations": dilations, "pads": pads}
    return extents.tolist(), kernel.tolist(), {k: v.tolist() for k, v in attributes.items()}


@pytest.mark.parametrize("seed", range(20))
def test_conv(seed):
    extents, kernel, attributes = geometry(seed)
    groups = 1 + seed % 3
    weights = [floats(2 * groups, 2, *kernel), floats(2 * groups)]
    x = {"x": floats(2, 2 * groups, *extents)}
    assert_node_agrees("Conv", x, weights, group=groups, tolerance=1e-4, **attributes)


@pytest.mark.parametrize("seed", range(60))
def test_conv_transpose(seed):
    extents, kernel, attributes = geometry(seed, dilated=seed % 2)
    groups = 1 + seed % 3
    if seed % 4 == 0:
        attributes["strides"] = kernel
    attributes["output_padding"] = [seed % stride for stride in attributes["strides"]]
    weights = [floats(2 * groups, 3, *kernel), floats(3 * groups)]
    x = {"x": floats(2, 2 * groups, *extents)}
    assert_node_agrees("ConvTranspose", x, weights, group=groups, tolerance=1e-4, **attributes)


@pytest.mark.parametrize("seed", range(16, 30))
def test_columns_to_image(seed):
    extents, kernel, attributes = geometry(seed, dilated=seed % 2)
    padded = np.add(extents, np.reshape(attributes["pads"], (2, -1)).sum(0))
    reach = np.subtract(kernel, 1) * attributes["dilations"]
    positions = (padded - reach - 1) // attributes["strides"] + 1
    x = {"x": floats(1, 2 * np.prod(kernel), np.prod(positions))}
    shapes = [np.array(extents), np.array(kernel)]
    # Beyond two axes, or on one, ONNX Runtime miscounts positions that are strided and dilated.
    model = node_model("Col2Im", x, shapes, opset=18, **attributes)
    (expected,) = ReferenceEvaluator(model).run(None, x)
    ours = run_node("Col2Im", x, shapes, opset=18, **attributes)
    np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_automatic_padding_at_every_size(operator, mode):
    filters = [floats(2, 2, 4, 3)]
    assert_agrees_at_every_size(operator, IMAGES, filters, strides=[3, 2], auto_pad=mode)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "NOTSET"])
def test_conv_transpose_to_a_given_shape(mode):
    x, filters = {"x": floats(1, 2, 4, 5)}, [floats(2, 2, 3, 3)]
    options = {"strides": [2, 2], "output_shape": [8, 8], "auto_pad": mode}
    assert_node_agrees("ConvTranspose", x, filters, **options)


@pytest.mark.parametrize(("size", "convolutions"), [(2, 1), (4, 1), (3, 4)])
def test_conv_transpose_multiplies_each_pair_once(size, convolutions):
    x, filters = {"x": floats(1, 2, 5, 5)}, floats(2, 3, size, size)
    (node,) = convert(node_model("ConvTranspose", x, [filters], strides=[2, 2]), x).nodes
    lowered = Function.trace(node.op.lower, [operand.type for operand in node.operands])
    used = [n.operands[1].size for n in lowered.nodes if isinstance(n.op, Convolution)]
    assert (len(used), sum(used)) == (convolutions, filters.size)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
def test_pools(operator, seed):
    extents, kernel, attributes = geometry(seed)
    attributes |= {
        "MaxPool": {"outputs": 2, "storage_order": seed // 2 % 2},
        "AveragePool": {"count_include_pad": seed // 2 % 2},
        "LpPool": {"p": 1 + seed % 3},
    }[operator]
    x = {"x": floats(2, 3, *extents)}
    assert_node_agrees(operator, x, opset=22, kernel_shape=kernel, ceil_mode=seed % 2, **attributes)


@pytest.mark.parametrize(
    "padding",
    [{"ceil_mode": 1}, {"ceil_mode": 1, "pads": [1, 1, 2, 1]}, {"auto_pad": "SAME_LOWER"}],
)
@pytest.mark.parametrize(
    ("operator", "options"),
    [("MaxPool", {"outputs": 2}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
)
def test_pools_at_every_size(operator, options, padding):
    window = {"kernel_shape": [3, 2], "strides": [3, 2]}
    assert_agrees_at_every_size(operator, IMAGES, opset=22, **window, **options, **padding)


def test_an_average_of_halves_does_not_overflow():
    x = {"x": np.full((1, 1, 4, 4), 60000, np.float16)}
    assert run_node("AveragePool", x, kernel_shape=[4, 4]).item() == 60000
    assert run_node("GlobalAveragePool", x).item() == 60000


def test_a_volume_with_a_bounded_batch_and_depth():
    runs = [{"x": floats(batch, 3, depth, 5, 6)} for batch, depth in [(1, 1), (3, 4), (2, 7)]]
    weights = [floats(4, 3, 3, 3, 3), floats(4)]
    model = node_model("Conv", runs[0], weights, pads=[1] * 6, strides=[2, 1, 1])
    assert_runs_agree(model, *runs, x=(("batch", 1, 3), 3, ("depth", 1, 7), 5, 6))
