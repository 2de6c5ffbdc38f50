"""Rebuilding a function for any number of samples.

A tensor that depends on them becomes [batch, ...the shape of one sample], less a leading one. Most
nodes then stay as they are, and a constant that holds the exported batch needs no finding.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from glowpy import ops
from glowpy.errors import ModelError
from glowpy.frontend.batching.places import (
    MixingError,
    Place,
    Places,
    carried_places,
    find_places,
    results_of,
)
from glowpy.graph import (
    Composite,
    Dim,
    Function,
    Node,
    Placeholder,
    Shape,
    TensorType,
    Value,
    origin,
)
from glowpy.graph.function import numbered
from glowpy.loader.folding import Folder
from glowpy.ops.arrays.selection import take_at
from glowpy.ops.arrays.tiling import along
from glowpy.ops.axes import replaced
from glowpy.ops.control import If, Loop
from glowpy.ops.indexing import ArgSort, Gather, Scatter
from glowpy.ops.joining import Concat
from glowpy.ops.linalg import MatMul
from glowpy.ops.reductions import Cumulate, Reduce
from glowpy.ops.views import Broadcast, Expect, Reshape, Slice, Transpose
from glowpy.ops.windows import Convolution, WindowReduce
from glowpy.passes import rewrite, views
from glowpy.passes.constants import compact

# A composite keeps samples apart if it does so for this many.
_TRIAL_BATCH = 7


def rebatch(
    function: Function, inputs: Mapping[str, Value], axes: Mapping[str, int], old: int, new: Dim
) -> Function:
    """`function` on `inputs`, of which some have `new` samples along an axis in place of `old`."""
    if old > 1:  # This shows which tensors are only repeated for each sample.
        function = rewrite(function, views.RULES)
    places = [Place(axes[name]) if name in axes else None for name in inputs]
    moved = [ops.moveaxis(x, axes[name], 0) if name in axes else x for name, x in inputs.items()]
    lifter = _Lifter(function, places, moved, old, new)
    outputs = {name: lifter.output(y) for name, y in function.outputs.items()}
    return Function((), outputs, measures=lifter.function.measures)


class _Lifter:
    def __init__(
        self, function: Function, places: Places, inputs: Sequence[Value], old: int, new: Dim
    ) -> None:
        self._old, self._batch = old, new
        self._places = find_places(function, places, old)
        self._new: dict[Value, Value] = {}
        self._keep(function.inputs, inputs)
        for node in function.nodes:
            with origin(node.origin) if node.origin else nullcontext():
                self._keep(node.results, self._results(node))
        self.function = function.with_roots(self._new)

    def output(self, y: Value) -> Value:
        """With the samples where they were."""
        at = self._places.get(y)
        if at is None or at.axis is None:
            return self._new.get(y, y)
        sample = self._sample(y)
        parts = replaced(sample, at.axis, sample[at.axis] // at.step, at.step)
        placed = ops.moveaxis(self._new[y].reshape(self._batch, *parts), 0, at.axis + 1)
        is_in_place = at.axis == 0 and sample[0] == 1
        return (
            self._new[y]
            if is_in_place
            else placed.reshape(replaced(sample, at.axis, sample[at.axis] * self._batch))
        )

    def _keep(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        for old, new in zip(olds, news, strict=True):
            if old in self._places:
                new = new.reshape(self._stored(self._sample(old)))
            if new.node:
                new.name = new.name or old.name
            self._new[old] = new

    def _sample(self, x: Value, at: Place | None = None) -> Shape:
        at = at or self._places.get(x)
        if at is None or at.axis is None:
            return x.shape
        return replaced(x.shape, at.axis, x.shape[at.axis] // self._old)

    def _stored(self, sample: Shape) -> Shape:
        return (self._batch, *sample[sample[:1] == (1,) :])

    def _each(self, node: Node, x: Value, at: Place | None = None) -> Value:
        """[batch, sample...]. If all samples share `x`, it would have them at this place."""
        new = self._new.get(x, x)
        if x in self._places:
            return new.reshape(self._batch, *self._sample(x))
        if self._old > 1 and at and at.axis is not None:
            new = self._first_sample(node, new, at.axis, at.step)
        return ops.broadcast_to(new, (self._batch, *new.shape))

    def _first_sample(self, node: Node, x: Value, axis: int, step: Dim) -> Value:
        groups = x.reshape(replaced(x.shape, axis, -1, self._old, step))
        if compact(x).shape[axis] != 1:
            known = Folder().peek(groups)
            if known is None or not np.all(known == known.take([0], axis + 1)):
                raise MixingError(node, "holds something else for each sample")
        first = ops.narrow(groups, axis + 1, 0, 1)
        return first.reshape(self._sample(x, Place(axis, step)))

    def _results(self, node: Node) -> Sequence[Value]:
        op, new = node.op, [self._new.get(x, x) for x in node.operands]
        places = [self._places.get(x) for x in node.operands]
        if not any(places):
            return op.apply(*new)
        match op:
            case Composite() if self._keeps_samples_apart(node):
                return op.apply(*new)
            case Composite():
                definition = op.definition(x.type for x in node.operands)
                return _Lifter(definition, places, new, self._old, self._batch).function.results
            case If() | Loop():
                return self._control_flow(node, op, places)
            case Reshape():
                return new
            case Gather(axis):
                return [self._gather(node, axis)]
            case Scatter():
                return [self._scatter(node, op)]
            case Convolution() | WindowReduce():
                if any(places[1:]):
                    raise MixingError(node, "would have filters for each sample")
                sample = self._sample(node.operands[0])
                return [op(new[0].reshape(self._batch * sample[0], *sample[1:]), *new[1:])]
            case MatMul() if node.result.rank == 2 and not places[1]:
                return [op(new[0], ops.broadcast_to(new[1], (*new[0].shape[:-2], *new[1].shape)))]
        return [self._along_other_axes(node)]

    def _along_other_axes(self, node: Node) -> Value:
        """The batch takes the place of a leading one that the node leaves alone, or goes before."""
        op, at = node.op, self._places[node.result]
        is_shared = at.axis is not None and (
            not isinstance(op, MatMul) or at.axis < node.result.rank - 2
        )
        places = [at if is_shared else None] * len(node.operands)
        if isinstance(op, MatMul) and at.axis is not None and not is_shared:
            places[at.axis - node.result.rank + 2] = at
        operands = list(map(self._each, [node] * len(places), node.operands, places))
        sample = self._sample(node.result)
        skip = int(
            _spares_first_axis(node)
            and all(x.shape[1:2] == (1,) for x in operands)
            and sample[:1] == (1,)
        )
        operands = [_reshaped(x, (self._batch, *x.shape[1 + skip :])) for x in operands]
        shape, shift = (self._batch, *sample[skip:]), 1 - skip
        match op:
            case Broadcast() | Expect():
                op = replace(op, shape=shape)
            case Slice(starts, _, steps):
                op = Slice((0, *starts[skip:]), shape, (1, *steps[skip:]))
            case Transpose(order):
                op = Transpose((0, *(axis + shift for axis in order[skip:])))
            case Reduce(combine, axes):
                op = Reduce(combine, tuple(axis + shift for axis in axes))
            case Concat() | Cumulate():
                op = replace(op, axis=op.axis + shift)
        (result,) = op.apply(*operands)
        return result

    def _gather(self, node: Node, axis: int) -> Value:
        x, indices = node.operands
        if indices not in self._places:
            return Gather(axis + 1)(self._each(node, x), self._new.get(indices, indices))
        if x not in self._places:
            return ops.moveaxis(Gather(axis)(self._new.get(x, x), self._new[indices]), axis, 0)
        positions = self._each(node, indices)
        table = ops.moveaxis(self._each(node, x), axis + 1, 1)
        rows = take_at(table, [None, positions], positions.shape)
        order = [*range(positions.rank, rows.rank)]
        return rows.transpose(0, *order[:axis], *range(1, positions.rank), *order[axis:])

    def _scatter(self, node: Node, op: Scatter) -> Value:
        at = self._places[node.result]
        x, indices, updates = (
            self._each(node, operand, place)
            for operand, place in zip(node.operands, (at, None, at), strict=True)
        )
        batch, count = x.shape[:2]
        rows = ops.take(ops.arange(count), indices) + along(ops.arange(batch) * count, 0, 2)
        flat = (y.reshape(batch * y.shape[1], *y.shape[2:]) for y in (x, rows, updates))
        return op(*flat)

    def _keeps_samples_apart(self, node: Node) -> bool:
        """Whether a composite can be given the batch in place of its operands' leading one."""
        assert isinstance(node.op, Composite)
        has_one_scale = not any(x in self._places or x.size != 1 for x in node.operands[1:])
        if isinstance(node.op, ops.Quantize | ops.Dequantize) and has_one_scale:
            return True
        batched = [x for x in (*node.operands, *node.results) if x in self._places]
        if any(self._sample(x)[:1] != (1,) for x in batched):
            return False

        def trial_type(x: Value) -> TensorType:
            return (
                x.type.with_shape((_TRIAL_BATCH, *self._sample(x)[1:])) if x in batched else x.type
            )

        places = [Place(0) if x in batched else None for x in (*node.operands, *node.results)]
        try:
            trial = node.op.definition(map(trial_type, node.operands))
            found = results_of(trial, places[: len(node.operands)], _TRIAL_BATCH)
        except (ModelError, MixingError):
            return False
        same_types = [y.type for y in trial.results] == list(map(trial_type, node.results))
        return same_types and found == places[len(node.operands) :]

    def _control_flow(self, node: Node, op: If | Loop, places: Places) -> Sequence[Value]:
        carried = op.carried if isinstance(op, Loop) else len(node.results)
        places = carried_places(node, places, self._old) if isinstance(op, Loop) else places
        operands = list(map(self._as_stored, [node] * len(places), node.operands, places))
        first = len(operands) - len(op.bodies[0].inputs)

        def lifted(body: Function) -> Function:
            inputs = [Placeholder(x.type, x.name) for x in operands[first:]]
            inner = _Lifter(body, places[first:], inputs, self._old, self._batch)
            pairs = zip(body.results[:carried], node.results, strict=False)
            results = [inner._as_stored(node, y, self._places.get(outer)) for y, outer in pairs]
            results += inner.function.results[carried:]
            return inner.function.replace(inputs=inputs, outputs=numbered(results))

        results = op.with_bodies(lifted).apply(*operands)
        stacks = zip(node.results[carried:], results[carried:], strict=True)
        return [
            *results[:carried],
            *(ops.moveaxis(y, 1, 0) if old in self._places else y for old, y in stacks),
        ]

    def _as_stored(self, node: Node, x: Value, at: Place | None) -> Value:
        if at is None:
            return self._new.get(x, x)
        each = self._each(node, x, at)
        return _reshaped(each, self._stored(each.shape[1:]))


def _spares_first_axis(node: Node) -> bool:
    match node.op:
        case Transpose(order):
            return order[0] == 0
        case Reduce(axes=axes):
            return 0 not in axes
        case Concat(axis=axis) | Cumulate(axis=axis):
            return axis > 0
        case MatMul() | ArgSort():
            return node.result.rank > len(node.operands)
    return True


def _reshaped(x: Value, shape: Shape) -> Value:
    """It leaves no pair of views that undo each other, to hide a pattern from a later pass."""
    if isinstance(x.op, Reshape) and x.operands[0].shape == shape:
        return x.operands[0]
    return x.reshape(shape)
