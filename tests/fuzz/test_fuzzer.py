"""A short run of each target, and proof that the sandbox sees each kind of fault."""

import os
import signal
import sys

import numpy as np
import pytest

from glowpy.errors import ModelError
from tools.fuzz.sandbox import MEMORY, outcomes
from tools.fuzz.targets import TARGETS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer's caps need Linux")


@pytest.mark.parametrize("name", TARGETS)
def test_each_input_gives_a_result_or_a_glow_error(name, tmp_path, monkeypatch):
    if name.startswith("tflite"):
        pytest.importorskip("ai_edge_litert")
        pytest.importorskip("tflite_micro")
    monkeypatch.setenv("GLOWPY_ZOO", str(tmp_path))  # where seeds are kept
    found = list(TARGETS[name].run(range(min(TARGETS[name].inputs // 10, 200))))
    assert [outcome for outcome in found if outcome.is_fault] == []
    assert {outcome.kind for outcome in found} == {"result", "refusal"}


def test_a_number_decides_an_input(tmp_path):
    def written(number, folder):
        (tmp_path / folder).mkdir()
        list(outcomes(lambda n: TARGETS["onnx-structure"].attempt(n, tmp_path / folder), [number]))
        return (tmp_path / folder / "model.onnx").read_bytes()

    TARGETS["onnx-structure"].prepare()
    assert written(1, "first") == written(1, "again") != written(2, "other")


def test_the_sandbox_tells_faults_apart_and_goes_on():
    def refuse():
        raise ModelError("no")

    def hide_memory_error():
        raise ModelError("no") from MemoryError()

    trials = [
        ("refusal", refuse),
        ("traceback", lambda: [][0]),
        ("crash", lambda: os.kill(os.getpid(), signal.SIGSEGV)),
        ("hang", lambda: sum(range(10**15))),
        ("memory", lambda: np.zeros(2 * MEMORY, np.uint8)),
        ("memory", hide_memory_error),
        ("result", lambda: None),
    ]
    found = outcomes(lambda number: trials[number][1](), range(len(trials)), seconds=0.5)
    assert [outcome.kind for outcome in found] == [kind for kind, _ in trials]
