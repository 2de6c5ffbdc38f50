"""Orders of a function's steps that can be cut well: into few parts, with little between them.

An order is a list of the steps' present positions.
"""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

from glowpy.compiler.partition.cutting import Cutter
from glowpy.graph import Symbol

_SOURCE, _SINK = "source", "sink"


def fewest_parts(cutter: Cutter, devices: Sequence[Hashable]) -> list[int]:
    """An order in which each step's device does all that it can before the next takes over."""
    if len(set(devices)) == 1:
        return list(range(len(devices)))
    import networkx

    graph = _dependencies(cutter)

    def starting_on(device: Hashable) -> list[int]:
        order, left = list[int](), graph.copy()
        while left:
            others = [step for step in left if devices[step] != device]
            waiting = itertools.chain.from_iterable(networkx.bfs_layers(left, others))
            order += (part := sorted(set(left).difference(waiting)))
            left.remove_nodes_from(part)
            device = devices[min(left, default=0)]
        return order

    def parts(order: Sequence[int]) -> int:
        return len(list(itertools.groupby(order, devices.__getitem__)))

    return min([list(graph), *map(starting_on, dict.fromkeys(devices))], key=parts)


def least_crossing(cutter: Cutter, window: range) -> list[int]:
    """An order with the minimum cut among those that move only the steps in `window`."""
    import networkx

    def vertex(position: int) -> Hashable:
        return position if position in window else _SOURCE if position < window.start else _SINK

    # An edge with no capacity cannot be cut. Those that point back keep the parts in order.
    graph = networkx.DiGraph()
    graph.add_nodes_from([_SOURCE, _SINK, *window])
    for before, after in _dependencies(cutter).edges:
        if before in window and after in window:
            graph.add_edge(after, before)
    for value, made_at, readers in cutter.uses():
        graph.add_edge(vertex(made_at), value, capacity=value.type.max_bytes)
        graph.add_edges_from((value, vertex(position)) for position in readers)
    _, (early, _) = networkx.minimum_cut(graph, _SOURCE, _SINK)
    moved = sorted(window, key=lambda position: position not in early)
    return [*range(window.start), *moved, *range(window.stop, len(cutter.steps))]


def _dependencies(cutter: Cutter) -> Any:
    import networkx

    count = len(cutter.steps)
    graph = networkx.DiGraph()
    graph.add_nodes_from(range(count))
    for _, made_at, readers in cutter.uses():
        graph.add_edges_from((made_at, position) for position in readers if position < count)
    # Any later step may mention a data-dependent dimension, so nothing moves ahead of one.
    latest = None
    for position, step in enumerate(cutter.steps):
        if latest is not None:
            graph.add_edge(latest, position)
        if isinstance(step, Symbol):
            latest = position
    return graph
