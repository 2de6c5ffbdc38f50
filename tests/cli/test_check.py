"""`glowpy check`, with a faulty backend that is installed as another package's would be."""

import json

import numpy as np
import pytest

from glowpy.backends.interpreter import InterpreterBackend
from glowpy.cli.commands.check import relative_error
from glowpy.graph import Function
from glowpy.passes import Fused, rebuild
from tests.sample_models import FASHION, saved


class FaultyBackend(InterpreterBackend):
    """Its kernels with a sine in them are out by one."""

    def select(self, function):
        return super().select(rebuild(function, self._spoiled))

    def _spoiled(self, node):
        if isinstance(node.op, Fused) and any(n.op.name == "sin" for n in node.op.body.nodes):
            body = node.op.body
            wrong = Fused(Function(body.inputs, {"0": body.results[0] + 1}))
            return node.with_operands(node.operands, wrong).result
        return None


@pytest.fixture
def faulty_backend(tmp_path, monkeypatch):
    package = tmp_path / "faulty-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    entry = f"[glowpy.backends]\nfaulty = {__name__}:FaultyBackend\n"
    (package / "entry_points.txt").write_text(entry)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize("flags", ["", "--dim batch=1..3", "--backend interpreter"])
def test_a_sound_backend_agrees(cli, flags):
    report = cli.json(f"check '{FASHION}' {flags}")
    assert report["agrees"]
    assert report["outputs"][0]["error"] < 1e-4


@pytest.mark.parametrize("position", [0, 4, 8])
def test_the_first_node_that_differs_is_named(cli, faulty_backend, position):
    chain = [f"[n{i}] t{i + 1} = {'Sin' if i == position else 'Neg'}(t{i})" for i in range(9)]
    sound = ["u0 = Abs(t0)", *(f"u{i + 1} = Tanh(u{i})" for i in range(9))]
    nodes = " ".join([*chain, *sound, "y = Add(t9, u9)"])
    saved("m.onnx", f"m (float[8] t0) => (float[] u3, float[] y) {{ {nodes} }}")

    result = cli.invoke("check m.onnx --backend faulty --json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1
    assert [output["agrees"] for output in report["outputs"]] == [True, False]
    assert report["first_difference"] == {"node": f"n{position}", "tensor": f"t{position + 1}"}
    assert f"node 'n{position}'" in cli.invoke("check m.onnx --backend faulty").stdout
    assert "agrees" in cli.text("check m.onnx --backend faulty --tolerance 10")


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([np.nan, np.inf, 1.0, 3.0], [np.nan, np.inf, 1.0, 4.0], 0.25),
        ([np.nan], [1.0], np.inf),
        ([1.0], [np.nan], np.inf),
        ([-np.inf], [np.inf], np.inf),
        ([2**62 + 1], [2**62], 2.0**-62),
        (True, False, 1),
        ([], [], 0),
    ],
)
def test_relative_error(actual, expected, error):
    assert relative_error(np.array(actual), np.array(expected)) == error


@pytest.mark.parametrize(
    ("body", "agrees"),
    [
        ("q = QuantizeLinear(x, step) d = DequantizeLinear(q, step) s = Sin(d)", True),
        ("d = DequantizeLinear(codes, step) e = Add(x, d) s = Sin(e)", False),
    ],
)
def test_only_a_quantised_activation_widens_the_tolerance(cli, faulty_backend, body, agrees):
    constants = "<float step = {0.5}, float far = {100}, int8 codes = {3}>"
    saved("q.onnx", f"m (float[8] x) => (float[8] y) {constants} {{ {body} y = Add(s, far) }}")
    result = cli.invoke("check q.onnx --backend faulty --no-save --json")
    assert json.loads(result.stdout)["agrees"] == agrees
