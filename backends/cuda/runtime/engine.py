"""Running a bundle through the driver, with its kernels built here and its launches as data."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from ctypes import byref, c_float
from functools import cached_property
from weakref import WeakKeyDictionary, WeakValueDictionary

from glowpy.backend import BuildOptions, Code
from glowpy.backends.cuda import plan
from glowpy.backends.cuda.runtime.driver import LEGACY_STREAM, Device, Driver, Resource
from glowpy.backends.cuda.runtime.kernels import Graph, Kernels, compile_kernels
from glowpy.backends.cuda.runtime.launcher import Launcher
from glowpy.backends.cuda.runtime.session import CudaSession
from glowpy.backends.cuda.runtime.toolchain import Toolchain
from glowpy.device import DeviceEngine, Session, Span, Transfers
from glowpy.errors import UsageError
from glowpy.graph import Array
from glowpy.ir.weights import fingerprint

_WIDEST_ACCESS = 16
_IN_A_GRAPH = 1

# A bundle's entries each have an engine, and share one copy of the weights and of the kernels.
_WEIGHTS: WeakValueDictionary[Hashable, Resource] = WeakValueDictionary()
_KERNELS: WeakValueDictionary[Hashable, Kernels] = WeakValueDictionary()


class CudaEngine(DeviceEngine):
    code: Code

    def __init__(
        self, code: Code, options: BuildOptions, driver: Driver, toolchain: Callable[[], Toolchain]
    ) -> None:
        self.code, self._options, self._driver, self._toolchain = code, options, driver, toolchain
        self._plan = plan.Plan.from_json(code.files[plan.SUFFIX])
        self._entry = self._plan.entries[options.entry_name]
        self._loading, self._running = threading.Lock(), threading.Lock()
        self._launchers: WeakKeyDictionary[CudaSession, Launcher] = WeakKeyDictionary()
        self._loaded: tuple[Kernels, Resource] | None = None
        self._seconds = 0.0

    def open_session(self) -> CudaSession:
        self._toolchain()  # Its absence is the first thing to mend, on a machine that lacks both.
        device = self._driver.device(self._options.device)
        return CudaSession(device, self._plan.mutable_bytes, self._plan.arena_bytes)

    def call(self, weights: Array, session: Session, transfers: Transfers) -> None:
        assert isinstance(session, CudaSession)
        device, launcher = session.device, self.launcher(weights, session)
        # Arrays from other libraries are ready on the default stream, which is theirs too.
        stream = LEGACY_STREAM if transfers.in_place else session.stream
        moved, copied = {}, dict(transfers.copied)
        for offset, array in transfers.in_place.items():
            if array.address % _WIDEST_ACCESS:
                copied[offset] = array
            elif array.nbytes:
                moved[offset] = array.address
        for array in (*transfers.in_place.values(), *copied.values()):
            if array.device != device.ordinal:
                where = f"CUDA device {array.device}, and the model on device {device.ordinal}"
                raise UsageError(f"an input lies on {where}")
        with device.current():
            session.send(transfers.sent, stream)
            for offset, array in copied.items():
                if array.address != session.tensors + offset:
                    device.copy(session.tensors + offset, array.address, array.nbytes, stream)
            try:
                launcher.launch(session, stream, moved)
            finally:
                session.request(transfers.fetched, stream)
                session.wait(stream)

    def run(
        self,
        weights: Array | None,
        mutable: Array,
        arena: Array,
        threads: int = 1,
        on_step: Callable[[int], None] | None = None,
    ) -> None:
        """With all tensors on the host, at their largest. Threads take turns at one session."""
        assert weights is not None
        entry = self._entry
        sizes, results = _spans(entry.dimensions), _spans(entry.results)
        sent = [*_spans(entry.inputs), *sizes]
        with self._running:
            session = self._own_session
            _copy(sent, session.mirror, mutable)
            try:
                if on_step:
                    self._time_steps(weights, session, sent, mutable, on_step)
                else:
                    self.call(weights, session, Transfers(sent, [*results, *sizes]))
            finally:
                _copy(sizes, mutable, session.mirror)
            _copy(results, mutable, session.mirror)

    def clock(self) -> float:
        return self._seconds

    @cached_property
    def _own_session(self) -> CudaSession:
        return self.open_session()

    def _time_steps(
        self,
        weights: Array,
        session: CudaSession,
        sent: Sequence[Span],
        mutable: Array,
        on_step: Callable[[int], None],
    ) -> None:
        """Each step is a graph between two events, so that Python's time is left out."""
        device, stream, launcher = session.device, session.stream, self.launcher(weights, session)
        sizes, elapsed = _spans(self._entry.dimensions), c_float()

        def time(item: plan.Launches) -> None:
            if item.step is None:
                launcher.launch_all(item, stream)
                return
            session.request(sizes, stream)
            session.wait(stream)
            _copy(sizes, mutable, session.mirror)
            on_step(item.step)
            with Graph(device, stream) as graph:
                device.call("cuEventRecordWithFlags", start.handle, stream, _IN_A_GRAPH)
                launcher.launch_all(item, stream, overlaps=False)
                device.call("cuEventRecordWithFlags", end.handle, stream, _IN_A_GRAPH)
            graph.launch(stream)
            device.wait(stream)
            device.call("cuEventElapsedTime", byref(elapsed), start.handle, end.handle)
            self._seconds += elapsed.value / 1e3

        with device.current():
            start, end = device.new_event(), device.new_event()
            session.send(sent, stream)
            try:
                launcher.follow(session, stream, time)
            finally:
                session.request([*_spans(self._entry.results), *sizes], stream)
                session.wait(stream)
        on_step(sum(getattr(x, "step", None) is not None for x in plan.walk(self._entry.items)))

    def launcher(self, weights: Array, session: CudaSession) -> Launcher:
        if session not in self._launchers:
            with self._loading:
                self._loaded = self._loaded or self._load(session.device, weights)
                kernels, constants = self._loaded
                self._launchers[session] = Launcher(self._entry, kernels, constants.handle, session)
        return self._launchers[session]

    def _load(self, device: Device, weights: Array) -> tuple[Kernels, Resource]:
        source, toolchain = self.code.files[".cu"], self._toolchain()
        kernels = _KERNELS.get((device, toolchain, source))
        if kernels is None:
            modules = compile_kernels(device.gpu, toolchain, source.decode())
            kernels = Kernels(device, toolchain, modules, self._plan.shared_bytes)
            _KERNELS[device, toolchain, source] = kernels
        key = device, weights.ctypes.data, weights.size, fingerprint(weights)
        constants = _WEIGHTS.get(key)
        if constants is None:
            with device.current():
                constants = device.allocate(weights.size)
                stream = device.new_stream()
                device.copy(constants.handle, weights.ctypes.data, weights.size, stream.handle)
                device.wait(stream.handle)
            _WEIGHTS[key] = constants
        return kernels, constants


def _spans(pairs: Iterable[Sequence[int]]) -> list[Span]:
    return [(start, size) for start, size in pairs]


def _copy(spans: Iterable[Span], to: Array, source: Array) -> None:
    for start, size in spans:
        to[start : start + size] = source[start : start + size]
