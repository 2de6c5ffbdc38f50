"""Triples and CPUs as users spell them, and what the objects then say of themselves."""

import pytest

from glowpy.backends.cpu.targets.architectures import ARCHITECTURES
from glowpy.backends.cpu.targets.names import resolve_target
from glowpy.errors import UsageError
from glowpy.graph.types import FLOAT32
from tests.c_programs import execute, needs
from tests.cpu.vector_loops import Loop, assembly_of, module_of, object_of

MULTIPLY_ADD = [Loop(lambda x: x.fma(x, 1), (FLOAT32,), FLOAT32, 4)]


@pytest.mark.parametrize(
    ("triple", "cpu", "expected"),
    [
        ("amd64-linux", None, "x86_64-unknown-linux x86-64"),
        ("x86_64-redhat-linux", "+sse3", "x86_64-unknown-linux x86-64+sse3 sse3"),
        ("x86-64", None, "x86_64-unknown-unknown x86-64"),
        ("x86_64-windows-msvc", None, "x86_64-pc-windows-msvc x86-64"),
        ("x86_64-w64-mingw32", None, "x86_64-pc-windows-gnu x86-64"),
        ("x86_64-freebsd14.1", None, "x86_64-unknown-freebsd14.1 x86-64"),
        ("arm64-macos13", None, "aarch64-apple-macosx13 apple-m1 dotprod"),
        ("arm64-apple-ios15-simulator", None, "aarch64-apple-ios15-simulator generic"),
        (
            "aarch64-none-linux-gnu",
            "cortex-a55+nodotprod",
            "aarch64-unknown-linux-gnu cortex-a55+nodotprod",
        ),
        ("aarch64-linux-android21", "+neon", "aarch64-unknown-linux-android21 generic+neon"),
        ("AArch64-none-elf", "+i8mm", "aarch64-unknown-none generic+i8mm dotprod i8mm"),
        ("arm-linux-gnueabihf", None, "armv7-unknown-linux-gnueabihf generic dsp fp fp64 vfp3"),
        ("armv7l-linux", "generic", "armv7-unknown-linux-gnueabihf generic dsp fp fp64 vfp3"),
        ("arm-linux-gnueabi", "cortex-a9", "armv7-unknown-linux-gnueabi cortex-a9 dsp"),
        (
            "armv7a-linux-android",
            None,
            "armv7-unknown-linux-androideabi cortex-a8 dsp fp fp64 vfp3 neon",
        ),
        (
            "armv6l-linux-musleabihf",
            None,
            "armv6-unknown-linux-musleabihf arm1176jzf-s dsp fp fp64",
        ),
        ("thumbv6m-none-eabi", None, "thumbv6m-unknown-none-eabi cortex-m0"),
        ("arm-none-eabi", "cortex-m4", "thumbv7em-unknown-none-eabi cortex-m4 dsp idiv"),
        (
            "arm",
            "cortex-m4+fp",
            "thumbv7em-unknown-unknown-eabi cortex-m4+fp dsp idiv fp vfp3 vfp4",
        ),
        (
            "armv7em-none-eabihf",
            None,
            "thumbv7em-unknown-none-eabihf cortex-m4 dsp idiv fp vfp3 vfp4",
        ),
        (
            "arm-zephyr-eabi",
            "cortex-m33+nodsp",
            "thumbv8m.main-unknown-none-eabi cortex-m33+nodsp idiv",
        ),
        ("riscv64-linux-gnu", None, "riscv64gc-unknown-linux-gnu generic m a f d c"),
        ("riscv32-unknown-elf", "+f", "riscv32imac-unknown-none generic+f m a f c"),
        ("riscv32imc_zicsr-esp-elf", None, "riscv32imc-unknown-none generic m c"),
        (
            "wasm32",
            "+nosimd128",
            "wasm32-unknown-unknown generic+nosimd128 sign-ext nontrapping-fptoint",
        ),
        ("wasm32-wasip1", "mvp", "wasm32-unknown-wasip1 mvp"),
    ],
)
def test_spellings(triple, cpu, expected):
    target = resolve_target(triple, cpu)
    assert " ".join([target.triple, target.cpu, *target.features]) == expected
    assert resolve_target(target.triple, target.cpu) == target


@pytest.mark.parametrize(
    ("triple", "cpu", "message"),
    [
        ("i686-linux-gnu", None, "'i686-linux-gnu': the architectures are x86_64, aarch64"),
        ("aarch64_be-linux-gnu", None, "the architectures are"),
        ("riscv32e-none-elf", None, "the architectures are"),
        ("x86_64-linx-gnu", None, "no system or environment 'linx'"),
        ("x86_64-linux-gnux32", None, "no system or environment 'gnux32'"),
        ("armv7-linux-gnuabihf", None, "no system or environment 'gnuabihf'"),
        ("riscv64-apple-darwin", None, "riscv64 has no system or environment 'darwin'"),
        ("x86_64-windows-eabi", None, "x86_64 on windows has no environment 'eabi'"),
        ("aarch64-macos1.2.3.4", None, "no system or environment 'macos1.2.3.4'"),
        ("armv5te-linux-gnueabi", None, "unknown Arm version 'v5te'"),
        ("arm-none-eabi", None, "name one, as with cpu='cortex-m4'"),
        ("x86_64-linux-gnu", "haswel", "unknown CPU 'haswel': try haswell"),
        ("x86_64-linux-gnu", "cortex-m4", "not x86_64 but arm: give a target"),
        ("x86_64-linux-gnu", "x86-64+avx3", "unknown CPU feature 'avx3'"),
        ("wasm32", "native", "this machine's, which is not wasm32"),
        ("thumbv7m-none-eabihf", None, "passes floats in registers that cortex-m3 lacks"),
        ("riscv64gc-linux-gnu", "+nof", "passes floats in registers"),
        ("arm-none-eabi", "cortex-m4+neon", "no CPU of Armv7em has the feature 'neon'"),
    ],
)
def test_mistakes_are_named(triple, cpu, message):
    with pytest.raises(UsageError, match=message):
        resolve_target(triple, cpu)


def test_a_feature_brings_those_below_it_and_takes_those_above():
    wider = resolve_target("x86_64-linux-gnu", "x86-64+avx512vnni")
    assert wider.features == resolve_target("x86_64-linux-gnu", "cascadelake").features
    narrower = resolve_target("x86_64-linux-gnu", "cooperlake+noavx512bw")
    assert narrower.features == resolve_target("x86_64-linux-gnu", "haswell").features
    assert (wider.vector_bytes, narrower.vector_bytes) == (64, 32)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_llvm_knows_every_cpu(name, capfd):
    triple = name if name == "wasm32" else f"{name}-linux"
    for cpu in ARCHITECTURES[name].cpus:
        is_soft = name == "arm" and "m" in cpu.version and not cpu.features - {"idiv"}
        assert object_of(MULTIPLY_ADD, resolve_target(triple + "-gnueabi" * is_soft, cpu.name))
    assert capfd.readouterr().err == ""


@needs("llvm-readobj")
@pytest.mark.parametrize(
    ("triple", "cpu", "present", "absent"),
    [
        ("arm-linux-gnueabihf", None, "AAPCS VFP", "NEON"),
        ("arm-linux-gnueabi", "cortex-a7+neon", "NEON", "AAPCS VFP"),
        ("thumbv7em-none-eabihf", None, "AAPCS VFP", "NEON"),
        ("thumbv7em-none-eabi", None, "ARM v7E-M", "VFP"),
        ("riscv64-linux-gnu", None, "FLOAT_ABI_DOUBLE", "SINGLE"),
        ("riscv32imafc-none-elf", None, "FLOAT_ABI_SINGLE", "DOUBLE"),
        ("riscv32imac-none-elf", "+d", "_d2", "FLOAT_ABI"),
        ("x86_64-windows-msvc", None, "COFF-x86-64", "ELF"),
        ("aarch64-macos", None, "Mach-O arm64", "ELF"),
    ],
)
def test_the_format_and_the_float_abi_follow_the_triple(tmp_path, triple, cpu, present, absent):
    path = tmp_path / "loop.o"
    path.write_bytes(object_of(MULTIPLY_ADD, resolve_target(triple, cpu)))
    said = execute("llvm-readobj", "--file-header", "--arch-specific", path).stdout
    assert present in said
    assert absent not in said


@pytest.mark.parametrize(("cpu", "is_used"), [("cortex-m4", False), ("cortex-m4+fp", True)])
def test_the_soft_abi_leaves_the_fpu_alone_unless_asked(cpu, is_used):
    target = resolve_target("arm-none-eabi", cpu)
    assembly = assembly_of(module_of(MULTIPLY_ADD, target), target)
    assert (".f32" in assembly, "__aeabi_fmul" in assembly) == (is_used, not is_used)
