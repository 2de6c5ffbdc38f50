"""The header, the structs and the starter files, for machines other than this one."""

import pytest

import glowpy
from tests.bundle.test_glow_programs import CALLBACKS, DYNAMIC, calls_in, numbers
from tests.bundle.test_saving import STARTERS
from tests.c_programs import REGIONS, STRICT, execute, needs
from tests.sample_models import contents_of, scaling


def save(folder, target, **options):
    models = {"twice": scaling(2), "thrice": scaling(3)}
    options |= {"bundle_api": "dynamic", "instrument_ir": True}
    glowpy.compile(models, name="net", target=target, threads=2, **options).save(folder)


def hosted(triple, emulator):
    return pytest.param(triple, emulator, marks=[needs(f"{triple}-gcc"), needs(emulator)])


@needs("make")
@pytest.mark.parametrize(
    ("triple", "emulator"),
    [hosted("arm-linux-gnueabihf", "qemu-arm"), hosted("aarch64-linux-gnu", "qemu-aarch64")],
)
def test_programs_run_with_either_width_of_pointer(tmp_path, triple, emulator):
    save(tmp_path, triple)
    flags = f"CC={triple}-gcc", f"CFLAGS={' '.join(STRICT)}", "LDFLAGS=-static"
    execute("make", "-C", tmp_path, *flags)
    assert "y: float32[4] 0 0 0 0" in execute(emulator, tmp_path / "net").stdout

    body = 'int main(void) { show(&net_config, thrice, "net.weights.bin", "x", "y"); }'
    source = f'#include "net.h"\n{REGIONS}{DYNAMIC}{CALLBACKS}{body}'
    command = f"{triple}-gcc", *STRICT, "-static", "-I.", "net.o", "-xc", "-", "-o", "app"
    execute(*command, input=source, cwd=tmp_path)
    step, result = execute(emulator, "app", cwd=tmp_path).stdout.splitlines()
    assert calls_in(step) == [[[1, 1], [1, 1, 1, 1], [3, 6, 9, 12], [3, 6, 9, 12]]]
    assert numbers(result) == [3, 6, 9, 12]


@pytest.mark.parametrize(
    ("target", "has_threads"),
    [
        ("arm64-apple-macos", True),
        ("x86_64-windows-msvc", True),
        ("wasm32-wasi", False),
        ("wasm32", False),
        ("riscv32-none-elf", False),
    ],
)
def test_only_a_system_that_can_build_the_program_gets_it(tmp_path, target, has_threads):
    save(tmp_path, target, embed_weights=True)
    assert STARTERS & set(contents_of(tmp_path)) == (
        STARTERS if has_threads else {"CMakeLists.txt"}
    )


@needs("cmake")
@needs("arm-none-eabi-gcc")
def test_cmake_and_the_header_need_no_c_library(tmp_path):
    save(tmp_path / "net", "thumbv7em-none-eabihf", embed_weights=True)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_subdirectory(net)\n"
        "add_executable(app app.c)\ntarget_link_libraries(app net gcc)\n"
    )
    callbacks = "".join(
        f"void glow_instrument_{when}(int a, int b, int c, int d, uint8_t **e, int *f) {{}}\n"
        for when in ("before", "after")
    )
    (tmp_path / "app.c").write_text(
        f'#include "net.h"\n{callbacks}int _start(void) {{ return twice(0, 0, 0); }}\n'
    )
    flags = "-mcpu=cortex-m4 -mfloat-abi=hard -ffreestanding -nostdlib -Wall -Werror"
    settings = "SYSTEM_NAME=Generic", "C_COMPILER=arm-none-eabi-gcc", f"C_FLAGS={flags}"
    execute("cmake", "-S", tmp_path, "-B", tmp_path / "b", *(f"-DCMAKE_{x}" for x in settings))
    execute("cmake", "--build", tmp_path / "b")
