"""examples/plugin, installed by pip outside the package."""

import os
import sys

import numpy as np
import pytest

import glowpy
from glowpy import ops
from glowpy.plugins import find_backend
from tests.c_programs import execute
from tests.compiling import assert_backend_agrees, bounded, function_of
from tests.docs.shell import install_plugin
from tests.sample_models import FASHION, ROOT, normal


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("plugin") / "site"
    install_plugin(ROOT / "examples" / "plugin", site)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        yield site
    find_backend.cache_clear()


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.Sigmoid()(ops.Relu()(x @ normal(4, 9) + normal(9)) @ normal(9, 2)),
        lambda x: ops.tanh(x @ x.transpose(0, 2, 1) / 3) - 1e-7,
        lambda x: (x[:, ::-1, 1:].transpose(), -x.reshape(6, 4)),
        lambda x: ops.maximum(x * 0 / 0, 1) + ops.maximum(x, -np.inf),
    ],
)
def test_it_computes_what_the_operators_mean(site, build):
    assert_backend_agrees(function_of(build, (2, 3, 4)), backend="plain-c")


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (function_of(ops.sin, (3,)), "sin"),
        (function_of(lambda x: x + x, (3,), dtype=np.int32), "int32"),
        (function_of(ops.exp, (bounded("n", 1, 8),)), r"float32\[n\]"),
    ],
)
def test_it_refuses_the_rest(site, function, reason):
    with pytest.raises(glowpy.UnsupportedError, match=f"{reason}.*devices=.*'cpu'"):
        glowpy.compile(glowpy.Module.of(function), backend="plain-c")


def test_the_command_line_shares_a_model_between_it_and_the_cpu(site, tmp_path):
    image = normal(2, 1, 28, 28)
    np.save(tmp_path / "image.npy", image)
    flags = "--input", "image.npy", "-o", "out.npz", "--device", "plain-c", "--device", "cpu"
    path = os.pathsep.join([str(site), str(ROOT)])
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": path}}
    summary = execute(sys.executable, "-m", "glowpy", "run", FASHION, *flags, **options).stdout
    assert "plain-c" in summary
    expected = glowpy.compile(FASHION).run({"image": image})["probabilities"]
    with np.load(tmp_path / "out.npz") as outputs:
        np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-5)
