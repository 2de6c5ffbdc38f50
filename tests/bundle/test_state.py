"""State that starts from initial values, and stays where it is between runs."""

import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner

import glowpy
from glowpy.backend import BuildOptions
from glowpy.cli import commands
from glowpy.compiler.compiler import Compiler
from glowpy.ops.arrays.selection import update_slices
from tests.bundle.test_entries import ADDING, ONES
from tests.c_programs import Main, build_program, execute
from tests.sample_models import parse


@pytest.mark.parametrize("embed_weights", [False, True])
def test_state_starts_from_its_initial_value(tmp_path, embed_weights):
    compiler = Compiler("cpu", BuildOptions("m", embed_weights=embed_weights))
    function = glowpy.load(ADDING, state={"next": "w"}).main
    compiled = compiler.compile(function.replace(initial={"w": np.float32([1, 2, 3, 4])}), {})
    compiled.save(tmp_path / "b")
    for executable in compiled, glowpy.load_bundle(tmp_path / "b"):
        assert [executable.run({"x": ONES})["next"][3] for _ in range(2)] == [5, 6]
    assert Main(tmp_path / "b").run({"x": ONES})["next"].tolist() == [2, 3, 4, 5]

    np.save(tmp_path / "x.npy", ONES)
    command = ["run", str(tmp_path / "b"), "--input", str(tmp_path / "x.npy")]
    assert "2 3 4 5" in CliRunner().invoke(commands.glowpy, command).stdout

    weights = "NULL" if embed_weights else 'weights_from("b/m.weights.bin", M_CONSTANT_MEM_SIZE)'
    body = f"""int main(void) {{
      uint8_t *weights = {weights}, *tensors = region(M_MUTABLE_MEM_SIZE);
      for (int round = 0; round < 2; round++) {{
        m_reset_state(weights, tensors);
        m_input_x(tensors)[3] = 10;
        CHECK(m(weights, tensors, region(M_ACTIVATIONS_MEM_SIZE)) == GLOW_SUCCESS);
        CHECK(m_input_w(tensors)[3] == 14);
      }}
    }}"""
    execute(build_program(body, tmp_path / "b"), cwd=tmp_path)
    with pytest.raises(glowpy.UsageError, match=r"cannot start as float32\[2\]"):
        compiler.compile(function.replace(initial={"w": ONES[:2]}), {})


@pytest.mark.parametrize("dims", [{"n": 10**6}, {}], ids=["fixed", "unbound"])
def test_a_run_from_python_makes_no_copy_of_the_state(dims):
    graph = """m (float x, float[n] w) => (float y, float[n] next) {
        next = Add(w, x)
        y = ReduceMax<keepdims = 0>(next)
    }"""
    executable = glowpy.compile(parse(graph), dims=dims, state={"next": "w"}, outputs=["y"])
    executable.run({"x": np.float32(1), "w": np.zeros(10**6, np.float32)})
    tracemalloc.start()
    try:
        assert executable.run({"x": np.float32(2)})["y"] == 3
        assert tracemalloc.get_traced_memory()[1] < 10**5
    finally:
        tracemalloc.stop()


def test_a_failed_run_does_not_keep_the_state_that_it_was_given():
    graph = "m (int64 step, int64 n) => (int64 m) { q = Div(step, step) m = Add(n, q) }"
    executable = glowpy.compile(parse(graph), state={"m": "n"})
    executable.run({"step": np.array(1)})
    with pytest.raises(glowpy.RunError):
        executable.run({"step": np.array(0), "n": np.array(50)})
    assert executable.run({"step": np.array(1)})["m"] == 2


def test_a_cache_is_updated_in_place_and_a_wild_position_changes_nothing():
    module = glowpy.Module()
    cache, rows = module.input("cache", (2, 3, 4096, 8)), module.input("rows", (2, 3, 1, 8))
    updated = update_slices(cache, 2, module.input("at", (2, 1, 1), np.int64), rows)
    module.define({"sums": updated.sum((1, 2, 3)), "next": updated})
    executable = glowpy.compile(module, state={"next": "cache"}, outputs=["sums"])
    assert executable.build.signature.arena_bytes < 10_000
    ones = np.ones((2, 3, 1, 8), np.float32)
    assert executable.run({"rows": ones, "at": [[[0]], [[9]]]})["sums"].tolist() == [24, 24]
    with pytest.raises(glowpy.RunError, match="index"):
        executable.run({"rows": ones, "at": [[[1]], [[4096]]]})
    assert executable.run({"rows": ones, "at": [[[0]], [[-1]]]})["sums"].tolist() == [24, 48]
