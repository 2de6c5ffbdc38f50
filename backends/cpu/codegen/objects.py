"""One object file from many modules, which LLVM compiles on other threads while more are written.

The threads are plain ones: an executor refuses work once the main thread has ended.
"""

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

from glowpy.backends.cpu.codegen.elf import merge
from glowpy.backends.cpu.codegen.toolchain import Job, Unit, emit_units
from glowpy.backends.cpu.targets.target import Target
from glowpy.options import thread_count

# Starting LLVM's code generator takes as long as 10 kB of text, so small modules go together.
_LEAST_TEXT = 40_000


def build_object(write: Callable[[Callable[[Unit], None]], None], target: Target) -> bytes:
    """`write` hands over each unit, and the main one last. The bytes depend on nothing else."""
    if not target.platform.uses_elf:  # We can merge no other format, so LLVM links the modules.
        units: list[Unit] = []
        write(units.append)
        return emit_units(units, target)
    workers, batch = _Workers(thread_count(None)), list[Unit]()

    def add(unit: Unit) -> None:
        batch.append(unit)
        if unit.is_main or sum(len(each.text) for each in batch) >= _LEAST_TEXT:
            workers.add(Job(batch, target, is_whole=False))
            batch.clear()

    try:
        write(add)
        *kernels, main = workers.results()
    finally:
        workers.stop()
    return merge([main, *kernels])


class _Workers:
    def __init__(self, most: int) -> None:
        self._most, self._threads = most, list[threading.Thread]()
        self._queue = SimpleQueue[tuple[Job, threading.Event] | None]()
        self._unfinished = deque[tuple[Job, threading.Event]]()
        self._objects: list[bytes] = []

    def add(self, job: Job) -> None:
        self._unfinished.append(item := (job, threading.Event()))
        self._queue.put(item)
        if len(self._threads) < min(self._most, len(self._unfinished)):
            thread = threading.Thread(target=self._work, name="glowpy codegen")
            thread.start()
            self._threads.append(thread)
        # Collecting a job frees LLVM's memory for it.
        while self._unfinished and self._unfinished[0][1].is_set():
            self._collect()

    def results(self) -> list[bytes]:
        while self._unfinished:
            self._collect()
        return self._objects

    def stop(self) -> None:
        """After an error or an interrupt, no further job begins."""
        for _, done in self._unfinished:
            done.set()
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _collect(self) -> None:
        job, done = self._unfinished[0]
        done.wait()
        self._objects.append(job.result())
        self._unfinished.popleft()

    def _work(self) -> None:
        while item := self._queue.get():
            job, done = item
            try:
                if not done.is_set():
                    job.run()
            finally:
                del item, job
                done.set()
