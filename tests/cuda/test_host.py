"""The host's side of a CUDA bundle, run on the host: control flow, errors, files and the C API."""

import json
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import glowpy
from glowpy import RunError, ops
from glowpy.backend import BuildOptions
from glowpy.backends.cuda import CudaBackend
from glowpy.backends.cuda.runtime import cache, toolchain
from glowpy.cli.commands import glowpy as command_line
from glowpy.graph.node import origin
from glowpy.ops.control import loop
from glowpy.support import disk_cache
from tests.c_programs import CC, STRICT, execute, needs
from tests.compiling import Runner, assert_close, function_of
from tests.cuda.emulating import emulated_backend, emulated_compiler
from tests.ir.test_control_flow import X
from tests.sample_models import saved

pytestmark = needs("g++")

MODEL = "m (float[n, 3] x) => (float[] y) { y = Tanh(x) }"


@pytest.fixture
def emulated():
    with emulated_backend():
        yield


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved("m.onnx", MODEL)
    return "m.onnx"


def invoke(line):
    return CliRunner().invoke(command_line, shlex.split(line), catch_exceptions=False)


def test_a_machine_that_cannot_run_it_is_a_clear_error(emulated, monkeypatch):
    # A device of its own, as the models of other tests may still hold memory on the first few.
    monkeypatch.setenv("EMULATED_CUDA_DEVICES", "9")
    run = Runner(function_of(ops.tanh, X.shape), "cuda", device=8)
    needed = sum(run.program.region_sizes.values())
    for setting, value, words in [
        ("DRIVER", 0, "no driver or no device.*driver is absent"),
        ("DEVICES", 0, "no driver or no device.*there is no device"),
        ("DEVICES", 2, "no driver or no device.*device 8: there is no such device"),
        ("MEMORY", needed - 1, "too little free memory"),
    ]:
        with monkeypatch.context() as machine:
            machine.setenv(f"EMULATED_CUDA_{setting}", str(value))
            with pytest.raises(RunError, match=words):
                run([X])
    # Exactly enough, so a failed attempt must have kept nothing.
    monkeypatch.setenv("EMULATED_CUDA_MEMORY", str(needed))
    assert_close(run([X]), [np.tanh(X)])


def test_only_running_needs_a_compiler(model, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(toolchain, "installed_nvrtc", lambda: None)
    compiled = invoke("compile m.onnx --backend cuda --cpu sm_90 -o bundle")
    assert "nvcc -std=c++17 -arch=sm_90 -Ibundle app.c bundle/m.cu" in compiled.stdout
    with pytest.raises(glowpy.BundleError, match="needs nvcc"):
        glowpy.load_bundle("bundle").run({"x": X[:1, :3]})


@pytest.mark.parametrize("flag", ["--cpu sm_70", "--cpu x86-64", "--target arm", "--embed-weights"])
def test_flags_that_do_not_suit_a_gpu_are_refused(model, flag):
    result = invoke(f"compile m.onnx --backend cuda {flag} -o bundle")
    assert result.exit_code == 1 and "cuda backend" in result.stderr


def test_the_run_command(emulated, model):
    np.save("x.npy", X[:, :3])
    assert invoke("run m.onnx --backend cuda --input x=x.npy -o y.npz").exit_code == 0
    np.testing.assert_allclose(np.load("y.npz")["y"], np.tanh(X[:, :3]), 1e-6)


PROGRAM = r"""
#include <cuda_runtime.h>
#include "m.h"
#define CHECK(fact) if (!(fact)) return printf("failed: %s\n", #fact), 1

int main() {
  static uint8_t image[M_CONSTANT_MEM_SIZE];
  FILE *file = fopen("m.weights.bin", "rb");
  CHECK(fread(image, 1, sizeof image, file) == sizeof image && !fclose(file));
  CHECK(m_verify(image, sizeof image) == GLOW_SUCCESS);

  uint8_t *weights, *tensors, *arena;
  CHECK(!cudaMalloc(&weights, sizeof image) && !cudaMalloc(&tensors, M_MUTABLE_MEM_SIZE));
  CHECK(!cudaMalloc(&arena, M_ACTIVATIONS_MEM_SIZE));
  CHECK(m(weights, tensors, arena) == GLOWPY_WRONG_WEIGHTS);
  CHECK(m(weights, tensors + 4, arena) == GLOWPY_MISALIGNED);
  cudaMemcpy(weights, image, sizeof image, cudaMemcpyHostToDevice);
  CHECK(m(weights, tensors, arena) == GLOWPY_BAD_DIMENSION);

  const int64_t size = 1;
  float row[3] = {1, 2, 3};
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaMemcpy(tensors + M_size___, &size, sizeof size, cudaMemcpyHostToDevice);
  cudaMemcpy(m_input_x(tensors), row, sizeof row, cudaMemcpyHostToDevice);
  CHECK(!m_launch(weights, tensors, arena, stream) && !m_wait(arena, stream));
  cudaMemcpy(row, m_output_y(tensors), sizeof row, cudaMemcpyDeviceToHost);
  CHECK(row[0] == 0 && row[1] == 2 && row[2] == 6);
  cudaStreamDestroy(stream);

  m_session *session;
  int device;
  CHECK(m_open(&session, image, 7) == GLOWPY_NO_DEVICE && !session);
  CHECK(!m_open(&session, image, 1) && !cudaGetDevice(&device) && device == 0);
  m_close(session);
  image[sizeof image - 1] ^= 1;
  CHECK(m_verify(image, sizeof image) == GLOWPY_WRONG_WEIGHTS);
  CHECK(!cudaSetDevice(1) && m(weights, tensors, arena) == GLOWPY_DEVICE_ERROR);
}
"""


def test_the_c_api_and_main_with_names_that_look_like_code(tmp_path):
    module = glowpy.Module()
    x = module.input("x", (module.dim('size*/"', 1, 4), 3))
    with origin("*/\n#error @KERNELS@ \\"):
        module.define({"y": x * np.float32([0, 1, 2])})
    glowpy.compile(module, backend="cuda", name="m").save(tmp_path)
    (tmp_path / "program.cpp").write_text(PROGRAM)
    np.ones((2, 3), np.float32).tofile(tmp_path / "x")

    def run(*command):
        return execute(*command, cwd=tmp_path).stdout

    run(*emulated_compiler(), "-c", "m.cu", "-o", "m.o")
    run(*emulated_compiler(), "program.cpp", "-x", "none", "m.o", "-o", "program")
    run("./program")
    run(CC, "-std=c99", *STRICT, "-c", "main.c")
    run(*emulated_compiler(), "-x", "none", "main.o", "m.o", "-o", "m")
    printed = run("./m", "--device", 1, "--dim", 'size*/"', 2, "--input", "x", "x")
    assert "y: float32[2, 3] 0 1 2 0 ..." in printed and "on device 1" in printed


def test_each_layer_is_timed_as_often_as_it_runs(emulated, tmp_path):
    module = glowpy.Module()
    (y,) = loop(lambda _, x: [ops.tanh(x @ x)], 3, [module.input("x", (8, 8))])
    module.define({"y": y.sum()})
    glowpy.export(module, tmp_path / "m.onnx")
    result = invoke(f"bench {tmp_path / 'm.onnx'} --backend cuda --per-layer --runs 2 --json")
    layers = json.loads(result.stdout)["layers"]
    assert [layer["calls"] for layer in layers if "MatMul" in layer["kernel"]] == [3]
    assert all(layer["milliseconds"] > 0 for layer in layers)


def test_tiles_are_for_the_gpu_that_is_here_and_the_code_for_any(emulated, monkeypatch):
    monkeypatch.setenv("EMULATED_CUDA_DEVICES", "8")
    monkeypatch.setenv("EMULATED_CUDA_MULTIPROCESSORS", "3")
    here, named = (CudaBackend(BuildOptions(cpu=cpu, device=6)).target for cpu in (None, "sm_90"))
    assert (here.architecture, here.multiprocessors, named.multiprocessors) == ("sm_80", 3, 132)


class Counting(toolchain.Toolchain):
    identity, calls = "counting", 0

    def compile(self, source, architecture):
        self.calls += 1
        return f"{architecture} {source}".encode()


def test_compiled_kernels_are_kept_checked_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOWPY_CACHE", str(tmp_path))
    compiler = Counting()

    def calls_after(source, architecture="sm_90"):
        assert (
            cache.compile_cached(compiler, source, architecture)
            == f"{architecture} {source}".encode()
        )
        return compiler.calls

    assert [calls_after("a"), calls_after("a")] == [1, 1]
    (entry,) = (tmp_path / "cuda").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"b")
    assert [calls_after("a"), calls_after("a"), calls_after("a", "sm_80")] == [2, 2, 3]
    (tmp_path / "cuda").chmod(0o777)
    assert calls_after("a") == 4, "others could have written the entry"
    (tmp_path / "cuda").chmod(0o700)
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 50)
    assert calls_after("b") == 5 and len([*(tmp_path / "cuda").iterdir()]) == 1
    monkeypatch.setenv("GLOWPY_CACHE", str(tmp_path / "file"))
    (tmp_path / "file").touch()
    assert [calls_after("b"), calls_after("b")] == [6, 7]
