"""Generating one object file in parallel, and loading it into a process or a shared library."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import glowpy
from glowpy.backends.cpu.codegen import objects
from glowpy.backends.cpu.kernels.products import Gemm
from tests.c_programs import CC, REGIONS, execute, needs
from tests.compiling import Runner, bounded, function_of, random_arrays
from tests.sample_models import FASHION, normal, parse, recurrent

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it is about ELF and Linux's loader")


def object_of(model, **options):
    return glowpy.compile(model, threads=2, **options).bundle.code.files[".o"]


def scaling(factor):
    graph = "model (float[4] x) => (float[] y) { y = Mul(x, w) }"
    return parse(graph, w=np.arange(1, 5, dtype=np.float32) * factor)


def test_any_number_of_workers_gives_the_same_bytes(monkeypatch):
    found = set()
    for workers in 1, 2, 7:
        monkeypatch.setattr(objects, "thread_count", lambda _, count=workers: count)
        found.add(object_of(FASHION, dims={"batch": 1}))
    assert len(found) == 1


def test_threads_compile_equal_graphs_to_the_same_bytes():
    """Loops' indices are named from a count that all compilations share."""
    dims = {"batch": (1, 3), "frames": (1, 9)}
    with ThreadPoolExecutor(3) as threads:
        assert len(set(threads.map(lambda _: object_of(recurrent(), dims=dims), range(4)))) == 1


def test_a_thread_compiles_after_the_main_one_has_ended(tmp_path):
    (tmp_path / "script.py").write_text(f"""
import threading, glowpy.api, glowpy.backends.cpu
def work():
    threading.main_thread().join()
    print(list(glowpy.compile({str(FASHION)!r}).outputs))
threading.Thread(target=work).start()
""")
    assert "probabilities" in execute(sys.executable, tmp_path / "script.py").stdout


@on_linux
def test_bundles_load_between_huge_arrays(tmp_path):
    """Gaps of a page or so, far apart, tempt a linker to part code from its constants."""
    glowpy.compile(FASHION, dims={"batch": 1}).save(tmp_path / "b")
    script = f"""
import mmap, numpy as np, glowpy
kept, image = [], np.zeros((1, 1, 28, 28), np.float32)
for pages in range(1, 25):
    gap = mmap.mmap(-1, pages * 4096)
    kept.append(mmap.mmap(-1, 3 << 30, prot=0))
    gap.close()
    kept.append(glowpy.load_bundle({str(tmp_path / "b")!r}, threads=1))
    assert abs(kept[-1].run(dict(image=image))["probabilities"].sum() - 1) < 1e-5
"""
    execute(sys.executable, "-c", script)


def library(folder, factor):
    glowpy.compile(scaling(factor), embed_weights=True, bundle_api="dynamic").save(folder)
    (folder / "own.c").write_text(f"""#include "model.h"\n{REGIONS}
      float run{factor}(int is_explicit) {{
        uint8_t *tensors = region(model_config.mutableWeightVarsMemSize);
        uint8_t *weights = is_explicit ? (uint8_t *)model_weights : NULL;
        model_input_x(tensors)[0] = 1;
        CHECK(model(weights, tensors, region(MODEL_ACTIVATIONS_MEM_SIZE)) == GLOW_SUCCESS);
        return model_output_y(tensors)[0];
      }}""")
    sources = folder / "own.c", folder / "model.o"
    execute(CC, "-shared", "-fPIC", *sources, "-o", folder / f"lib{factor}.so")
    return folder / f"lib{factor}.so"


@on_linux
def test_each_shared_library_runs_its_own_model(tmp_path):
    libraries = [library(tmp_path / str(factor), factor) for factor in (2, 3)]
    (tmp_path / "app.c").write_text(f"""#include "2/model.h"\n{REGIONS}
      float run2(int), run3(int);
      int main(void) {{
        CHECK(run2(0) == 2 && run3(0) == 3 && run2(1) == 2 && run3(1) == 3);
        CHECK(model_verify(model_weights, model_config.constantWeightVarsMemSize) == 0);
      }}""")
    execute(CC, tmp_path / "app.c", *libraries, "-o", tmp_path / "app")
    execute(tmp_path / "app")
    found = ctypes.CDLL(libraries[1])
    assert found.model(None, None, None) == glowpy.Status.MISALIGNED
    assert bytes((ctypes.c_char * 6).in_dll(found, "model_weights")) == b"GLOWPY"


def test_one_row_takes_a_tile_of_its_own_and_gives_the_same_bits():
    rows, weights = bounded("rows", 1, 64), normal(600, 70)
    function = function_of(lambda x: x @ weights, (rows, 600))
    run, (symbol,) = Runner(function), function.symbols
    (kernel,) = (step.kernel for step in run.program.steps)
    assert isinstance(kernel, Gemm) and [tile.rows > 1 for tile in kernel.tiles] == [False, True]
    (x,) = random_arrays(function, {symbol: 9})
    np.testing.assert_array_equal(run([x[:1]], {symbol: 1})[0], run([x], {symbol: 9})[0][:1])


@on_linux
@needs("nm")
@pytest.mark.parametrize("model", [scaling(2), recurrent()], ids=["tiny", "recurrent"])
def test_kernels_are_local_symbols(tmp_path, model):
    shapes = {"x": (2, 3, 4), "h": (2, 8)} if len(model.graph.input) > 1 else None
    glowpy.compile(model, shapes=shapes, name="net").save(tmp_path)
    lines = execute("nm", "-g", "--defined-only", tmp_path / "net.o").stdout.splitlines()
    assert lines and all(line.split()[-1].startswith("net") for line in lines)
