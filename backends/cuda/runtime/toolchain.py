"""Turning kernels into something that the driver loads: with NVRTC, or else with nvcc."""

from __future__ import annotations

import ctypes
import re
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from importlib import import_module
from pathlib import Path

from glowpy.errors import BundleError

_SHOWN_LINES = 10


class Toolchain(ABC):
    identity: str
    """Its name and version, or nothing if what it makes should not be cached."""
    architectures: Sequence[int]

    @abstractmethod
    def compile(self, source: str, architecture: str) -> bytes:
        """Machine code for an `architecture` such as sm_90, or PTX for one such as compute_90."""


class Nvrtc(Toolchain):
    def __init__(self, library: str, headers: Path) -> None:
        self._library, self._headers = ctypes.CDLL(library), headers
        major, minor, count = c_int(), c_int(), c_int()
        self._library.nvrtcVersion(byref(major), byref(minor))
        self.identity = f"NVRTC {major.value}.{minor.value}"
        self._library.nvrtcGetNumSupportedArchs(byref(count))
        self._library.nvrtcGetSupportedArchs(architectures := (c_int * count.value)())
        self.architectures = list(architectures)

    def compile(self, source: str, architecture: str) -> bytes:
        return self.compile_with_log(source, architecture)[0]

    def compile_with_log(self, source: str, architecture: str, *flags: str) -> tuple[bytes, str]:
        nvrtc, program = self._library, c_void_p()
        includes = f"-I{self._headers}", f"-I{self._headers / 'cccl'}"
        language = "-std=c++17", "-default-device"  # or it takes lambdas for the host's
        words = [x.encode() for x in (f"-arch={architecture}", *language, *includes, *flags)]
        nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"model.cu", 0, None, None)

        def fetch(what: str) -> bytes:
            size = c_size_t()
            getattr(nvrtc, f"nvrtcGet{what}Size")(program, byref(size))
            getattr(nvrtc, f"nvrtcGet{what}")(
                program, data := ctypes.create_string_buffer(size.value)
            )
            return data.raw

        try:
            failed = nvrtc.nvrtcCompileProgram(program, len(words), (c_char_p * len(words))(*words))
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            if failed:
                raise _could_not_build("NVRTC", log)
            return fetch("CUBIN" if architecture.startswith("sm_") else "PTX"), log
        finally:
            nvrtc.nvrtcDestroyProgram(byref(program))


class Nvcc(Toolchain):
    def __init__(self, program: str) -> None:
        self._program = program
        self.identity = _run([program, "--version"])
        listed = _run([program, "--list-gpu-arch"])
        self.architectures = [int(number) for number in re.findall(r"compute_(\d+)", listed)]

    def compile(self, source: str, architecture: str) -> bytes:
        kind = "-cubin" if architecture.startswith("sm_") else "-ptx"
        command = [self._program, "-O3", "-std=c++17", f"-arch={architecture}", kind]
        with tempfile.TemporaryDirectory(prefix="glowpy-") as folder:
            return build_file(command, source.encode(), Path(folder, "model.out")).read_bytes()


def build_file(command: Sequence[str], source: bytes, output: Path) -> Path:
    """Run a compiler, with `SOURCE -o OUTPUT` added."""
    (path := output.with_suffix(".cu")).write_bytes(source)
    _run([*command, str(path), "-o", str(output)])
    return output


def installed_toolchain() -> Toolchain:
    """NVRTC comes first, as it starts no process and needs no C++ compiler."""
    return installed_nvrtc() or _nvcc(find_nvcc())


@cache
def installed_nvrtc() -> Nvrtc | None:
    try:
        pathfinder = import_module("cuda.pathfinder")
        library = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
        folders = [Path(pathfinder.find_nvidia_header_directory("cudart") or "")]
    except (ImportError, AttributeError, RuntimeError):
        return None
    # PyTorch brings NVRTC, but not every header. A toolkit has them.
    folders += [
        Path(nvcc).resolve().parents[1] / "include" for nvcc in [shutil.which("nvcc")] if nvcc
    ]
    whole = (folder for folder in folders if (folder / "crt" / "mma.h").is_file())
    return next((Nvrtc(library, folder) for folder in whole), None)


def find_nvcc() -> str:
    nvcc = shutil.which("nvcc")
    if nvcc is None:
        raise BundleError(
            "running with the cuda backend needs nvcc on the PATH, or NVRTC, which glowpy's extra "
            "'cuda' installs: pip install '.[cuda]' in glowpy's folder"
        )
    return nvcc


_nvcc = cache(Nvcc)


def _run(command: Sequence[str]) -> str:
    ran = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if ran.returncode:
        raise _could_not_build(command[0], ran.stderr or ran.stdout)
    return ran.stdout


def _could_not_build(compiler: str, log: str) -> BundleError:
    lines = log.strip().splitlines()[:_SHOWN_LINES]
    return BundleError("\n".join([f"{compiler} could not build the model:", *lines]))
