"""Branches and loops. A subgraph reads what its body captures straight from the graph around it."""

from collections.abc import Sequence

from glowpy import ops
from glowpy.graph import Function, Group, Placeholder, TensorType, Value, dims
from glowpy.graph.types import BOOL, INT64
from glowpy.loaders.onnx.export.graph import Graph
from glowpy.loaders.onnx.export.registry import writer
from glowpy.ops.control import If, Loop


@writer(Group)
def group(graph: Graph, op: Group, *operands: Value) -> Sequence[Value]:
    return op.body.inline(operands)


@writer(If)
def branch(graph: Graph, op: If, test: Value, *captured: Value) -> Sequence[Value]:
    def subgraph(body: Function) -> Graph:
        inner = Graph([], graph)
        inner.call(body, captured)
        inner.give(body.results)
        return inner

    first, second = map(subgraph, op.bodies)
    types = [value.type for value in op.bodies[0].results]
    return graph.add_with("If", [test], types, then_branch=first, else_branch=second)


@writer(Loop)
def loop(graph: Graph, op: Loop, *operands: Value) -> Sequence[Value]:
    (body,), initial = op.bodies, operands[: op.carried]
    index, going = (
        Placeholder(TensorType(INT64, ()), "iteration"),
        Placeholder(TensorType(BOOL, ()), "going"),
    )
    carried = [Placeholder(value.type, "carried") for value in initial]
    inner = Graph([index, going, *carried], graph)
    inner.sizes.define(op.index, index.reshape(1))
    inner.call(body, [*carried, *operands[op.carried :]])
    inner.give([body.results[0] if op.stops_early else going, *body.results])

    types = op.result_types([value.type for value in operands])
    limits = [graph.sizes.scalar(op.trips), initial[0] if op.stops_early else None]
    results = graph.add_with("Loop", [*limits, *initial], types, body=inner)
    return [*results[: op.carried], *(_all_rows(graph, op, x) for x in results[op.carried :])]


def _all_rows(graph: Graph, op: Loop, rows: Value) -> Value:
    """ONNX stacks only the iterations that ran, and with none may not know the rows' shape."""
    made = graph.sizes.extent(rows, 0) if op.stops_early else graph.sizes.vector((op.trips,))
    row = graph.sizes.vector(rows.shape[1:])
    if dims.symbols_in(rows.shape[1:]):
        rows = graph.add("Reshape", rows, ops.concatenate([made, row]), allowzero=1, like=rows.type)
    if not op.stops_early:
        return rows
    missing = ops.concatenate([graph.sizes.vector((op.trips,)) - made, row])
    return graph.add(
        "Concat", rows, graph.add("Expand", ops.full((), 0, rows.dtype), missing), axis=0
    )
