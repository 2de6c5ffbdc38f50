"""This machine's bandwidth and int8 peak, which bound decoding and prefill."""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from glowpy.support.regions import new_region

_SOURCE = Path(__file__).parents[1] / "programs/limits.c"
_TRIALS = 15


@cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        flags = "-O2", "-march=native", "-shared", "-fPIC"
        subprocess.run(["cc", *flags, _SOURCE, "-o", f"{folder}/limits.so"], check=True)
        library = ctypes.CDLL(f"{folder}/limits.so")
    library.read_all.argtypes = ctypes.c_void_p, ctypes.c_size_t
    library.multiply.argtypes, library.multiply.restype = [ctypes.c_int64], ctypes.c_int64
    return library


def _best_rate(work: Callable[[int], int], threads: int) -> float:
    def rate() -> float:
        start = time.perf_counter()
        return sum(pool.map(work, range(threads))) / (time.perf_counter() - start)

    with ThreadPoolExecutor(threads) as pool:
        return max(rate() for _ in range(_TRIALS))


def bytes_per_second(size: int, threads: int) -> float:
    """Reading as much memory as a model has, over and over."""
    memory, share, passes = new_region(size), size // threads // 64 * 64, 4
    memory[:] = 1

    def read(thread: int) -> int:
        for _ in range(passes):
            _library().read_all(memory.ctypes.data + thread * share, share)
        return passes * share

    return _best_rate(read, threads)


def operations_per_second(threads: int) -> float:
    return _best_rate(lambda _: _library().multiply(1 << 23), threads)
