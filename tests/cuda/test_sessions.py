"""Calls from Python and from C: control flow, errors, state, entries, and what is copied."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import glowpy
from glowpy import RunError, Status, ops
from glowpy.graph import Function, Module, Symbol
from glowpy.ops.control import loop
from glowpy.ops.indexing import Scatter
from tests.c_programs import execute, needs
from tests.compiling import Runner, assert_close, function_of
from tests.cuda.emulating import ON_GPU, emulated_compiler, emulated_driver, gpu_or_emulation
from tests.ir.test_control_flow import W, X, collatz, leading_rows, measured, recurrence

pytestmark = [needs("g++"), pytest.mark.usefixtures("backend")]


@pytest.fixture
def backend():
    with gpu_or_emulation():
        yield


@pytest.fixture(params=["Python", "C++"])
def runner(request):
    """Without its launches, as in a bundle of version 1, code is run by its own C++ host."""

    def make(function):
        run = Runner(function, "cuda")
        if request.param == "C++":
            code = run.engine.code
            run.engine = run.backend.load(replace(code, files={".cu": code.files[".cu"]}))
        return run

    return make


def status_of(call, *arguments):
    with pytest.raises(RunError) as error:
        call(*arguments)
    return error.value.status


def test_branches_in_a_loop_that_data_ends(runner):
    run = runner(measured(collatz, (), dtype=np.int64))
    assert run([np.array(6)])[0].tolist() == [3, 10, 5, 16, 8, 4, 2, 1]
    assert run([np.array(1)])[0].tolist() == []


def test_a_bounded_recurrence_with_state(runner):
    length = Symbol("t", 0, 5)
    function = function_of(lambda x, _: recurrence(x), (length.dim, 8), (8, 8))
    state = function.inputs[1]
    function = function.replace(updates={state: state.transpose()})
    run = runner(function)
    for size in (0, 4):
        arguments = [X[:size], W], {length: size}
        assert_close(run(*arguments), function.evaluate(*arguments))
    assert status_of(run, [np.zeros((6, 8), np.float32), W], {length: 6}) is Status.BAD_DIMENSION


def test_a_measured_size_needs_no_wait_and_is_checked(runner):
    function = measured(leading_rows, (5, 8), bounds={"rows": 4})
    run = runner(function)
    assert b").decision()" not in run.engine.code.files[".cu"]
    assert status_of(run, [abs(X)]) is Status.BAD_DIMENSION
    for count in (0, 3):
        x = np.where(np.arange(5)[:, None] < count, abs(X), -abs(X))
        assert_close(run([x]), function.evaluate([x]))


def test_a_wild_value_is_an_error_that_the_next_run_forgets(runner):
    def build(i, j, k):
        return ops.take(i, i), Scatter()(j, j, j), 7 % k

    function = function_of(build, (3,), (3,), (3,), dtype=np.int64)
    run, tame = runner(function), np.array([1, 2, -1])
    assert status_of(run, [np.array([0, -(2**63), 0]), tame, tame]) is Status.BAD_INDEX
    assert status_of(run, [tame, tame + 1, tame]) is Status.BAD_INDEX
    assert status_of(run, [tame, tame, tame - 1]) is Status.DIVISION_BY_ZERO
    assert_close(run([tame] * 3), function.evaluate([tame] * 3))


def test_a_long_chain_of_kernels_that_reuse_their_memory(runner):
    """On a GPU each starts before the last has ended, and must not read or write too soon."""
    weights = np.eye(64, dtype="f4")[np.random.default_rng(0).permutation(64)]

    def build(x):
        for _ in range(40 if ON_GPU else 2):
            x = ops.maximum(x @ weights, x.min(1, keepdims=True))[::-1] + 1
        return loop(lambda _, y: [y @ weights + 1], 3, [x])

    function = function_of(build, (200 if ON_GPU else 8, 64))
    run = runner(function)
    for seed in range(50 if ON_GPU else 1):
        x = np.random.default_rng(seed).integers(-99, 99, function.inputs[0].shape).astype("f4")
        assert_close(run([x]), function.evaluate([x]), 0)


def counter(name="m"):
    """It adds the chosen rows of a table to its state."""
    module = Module(name)
    rows = module.input("rows", (module.dim("n", 1, 1000),), np.int64)
    total = module.input("total", (4096,))
    table = np.arange(3, dtype=np.float32)
    updated = total + ops.take(ops.as_value(table), rows).sum()
    module.add(
        Function([rows, total], {"y": updated[:2] * 1, "twice": rows * 2}, updates={total: updated})
    )
    return module


def reader():
    module = Module("m")
    module.define({"y": module.input("total", (4096,)).max()})
    return module


def test_state_stays_on_the_device_and_a_failed_run_leaves_it():
    model = glowpy.compile(counter(), backend="cuda")
    assert model.run({"rows": [1, 2]})["y"].tolist() == [3, 3]
    assert status_of(model.run, {"rows": [2, 3]}) is Status.BAD_INDEX
    assert status_of(model.run, {"rows": [3], "total": np.zeros(4096, "f4")}) is Status.BAD_INDEX
    assert model.run({"rows": [1]})["y"].tolist() == [4, 4]
    assert model.run({"rows": [1], "total": np.full(4096, 9, "f4")})["y"].tolist() == [10, 10]


def test_state_outlives_a_specialisation():
    module = Module()
    x, total = module.input("x", (module.dim("n"),)), module.input("total", (2,))
    module.define({"next": total + x.sum()})
    model = glowpy.compile(module, backend="cuda", state={"next": "total"})
    totals = [model.run({"x": np.ones(n, "f4")})["next"][0] for n in (1, 2, 1, 3)]
    assert totals == [1, 3, 4, 7]


@pytest.mark.skipif(ON_GPU, reason="only the emulated driver counts its calls")
def test_a_call_is_one_graph_one_wait_and_only_the_bytes_that_it_uses():
    def counts():
        count = emulated_driver().library.emulated_count
        count.restype = ctypes.c_long
        return np.array([count(what) for what in range(3)])

    model = glowpy.compile(counter(), backend="cuda")
    model.run({"rows": [1]})
    before = counts()
    assert model.run({"rows": [1, 2, 0]})["twice"].tolist() == [2, 4, 0]
    graphs, waits, copied = counts() - before
    assert (graphs, waits) == (1, 1) and copied < 200


def test_threads_run_at_once_in_sessions_of_their_own():
    module = Module()
    module.define({"y": module.input("x", (module.dim("n", 1, 8), 50)).sum(1) + 1})
    model = glowpy.compile(module, backend="cuda")
    inputs = [np.full((1 + n % 8, 50), n, np.float32) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda x: model.run({"x": x})["y"], inputs)
    assert [y.tolist() for y in outputs] == [(x.sum(1) + 1).tolist() for x in inputs]


def test_entries_share_their_state(tmp_path):
    compiled = glowpy.compile({"add": counter(), "peek": reader()}, backend="cuda", name="m")
    compiled.save(tmp_path)
    for model in (compiled, glowpy.load_bundle(tmp_path)):
        model.run({"rows": [2, 2]})
        model.entries["add"].run({"rows": [1]})
        assert model.entries["peek"].run({})["y"] == 5


PROGRAM = r"""
#include <stdio.h>
#include "m.h"
#define CHECK(fact) if (!(fact)) return printf("failed: %s\n", #fact), 1

alignas(64) uint8_t weights[M_CONSTANT_MEM_SIZE], tensors[M_MUTABLE_MEM_SIZE];

int main() {
  FILE *file = fopen("m.weights.bin", "rb");
  CHECK(fread(weights, 1, sizeof weights, file) == sizeof weights && !fclose(file));
  m_session *session;
  CHECK(!m_open(&session, weights, 0));
  int64_t *rows = m_input_rows(tensors), *twice = m_output_twice(tensors);
  float *total = m_input_total(tensors);
  *(int64_t *)(tensors + M_n) = 2;
  rows[0] = 1, rows[1] = 2, twice[2] = -7;

  CHECK(!m_run(session, tensors) && total[4095] == 3 && twice[1] == 4 && twice[2] == -7);
  total[0] = 10;
  CHECK(!m_send_state(session, tensors));
  total[0] = -1;
  CHECK(!add_run(session, tensors) && total[0] == -1);
  rows[1] = 3;
  CHECK(add_run(session, tensors) == GLOWPY_BAD_INDEX);
  *(int64_t *)(tensors + M_n) = INT64_MAX;
  CHECK(add_run(session, tensors) == GLOWPY_BAD_DIMENSION);
  CHECK(!peek_run(session, tensors) && *(float *)(tensors + peek_outputs()[0].offset) == 13);
  CHECK(!m_fetch_state(session, tensors) && total[0] == 13 && total[1] == 6);
  m_close(session);
}
"""


def test_a_c_program_keeps_state_on_the_device_and_calls_each_entry(tmp_path):
    glowpy.compile({"add": counter(), "peek": reader()}, backend="cuda", name="m").save(tmp_path)
    (tmp_path / "program.cu").write_text(PROGRAM)
    compiler = (
        ["nvcc", "-std=c++17", "-arch=native"] if ON_GPU else emulated_compiler(sanitize=True)
    )
    execute(*compiler, "program.cu", "m.cu", "-o", "program", cwd=tmp_path)
    execute("./program", cwd=tmp_path)


@pytest.mark.parametrize("name", ["m_wait", "add_run"])
def test_an_entry_cannot_take_the_name_of_another_function(name):
    with pytest.raises(glowpy.UsageError, match=f"cannot be named '{name}'"):
        glowpy.compile({"add": counter(), name: reader()}, backend="cuda", name="m")
