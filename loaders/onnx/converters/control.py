"""Branches and loops."""

import itertools
from collections.abc import Iterable, Sequence

import onnx

from glowpy import ops
from glowpy.errors import UnsupportedError, VariesWithInputError
from glowpy.graph import Dim, Value, require
from glowpy.graph.dims import UNBOUNDED
from glowpy.graph.types import BOOL, INT64
from glowpy.loaders.onnx.call import Call, Item, StructureVariesError, TensorList
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.dynamic.flexible_control import choose, iterate
from glowpy.support import limits


@converter("If")
def branch(node: Call, condition: Value) -> list[Item]:
    test = _as_test(condition)
    if _truth(node, test) is None:
        try:
            return _branch_at_run_time(node, test)
        except UnsupportedError as error:  # such as ranks that differ
            if not isinstance(error, VariesWithInputError):
                node.measurer.prefer_binding(test, "cond")
            raise
    return node.inline(node["then_branch" if _truth(node, test) else "else_branch"], [])


def _branch_at_run_time(node: Call, test: Value) -> list[Item]:
    given: list[list[Item]] = []

    def trace(graph: onnx.GraphProto) -> list[Value]:
        given.append(_trace(node, graph, []))
        _require_same_structure(given[0], given[-1], "between its branches")
        return _tensors_of(given[-1])

    first, second = node["then_branch"], node["else_branch"]
    results = choose(test, lambda: trace(first), lambda: trace(second), node.size_name)
    return _structured_like(given[0], results)


@converter("Loop")
def loop(node: Call, *inputs: Item | None) -> Sequence[Item]:
    initial = [item for item in inputs[2:] if item is not None]
    body = node["body"]
    require(len(body.input) == len(initial) + 2, "its body does not take its inputs")
    require(len(body.output) > len(initial), "its body does not give back its carried values")
    try:
        return _loop_at_run_time(node, initial)
    except StructureVariesError:
        return _unrolled_loop(node, initial)


def _heeds_body(node: Call) -> bool:
    """Given only a trip count, a Loop ignores the condition that its body gives."""
    return "cond" in node or "M" not in node


def _loop_at_run_time(node: Call, initial: Sequence[Item]) -> list[Item]:
    def unless_true(condition: Item) -> Value | None:
        test = _as_test(condition)
        return None if _truth(node, test) else test

    def step(index: Dim, *carried: Value) -> tuple[Value | None, list[Value]]:
        operands = [ops.as_value(index), ops.as_value(True), *_structured_like(initial, carried)]
        again, *results = _trace(node, node["body"], operands)
        _require_same_structure(initial, results[: len(initial)], "from iteration to iteration")
        return unless_true(again) if _heeds_body(node) else None, _tensors_of(results)

    limit: Dim | Value = UNBOUNDED
    if "M" in node:
        limit = node.tensor("M").reshape(()).astype(INT64)
        if len(node["body"].output) > len(initial) + 1 or node.folder.peek(limit) is not None:
            (limit,) = node.measurer.known(limit, "trip count")
    going = unless_true(node.tensor("cond")) if "cond" in node else None
    tensors = _tensors_of(initial)
    results = iterate(step, tensors, node.size_name, limit, going)
    return [*_structured_like(initial, results), *results[len(tensors) :]]


def _unrolled_loop(node: Call, carried: Sequence[Item]) -> list[Item]:
    """For a body that changes or indexes a sequence, whose structure must always be known."""
    limit = node.scalar("M") if "M" in node else UNBOUNDED
    going: Item = node.tensor("cond") if "cond" in node else ops.as_value(True)
    rows: list[list[Value]] = []
    while len(rows) < limit:
        test = _as_test(going)
        node.folder.fold(test, "condition, as it uses a sequence,")
        if (is_going := _truth(node, test)) is None:
            raise UnsupportedError("it uses a sequence, so it needs a fixed number of trips")
        if not is_going:
            break
        trips = len(rows) + 1 if _heeds_body(node) else limit
        limits.UNROLLED_TRIPS.check(trips, "it uses a sequence, and so")
        again, *results = node.inline(node["body"], [ops.as_value(len(rows)), going, *carried])
        going, carried = again if _heeds_body(node) else going, results[: len(carried)]
        rows.append(_tensors_of(results[len(carried) :]))
    if not rows and any(node.outputs[len(carried) :]):
        raise UnsupportedError(
            "it uses a sequence and makes no iteration, so its rows have no type"
        )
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
    require(len(node["body"].input) == len(inputs), "its body does not take its inputs")
    state, scanned = inputs[:-count], inputs[-count:]
    sources = [
        ops.moveaxis(x, axis, 0)[:: -1 if is_reversed else 1]
        for x, axis, is_reversed in _with_options(scanned, node.get("scan_input_axes"), directions)
    ]
    length = sources[0].shape[0]
    sources = [expect(x, (length, *x.shape[1:])) for x in sources]

    def step(index: Dim, *carried: Value) -> tuple[None, list[Value]]:
        rows = [x[index] if length != 0 else ops.full(x.shape[1:], 0, x.dtype) for x in sources]
        return None, _tensors_of(_trace(node, node["body"], [*carried, *rows]))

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


def _trace(node: Call, graph: onnx.GraphProto, operands: Sequence[Item]) -> list[Item]:
    with node.measurer.body():
        return node.inline(graph, operands)


def _as_test(condition: Item) -> Value:
    require(isinstance(condition, Value) and condition.dtype == BOOL, "a condition must be a bool")
    assert isinstance(condition, Value)
    return condition.reshape(())


def _truth(node: Call, test: Value) -> bool | None:
    """None if that is not known until the model runs."""
    known = node.folder.peek(test)
    return bool(known) if known is not None and known.dtype == BOOL else None


def _tensors_of(items: Iterable[Item]) -> list[Value]:
    tensors: list[Value] = []
    for item in items:
        if isinstance(item, Value | TensorList):
            tensors += [item] if isinstance(item, Value) else item.tensors
    return tensors


def _structured_like(examples: Iterable[Item], tensors: Iterable[Value]) -> list[Item]:
    rest = iter(tensors)

    def rebuilt(example: Item) -> Item:
        if isinstance(example, TensorList):
            return TensorList(tuple(itertools.islice(rest, len(example.tensors))))
        return next(rest) if isinstance(example, Value) else example

    return list(map(rebuilt, examples))


def _require_same_structure(first: Sequence[Item], second: Sequence[Item], when: str) -> None:
    for a, b in zip(first, second, strict=True):
        if isinstance(a, TensorList) != isinstance(b, TensorList) or (
            len(_tensors_of([a])) != len(_tensors_of([b]))
        ):
            raise StructureVariesError(f"a sequence's length, or an optional, changes {when}")
