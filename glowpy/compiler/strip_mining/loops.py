"""Splitting layers by rows: they become the body of a loop, and only a band of each is ever held.

Every trip has the same shapes, and differs only in its offsets and its windows' padding. So each
layer is still one kernel with one copy of its weights, however many bands there are.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

from glowpy.compiler.strip_mining.rows import Band, Reach, Rows, compute_rows, reaches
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
    reaches: Sequence[Reach | None]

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
        if own is not None and (found := reaches(node, own)):
            layers[node] = Layer(node, own, found)
        elif not layers:
            break
    return list(layers.values())


def _axis_read(reader: Layer | None, source: Node) -> int | None:
    """The one axis of the source's result that `reader` takes rows of, if there is one."""
    if reader is None:
        return None
    pairs = zip(reader.node.operands, reader.reaches, strict=True)
    axes = {reach.axis if reach else None for x, reach in pairs if x.node is source}
    return axes.pop() if len(axes) == 1 else None


def wanted_rows(run: Run, last: Rows) -> list[Rows]:
    """What each layer must compute, for these rows of the run's result."""
    wanted = {run[0].node.result: last}
    inside = {layer.node for layer in run}
    for layer in run:
        for operand, reach in zip(layer.node.operands, layer.reaches, strict=True):
            if reach and operand.node in inside:
                rows = reach.wanted_for(wanted[layer.node.result])
                wanted[operand] = wanted[operand].joined(rows) if operand in wanted else rows
    return [wanted[layer.node.result] for layer in run]


def in_bands(run: Run, height: int, new: Callable[[Value], Value], most_scratch: int) -> Value:
    """The run's result, from a loop over bands of `height` rows. `new` gives what it reads."""
    last = run[0]
    trips = dims.ceildiv(last.extent, height)
    # The name follows from the range, so that like layers in different loops share their code.
    index = Symbol(f"band#{dims.upper_bound(trips)}", 0, dims.upper_bound(trips) - 1)
    # The last band overlaps the one before it, rather than be shorter.
    band = Rows(index.dim * height, height).within(last.extent)
    anywhere = Symbol("first row", 0, dims.upper_bound(last.extent))
    inputs: dict[Value, Placeholder] = {}
    bands: dict[Value, Band] = {}

    @cache
    def imported(value: Value) -> Value:
        """Kernels must still see which operands are weights, and which are only repeated."""
        if value.node and (isinstance(value.op, Broadcast) or is_weight(value)):
            return value.node.with_operands(map(imported, value.operands)).result
        if isinstance(value, Constant):
            return value
        return inputs.setdefault(value, Placeholder(value.type, value.name))

    def band_of(operand: Value, reach: Reach | None, rows: Rows) -> Band:
        if operand in bands:
            return bands[operand]
        whole = Band(imported(operand))
        if reach is None:
            return whole
        held = reach.read_by(rows).within(operand.shape[reach.axis])
        return Band(whole.take(reach.axis, held), held.start)

    wanted = wanted_rows(run, Rows(anywhere.dim, height))
    for layer, rows in reversed(list(zip(run, wanted, strict=True))):
        node, start = layer.node, dims.substitute(rows.start, {anywhere: band.start})
        held = band if layer is last else Rows(start, rows.count).within(layer.extent)
        if isinstance(node.op, Fused):
            node = node.with_operands(node.operands, replace(node.op, most_scratch=most_scratch))
        with origin(node.origin):
            pairs = zip(node.operands, layer.reaches, strict=True)
            operands = [band_of(operand, reach, held) for operand, reach in pairs]
            value = compute_rows(node, layer.axis, held, operands)
        bands[layer.node.result] = Band(value, held.start)

    body = rewrite(Function(inputs.values(), numbered([value])), views.RULES)
    loop = Bands((body,), index, trips, 0, axis=last.axis, first=band.start, extent=last.extent)
    return last.node.with_operands(map(new, inputs), loop).result


def is_weight(value: Value) -> bool:
    """Whether it is a constant, or a view of one."""
    while isinstance(value.op, ViewOp):
        value = value.operands[0]
    return isinstance(value, Constant)
