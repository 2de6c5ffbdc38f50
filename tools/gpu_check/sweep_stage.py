"""Each distinct product in many variants: checked against the simple product, and timed.

It goes on until most of the stage's time is spent. tools.gpu_check.fit reads what it writes.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from glowpy.backend import BuildOptions
from glowpy.backends.cuda import CudaBackend
from glowpy.backends.cuda.functions import Functions
from glowpy.backends.cuda.kernels.cost import Variant, best_variant
from glowpy.backends.cuda.kernels.products import Gemm
from glowpy.backends.cuda.plan import RESERVED_BYTES, Launch
from glowpy.backends.cuda.runtime.driver import LEGACY_STREAM, Device
from glowpy.backends.cuda.runtime.kernels import Call, Graph, Kernels, compile_for
from glowpy.backends.cuda.source import device_code, kernel_modules
from glowpy.compiler.pipeline import compile_function
from glowpy.graph import Array, DType, Function, TensorType
from glowpy.graph.types import FLOATS, UINT8
from glowpy.ir import Buffer, Region
from glowpy.ir import Call as Step
from tools.gpu_check.products import sources
from tools.gpu_check.stage import Stage
from tools.gpu_check.timing import device_microseconds

_VARIANTS, _PER_JOB = 96, 6
_LAUNCHES = 12
_MOST_SCRATCH = 64 << 20


@dataclass(frozen=True)
class Job:
    """Some variants of one product, as a module."""

    subject: str
    problem: dict[str, Any]
    buffers: Sequence[tuple[DType, int, bool]]
    """For the result and then each operand: its type, its bytes, and whether it is constant."""
    variants: Sequence[tuple[Variant, Sequence[Launch]]]
    source: str
    shared_bytes: dict[str, int]


def jobs_of(source: Callable[[], Function], count: int, cpu: str | None = None) -> list[list[Job]]:
    """For each distinct product: the simple variant, the most promising ones, and a random few."""
    program = compile_function(source(), CudaBackend(BuildOptions(cpu=cpu)))
    kernels = ((s, s.kernel) for s in program.steps if isinstance(s, Step))
    steps = {kernel.problem: step for step, kernel in kernels if isinstance(kernel, Gemm)}
    jobs = []
    for problem, step in steps.items():
        ranked = sorted(problem.variants(_MOST_SCRATCH), key=problem.microseconds)
        slowest = 2 * problem.microseconds(ranked[0])
        fair = [v for v in ranked[1:] if problem.microseconds(v) < slowest]
        # By a draw that favours the front, so that any first few are a spread.
        keys = np.random.default_rng(0).random(len(fair)) * np.arange(1, len(fair) + 1)
        simple = best_variant(problem, _MOST_SCRATCH, "simple")
        chosen = [simple, ranked[0], *(fair[at] for at in np.argsort(keys))][:count]
        jobs.append(
            [_job(step, chosen[at : at + _PER_JOB]) for at in range(0, len(chosen), _PER_JOB)]
        )
    return jobs


def _job(step: Step, variants: Sequence[Variant]) -> Job:
    assert isinstance(step.kernel, Gemm)
    functions, launches = Functions({}), []
    for variant in variants:
        kernel = replace(step.kernel, variant=variant)
        scratch = Buffer("scratch", TensorType(UINT8, (kernel.scratch_bytes,)))
        varied = replace(step, kernel=kernel, scratch=scratch if kernel.scratch_bytes else None)
        launches.append((variant, list(functions.for_step(varied))))
    problem = step.kernel.problem
    shape = "x".join(map(str, (problem.batches, problem.rows, problem.columns, problem.depth)))
    buffers = [(v.dtype, v.buffer.size, v.buffer.region is Region.CONSTANT) for v in step.views]
    source, subject = device_code(functions, [step]), f"{shape} {problem.left} {step.kernel}"
    return Job(subject, _plain(asdict(problem)), buffers, launches, source, functions.shared_bytes)


def _plain(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: str(x) if isinstance(x, np.dtype) else x for name, x in fields.items()}


def in_turns(products: Sequence[Sequence[Job]]) -> list[Job]:
    """So that every product has had as many when the time runs out."""
    return [job for turn in zip_longest(*products) for job in turn if job]


def _compiled(job: Job) -> list[tuple[str, bytes]]:
    backend = CudaBackend(BuildOptions())
    gpu = backend.driver().device(0).gpu
    return [(x, compile_for(gpu, backend.toolchain(), x)) for x in kernel_modules(job.source, 1)]


class _Bench:
    """Memory full of random numbers. As in a network, a launch's weights are not in the cache."""

    def __init__(self, device: Device, size: int, launches: int) -> None:
        self._device, self._size, self._launches = device, size, launches
        self._pools: dict[DType, Any] = {}
        self._stream, self._outcome = device.new_stream(), device.allocate(RESERVED_BYTES)
        self._result, self._scratch, self._flushed = (device.allocate(size // 4) for _ in range(3))
        self._fill(self._outcome.handle, 0, RESERVED_BYTES)

    def run(self, job: Job, kernels: Kernels, launches: Sequence[Launch]) -> tuple[Array, float]:
        """The result, and the microseconds that it takes."""
        device, stream, (dtype, size, _) = self._device, self._stream.handle, job.buffers[0]
        with Graph(device, stream) as graph:
            for turn in reversed(range(self._launches)):
                for launch in launches:
                    pairs = zip(self._addresses(job, turn), launch.arguments, strict=False)
                    words = [self._outcome.handle, 0, *(at + x.offset for at, x in pairs)]
                    Call(kernels, launch, words).launch(stream, overlaps=turn < self._launches - 1)
        self._fill(self._result.handle, 0xFF, size)
        times = []
        for _ in range(min(3, self._launches)):
            self._fill(self._flushed.handle, 0, self._size // 4)
            times.append(device_microseconds(device, lambda: graph.launch(LEGACY_STREAM)))
        result = np.empty(size // dtype.itemsize, dtype)
        device.copy(result.ctypes.data, self._result.handle, size, LEGACY_STREAM)
        device.wait(LEGACY_STREAM)
        return result, min(times) / self._launches

    def _addresses(self, job: Job, turn: int) -> Iterator[int]:
        yield self._result.handle
        start = 0
        for dtype, size, is_constant in job.buffers[1:]:
            copies = max(1, min(self._launches, self._size // 4 // size)) if is_constant else 1
            yield self._pool(dtype) + start + turn % copies * size
            start += copies * size
            assert start <= self._size
        yield self._scratch.handle

    def _pool(self, dtype: DType) -> int:
        return int(self._pools[dtype].handle)

    def prepare(self, job: Job) -> None:
        for dtype in {dtype for dtype, _, _ in job.buffers} - self._pools.keys():
            draws = np.random.default_rng(0).standard_normal(min(self._size // 8, 5_000_011), "f4")
            numbers = (draws / 2 if dtype in FLOATS else draws * 30).astype(dtype)
            pool = self._pools[dtype] = self._device.allocate(self._size)
            for at in range(0, self._size, numbers.nbytes):
                size = min(numbers.nbytes, self._size - at)
                self._device.copy(pool.handle + at, numbers.ctypes.data, size, LEGACY_STREAM)
            self._device.wait(LEGACY_STREAM)

    def _fill(self, address: int, byte: int, size: int) -> None:
        self._device.call("cuMemsetD8Async", address, byte, size, LEGACY_STREAM)


def distance(found: Array, expected: Array) -> float:
    """As a share of the largest element. What neither wrote is NaN in both."""
    if found.dtype not in FLOATS:
        return float(not np.array_equal(found, expected))
    sample = slice(None, None, 2 * (found.size >> 19) + 1)
    a, b = (np.nan_to_num(x[sample].astype(np.float32), nan=-1e4) for x in (found, expected))
    return float(np.abs(a - b).max() / np.nanmax(np.abs(expected[sample].astype(np.float32))))


def check(stage: Stage) -> None:
    count, size, launches = (
        (3, 1 << 20, 1) if stage.is_emulated else (_VARIANTS, 512 << 20, _LAUNCHES)
    )
    with stage.pool() as pool:
        listed = [pool.submit(jobs_of, source, count) for source in sources(stage.is_emulated)]
        products = {jobs[0].subject: jobs for future in listed for jobs in future.result()}
        jobs = in_turns(list(products.values())[: 2 if stage.is_emulated else None])
        device, toolchain = stage.backend.driver().device(0), stage.backend.toolchain()
        expected: dict[str, Array] = {}
        with device.current():
            bench = _Bench(device, size, launches)
            for job, modules in zip(jobs, pool.map(_compiled, jobs), strict=True):
                bench.prepare(job)
                kernels = Kernels(device, toolchain, modules, job.shared_bytes)
                for variant, own in job.variants:
                    result, microseconds = bench.run(job, kernels, own)
                    error = distance(result, expected.setdefault(job.subject, result))
                    facts = {"gpu": device.gpu.name, "problem": job.problem, "error": error}
                    facts |= {"tile": _plain(asdict(variant.tile)), "parts": variant.parts}
                    is_right = error <= (2e-3 if result.itemsize == 2 else 2e-5)
                    stage.record(job.subject, is_right, **facts, microseconds=microseconds)
                if time.monotonic() > stage.started + 0.85 * stage.seconds:
                    break
        pool.shutdown(cancel_futures=True)
