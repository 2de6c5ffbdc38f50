"""Following the exported batch through a function, to find where it lies and where it mixes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from glowpy.errors import UnsupportedError
from glowpy.graph import Composite, Dim, Function, Node, Shape, Value, dims
from glowpy.ops.control import If, Loop
from glowpy.ops.elementwise import Elementwise
from glowpy.ops.indexing import ArgSort, Gather, Scatter
from glowpy.ops.joining import Concat
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import Cumulate, Reduce
from glowpy.ops.views import Broadcast, Expect, Reshape, Slice, Transpose
from glowpy.ops.windows import Convolution, WindowReduce


@dataclass(frozen=True)
class Place:
    """Where the samples lie in a tensor: along `axis`, `step` apart."""

    axis: int | None
    """None once a batch of one has been reshaped away, or cannot be told from another one."""
    step: Dim = 1

    def moved(self, axis: int) -> "Place":
        return Place(axis, self.step)


UNKNOWN = Place(None)

Places: TypeAlias = Sequence[Place | None]
"""None is for a tensor that is the same for all samples."""


class MixingError(UnsupportedError):
    def __init__(self, node: Node | None, problem: str = "would mix the samples") -> None:
        where = f"node {node.origin!r}" if node and node.origin else "the model"
        super().__init__(f"the batch must stay as it was exported, as {where} {problem}")


def find_places(function: Function, inputs: Places, batch: int) -> dict[Value, Place]:
    """For each value that depends on the samples."""
    places: dict[Value, Place] = {
        x: at for x, at in zip(function.inputs, inputs, strict=True) if at
    }
    for node in function.nodes:
        if any(given := [places.get(x) for x in node.operands]):
            found = zip(node.results, _results(node, given, batch), strict=True)
            places.update({y: at for y, at in found if at})
    for count in function.measures.values():
        if count in places:
            raise MixingError(count.node, "would give each sample a size of its own")
    return places


def results_of(function: Function, inputs: Places, batch: int) -> Places:
    places = find_places(function, inputs, batch)
    return [places.get(y) for y in function.results]


def carried_places(node: Node, given: Places, batch: int) -> Places:
    """Those of a loop's body's inputs, in every iteration."""
    assert isinstance(node.op, Loop)
    while True:
        results = results_of(node.op.bodies[0], given, batch)[: node.op.carried]
        joined = [_agreed(node, pair) for pair in zip(given, results, strict=False)]
        if joined == list(given[: node.op.carried]):
            return given
        given = [*joined, *given[node.op.carried :]]


def _results(node: Node, given: Places, batch: int) -> Places:
    match node.op:
        case Composite() as op:
            try:
                return results_of(op.definition(x.type for x in node.operands), given, batch)
            except MixingError:
                raise MixingError(node) from None
        case If(bodies):
            if given[0]:
                raise MixingError(node, "would take a branch for each sample")
            sides = (results_of(body, given[1:], batch) for body in bodies)
            return [_agreed(node, pair) for pair in zip(*sides, strict=True)]
        case Loop(bodies=(body,), carried=count, stops_early=stops_early):
            given = carried_places(node, given, batch)
            if stops_early and given[0]:
                raise MixingError(node, "would stop at another iteration for each sample")
            rows = results_of(body, given, batch)[count:]
            return [*given[:count], *(at and _shifted(at, 1) for at in rows)]
    found = (
        _through(node, position, at, batch) if at.axis is not None else UNKNOWN
        for position, at in enumerate(given)
        if at
    )
    return [_agreed(node, list(found))]


def _through(node: Node, position: int, at: Place, batch: int) -> Place:
    """Where one operand's samples lie in a primitive's result."""
    axis, x = at.axis, node.operands[position]
    assert axis is not None
    match node.op:
        case Reshape(shape):
            return _reshaped(node, dims.product(x.shape[axis + 1 :]) * at.step, shape, batch)
        case Transpose(order):
            return at.moved(order.index(axis))
        case Broadcast(shape):
            return at if shape[axis] == x.shape[axis] else UNKNOWN
        case Gather(taken) if position == 1:
            return _shifted(at, taken)
        case Gather(taken) if axis != taken:
            return at if axis < taken else _shifted(at, node.operands[1].rank - 1)
        case Scatter() if position and batch == 1:
            return UNKNOWN
        case Slice(starts, shape, steps) if (starts[axis], shape[axis], steps[axis]) == (
            0,
            x.shape[axis],
            1,
        ):
            return at
    if axis in _axes_crossed(node, position):
        raise MixingError(node)
    return at


def _axes_crossed(node: Node, position: int) -> Sequence[int]:
    """The axes of an operand along which its elements meet or move."""
    rank = node.operands[position].rank
    match node.op:
        case Elementwise() | Expect():
            return ()
        case Reduce(axes=axes):
            return axes
        case Concat(axis=axis) | Cumulate(axis=axis):
            return [axis]
        case ArgSort() | MatMul():
            return [rank - 1 - position]
        case Scatter():
            return [0]
        case Convolution() | WindowReduce() if position == 0:
            return range(1, rank)
    return range(rank)


def _reshaped(node: Node, stride: Dim, shape: Shape, batch: int) -> Place:
    """`stride` is the number of elements from one sample to the next."""
    found = []
    for axis in range(len(shape)):
        step = dims.exact_quotient(stride, dims.product(shape[axis + 1 :]))
        if step is not None and dims.exact_quotient(shape[axis], step * batch) is not None:
            found += [Place(axis, step)] * (batch > 1 or shape[axis] == 1)
    if batch > 1 and not found:
        raise MixingError(node)
    return found[0] if len(found) == 1 else UNKNOWN


def _shifted(at: Place, axes: int) -> Place:
    return at if at.axis is None else at.moved(at.axis + axes)


def _agreed(node: Node, places: Places) -> Place | None:
    known = {at for at in places if at and at != UNKNOWN}
    if len(known) > 1:
        raise MixingError(node)
    return known.pop() if known else UNKNOWN if any(places) else None
