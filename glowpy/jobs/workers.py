"""Workers on Ray, which may die without any work being lost or doubled."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from glowpy.errors import GlowError, UsageError
from glowpy.jobs.clusters import connected, local_ray
from glowpy.options import thread_count

Recipe: TypeAlias = Callable[[int], Any]
"""Makes a worker's object, given how many threads it may use. It is called on the worker."""

_ATTEMPTS = 3
_PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Placement:
    count: int
    address: str | None = None
    """Of a cluster. Without one, a local Ray is started."""

    @staticmethod
    def of(count: int | None, address: str | None) -> "Placement | None":
        if address and not count:
            raise UsageError("--address needs --workers N")
        return Placement(count, address) if count else None


@dataclass
class _Task:
    arguments: tuple[Any, ...]
    actor: Any = None
    answer: Any = None
    attempts: int = 0


class _Actor:
    """Errors are returned and not raised, so that they arrive as they were."""

    def __init__(self, recipe: Recipe, threads: int) -> None:
        self._recipe, self._threads = recipe, threads
        self._worker: Any = None

    def wait(self) -> None:
        """Returns once Ray has found room for this actor."""

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            self._worker = self._worker or self._recipe(self._threads)
            return getattr(self._worker, method)(*arguments)
        except GlowError as error:
            return error


class Workers:
    def __init__(
        self,
        ray: Any,
        recipe: Recipe,
        count: int,
        threads: int,
        resources: dict[str, int],
        log: Callable[[str], None],
    ) -> None:
        self.count = count
        self._ray, self._log = ray, log
        self._class = ray.remote(scheduling_strategy="SPREAD", **resources)(_Actor)
        self._arguments = ray.put(recipe), threads
        self._ready: list[Any] = []
        self._starting: dict[Any, Any] = {}
        for _ in range(count):
            self._start()
        self._admit(count)

    def map(self, method: str, items: Iterable[Any], *shared: Any, ahead: int = 2) -> Iterator[Any]:
        """Each item's answer, in order. If `items` fails, the answers so far come first.

        At a time, `ahead` items for each worker are under way.
        """
        common = [self._ray.put(argument) for argument in shared]
        pending: deque[_Task] = deque()
        failure, remaining = None, iter(items)
        while True:
            while failure is None and len(pending) < ahead * self.count:
                try:
                    pending.append(_Task((method, next(remaining), *common)))
                except (StopIteration, GlowError) as error:
                    failure = error
                else:
                    self._submit(pending[-1], pending)
            if not pending:
                break
            yield self._answer(pending[0], pending)
            pending.popleft()
        if isinstance(failure, GlowError):
            raise failure

    def _answer(self, task: _Task, pending: Iterable[_Task]) -> Any:
        errors = self._ray.exceptions
        while True:
            try:
                answer = self._ray.get(task.answer)
                break
            except errors.RayTaskError:
                raise
            except errors.RayError as error:
                task.attempts += 1
                if task.attempts == _ATTEMPTS:
                    reason = str(error).strip().rpartition("\n")[2]
                    raise UsageError(f"{_ATTEMPTS} workers died on one batch: {reason}") from error
                self._replace(task.actor, pending)
        if isinstance(answer, GlowError):
            raise answer
        return answer

    def _replace(self, actor: Any, pending: Iterable[_Task]) -> None:
        self._log("A worker died. Its batches go to the others while a new one starts.")
        self._ready.remove(actor)
        self._ray.kill(actor)
        self._start()
        for task in pending:
            if task.actor is actor:
                self._submit(task, pending)

    def _submit(self, task: _Task, pending: Iterable[_Task]) -> None:
        self._admit(1)
        busy = [other.actor for other in pending]
        task.actor = min(self._ready, key=lambda actor: sum(other is actor for other in busy))
        task.answer = task.actor.call.remote(*task.arguments)

    def _start(self) -> None:
        actor = self._class.remote(*self._arguments)
        self._starting[actor.wait.remote()] = actor

    def _admit(self, needed: int) -> None:
        """Take in the actors that have started, waiting until `needed` are ready."""
        while self._starting:
            patience = _PATIENCE_SECONDS if len(self._ready) < needed else 0
            started, _ = self._ray.wait(list(self._starting), timeout=patience)
            if not started:
                break
            self._ready.append(self._starting.pop(started[0]))
        if len(self._ready) < needed:
            raise UsageError(f"Ray found no room for a worker within {_PATIENCE_SECONDS} seconds")


@contextmanager
def started(
    placement: Placement,
    recipe: Recipe,
    threads: int | None,
    wants_gpu: bool,
    log: Callable[[str], None],
) -> Iterator[Workers]:
    """By default, the workers share out all of the cores."""
    count, address = placement.count, placement.address
    with connected(address) if address else local_ray(count) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]

        def room(cores: int) -> int:
            by_cores = [int(node.get("CPU", 0)) // cores for node in nodes]
            gpus = [int(node.get("GPU", 0)) for node in nodes]
            return sum(map(min, by_cores, gpus) if wants_gpu else by_cores)

        cores = (threads or 1) if address else 1
        if room(cores) < count:
            needs = f"{cores} of its cores{' and a GPU' * wants_gpu}"
            raise UsageError(
                f"--workers {count} is too many: {address or 'this machine'} has room for "
                f"{room(cores)}, as each takes {needs}"
            )
        while address and not threads and room(cores + 1) >= count:
            cores += 1
        threads = cores if address else threads or max(1, thread_count(None) // count)
        resources = {"num_cpus": cores, "num_gpus": int(wants_gpu)}
        yield Workers(ray, recipe, count, threads, resources, log)
