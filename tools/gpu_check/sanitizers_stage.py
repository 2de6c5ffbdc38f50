"""The kernel tests under compute-sanitizer. The emulation has AddressSanitizer in its place."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tools.gpu_check.kernels_stage import KERNEL_TESTS
from tools.gpu_check.stage import Stage

_TOOLS = "memcheck", "racecheck", "synccheck"
_PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider"]
_FAULTY = 99


def _sanitizer_commands(cores: int) -> dict[str, list[str]]:
    """Each tool's tests are dealt out, so that every core has some."""
    listed = subprocess.check_output([*_PYTEST, "--collect-only", *KERNEL_TESTS], text=True)
    tests, hands = re.findall(r"(?m)^tests/.*::.*$", listed), max(1, cores // len(_TOOLS))
    return {
        f"{tool} {first + 1}/{hands}": [
            *("compute-sanitizer", "--tool", tool, "--error-exitcode", str(_FAULTY)),
            *(*_PYTEST, *tests[first::hands]),
        ]
        for first in range(hands)
        for tool in _TOOLS
    }


def check(stage: Stage) -> None:
    commands = (
        {"AddressSanitizer": [*_PYTEST, "tests/cuda/test_random_graphs.py", "-k", "fixed"]}
        if stage.is_emulated
        else _sanitizer_commands(stage.cores)
    )

    def run(subject: str) -> None:
        ran = subprocess.run(commands[subject], capture_output=True, text=True, errors="replace")
        output = ran.stdout + ran.stderr
        summary = re.findall(r"(?m)^.*(?:SUMMARY|\d+ passed).*$", output)
        detail = output[:4000] if ran.returncode else ""
        stage.record(subject, ran.returncode == 0, summary=summary, detail=detail)

    with ThreadPoolExecutor(stage.cores) as pool:
        list(pool.map(run, commands))
