"""The thread pool for runs from Python. It is generated, so that running needs no C compiler.

The caller takes share 0 of each step and then any that is still unclaimed, so a late or missing
worker costs time and nothing else.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeVar

from llvmlite import ir

from glowpy.backends.cpu.codegen.emitter import (
    I32,
    I64,
    POINTER,
    VOID,
    Counter,
    Emitter,
    new_function,
)
from glowpy.backends.cpu.codegen.index import Flag, Index, equals, raw
from glowpy.backends.cpu.codegen.toolchain import emit_object, new_module
from glowpy.backends.cpu.runtime.loading import LoadedObject
from glowpy.backends.cpu.targets.names import resolve_target
from glowpy.options import thread_count
from glowpy.support.regions import new_region

STOP = -(2**31)
"""As a pool's number of threads, it ends a run that is in a long loop."""

# The fields of a team's shared state, in bytes. Those that different threads write lie apart.
_UNCLAIMED, _TASK, _ARGUMENT = 0, 8, 16
_UNFINISHED = 128
_SLEEPERS, _MUTEX, _WAKE, _STATE_SIZE = 256, 384, 512, 640

# A worker spins through the gaps between steps, which are short, and sleeps between runs.
_SPINS_BEFORE_SLEEP = 1 << 14
# A thread that spins may hold the core that the other needs.
_SPINS_PER_YIELD = 1 << 9

# What stands for POSIX's functions on Windows. Both ignore the arguments that are for the other.
_WINDOWS = {
    "pthread_mutex_init": "InitializeSRWLock",
    "pthread_mutex_lock": "AcquireSRWLockExclusive",
    "pthread_mutex_unlock": "ReleaseSRWLockExclusive",
    "pthread_cond_init": "InitializeConditionVariable",
    "pthread_cond_broadcast": "WakeAllConditionVariable",
    "pthread_cond_wait": "SleepConditionVariableSRW",
    "sched_yield": "SwitchToThread",
}
_FOREVER = I32(-1), I32(0)

_T = TypeVar("_T")


class _Pool(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int),
        ("parallel_for", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
    )


class Team:
    """Workers that serve one run at a time, for the rest of the process's life."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.pool: ctypes.c_void_p | None = None
        """The address of its `glowpy_pool`. The caller alone needs none."""
        self._pool = _Pool(1)
        if threads > 1:
            self._start()

    def run_interruptibly(self, run: Callable[[ctypes.c_void_p], int]) -> int:
        """`run(pool)` on another thread, as Python handles no signal within compiled code."""
        pool, statuses = _Pool.from_buffer_copy(self._pool), list[int]()
        done = threading.Event()

        def work() -> None:
            statuses.append(run(ctypes.c_void_p(ctypes.addressof(pool))))
            done.set()

        threading.Thread(target=work, name="glowpy run").start()
        try:
            done.wait()
        finally:
            pool.threads = STOP
            # The run still writes to its caller's memory, so no second Ctrl-C may end this wait.
            while not done.is_set():
                with suppress(KeyboardInterrupt):
                    done.wait()
        return statuses[0]

    def _start(self) -> None:
        code = _code()
        self._state = _never_freed(new_region(_STATE_SIZE))
        state = self._state.ctypes.data
        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
        function(code.address("prepare"))(state)
        self._pool = _Pool(self.threads, code.address("parallel_for"), state)
        self.pool = ctypes.c_void_p(ctypes.addressof(self._pool))
        for _ in range(self.threads - 1):
            work = function(code.address("work"))
            threading.Thread(target=work, args=(state,), name="glowpy", daemon=True).start()


# A list's pop and append are atomic, so these need no lock.
_idle_teams: defaultdict[int, list[Team]] = defaultdict(list)
_runs: list[None] = []
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle_teams.clear)
    os.register_at_fork(after_in_child=_runs.clear)


def begin_run(threads: int) -> Team:
    """A team that no other run is using. Concurrent runs get equal shares of the cores."""
    if threads > 1 and _runs:
        threads = max(1, min(threads, thread_count(None) // (len(_runs) + 1)))
    try:
        team = _idle_teams[threads].pop()
    except IndexError:
        team = Team(threads)
    _runs.append(None)
    return team


def end_run(team: Team) -> None:
    _runs.pop()
    _idle_teams[team.threads].append(team)


@cache
def _code() -> LoadedObject:
    target = resolve_target()
    module = new_module("pool", target)
    for name, define, parameters in (
        ("prepare", _TeamEmitter.prepare, [POINTER]),
        ("work", _TeamEmitter.work, [POINTER]),
        ("parallel_for", _TeamEmitter.parallel_for, [POINTER, POINTER, POINTER, I32]),
    ):
        e = _TeamEmitter(new_function(module, name, VOID, *parameters, exported=True), target)
        define(e)
        e.builder.ret_void()
    return _never_freed(
        LoadedObject(emit_object(module, target), ["prepare", "work", "parallel_for"])
    )


def _never_freed(thing: _T) -> _T:
    """Workers may still be spinning, in their code and on their state, while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


class _TeamEmitter(Emitter):
    def prepare(self) -> None:
        self._system("pthread_mutex_init", self._field(_MUTEX), POINTER(None))
        self._system("pthread_cond_init", self._field(_WAKE), POINTER(None))

    def parallel_for(self) -> None:
        _, task, argument, count = self.function.args
        others = self.integer(count) - 1
        self.write(task, self._field(_TASK))
        self.write(argument, self._field(_ARGUMENT))
        self.write(raw(others), self._field(_UNFINISHED))
        self._add(_UNCLAIMED, others)
        for _ in self.when(self._load(_SLEEPERS) > 0):
            with self._locked():
                self._system("pthread_cond_broadcast", self._field(_WAKE))
        self.call_pointer(task, VOID, argument, I32(0))
        spins = Counter(self, 0)
        for _ in self.repeat_while(lambda: self._load(_UNFINISHED) > 0):
            self._claim_or_spin(spins)

    def work(self) -> None:
        spins = Counter(self, 0)
        for _ in self.repeat_while(lambda: True):
            self._claim_or_spin(spins)
            for _ in self.when(spins.value > _SPINS_BEFORE_SLEEP):
                with self._locked():
                    self._add(_SLEEPERS, 1)
                    for _ in self.when(equals(self._load(_UNCLAIMED), 0)):
                        self._system(
                            "pthread_cond_wait", self._field(_WAKE), self._field(_MUTEX), *_FOREVER
                        )
                    self._add(_SLEEPERS, -1)
                spins.value = 0

    def _claim_or_spin(self, spins: Counter) -> None:
        worker = self._load(_UNCLAIMED)
        spins.value += 1
        for _ in self.when(worker > 0):
            outcome = self.builder.cmpxchg(
                self._field(_UNCLAIMED), raw(worker), raw(worker - 1), "seq_cst"
            )
            for _ in self.when(Flag(self.builder, self.builder.extract_value(outcome, 1))):
                task, argument = (self.read(POINTER, self._field(f)) for f in (_TASK, _ARGUMENT))
                self.call_pointer(task, VOID, argument, self.builder.trunc(raw(worker), I32))
                self._add(_UNFINISHED, -1)
                spins.value = 0
        for _ in self.when(equals((spins.value + 1) % _SPINS_PER_YIELD, 0)):
            self._system("sched_yield")
        if self.target.is_x86:
            self.call("llvm.x86.sse2.pause", VOID)
        else:
            self.call("llvm.aarch64.hint", VOID, I32(1))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._system("pthread_mutex_lock", self._field(_MUTEX))
        yield
        self._system("pthread_mutex_unlock", self._field(_MUTEX))

    def _system(self, name: str, *arguments: ir.Value) -> None:
        self.call(_WINDOWS[name] if sys.platform == "win32" else name, I32, *arguments)

    def _field(self, offset: int) -> ir.Value:
        return self.offset(self.function.args[0], offset)

    def _load(self, field: int) -> Index:
        return self.integer(self.builder.load_atomic(self._field(field), "seq_cst", 8, typ=I64))

    def _add(self, field: int, amount: Index) -> None:
        self.builder.atomic_rmw("add", self._field(field), raw(amount), "seq_cst")
