"""tools.gpu_check, with no GPU. `.ci/gpu-stand-in` runs every stage under emulation."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from glowpy.backends.cuda.kernels.cost import Problem
from glowpy.backends.cuda.target import resolve_target
from tests.c_programs import needs
from tests.cuda.emulating import emulated_backend
from tools.gpu_check import __main__ as gpu_check
from tools.gpu_check import fit, networks_stage, sweep_stage
from tools.gpu_check.networks import SMALL
from tools.gpu_check.stage import Stage

pytestmark = needs("g++")


def test_a_sweep_writes_what_the_fit_reads(tmp_path):
    assert gpu_check.main(["--emulate", "-o", str(tmp_path), "sweep"]) == 0
    timings, gpus = fit.read_sweeps([tmp_path / "sweep.jsonl"])
    assert gpus == ["Emulated GPU"] and {x.variant.tile.kind for x in timings} == {"simple", "dot"}


def test_a_wrong_number_fails_the_check(tmp_path, monkeypatch):
    right = networks_stage.expected_logits(SMALL[1])
    monkeypatch.setattr(networks_stage, "SMALL", SMALL[1:2])
    monkeypatch.setattr(networks_stage, "expected_logits", skewed)
    monkeypatch.setattr(Stage, "pool", lambda _: ThreadPoolExecutor(1))
    with emulated_backend():
        networks_stage.check(Stage("networks", tmp_path, 60, is_emulated=True))
    record = json.loads((tmp_path / "networks.jsonl").read_text())
    assert not record["passed"] and 5e-4 < record["glowpy"]["error"] < 2e-3

    unwritten = np.where(np.arange(right.size) == 7, np.nan, right.ravel()).astype(np.float32)
    assert sweep_stage.distance(unwritten, right.ravel()) > 1


def skewed(network, expected=networks_stage.expected_logits):
    return expected(network) * 1.001


def test_a_machine_with_no_device_is_told_so_at_once(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("EMULATED_CUDA_DEVICES", "0")
    assert gpu_check.main(["--emulate", "-o", str(tmp_path)]) == 1
    assert "no driver or no device" in capfd.readouterr().err


def test_the_fit_finds_the_rates_behind_noisy_timings():
    rng, half = np.random.default_rng(0), np.dtype(np.float16)
    rates = {"launch": 2, "loads": 2e-5, "arithmetic": 1e-7, "joining": 3}
    timings = []
    for sizes in rng.integers(16, 2000, (10, 3)).tolist():
        problem = Problem(1, *sizes, half, half, resolve_target(None, "sm_90"))
        for variant in rng.choice([*problem.variants(2**30)], 40):
            exact = sum(rate * problem.work(variant)[name] for name, rate in rates.items())
            timings.append(fit.Timing(problem, variant, exact * rng.normal(1, 0.01)))
    found = fit.fit(timings)
    np.testing.assert_allclose([found[name] for name in rates], [*rates.values()], rtol=0.15)
    assert max(fit.regrets(timings)) < 1.05
