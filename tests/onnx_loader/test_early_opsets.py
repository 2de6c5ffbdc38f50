"""Opsets before 7. ONNX Runtime has no kernels for most of them."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from glowpy import onnx_backend
from tests.onnx_loader.models import floats, run_node
from tools.zoo import packages
from tools.zoo.cache import ZooError

X, ROW = floats(2, 3, 4, 3), floats(3)


@pytest.mark.parametrize(
    ("operator", "constants", "attributes", "expected"),
    [
        ("Add", [ROW], {"broadcast": 1, "axis": 1}, X + ROW[:, None, None]),
        ("Sub", [ROW], {"broadcast": 1}, X - ROW),
        ("Less", [X[0, :, :, 0]], {"broadcast": 1, "axis": 1}, X[0, :, :, :1] > X),
        ("PRelu", [ROW], {}, np.where(X < 0, X * ROW[:, None, None], X)),
        ("Cast", [], {"to": "INT32"}, X.astype(np.int32)),
        ("Concat", [X], {}, np.concatenate([X, X], 1)),
        (
            "Pad",
            [],
            {"paddings": [0, 1, 0, 0, 0, 0, 0, 2]},
            np.pad(X, [(0, 0), (1, 0), (0, 0), (0, 2)]),
        ),
        ("Reshape", [], {"shape": [0, -1]}, X.reshape(2, -1)),
        ("Split", [], {"split": [2]}, X),
        ("Tile", [np.float32(2), np.float32(1)], {}, np.tile(X, (1, 2, 1, 1))),
        ("Upsample", [], {"height_scale": 2.0, "width_scale": 1.0}, X.repeat(2, 2)),
        ("Dropout", [], {"is_test": 1}, X),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_opset_one(operator, constants, attributes, expected):
    actual = run_node(operator, {"x": X}, constants, opset=1, **attributes)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_the_cases_that_pytorch_exported_for_onnx():
    """Later releases of onnx no longer hold them."""
    try:
        wheel = packages.wheel("onnx==1.17.0")
    except ZooError as error:
        pytest.skip(f"it needs a download: {error}")

    def tensors(folder, kind):
        names = sorted(
            n for n in wheel.namelist() if n.startswith(f"{folder}test_data_set_0/{kind}")
        )
        return [numpy_helper.to_array(onnx.load_tensor_from_string(wheel.read(n))) for n in names]

    files = [
        name for name in wheel.namelist() if "/data/pytorch-" in name and name.endswith(".onnx")
    ]
    assert len(files) > 100
    for name in files:
        folder, model = name.removesuffix("model.onnx"), onnx.load_from_string(wheel.read(name))
        for backend in "interpreter", "cpu":
            actual = onnx_backend.prepare(model, backend=backend).run(tensors(folder, "input"))
            for ours, theirs in zip(actual, tensors(folder, "output"), strict=True):
                np.testing.assert_allclose(ours, theirs, 1e-3, 1e-6, err_msg=name, strict=True)
