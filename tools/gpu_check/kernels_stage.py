"""The project's own tests of kernels and of the host's side, on the GPU."""

from importlib.util import find_spec

import pytest

from tools.gpu_check.stage import Stage

KERNEL_TESTS = [
    f"tests/cuda/test_{name}.py" for name in ("products", "attention", "kernels", "indexing")
]
_HOST_TESTS = [f"tests/cuda/test_{name}.py" for name in ("capture", "sessions", "device_arrays")]


def workers(count: int) -> list[str]:
    return ["-n", str(count)] if count > 1 and find_spec("xdist") else []


def check(stage: Stage) -> None:
    class Recorder:
        @staticmethod
        def pytest_runtest_logreport(report: pytest.TestReport) -> None:
            if report.failed or (report.when == "call" and report.passed):
                facts = {"seconds": round(report.duration, 2), "detail": report.longreprtext}
                stage.record(report.nodeid, report.passed, **facts)

    tests = [*_HOST_TESTS, *KERNEL_TESTS, *workers(stage.cores)]
    if stage.is_emulated:
        tests = [*KERNEL_TESTS, "-k", "test_a_cast_to_16_bits"]
    status = pytest.main(["-q", "--tb=short", "--no-summary", "--no-header", *tests], [Recorder()])
    stage.record("pytest", status == 0, status=int(status))
