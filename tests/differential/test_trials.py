"""The first seeds of the long run, tools/differential.py, and proof that a trial can fail."""

import sys

import numpy as np
import pytest

from glowpy.backends.cpu.runtime.engine import NativeEngine
from tests.c_programs import execute
from tests.differential.trials import KINDS, Trial
from tools.differential import read_log


@pytest.mark.parametrize("seed", range(3 * len(KINDS)))
def test_a_trial(seed):
    Trial(seed).run()


@pytest.mark.parametrize("kind", dict.fromkeys(KINDS))
def test_one_wrong_element_fails_a_trial(kind, monkeypatch):
    trial, run = Trial(KINDS.index(kind)), NativeEngine.run

    def spoiling(engine, weights, mutable, *arguments):
        run(engine, weights, mutable, *arguments)
        output = next(iter(trial.cpu.program.outputs.values()))
        first = mutable[output.offset :][: output.size].view(output.type.dtype)[:1]
        first += np.array(1, first.dtype)

    monkeypatch.setattr(NativeEngine, "run", spoiling)
    with pytest.raises(AssertionError, match="the CPU is off"):
        trial.run()


def test_the_run_resumes_after_a_cut_line_and_retries_what_failed(tmp_path, request):
    log = tmp_path / "run.jsonl"
    log.write_text('{"seed": 0, "seconds": 1, "fault": "mended since"}\n{"seed": 1, "sec')
    command = sys.executable, "-m", "tools.differential", log, "--graphs", 2
    resumed = execute(*command, check=False, cwd=request.config.rootpath)
    assert resumed.returncode == 1
    assert "seed 0 (None): mended since" in resumed.stdout
    execute(*command, "--retry", cwd=request.config.rootpath)
    assert [record["kind"] for record in read_log(log).values()] == KINDS[:2]
