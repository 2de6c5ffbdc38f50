"""Branches, loops, sizes that data decides, and state, on both backends against plain NumPy."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.errors import RunError, ShapeError, Status, UnboundSizeError
from glowpy.graph import Function, Module
from glowpy.graph.tracing import measure, measuring
from glowpy.ir import Call, Copy
from glowpy.ops.control import cond, loop
from tests.compiling import Runner, assert_close, bounded, function_of, plan

RNG = np.random.default_rng(0)
W = RNG.standard_normal((8, 8)).astype(np.float32) / 3
X = RNG.standard_normal((5, 8)).astype(np.float32)


@pytest.fixture(params=["cpu", "interpreter", "reference"])
def prepare(request):
    def prepare(function):
        return (
            function.evaluate if request.param == "reference" else Runner(function, request.param)
        )

    return prepare


def measured(build, *shapes, bounds=None, dtype=np.float32):
    module = Module()
    with measuring(bounds or {}) as scope:
        results = build(*(module.input(f"x{i}", shape, dtype) for i, shape in enumerate(shapes)))
    outputs = {f"y{i}": value for i, value in enumerate(results)}
    return module.add(Function(module.placeholders.values(), outputs, measures=scope.measures))


def test_a_branch_reads_outer_values_and_leaves_them_whole(prepare):
    def build(x):
        y = ops.tanh(x @ W)
        a, b = cond(x.sum() > 0, lambda: [y, y @ W + y], lambda: [-y, x])
        return a, b + y

    run = prepare(function_of(build, (5, 8)))
    for x in (abs(X), -abs(X)):
        y = np.tanh(x @ W)
        assert_close(run([x]), [y, y @ W + 2 * y] if x.sum() > 0 else [-y, x + y])


def test_one_value_for_two_results_does_not_join_them_in_the_other_branch(prepare):
    def build(x):
        a, b = cond(x.sum() > 0, lambda: [ops.tanh(x)] * 2, lambda: [ops.sin(x), ops.cos(x)])
        return [a - b]

    run = prepare(function_of(build, (5, 8)))
    assert_close(run([-abs(X)]), [np.sin(-abs(X)) - np.cos(X)])
    assert_close(run([abs(X)]), [0 * X])


def test_the_branch_not_taken_cannot_fail(prepare):
    function = function_of(lambda i: cond(i > 0, lambda: [9 / i], lambda: [i]), (), dtype="i8")
    run = prepare(function)
    assert [run([np.array(i)])[0] for i in (0, 2)] == [0, 4]


def recurrence(x):
    def step(index, h):
        h = ops.tanh(h @ W + x[index])
        return h, h

    return loop(step, x.shape[0], [ops.full((8,), 0.0)])


@pytest.mark.parametrize("length", [0, 1, 5])
def test_a_recurrence_over_a_bounded_length(prepare, length):
    function = function_of(recurrence, (bounded("t", 0, 5), 8))
    h, rows = np.zeros(8, np.float32), np.zeros((length, 8), np.float32)
    for t in range(length):
        rows[t] = h = np.tanh(h @ W + X[t])
    assert_close(
        prepare(function)([X[:length]], dict.fromkeys(function.symbols, length)), [h, rows]
    )


def test_a_trip_reads_and_writes_its_rows_where_they_lie():
    steps = plan(function_of(recurrence, (5, 8)), "cpu")[0].steps
    assert [type(step).__name__ for step in steps if type(step) in (Call, Copy)] == ["Call"]


def test_carried_values_change_together(prepare):
    def build(a, b):
        return loop(lambda _, a, b: (b.transpose(), a[::-1], a), 3, [a, b])

    a, b = W, 2 * W
    rows = []
    for _ in range(3):
        rows.append(a)
        a, b = b.T, a[::-1]
    assert_close(prepare(function_of(build, (8, 8), (8, 8)))([W, 2 * W]), [a, b, np.stack(rows)])


def test_nested_loops_keep_what_was_computed_before_them(prepare):
    def build(x):
        y = x @ W

        def outer(i, total):
            return loop(lambda j, total: [ops.tanh(total + y[j]) @ W + y[i]], i + 1, [total])

        return loop(outer, 5, [x[0]])

    total, y = X[0], X @ W
    for i in range(5):
        for j in range(i + 1):
            total = np.tanh(total + y[j]) @ W + y[i]
    assert_close(prepare(function_of(build, (5, 8)))([X]), [total])


def collatz(n):
    def step(_, going, n, count):
        (n,) = cond(ops.equal(n % 2, 0), lambda: [n / 2], lambda: [3 * n + 1])
        return n > 1, n, count + 1, n

    _, _, count, path = loop(step, 20, [n > 1, n, ops.as_value(0)], stops_early=True)
    return [path[: measure(count, "length", 20)]]


def test_a_loop_that_data_ends(prepare):
    run = prepare(measured(collatz, (), dtype=np.int64))
    assert run([np.array(6)])[0].tolist() == [3, 10, 5, 16, 8, 4, 2, 1]
    assert run([np.array(1)])[0].tolist() == []


def leading_rows(x):
    y = ops.exp(x)
    count = measure((x[:, 0] > 0).astype(np.int64).sum(), "rows")
    return [ops.concatenate([x[:count] @ W, y]), ops.arange(count), y[:count].sum(0)]


def test_a_measured_size_is_a_dimension_like_any_other(prepare):
    run = prepare(measured(leading_rows, (5, 8), bounds={"rows": 4}))
    for count in (0, 3):
        x = X.copy()
        x[:, 0] = np.where(np.arange(5) < count, 1, -1)
        y = np.exp(x)
        assert_close(run([x]), [np.vstack([x[:count] @ W, y]), np.arange(count), y[:count].sum(0)])
    with pytest.raises(RunError) as error:
        run([abs(X)])
    assert error.value.status is Status.BAD_DIMENSION


def test_a_measured_size_needs_a_bound():
    with pytest.raises(UnboundSizeError, match=r"dims=\{'rows'"):
        measured(leading_rows, (5, 8))


def test_types_that_change_are_refused():
    with pytest.raises(ShapeError, match="the branches give"):
        function_of(lambda x: cond(x[0] > 0, lambda: [x], lambda: [x[1:]]), (3,))
    with pytest.raises(ShapeError, match="turns float32"):
        function_of(lambda x: loop(lambda _, x: [x[1:]], 2, [x]), (3,))
    with pytest.raises(ShapeError, match="changing type"):
        function_of(lambda x: loop(lambda i: [x[:i]], 3), (3,))


def test_state_is_updated_after_its_last_read(prepare):
    function = function_of(lambda a, b: a @ W + b, (8, 8), (8, 8))
    a, b = function.inputs
    run = prepare(function.replace(updates={a: b.transpose(), b: a @ W}))
    assert_close(run([W, 2 * W]), [W @ W + 2 * W, 2 * W.T, W @ W])
