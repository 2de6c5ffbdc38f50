"""Following an entry's plan in one session: as a graph, unless the host must decide on the way."""

from collections.abc import Callable, Mapping, Sequence

from glowpy.backends.cuda.plan import Branch, Entry, Item, Launch, Launches, Loop, Pointer
from glowpy.backends.cuda.runtime.kernels import Call, Graph, Kernels
from glowpy.backends.cuda.runtime.session import CudaSession

# A graph holds every iteration of a loop, and a larger one takes too much time and memory to build.
_LARGEST_GRAPH = 20_000


class Launcher:
    def __init__(
        self, entry: Entry, kernels: Kernels, constants: int, session: CudaSession
    ) -> None:
        self._entry, self._kernels, self._device = entry, kernels, session.device
        self._regions = {"constants": constants, "tensors": session.tensors, "arena": session.arena}
        self._run = session.outcome, session.tensors
        self._is_graph = not entry.waits and _launch_count(entry.items) <= _LARGEST_GRAPH
        self._graph: Graph | None = None
        self._calls: dict[int, Call] = {}
        self._moved: Mapping[int, int] = {}
        self._launches: dict[int, dict[int, Launch]] = {}
        """By a tensor's offset, the launches that read or write it."""
        self._nodes: dict[int, list[int]] = {}
        self._last_ran_alone = True

    def launch(self, session: CudaSession, stream: int, moved: Mapping[int, int]) -> None:
        """`moved` has the address of each tensor that lies outside the session, by its offset."""
        if moved != self._moved:
            self._move(moved)
        if not self._is_graph:
            self.follow(session, stream, lambda item: self.launch_all(item, stream))
            return
        if self._graph is None:
            self._graph = self._capture(session)
        self._graph.launch(stream)

    def follow(self, session: CudaSession, stream: int, visit: Callable[[Launches], None]) -> None:
        """Take the way that the device decides on, and `visit` what is to be launched there."""

        def decide(launch: Launch) -> int:
            self._launch(launch, stream)
            return session.wait(stream)

        def run(items: Sequence[Item]) -> None:
            for item in items:
                match item:
                    case Launches():
                        visit(item)
                    case Branch(test, if_true, if_false):
                        run(if_true if decide(test) else if_false)
                    case Loop(trips, count, test, body):
                        for iteration in range(trips if isinstance(trips, int) else decide(trips)):
                            self._call(count).words[-1] = iteration
                            self._launch(count, stream)
                            if test and not decide(test):
                                break
                            run(body)

        run(self._entry.items)

    def launch_all(self, item: Launches, stream: int, overlaps: bool = True) -> None:
        self._last_ran_alone |= not overlaps
        for launch in item.launches:
            self._launch(launch, stream)

    def _capture(self, session: CudaSession) -> Graph:
        self._nodes = {}
        with Graph(self._device, session.stream) as graph:

            def record(item: Launches) -> None:
                for launch in item.launches:
                    self._launch(launch, session.stream)
                    self._nodes.setdefault(id(launch), []).append(graph.last_node)

            self.follow(session, session.stream, record)
        return graph

    def _launch(self, launch: Launch, stream: int) -> None:
        self._call(launch).launch(stream, not (launch.runs_alone or self._last_ran_alone))
        self._last_ran_alone = launch.runs_alone

    def _call(self, launch: Launch) -> Call:
        if id(launch) not in self._calls:
            # The last word is for a loop's index, and other kernels ignore it.
            words = [*self._run, *map(self._word, launch.arguments), 0]
            self._calls[id(launch)] = Call(self._kernels, launch, words)
            for x in launch.arguments:
                if isinstance(x, Pointer) and x.region == "tensors":
                    self._launches.setdefault(x.buffer, {})[id(launch)] = launch
        return self._calls[id(launch)]

    def _word(self, argument: Pointer | int) -> int:
        if isinstance(argument, int):
            return argument
        if argument.region == "tensors" and argument.buffer in self._moved:
            return self._moved[argument.buffer] + argument.offset
        return self._regions[argument.region] + argument.buffer + argument.offset

    def _move(self, moved: Mapping[int, int]) -> None:
        changed = {offset for offset, _ in moved.items() ^ self._moved.items()}
        self._moved = moved
        launches = {key: x for at in changed for key, x in self._launches.get(at, {}).items()}
        for key, launch in launches.items():
            call = self._calls[key]
            call.words[2:-1] = list(map(self._word, launch.arguments))
            if self._graph:
                for node in self._nodes[key]:
                    call.update(self._graph, node)


def _launch_count(items: Sequence[Item]) -> int:
    """Of a plan that does not wait."""
    loops = (
        x.trips * (1 + _launch_count(x.body))
        for x in items
        if isinstance(x, Loop) and isinstance(x.trips, int)
    )
    return sum(loops) + sum(len(x.launches) for x in items if isinstance(x, Launches))
