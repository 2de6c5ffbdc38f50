"""Bundles in users' builds: CMake's function, shared libraries, and Windows."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx

import glowpy
from tests.c_programs import CC, STRICT, build_program, execute, needs
from tests.sample_models import FASHION, normal, parse

GLOWPY = sys.executable, "-m", "glowpy"
MINGW = "x86_64-w64-mingw32-gcc"
APPLICATION = """#include <stdio.h>
#include "net.h"
GLOW_MEM_ALIGN(64) static uint8_t tensors[NET_MUTABLE_MEM_SIZE], arena[NET_ACTIVATIONS_MEM_SIZE];
int main(void) {
  int status = net(NULL, tensors, arena);
  printf("%g", net_output_y(tensors)[0]);
  return status;
}
"""


def write_model(folder, number):
    """It adds a number that lies in another file."""
    (folder / "w #1.bin").unlink(missing_ok=True)
    model = parse(
        "m (float[300] x) => (float[300] y) { y = Add(x, w) }", w=np.full(300, number, "f4")
    )
    onnx.save(model, folder / "other.onnx", save_as_external_data=True, location="w #1.bin")
    if not (folder / "my model.onnx").exists():
        (folder / "other.onnx").rename(folder / "my model.onnx")
    (folder / "app.c").write_text(APPLICATION)


@needs("cmake")
def test_cmake_compiles_again_only_when_the_weights_change(tmp_path):
    write_model(tmp_path, 2)
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.20)
project(app C)
find_package(glowpy REQUIRED)
glowpy_add_model(net "my model.onnx" OPTIONS --embed-weights)
add_executable(app app.c)
target_link_libraries(app net)
""")
    folder, program = (
        execute(*GLOWPY, "cmake-dir").stdout.strip(),
        Path(sys.executable).with_name("glowpy"),
    )
    execute(
        "cmake", "-Bb", f"-Dglowpy_DIR={folder}", f"-DGLOWPY_EXECUTABLE={program}", cwd=tmp_path
    )

    def built():
        log = execute("cmake", "--build", tmp_path / "b").stdout
        return "Compiled" in log, execute(tmp_path / "b" / "app").stdout

    assert [built(), built()] == [(True, "2"), (False, "2")]
    write_model(tmp_path, 3)
    assert built() == (True, "3")


def test_one_flag_gives_a_shared_library(tmp_path):
    write_model(tmp_path, 2)
    flags = "-o . --name net --embed-weights --shared"
    execute(*GLOWPY, "compile", "my model.onnx", *flags.split(), cwd=tmp_path)
    execute(CC, "app.c", "-L.", "-lnet", f"-Wl,-rpath,{tmp_path}", cwd=tmp_path)
    assert execute(tmp_path / "a.out").stdout == "2"


def test_tensors_that_clash_have_names_with_their_entry(tmp_path):
    models = {
        entry: parse(f"m (float[{n}] x) => (float[{n}] y) {{ y = Neg(x) }}")
        for entry, n in [("few", 2), ("many", 40)]
    }
    glowpy.compile(models, name="net").save(tmp_path / "b")
    body = """int main(void) {
      uint8_t *tensors = region(NET_MUTABLE_MEM_SIZE);
      CHECK(NET_few_x == few_inputs()->offset && NET_many_y == many_outputs()->offset);
      CHECK(NET_many_x_ELEMENTS == 40 && net_output_few_y_size(tensors, 0) == 2);
      CHECK((uint8_t *)net_input_many_x(tensors) == tensors + many_inputs()->offset);
      CHECK(NET_x == NET_few_x);
      return 0;
    }"""
    execute(build_program(body, tmp_path / "b"))


@needs(MINGW)
@needs("wine")
def test_a_windows_bundle_builds_unwinds_and_gives_linuxs_results(tmp_path):
    options = {"cpu": "x86-64-v2", "threads": 2, "batch": 1}
    glowpy.compile(FASHION, target="x86_64-w64-mingw32", **options).save(tmp_path)
    execute("make", f"CC={MINGW}", f"CFLAGS=-O2 {' '.join(STRICT)}", cwd=tmp_path)
    assert b".pdata" in (tmp_path / "fashion.o").read_bytes()[:1024]
    (x := normal(1, 1, 28, 28)).tofile(tmp_path / "x")
    environment = os.environ | {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}
    environment.setdefault("WINEPREFIX", str(tmp_path / "wine"))
    flags = "--input image x --output probabilities y"
    ran = execute("wine", "fashion.exe", *flags.split(), cwd=tmp_path, env=environment)
    assert "on 2 threads" in ran.stdout
    (wanted,) = glowpy.compile(FASHION, **options).run({"image": x}).values()
    assert (tmp_path / "y").read_bytes() == wanted.tobytes()
