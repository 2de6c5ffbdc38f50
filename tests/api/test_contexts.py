"""Contexts, tensors that are used where they lie, and runs beside compilations."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import glowpy
from glowpy.backends.cpu.runtime import pool
from glowpy.compiler.compiler import Compiler
from tests.api.test_state import FIXED, STATE, assert_close, expected, frames
from tests.bundle.test_entries import ADDING, ONES
from tests.c_programs import build_program, execute
from tests.sample_models import normal, parse, recurrent

LARGE = 1 << 18
DIFFERENCE = parse(
    "m (float[n] a, float[n] b) => (float[] d, float[] s) { d = Sub(a, b) s = ReduceMax(d) }"
)


@pytest.mark.parametrize(
    "options",
    [{"dims": FIXED}, {}, {"backend": "interpreter"}, {"devices": ["cpu"], "dims": FIXED}],
    ids=["fixed", "unbound", "interpreter", "devices"],
)
def test_each_context_has_its_own_state(options):
    executable = glowpy.compile(recurrent(), state=STATE, **options)
    xs, first, second = frames(3, 3, 3), executable.context(), executable.context()
    found = [[run({"x": x})["y"] for run in (first.run, second.run, executable.run)] for x in xs]
    for ys in zip(*found, strict=True):
        assert_close(ys, expected(xs))
    first.reset()
    assert_close(first.run({"x": xs[0]})["y"], expected(xs)[0])
    assert_close(second.run({"x": xs[0]})["y"], expected([*xs, xs[0]])[-1])


def test_a_context_reaches_every_entry():
    reading = parse("m (float[4] w) => (float[] y) { y = Neg(w) }")
    models = {"add": glowpy.load(ADDING, state={"next": "w"}), "negate": reading}
    executable = glowpy.compile(models)
    context = executable.context()
    context.run({"x": ONES})
    assert context.run({}, entry="negate")["y"].tolist() == [-1] * 4
    assert executable.entries["negate"].run({})["y"].tolist() == [0] * 4
    with pytest.raises(glowpy.UsageError, match="no entry named 'sub'"):
        context.run({}, entry="sub")


@pytest.mark.parametrize("dims", [{"n": (1, 8)}, {}], ids=["bounded", "unbound"])
def test_inputs_and_outputs_describe_the_model(dims):
    executable = glowpy.compile(DIFFERENCE, dims=dims)
    tensors = [*executable.inputs.items(), *executable.outputs.items()]
    found = [(name, x.dtype, str(list(x.shape))) for name, x in tensors]
    assert found == [(n, np.float32, "[n]") for n in "abd"] + [("s", np.float32, "[1]")]


def test_a_tensor_of_unknown_rank_has_no_shape():
    executable = glowpy.compile(parse("m (float[] x) => (float[] y) { y = Neg(x) }"))
    assert (executable.inputs["x"].shape, executable.inputs["x"].dtype) == (None, np.float32)
    assert executable.outputs["y"].shape is None


def test_large_tensors_are_not_copied():
    executable = glowpy.compile(DIFFERENCE, dims={"n": (1, LARGE)})
    context, a, b = executable.context(), normal(LARGE), normal(LARGE, seed=1)
    a.flags.writeable = False
    tracemalloc.start()
    outputs = context.run({"a": a, "b": b})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(outputs["d"], a - b)
    assert outputs["d"].flags.owndata and peak < 1.5 * a.nbytes
    mutable, _ = context._memory.regions(executable.build.signature)
    assert np.count_nonzero(mutable) < 20


def test_large_tensors_of_any_form_are_read_rightly():
    executable = glowpy.compile(DIFFERENCE, dims={"n": LARGE})
    a, b = normal(2 * LARGE), normal(LARGE, seed=1)
    unaligned = np.frombuffer(b"\0" + b.tobytes(), np.float32, offset=1)
    for x, y in (a[::2], b), (a[1 : LARGE + 1], b.astype(">f4")), (b[::-1], unaligned), (b, b):
        np.testing.assert_array_equal(executable.run({"a": x, "b": y})["d"], x - y)


def test_a_large_state_that_the_caller_gives_stays_the_callers():
    graph = "m (float x, float[n] w) => (float[n] next) { next = Add(w, x) }"
    executable = glowpy.compile(parse(graph), dims={"n": LARGE}, state={"next": "w"})
    w, one = np.zeros(LARGE, np.float32), np.float32(1)
    executable.run({"x": one, "w": w})["next"][:] = 7
    assert (executable.run({"x": one})["next"] == 2).all() and not w.any()


def test_c_gives_the_addresses_of_its_tensors(tmp_path):
    glowpy.compile(DIFFERENCE, dims={"n": (1, 100)}, embed_weights=True).save(tmp_path / "b")
    body = """int main(void) {
      uint8_t *tensors = region(M_MUTABLE_MEM_SIZE), *arena = region(M_ACTIVATIONS_MEM_SIZE);
      const float a[] = {5, 7, 9};
      float d[] = {0, 0, 0, -1};
      const void *inputs[] = {a, NULL};
      void *outputs[] = {d, NULL};
      *m_dim_n(tensors) = 3;
      m_input_b(tensors)[2] = 4;
      CHECK(m_with_addresses(NULL, tensors, arena, inputs, outputs, NULL) == GLOW_SUCCESS);
      CHECK(d[0] == 5 && d[1] == 7 && d[2] == 5 && d[3] == -1 && *m_output_s(tensors) == 7);
      CHECK(m_output_d(tensors)[0] == 0);
      CHECK(m_with_addresses(NULL, tensors, arena, inputs, NULL, NULL) == GLOW_SUCCESS);
      CHECK(m_output_d(tensors)[0] == 5);
    }"""
    execute(build_program(body, tmp_path / "b"))


def test_compiling_a_size_blocks_no_other_run(monkeypatch):
    executable, compile = glowpy.compile(DIFFERENCE), Compiler.compile
    begun, may_end, sizes = threading.Event(), threading.Event(), []

    def slow_after_two(compiler, function, bounds):
        sizes.append(function.inputs[0].shape[0])
        if sizes[-1] != 2:
            begun.set()
            assert may_end.wait(60)
        return compile(compiler, function, bounds)

    def run(n):
        return executable.run({"a": normal(n), "b": normal(n)})["d"].shape

    monkeypatch.setattr(Compiler, "compile", slow_after_two)
    run(2)
    with ThreadPoolExecutor(2) as threads:
        waiting = [threads.submit(run, 9) for _ in range(2)]
        assert begun.wait(60)
        assert run(2) == (2,)
        may_end.set()
        assert [each.result() for each in waiting] == [(9,), (9,)]
    assert len(sizes) == 2


def test_concurrent_runs_share_the_cores(monkeypatch):
    monkeypatch.setattr(pool, "thread_count", lambda _: 4)
    teams = [pool.begin_run(4) for _ in range(3)]
    pool.end_run(teams[0])
    pool.end_run(teams[2])
    teams.append(pool.begin_run(4))
    for team in teams[1::2]:
        pool.end_run(team)
    assert [team.threads for team in teams] == [4, 2, 1, 2]
