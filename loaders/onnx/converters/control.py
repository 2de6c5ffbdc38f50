"""Branches and loops."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import onnx

from glowpy import ops
from glowpy.errors import UnsupportedError, VariesWithInputError
from glowpy.graph import Dim, Value, dims, require
from glowpy.graph.dims import UNBOUNDED
from glowpy.graph.types import BOOL, INT64
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.loaders.onnx.crossing import Crossing, choose_items, until_settled
from glowpy.loaders.onnx.items import (
    Item,
    StructureVariesError,
    TensorList,
    TensorSequence,
    as_stack,
)
from glowpy.loaders.onnx.structure import Body
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.dynamic.flexible_control import RankVariesError, iterate
from glowpy.support import limits
from glowpy.support.limits import LimitError

# Up to here, a loop over sequences is unrolled: each iteration then has its own shapes and weights.
_FEW_TRIPS = 32


@converter("If")
def branch(node: Call, condition: Value) -> list[Item]:
    first, second = node["then_branch"], node["else_branch"]
    truth = node.truth(_as_test(condition))
    if not isinstance(truth, bool):
        try:
            branches = lambda: _trace(node, first, []), lambda: _trace(node, second, [])
            return choose_items(truth, *branches, node.size_name)
        except UnsupportedError as error:
            if not isinstance(error, VariesWithInputError):
                node.measurer.prefer_binding(condition, "cond")
            symbols = () if isinstance(truth, Value) else dims.symbols_in([truth])
            if not isinstance(error, RankVariesError) or any(map(dims.is_unbound, symbols)):
                raise
    return node.inline(first if node.decide(condition) else second, [])


@converter("Loop")
def loop(node: Call, *inputs: Item | None) -> Sequence[Item]:
    """Exporters rely on the body's condition even where there is only a trip count."""
    initial = [item for item in inputs[2:] if item is not None]
    body = Body.of(node["body"])
    require(len(body.outputs) > len(initial), "its body does not give back its carried values")
    if _varies_sequences(body):
        for argument in filter(node.__contains__, ("M", "cond")):
            node.measurer.prefer_binding(node.tensor(argument), argument)
        trips = node.folder.peek(node.tensor("M")) if "M" in node else None
        if trips is None or (trips.dtype != object and trips.item() <= _FEW_TRIPS):
            with _unless_unsupported():
                return _unrolled_loop(node, initial, _FEW_TRIPS)
    try:
        return _loop_at_run_time(node, initial, _only_appended(body, initial))
    except UnsupportedError as error:
        may_help = isinstance(error, StructureVariesError) or _varies_sequences(body)
        if may_help and not isinstance(error, LimitError):
            with _unless_unsupported():
                return _unrolled_loop(node, initial, UNBOUNDED)
        raise


@contextmanager
def _unless_unsupported() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        if isinstance(error, LimitError):
            raise


def _varies_sequences(body: Body) -> bool:
    """Whether it changes a sequence's length, or reads one at a position that it works out."""
    steps = list(body.all_steps())
    computed = {name for step in steps if step.operator != "Constant" for name in step.proto.output}
    return any(
        step.operator in ("SequenceInsert", "SequenceErase")
        or (step.operator == "SequenceAt" and step.reads[-1] in {*computed, *body.inputs})
        for step in steps
    )


def _only_appended(body: Body, initial: Sequence[Item]) -> list[int]:
    """The carried sequences that the body adds one tensor to, and never reads."""
    steps = set(body.producers.values())
    reads = Counter([*body.outputs, *(name for step in steps for name in step.reads)])
    return [
        at
        for at, (before, after) in enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False))
        if at < len(initial) and reads[before] == reads[after] == 1
        if (step := body.producers.get(after)) and step.operator == "SequenceInsert"
        if step.reads[:1] == [before] and len(step.reads) == 2
    ]


def _loop_at_run_time(node: Call, initial: Sequence[Item], appended: Sequence[int]) -> list[Item]:
    """What is only `appended` to is not carried, but stacked as the rows are."""
    name, kept = node.size_name, [at for at in range(len(initial)) if at not in appended]
    carried, added = Crossing(name), Crossing(f"{name}_added")

    def unless_true(condition: Item) -> Value | None:
        return None if node.truth(test := _as_test(condition)) is True else test.reshape(())

    def step(index: Dim, *tensors: Value) -> tuple[Value | None, list[Value]]:
        given = dict(zip(kept, carried.items_of(tensors), strict=True))
        items = (given.get(at, TensorList(())) for at in range(len(initial)))
        operands = [ops.as_value(index), ops.as_value(True), *items]
        again, *results = _trace(node, node["body"], operands, index)
        new = added.tensors_of([as_stack(_sequence(results[at]), name=name) for at in appended])
        state = carried.tensors_of([results[at] for at in kept])
        return unless_true(again), [
            *state,
            *_tensors(results[len(initial) :]),
            *(x[0] for x in new),
        ]

    limit: Dim | Value = UNBOUNDED
    if "M" in node:
        limit = node.tensor("M").reshape(()).astype(INT64)
        if len(node["body"].output) > len(kept) + 1 or node.folder.peek(limit) is not None:
            (limit,) = node.measurer.known(limit, "trip count")
    going = unless_true(node.tensor("cond")) if "cond" in node else None

    def run() -> list[Value]:
        return iterate(step, carried.tensors_of([initial[at] for at in kept]), name, limit, going)

    tensors = iter(until_settled(run))
    final = dict(zip(kept, carried.items_of(tensors), strict=True))
    rows = list(itertools.islice(tensors, len(node["body"].output) - len(initial) - 1))
    for at, new in zip(appended, added.items_of(tensors), strict=True):
        final[at] = as_stack(_sequence(initial[at]), _sequence(new), name=name)
    return [*(final[at] for at in range(len(initial))), *rows]


def _unrolled_loop(node: Call, carried: Sequence[Item], most: int) -> list[Item]:
    limit = node.scalar("M") if "M" in node else UNBOUNDED
    going: Item = node.tensor("cond") if "cond" in node else ops.as_value(True)
    rows: list[list[Value]] = []
    while len(rows) < limit and (truth := node.truth(_as_test(going))) is not False:
        if truth is not True or len(rows) == most:
            raise UnsupportedError("it has no fixed number of trips")
        limits.UNROLLED_TRIPS.check(len(rows) + 1, "it uses a sequence, and so")
        operands = [ops.as_value(len(rows)), going, *carried]
        going, *results = node.inline(node["body"], operands, len(rows))
        carried = results[: len(carried)]
        rows.append(_tensors(results[len(carried) :]))
    if not rows and any(node.outputs[len(carried) :]):
        raise UnsupportedError("it makes no iteration, so its rows have no type")
    return [*carried, *map(ops.stack, zip(*rows, strict=True))]


@converter("Scan", since=8)
def scan(node: Call, *inputs: Value) -> list[Value]:
    if node.opset >= 9:
        return _scan(node, inputs, node.get("scan_input_directions"))
    lengths, *batched = inputs
    if lengths is not None:
        raise UnsupportedError("its sequence_lens is unsupported; export with opset 9 or later")

    def one_sequence(index: Dim) -> tuple[None, list[Value]]:
        return None, _scan(node, [x[index] for x in batched], node.get("directions"))

    return iterate(one_sequence, [], f"{node.size_name}_batch", batched[0].shape[0])


def _scan(node: Call, inputs: Sequence[Value], directions: Sequence[int] | None) -> list[Value]:
    count = node["num_scan_inputs"]
    require(0 < count <= len(inputs), f"it cannot scan {count} of {len(inputs)} inputs")
    state, scanned = inputs[:-count], inputs[-count:]
    sources = [
        ops.moveaxis(x, axis, 0)[:: -1 if is_reversed else 1]
        for x, axis, is_reversed in _with_options(scanned, node.get("scan_input_axes"), directions)
    ]
    length = sources[0].shape[0]
    sources = [expect(x, (length, *x.shape[1:])) for x in sources]

    def step(index: Dim, *carried: Value) -> tuple[None, list[Value]]:
        rows = [x[index] if length != 0 else ops.full(x.shape[1:], 0, x.dtype) for x in sources]
        return None, _tensors(_trace(node, node["body"], [*carried, *rows], index))

    results = iterate(step, state, node.size_name, length)
    options = node.get("scan_output_axes"), node.get("scan_output_directions")
    stacks = [
        ops.moveaxis(x[:: -1 if is_reversed else 1], 0, axis)
        for x, axis, is_reversed in _with_options(results[len(state) :], *options)
    ]
    return [*results[: len(state)], *stacks]


def _with_options(
    tensors: Sequence[Value], axes: Sequence[int] | None, directions: Sequence[int] | None
) -> Iterable[tuple[Value, int, int]]:
    zeros = [0] * len(tensors)
    return zip(tensors, axes or zeros, directions or zeros, strict=True)


def _trace(
    node: Call, graph: onnx.GraphProto, operands: Sequence[Item], iteration: Dim | None = None
) -> list[Item]:
    with node.measurer.body():
        return node.inline(graph, operands, iteration)


def _as_test(condition: Item) -> Value:
    require(isinstance(condition, Value) and condition.dtype == BOOL, "a condition must be a bool")
    assert isinstance(condition, Value)
    return condition


def _sequence(item: Item) -> TensorSequence:
    require(isinstance(item, TensorSequence), "it appends to what is no sequence")
    assert isinstance(item, TensorSequence)
    return item


def _tensors(items: Sequence[Item]) -> list[Value]:
    tensors = [item for item in items if isinstance(item, Value)]
    require(len(tensors) == len(items), "its body must give tensors to stack")
    return tensors
