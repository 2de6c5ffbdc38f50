"""Build CUDA bundles with nvcc and NVRTC, and look at the machine code. It needs no GPU.

python -m tools.nvcc_check [MODEL...]

It fails if a bundle does not build or link, if a kernel spills, or if a tiled product lacks
asynchronous copies, or the tensor-core instructions that it is meant to have.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import glowpy
from glowpy.backends.cuda.runtime.toolchain import installed_nvrtc
from glowpy.backends.cuda.source import kernel_modules
from tools import zoo
from tools.markdown import markdown_table

_USAGE = re.compile(
    r"Compiling entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)
_PRECISIONS = "float32", "tf32", "float16", "int8"


@dataclass(frozen=True)
class KernelUsage:
    source: str
    machine_code: str
    stack_bytes: int
    spilled_bytes: int
    registers: int

    @property
    def is_pipelined(self) -> bool:
        return "PipelinedTile<" in self.source

    @property
    def copies_asynchronously(self) -> bool:
        return "LDGSTS" in self.machine_code

    @property
    def uses_tensor_cores(self) -> bool:
        return bool(re.search(r"\b[HI]MMA\b", self.machine_code))

    @property
    def is_sound(self) -> bool:
        has_units = self.uses_tensor_cores == ("TensorCoreWarp<" in self.source)
        return (
            has_units and not self.spilled_bytes and self.copies_asynchronously == self.is_pipelined
        )


def with_nvcc(bundle: Path, architecture: str) -> list[KernelUsage]:
    """Build the program of the bundle `net` with its Makefile, and describe each kernel."""
    flags = f"NVCCFLAGS=-O3 -std=c++17 -arch={architecture} -Xptxas -v --keep"
    command = ["make", "-B", "-C", str(bundle), flags]
    built = subprocess.run(command, capture_output=True, text=True, check=False)
    if built.returncode or "warning" in built.stderr:
        raise RuntimeError(built.stderr)
    return list(_usages(bundle, bundle / f"net.{architecture}.cubin", built.stderr))


def with_nvrtc(bundle: Path, architecture: str) -> list[KernelUsage]:
    nvrtc, (module,) = installed_nvrtc(), kernel_modules((bundle / "net.cu").read_text(), 1)
    assert nvrtc, "install the extra 'cuda'"
    image, log = nvrtc.compile_with_log(module, architecture, "-Xptxas=-v")
    if "warning" in log:
        raise RuntimeError(log)
    (cubin := bundle / "nvrtc.cubin").write_bytes(image)
    return list(_usages(bundle, cubin, log))


def _usages(bundle: Path, cubin: Path, log: str) -> Iterator[KernelUsage]:
    listing = subprocess.run(
        [disassembler() or "nvdisasm", "-c", cubin], capture_output=True, text=True, check=True
    )
    code = {text.split()[0]: text for text in listing.stdout.split("- .text.")[1:]}
    kernels = dict(
        re.findall(r"(?ms)^KERNEL [^\n]*\n(\w+)(.*?)^}", (bundle / "net.cu").read_text())
    )
    for symbol, *numbers in _USAGE.findall(log):
        name = (
            symbol if symbol in kernels else next(x for x in kernels if f"{len(x)}{x}E" in symbol)
        )
        yield KernelUsage(kernels[name], code[symbol], *map(int, numbers))


def disassembler() -> str | None:
    """A toolkit's, or that of the package nvidia-cuda-nvdisasm."""
    wheels = (path for folder in sys.path for path in Path(folder).glob("nvidia/*/bin/nvdisasm"))
    return shutil.which("nvdisasm") or next(map(str, wheels), None)


def _save(model: zoo.Model, precision: str, architecture: str, folder: str) -> None:
    path, sizes = model.path(), {"shapes": model.shapes, "dims": model.dims}
    options: dict[str, object] = {"cpu": architecture + "+tf32" * (precision == "tf32")}
    if precision == "float16":
        options["precision"] = precision
    if precision == "int8":
        options["profile"] = glowpy.calibrate(path, [model.inputs()], **sizes)
    glowpy.compile(path, backend="cuda", name="net", **sizes, **options).save(folder)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=["resnet50", "minilm"])
    parser.add_argument("--precisions", nargs="+", choices=_PRECISIONS, default=_PRECISIONS)
    parser.add_argument("--architectures", nargs="+", default=["sm_80", "sm_90"])
    options = parser.parse_args()
    rows, is_sound = [], True
    for name, precision in product(options.models, options.precisions):
        builds, launches = [], 0
        for architecture in options.architectures:
            with tempfile.TemporaryDirectory() as folder:
                _save(zoo.MODELS[name], precision, architecture, folder)
                builds += [build(Path(folder), architecture) for build in (with_nvcc, with_nvrtc)]
                launches = max(launches, Path(folder, "net.cu").read_text().count("queue.launch("))
        kernels = [kernel for build in builds for kernel in build]
        is_sound &= all(kernel.is_sound for kernel in kernels)
        rows.append(
            {
                "Model": f"{name}, {precision}",
                "Launches": str(launches),
                "Kernels": str(len(builds[0])),
                "With asynchronous copies": str(sum(x.copies_asynchronously for x in builds[0])),
                "On tensor cores": str(sum(x.uses_tensor_cores for x in builds[0])),
                "Most registers": str(max(kernel.registers for kernel in kernels)),
                "Bytes spilled": str(sum(kernel.spilled_bytes for kernel in kernels)),
            }
        )
    print(markdown_table(rows))
    return int(not is_sound)


if __name__ == "__main__":
    sys.exit(main())
