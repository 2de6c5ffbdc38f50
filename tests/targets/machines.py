"""Other machines, emulated: linking a bundle's object for one, and running it there."""

import re
import shutil
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from glowpy import engine
from glowpy.errors import RunError, Status
from glowpy.support.regions import aligned
from tests.c_programs import execute
from tests.compiling import Runner

HARNESS = Path(__file__).with_name("harness.c")
_FREESTANDING = "-O1 -ffreestanding -fomit-frame-pointer -fno-stack-protector -fno-pie"


@dataclass(frozen=True)
class Machine:
    """Code for Linux or for bare metal, under qemu."""

    name: str
    triple: str
    cpu: str | None
    compiler: str = ""
    emulator: str = ""

    @property
    def missing(self):
        return [tool for tool in self.tools if not shutil.which(tool)]

    @property
    def tools(self):
        return [self.compiler.split()[0], self.emulator.split()[0]]

    def runner(self, function, **options):
        runner = Runner(function, target=self.triple, cpu=self.cpu, **options)
        runner.engine = Engine(self, runner.engine.code)
        return runner

    def link(self, code, folder):
        (folder / "harness.o").write_bytes(_harness(self.compiler))
        inputs = folder / "harness.o", self.as_elf(code, folder), "-lgcc"
        execute(*self.compiler.split(), "-nostdlib", "-static", *inputs, "-o", folder / "program")
        return folder / "program"

    def as_elf(self, code, folder):
        return code

    def run(self, program, memory, starts, weight_bytes, threads):
        job = struct.pack("<6i", 0, threads, weight_bytes, *starts[1:], len(memory))
        given, taken = program.with_name("in"), program.with_name("out")
        given.write_bytes(job + memory)
        with given.open("rb") as stdin, taken.open("wb") as stdout:
            command = [*self.emulator.split(), program]
            subprocess.run(
                command, stdin=stdin, stdout=stdout, cwd=program.parent, check=True, timeout=120
            )
        answer = taken.read_bytes()
        return int.from_bytes(answer[:4], "little"), answer[4:]


class Image(Machine):
    """Code for Windows or macOS, linked as a library and then taken whole into a Linux program."""

    @property
    def tools(self):
        return [*super().tools, "lld"]

    def as_elf(self, code, folder):
        image, listing = folder / "image", folder / "map"
        if "apple" not in self.triple:
            flags = "link /dll /noentry /nodefaultlib /opt:noref /filealign:4096 /base:0"
            # Microsoft's compilers name this symbol to have the library's float support linked.
            flags += " /alternatename:_fltused=model"
            execute("lld", "-flavor", *flags.split(), f"/out:{image}", f"/map:{listing}", code)
            pattern = r"(?P<name>model_\w+) +(?P<at>\w+)"
        else:
            flags = f"darwin -dylib -arch {self.triple.split('-')[0]} -platform_version macos 11 11"
            execute("lld", "-flavor", *flags.split(), "-o", image, "-map", listing, code)
            pattern = r"0x(?P<at>\w+)\s.* _(?P<name>model_\w+)"
        found = re.finditer(pattern, listing.read_text())
        symbols = [f".globl {m['name']}; .set {m['name']}, image + 0x{m['at']}" for m in found]
        lines = [".text", ".balign 4096", f'image: .incbin "{image}"', *symbols, ""]
        (folder / "image.s").write_text("\n".join(lines))
        return folder / "image.s"


class Wasmtime(Machine):
    @property
    def missing(self):
        return super().missing + ["wasmtime"] * (find_spec("wasmtime") is None)

    @property
    def tools(self):
        return ["wasm-ld"]

    def link(self, code, folder):
        import wasmtime

        exports = [f"--export={name}" for name in ("model", "model_verify", "__heap_base")]
        execute("wasm-ld", "--no-entry", *exports, code, "-o", folder / "model.wasm")
        engine = wasmtime.Engine()
        return engine, wasmtime.Module.from_file(engine, folder / "model.wasm")

    def run(self, program, memory, starts, weight_bytes, threads):
        import wasmtime

        store = wasmtime.Store(program[0])
        exports = wasmtime.Instance(store, program[1], []).exports(store)
        heap, base = exports["memory"], aligned(exports["__heap_base"].value(store))
        heap.grow(store, len(memory) // 65536 + 2)
        heap.write(store, memory, base)
        status = exports["model_verify"](store, base, weight_bytes)
        status = status or exports["model"](store, *(base + start for start in starts))
        return status, heap.read(store, base, base + len(memory))


class Engine(engine.Engine):
    def __init__(self, machine, code):
        self.machine, self.code = machine, code
        self._folder = tempfile.TemporaryDirectory()
        path = Path(self._folder.name) / "model.o"
        path.write_bytes(code.files[".o"])
        self._program = machine.link(path, path.parent)

    def run(self, weights, mutable, arena, threads):
        parts = [r.tobytes().ljust(aligned(len(r)), b"\0") for r in (weights, mutable, arena)]
        starts = 0, len(parts[0]), len(parts[0]) + len(parts[1])
        status, memory = self.machine.run(
            self._program, b"".join(parts), starts, len(weights), threads
        )
        assert memory[: starts[1]] == parts[0], "the weights were changed"
        for region, start in zip((mutable, arena), starts[1:], strict=True):
            region[:] = np.frombuffer(memory, np.uint8, len(region), start)
        if status:
            raise RunError(Status(status))


@cache
def _harness(compiler):
    with tempfile.TemporaryDirectory() as folder:
        execute(*f"{compiler} {_FREESTANDING} -c".split(), HARNESS, "-o", f"{folder}/harness.o")
        return Path(folder, "harness.o").read_bytes()


def x86(name, cpu, emulated):
    return Machine(name, "x86_64-linux-gnu", cpu, _X86, f"qemu-x86_64 -cpu {emulated}")


def _cortex_m(number, triple, board, vectors, memory):
    """The board starts from the table at `vectors`, and has 16 MB at `memory`."""
    cpu, abi = f"cortex-m{number}", "hard" if triple.endswith("hf") else "soft"
    layout = f"--section-start=.vectors={vectors:x},-Ttext={vectors + 1024:x},-Tbss={memory:x}"
    compiler = f"arm-none-eabi-gcc -mthumb -mcpu={cpu} -mfloat-abi={abi} -Wl,{layout}"
    emulator = f"qemu-system-arm -M {board} -display none -nic none -semihosting -kernel"
    return Machine(cpu, triple, cpu, compiler, emulator)


def _riscv32(extensions, abi):
    compiler = f"riscv64-unknown-elf-gcc -march=rv32{extensions} -mabi={abi} -Wl,--no-relax"
    lacking = "".join(f",{letter}=false" for letter in "mafdc" if letter not in extensions)
    triple = f"riscv32{extensions}-unknown-none-elf"
    return Machine(f"rv32{extensions}", triple, None, compiler, f"qemu-riscv32 -cpu rv32{lacking}")


_X86, _ARM64, _ARM = "x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc"
_RV64, _RVV = "riscv64-linux-gnu-gcc -Wl,--no-relax", "qemu-riscv64 -cpu rv64,v=true,vext_spec=v1.0"
_ROOMY_MICROBIT = (
    "microbit -global nrf51-soc.sram-size=16777216 -global nrf51-soc.flash-size=4194304"
)
_A53, _A76 = (f"qemu-aarch64 -cpu cortex-a{number}" for number in (53, 76))
_WINDOWS, _HASWELL = f"{_X86} -DABI=__attribute__((ms_abi))", "qemu-x86_64 -cpu Haswell"

MACHINES = {
    machine.name: machine
    for machine in (
        x86("sse2", "x86-64", "qemu64"),
        Machine("aarch64", "aarch64-linux-gnu", "cortex-a53", _ARM64, _A53),
        Machine("dotprod", "aarch64-linux-gnu", "cortex-a76", _ARM64, _A76),
        Machine("armv7", "arm-linux-gnueabihf", None, _ARM, "qemu-arm -cpu cortex-a9,neon=off"),
        Machine("neon", "arm-linux-gnueabihf", "cortex-a7", _ARM, "qemu-arm -cpu cortex-a7"),
        _cortex_m(0, "thumbv6m-none-eabi", _ROOMY_MICROBIT, 0, 0x2000_0000),
        _cortex_m(3, "thumbv7m-none-eabi", "mps2-an385", 0, 0x2100_0000),
        _cortex_m(4, "thumbv7em-none-eabihf", "mps2-an386", 0, 0x2100_0000),
        _cortex_m(7, "thumbv7em-none-eabihf", "mps2-an500", 0, 0x6000_0000),
        _cortex_m(33, "thumbv8m.main-none-eabihf", "mps2-an505", 0x1000_0000, 0x8000_0000),
        _cortex_m(55, "thumbv8.1m.main-none-eabihf", "mps3-an547", 0, 0x6000_0000),
        Machine("rv64gc", "riscv64-linux-gnu", None, _RV64, "qemu-riscv64"),
        Machine("rv64gcv", "riscv64-linux-gnu", "generic+v", _RV64, _RVV),
        _riscv32("imac", "ilp32"),
        _riscv32("imafc", "ilp32f"),
        Wasmtime("wasm", "wasm32-unknown-unknown", None),
        Wasmtime("wasm-mvp", "wasm32-wasi", "mvp"),
        Image("windows", "x86_64-windows-msvc", "x86-64-v3", _WINDOWS, _HASWELL),
        Image("mingw", "x86_64-w64-mingw32", None, _WINDOWS, _HASWELL),
        Image("windows-arm", "aarch64-windows-msvc", None, _ARM64, _A53),
        Image("macos", "arm64-apple-macos", None, _ARM64, _A76),
        Image("macos-intel", "x86_64-apple-darwin", "x86-64-v3", _X86, _HASWELL),
        Machine("i8mm", "aarch64-linux-gnu", "neoverse-v1", _ARM64, "qemu-aarch64 -cpu max"),
    )
}


def usable(machine):
    reason = f"{' and '.join(machine.missing)} must be installed"
    marks = pytest.mark.skipif(bool(machine.missing), reason=reason)
    return pytest.param(machine, id=machine.name, marks=marks)


def on_each(names=None):
    """Run a test on the machines with these names, or on all."""
    return pytest.mark.parametrize("machine", [usable(MACHINES[n]) for n in names or MACHINES])


def undefined_symbols(code):
    command = ["llvm-nm", "--undefined-only", "--just-symbol-name", "-"]
    process = subprocess.run(command, input=code.files[".o"], capture_output=True, check=True)
    return process.stdout.decode().split()
