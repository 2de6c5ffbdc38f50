"""Builds CUDA source for the host, with the stand-in headers of `emulation/`."""

import atexit
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from unittest import mock

from glowpy.backends.cuda import CudaBackend
from glowpy.backends.cuda.runtime.driver import Driver
from glowpy.backends.cuda.runtime.toolchain import Toolchain, build_file
from glowpy.backends.cuda.source import kernel_names

ON_GPU = bool(os.environ.get("GLOWPY_TEST_GPU"))
"""Whether the tests that could use a real GPU do. tools.gpu_check sets it."""

HEADERS = Path(__file__).parent / "emulation"
ORDERS = {"forward": [], "reverse": ["-DEMULATED_REVERSE_ORDER"]}

SANITIZER = [
    "-fsanitize=address",
    "-fsanitize-sections=emulated_shared",
    "--param=asan-use-after-return=0",  # Its second stacks do not follow the fibers.
    "-g1",
]


def emulated_compiler(sanitize=False, order="forward", optimize=False):
    """The command that stands for nvcc. Sources, `-o` and `-shared -fPIC` go after it.

    `order` is that of blocks, warps and lanes. Building costs more than running for all but whole
    networks, which want `optimize`. A sanitized library loads only into a sanitized program.
    """
    return [
        "g++",
        "-std=c++17",
        *(["-O2", "-march=native"] if optimize else ["-O0"]),
        "-fno-strict-aliasing",
        "-fsanitize=alignment",
        *(SANITIZER if sanitize else []),
        *ORDERS[order],
        f"-I{HEADERS}",
        *["-x", "c++"],
    ]


def emulated_backend(order="forward", optimize=False):
    """A context in which models that are compiled for CUDA are made to run on the host."""
    toolchain = _HostToolchain.of(order, optimize)
    return mock.patch.multiple(
        CudaBackend,
        driver=lambda _: emulated_driver(),
        toolchain=lambda _: toolchain,
        library_command=lambda _: toolchain.command,
    )


def gpu_or_emulation(order="forward"):
    return nullcontext() if ON_GPU else emulated_backend(order)


@cache
def emulated_driver():
    library = _folder() / "libcuda.so"
    command = [*emulated_compiler(), "-fPIC", "-shared", HEADERS / "driver.cpp", "-o", library]
    subprocess.run(command, check=True)
    return Driver(str(library))


class _HostToolchain(Toolchain):
    identity, architectures = "", (80,)

    def __init__(self, order, optimize):
        self._compiler = [*emulated_compiler(order=order, optimize=optimize), "-fPIC"]
        self._lock = threading.Lock()
        self._header = None

    @staticmethod
    @cache
    def of(order, optimize):
        return _HostToolchain(order, optimize)

    @property
    def command(self):
        """With a precompiled header, as parsing the headers is most of building a small model."""
        with self._lock:
            if self._header is None:
                header = Path(tempfile.mkdtemp(dir=_folder()), "precompiled.h")
                header.write_text("#include <cuda_runtime.h>\n")
                subprocess.run([*self._compiler, "-x", "c++-header", "-c", header], check=True)
                self._header = header
        return [*self._compiler, "-include", str(self._header), "-shared"]

    def compile(self, source, architecture):
        source += "".join(f"EMULATED_EXPORT({name})\n" for name in kernel_names(source))
        library = Path(tempfile.mkdtemp(dir=_folder()), "module.so")
        return bytes(build_file(self.command, source.encode(), library))


@cache
def _folder():
    folder = tempfile.mkdtemp(prefix="glowpy-emulation-")
    atexit.register(shutil.rmtree, folder)
    return Path(folder)
