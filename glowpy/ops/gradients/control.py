"""The gradients of branches and loops. Each runs its body again, and so keeps nothing from it."""

from collections.abc import Callable, Sequence
from functools import partial

from glowpy.graph import Dim, Function, Gradients, Node, Placeholder, Sizes, Value, dims
from glowpy.graph.backward import backpropagate, pull_back
from glowpy.graph.function import numbered
from glowpy.graph.node import NoGradientError, attach
from glowpy.graph.tracing import current_scope
from glowpy.graph.types import FLOATS
from glowpy.ops.arrays.shaping import moveaxis
from glowpy.ops.axes import replaced
from glowpy.ops.control import If, Loop, cond, loop
from glowpy.ops.elementwise import full
from glowpy.ops.gradients.arrays import unbroadcast, unslice
from glowpy.ops.linalg import MatMul
from glowpy.ops.views import Slice


def or_zeros(gradient: Value | None, value: Value) -> Value:
    return full(value.shape, 0, value.dtype) if gradient is None else gradient


@attach(If, "gradients")
def if_gradients(op: If, node: Node, seeds: Gradients, wanted: Sequence[bool]) -> Gradients:
    test, *inputs = node.operands
    chosen = [at for at, x in enumerate(inputs) if wanted[at + 1] and x.dtype in FLOATS]

    def backwards(body: Function) -> list[Value]:
        found = pull_back(_inline(body, inputs, body.results), seeds, inputs, wanted[1:])
        return [or_zeros(found[at], inputs[at]) for at in chosen]

    results = cond(test, *(partial(backwards, body) for body in op.bodies)) if chosen else ()
    totals = dict(zip(chosen, results, strict=True))
    return [None, *map(totals.get, range(len(inputs)))]


@attach(Loop, "gradients")
def loop_gradients(op: Loop, node: Node, seeds: Gradients, wanted: Sequence[bool]) -> Gradients:
    """A loop over the same iterations in reverse, which carries the gradients of what was carried.

    What each iteration adds to the gradient of a fixed operand is stacked and combined afterwards
    if it is a row or a product, and otherwise summed along the way.
    """
    if op.stops_early:
        raise NoGradientError("data decides when it ends")
    (body,), operands = op.bodies, node.operands
    floats = [at for at, x in enumerate(operands) if x.dtype in FLOATS]
    carried = [at for at in floats if at < op.carried]
    fixed = [at for at in floats if at >= op.carried and wanted[at]]
    rows = _rows_read(op, fixed)
    sources = [*(body.inputs[at] for at in (*carried, *fixed)), *rows]
    boundary = {*body.inputs, *rows}

    # One iteration backwards, as a function of the body's inputs and its results' gradients.
    seeded = [*carried, *(at for at in range(op.carried, len(seeds)) if seeds[at] is not None)]
    results = [body.results[at] for at in seeded]
    arriving = [Placeholder(result.type) for result in results]
    found = backpropagate(results, arriving, sources, boundary)

    summed: dict[int, Value] = {}
    stacked: list[tuple[int, Sequence[Value], Callable[..., Value]]] = []
    for at in fixed:
        term = found.get(body.inputs[at])
        if term is not None and _is_stackable_product(term, op):
            stacked.append((at, term.operands, _sum_of_products))
        elif term is not None:
            summed[at] = term
    for row, (at, axis, whole) in rows.items():
        if row in found:
            stacked.append((at, [found[row]], partial(_from_rows, whole, axis, operands[at])))
    parts = list(dict.fromkeys(part for _, needed, _ in stacked for part in needed))
    passed_on = [or_zeros(found.get(body.inputs[at]), operands[at]) for at in carried]
    records = op.recording.apply(*operands)[len(seeds) :]

    def step(index: Dim, *state: Value) -> list[Value]:
        iteration = op.trips - 1 - index
        inputs = [*(record[iteration] for record in records), *operands[op.carried :]]
        inputs += state[: len(carried)]
        inputs += [seed[iteration] for seed in seeds[op.carried :] if seed is not None]
        backwards = body.replace(inputs=[*body.inputs, *arriving])
        new = _inline(
            backwards, inputs, [*passed_on, *summed.values(), *parts], {op.index: iteration}
        )
        for at in range(len(carried), len(state)):
            new[at] += state[at]
        return new

    initial = [or_zeros(seeds[at], operands[at]) for at in carried]
    finals = loop(step, op.trips, [*initial, *(or_zeros(None, operands[at]) for at in summed)])
    totals = dict(zip((*carried, *summed), finals, strict=False))
    stacks = dict(zip(parts, finals[len(totals) :], strict=True))
    for at, needed, combine in stacked:
        term = combine(*(stacks[part] for part in needed))
        totals[at] = totals[at] + term if at in totals else term
    return [or_zeros(totals.get(at), x) if at in floats else None for at, x in enumerate(operands)]


def _rows_read(op: Loop, positions: Sequence[int]) -> dict[Value, tuple[int, int, Slice]]:
    """The body's slices that step through one of these operands.

    With each goes the operand's position, the axis, and the slice of all iterations, last first.
    """
    (body,) = op.bodies
    rows = {}
    for at in positions:
        for node in body.users[body.inputs[at]]:
            if node is None or not isinstance(node.op, Slice):
                continue
            starts, shape, steps = node.op.starts, node.op.shape, node.op.steps
            moving = [axis for axis, start in enumerate(starts) if _varies([start], op)]
            if len(moving) != 1 or _varies(shape, op) or shape[moving[0]] != 1:
                continue
            (axis,) = moving
            first = dims.substitute(starts[axis], {op.index: 0})
            step = dims.exact_quotient(starts[axis] - first, op.index.dim)
            if isinstance(step, int) and not _varies([first], op):
                starts = replaced(starts, axis, first + (op.trips - 1) * step)
                whole = Slice(starts, replaced(shape, axis, op.trips), replaced(steps, axis, -step))
                rows[node.result] = at, axis, whole
    return rows


def _varies(sizes: Sequence[Dim], op: Loop) -> bool:
    return not {op.index, *op.bodies[0].measures}.isdisjoint(dims.symbols_in(sizes))


def _is_stackable_product(term: Value, op: Loop) -> bool:
    return isinstance(term.op, MatMul) and not _varies(term.operands[0].shape, op)


def _sum_of_products(a: Value, b: Value) -> Value:
    shape = (*a.shape[1:-1], b.shape[-1])
    return unbroadcast(MatMul()(a, b), (1, *shape)).reshape(shape)


def _from_rows(whole: Slice, axis: int, operand: Value, stack: Value) -> Value:
    rows = stack.reshape(replaced(stack.shape, axis + 1))
    return unslice(whole, moveaxis(rows, 0, axis), operand.shape)


def _inline(
    body: Function, inputs: Sequence[Value], results: Sequence[Value], sizes: Sizes | None = None
) -> list[Value]:
    """A copy of these values of `body`, in the body that is being traced."""
    values: dict[Value, Value] = dict(zip(body.inputs, inputs, strict=True))
    copy = body.replace(outputs=numbered(results)).substitute(values, sizes)
    current_scope().measures.update(copy.measures)
    return copy.results
