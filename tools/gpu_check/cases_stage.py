"""ONNX's node cases and the differential tests' random graphs, built on every core."""

import traceback
from concurrent.futures import as_completed
from typing import Any

from glowpy.compiler.strip_mining.limit import MemoryLimitError, arena_bytes
from tests.compiling import Runner
from tests.differential.trials import Trial
from tools import conformance
from tools.gpu_check.stage import Stage

_GRAPHS = 600


class _CudaTrial(Trial):
    def _compile(self) -> None:
        self.interpreter, self.cpu = (
            Runner(self.function, "interpreter"),
            Runner(self.function, "cuda"),
        )
        if self._choose("memory limit", [False, False, False, False, True]):
            try:
                limit = arena_bytes(self.cpu.program) // 2
                self.cpu = Runner(self.function, "cuda", memory_limit=limit)
            except MemoryLimitError as error:
                self.cpu = Runner(self.function, "cuda", memory_limit=error.needed)


def _node_case(position: int) -> tuple[str, bool, dict[str, Any]]:
    """Cases differ between releases of onnx, so the interpreter says which ones can pass."""
    case = conformance.cases()[position]
    outcome = conformance.run_case(case, "cuda")
    is_fine = outcome.kind == "passed" or not conformance.surprises({case.name: outcome})
    is_fine = is_fine or conformance.run_case(case, "interpreter").kind == outcome.kind
    return case.name, is_fine, {"outcome": outcome.kind, "detail": outcome.detail[:300]}


def _random_graph(seed: int) -> tuple[str, bool, dict[str, Any]]:
    trial = _CudaTrial(seed)
    try:
        trial.run()
    except Exception:
        return f"seed {seed}", False, {"detail": traceback.format_exc()[-600:]}
    return f"seed {seed}", True, {"kind": trial.kind}


def check(stage: Stage) -> None:
    positions, seeds = range(len(conformance.cases())), range(_GRAPHS)
    if stage.is_emulated:
        positions, seeds = positions[::800], seeds[:1]
    with stage.pool() as pool:
        jobs = [pool.submit(_node_case, at) for at in positions]
        jobs += [pool.submit(_random_graph, seed) for seed in seeds]
        for job in as_completed(jobs):
            subject, passed, facts = job.result()
            stage.record(subject, passed, **facts)
