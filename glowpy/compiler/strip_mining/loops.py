"""Splitting layers by rows: they become the body of a loop, and only a strip of each is ever held.

Every iteration has the same shapes, and differs only in its offsets and its windows' padding. So
each layer is still one kernel with one copy of its weights, however many strips there are.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

from glowpy.compiler.strip_mining.rows import InputWindow, Rows, Strip, compute_rows, input_windows
from glowpy.graph import Constant, Dim, Function, Node, Placeholder, Symbol, Value, dims, origin
from glowpy.graph.function import numbered
from glowpy.ops.bands import Bands
from glowpy.ops.views import Broadcast, ViewOp
from glowpy.passes import views
from glowpy.passes.fusion import Fused
from glowpy.passes.rewrite import rewrite


@dataclass(frozen=True)
class Layer:
    """A node that computes its result by rows along `axis`."""

    node: Node
    axis: int
    input_windows: Sequence[InputWindow | None]

    @property
    def extent(self) -> Dim:
        return self.node.result.shape[self.axis]


Run: TypeAlias = Sequence[Layer]
"""Layers in reverse order, of which only the last to be computed is read by any other node."""


def longest_run(
    nodes: Iterable[Node], axis: int, users: Mapping[Value, Sequence[Node | None]]
) -> Run:
    """The run that ends in the first of `nodes`, which go backwards. Any prefix is a run too."""
    layers: dict[Node | None, Layer] = {}
    for node in nodes:
        readers = [layers.get(user) for result in node.results for user in users[result]]
        asked = {_axis_read(reader, node) for reader in readers} if layers else {axis}
        own = asked.pop() if len(asked) == 1 else None
        if own is not None and (found := input_windows(node, own)):
            layers[node] = Layer(node, own, found)
        elif not layers:
            break
    return list(layers.values())


def _axis_read(reader: Layer | None, source: Node) -> int | None:
    """The one axis of the source's result that `reader` takes rows of, if there is one."""
    if reader is None:
        return None
    pairs = zip(reader.node.operands, reader.input_windows, strict=True)
    axes = {seen.axis if seen else None for x, seen in pairs if x.node is source}
    return axes.pop() if len(axes) == 1 else None


def wanted_rows(run: Run, last: Rows) -> list[Rows]:
    """What each layer must compute, for these rows of the run's result."""
    wanted = {run[0].node.result: last}
    inside = {layer.node for layer in run}
    for layer in run:
        for operand, seen in zip(layer.node.operands, layer.input_windows, strict=True):
            if seen and operand.node in inside:
                rows = seen.wanted_for(wanted[layer.node.result])
                wanted[operand] = wanted[operand].joined(rows) if operand in wanted else rows
    return [wanted[layer.node.result] for layer in run]


def in_strips(run: Run, height: int, new: Callable[[Value], Value], most_scratch: int) -> Value:
    """The run's result, from a loop over strips of `height` rows. `new` gives what it reads."""
    last = run[0]
    trips = dims.ceildiv(last.extent, height)
    # The name follows from the range, so that like layers in different loops share their code.
    index = Symbol(f"strip#{dims.upper_bound(trips)}", 0, dims.upper_bound(trips) - 1)
    # The last strip overlaps the one before it, rather than be shorter.
    strip = Rows(index.dim * height, height).within(last.extent)
    anywhere = Symbol("first row", 0, dims.upper_bound(last.extent))
    inputs: dict[Value, Placeholder] = {}
    strips: dict[Value, Strip] = {}

    @cache
    def imported(value: Value) -> Value:
        """Kernels must still see which operands are weights, and which are only repeated."""
        if value.node and (isinstance(value.op, Broadcast) or is_weight(value)):
            return value.node.with_operands(map(imported, value.operands)).result
        if isinstance(value, Constant):
            return value
        return inputs.setdefault(value, Placeholder(value.type, value.name))

    def strip_of(operand: Value, seen: InputWindow | None, rows: Rows) -> Strip:
        if operand in strips:
            return strips[operand]
        whole = Strip(imported(operand))
        if seen is None:
            return whole
        held = seen.read_by(rows).within(operand.shape[seen.axis])
        return Strip(whole.take(seen.axis, held), held.start)

    wanted = wanted_rows(run, Rows(anywhere.dim, height))
    for layer, rows in reversed(list(zip(run, wanted, strict=True))):
        node, start = layer.node, dims.substitute(rows.start, {anywhere: strip.start})
        held = strip if layer is last else Rows(start, rows.count).within(layer.extent)
        if isinstance(node.op, Fused):
            node = node.with_operands(node.operands, replace(node.op, most_scratch=most_scratch))
        with origin(node.origin):
            pairs = zip(node.operands, layer.input_windows, strict=True)
            operands = [strip_of(operand, seen, held) for operand, seen in pairs]
            value = compute_rows(node, layer.axis, held, operands)
        strips[layer.node.result] = Strip(value, held.start)

    body = rewrite(Function(inputs.values(), numbered([value])), views.RULES)
    loop = Bands((body,), index, trips, 0, axis=last.axis, first=strip.start, extent=last.extent)
    return last.node.with_operands(map(new, inputs), loop).result


def is_weight(value: Value) -> bool:
    """Whether it is a constant, or a view of one."""
    while isinstance(value.op, ViewOp):
        value = value.operands[0]
    return isinstance(value, Constant)
