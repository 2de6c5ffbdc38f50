"""A module as a networkx graph."""

from typing import Any

from glowpy.errors import UsageError
from glowpy.graph import Module, Value
from glowpy.support.text import unused_name


def to_networkx(module: Module) -> Any:
    """A `networkx.DiGraph` of the module's nodes, with an edge from each to those that read it.

    A node has the attributes `operator`, `name` and `type`, which is that of its first result. An
    edge has `tensors`, the names of what passes along it. A node's key is its name, made unique.
    """
    import networkx

    if not isinstance(module, Module):
        kind = type(module).__name__
        raise UsageError(f"expected a Module, such as glowpy.load gives, not a {kind}")
    graph: Any = networkx.DiGraph(name=module.name)
    makers: dict[Value, str] = {}
    for position, node in enumerate(module.main.nodes):
        name = node.origin or node.results[0].name
        key = name if name and name not in graph else f"{name or node.op.name}#{position}"
        key = unused_name(key, graph)
        graph.add_node(key, operator=node.op.name, name=name, type=node.results[0].type)
        for value in filter(makers.__contains__, dict.fromkeys(node.operands)):
            graph.add_edge(makers[value], key)
            graph.edges[makers[value], key].setdefault("tensors", []).append(value.name)
        makers |= dict.fromkeys(node.results, key)
    return graph
