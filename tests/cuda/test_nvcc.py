"""What nvcc and NVRTC make of a bundle. No GPU is needed."""

import json
import re

import numpy as np
import pytest

import glowpy
from glowpy import ops
from glowpy.backends.cuda.kernels.tiles import SHARED_BYTES
from glowpy.backends.cuda.runtime.kernels import compile_for
from glowpy.backends.cuda.runtime.toolchain import Nvcc, installed_nvrtc
from glowpy.backends.cuda.source import kernel_modules
from glowpy.backends.cuda.target import Gpu
from glowpy.graph.types import BFLOAT16
from glowpy.ops.indexing import ArgSort, Scatter
from glowpy.ops.linalg import MatMul
from glowpy.ops.windows import Convolution, Window
from tests.c_programs import execute, needs
from tests.cuda.running import attention
from tests.cuda.test_capture import PROGRAM, branch
from tests.onnx_runtime.nodes import codes
from tests.sample_models import normal
from tools.nvcc_check import disassembler, with_nvcc, with_nvrtc

pytestmark = needs("nvcc")
needs_nvrtc = pytest.mark.skipif(not installed_nvrtc(), reason="the extra 'cuda' is not installed")
needs_disassembler = pytest.mark.skipif(not disassembler(), reason="nvdisasm is not installed")


def products_and_others():
    module = glowpy.Module()
    image = module.input("image", (module.dim("n", 1, 4), 56, 56, 16))
    q, rows = module.input("q", (4, 64, 32)), module.input("rows", (64,), np.int64)
    filters = module.input("filters", (3, 3, 16, 64))
    convolve = Convolution(Window.of((3, 3), pads=[(1, 1)] * 2))
    half, brain = q.astype(np.float16), q.astype(BFLOAT16)
    blocks = map(module.constant, (codes(np.int8, 64, 32) // 16, normal(64, 1)))
    packed = ops.Dequantize(block=32, axis=1)(*blocks).transpose()
    module.define(
        {
            "packed": half @ packed.astype(np.float16),
            "packed row": q[0, :1] @ packed,
            "single": ops.maximum(convolve(image, filters), 0),
            "half": convolve(image.astype(np.float16), filters.astype(np.float16)),
            "brain": brain @ brain.transpose(0, 2, 1),
            "attention": ops.Softmax(2)(half @ half.transpose(0, 2, 1)) @ half,
            "bytes": MatMul()(q.astype(np.int8), ops.as_value(np.ones((4, 32, 64), np.int8))),
            "row": q[0, :1] @ q[1].transpose(),
            "scan": ops.cumulate(ops.add, image.reshape(image.size), 0),
            "sums": image.sum((1, 2)),
            "sorted": Scatter(ops.add)(rows, ArgSort()(rows), rows / ops.take(rows, rows)),
        }
    )
    return module


@needs("make")
@needs_disassembler
@pytest.mark.parametrize("build", [with_nvcc, pytest.param(with_nvrtc, marks=needs_nvrtc)])
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_products_copy_asynchronously_use_tensor_cores_and_do_not_spill(
    tmp_path, build, architecture
):
    glowpy.compile(products_and_others(), backend="cuda", name="net").save(tmp_path)
    kernels = build(tmp_path, architecture)
    assert {(kernel.spilled_bytes, kernel.stack_bytes) for kernel in kernels} == {(0, 0)}
    assert sum(kernel.copies_asynchronously for kernel in kernels) == 6
    assert sum(kernel.uses_tensor_cores for kernel in kernels) == 5
    assert sum("IMMA" in kernel.machine_code for kernel in kernels) == 1
    # A load on the read-only path could pass the wait for the last kernel, where there is one.
    read_only = [".CONSTANT" in x.machine_code for x in kernels if "__restrict__" not in x.source]
    assert any(read_only) == (architecture == "sm_80")
    if build is with_nvcc:
        ran = execute(tmp_path / "net", "--runs", 0, check=False)
        assert ran.returncode == 0 or (
            ran.returncode == 1 and "no driver or no device" in ran.stderr
        )


@needs_nvrtc
def test_the_largest_attention_fits_in_shared_memory(tmp_path):
    module, outputs = glowpy.Module(), {}
    sizes = [
        ("f4", 544, 64, 64),
        ("f2", 1100, 256, 64),
        ("f4", 999, 200, 288),
        ("f2", 1999, 64, 448),
    ]
    for at, (dtype, keys, depth, width) in enumerate(sizes):
        shapes = {
            "q": (1, 32, depth),
            "k": (1, keys, depth),
            "v": (1, keys, width),
            "mask": (keys,),
        }
        inputs = [module.input(f"{name}{at}", shape, dtype) for name, shape in shapes.items()]
        outputs[f"y{at}"] = attention(*inputs)
    module.define(outputs)
    files = glowpy.compile(module, backend="cuda").bundle.code.files
    (source,) = kernel_modules(files[".cu"].decode(), 1)
    _, log = installed_nvrtc().compile_with_log(source, "sm_80", "-Xptxas=-v")
    static = dict(re.findall(r"(?s)function '(attention_\d+)'.*?(\d+) bytes smem", log))
    dynamic = json.loads(files[".launches"])["plan"]["shared_bytes"]
    assert len(static) == 4 and max(int(static[x]) + dynamic[x] for x in static) <= SHARED_BYTES


@pytest.mark.parametrize(
    "find",
    [lambda: Nvcc("nvcc"), pytest.param(installed_nvrtc, marks=needs_nvrtc)],
    ids=["nvcc", "NVRTC"],
)
def test_a_known_gpu_gets_machine_code_and_a_newer_one_ptx(find):
    module = glowpy.Module()
    module.define({"y": -module.input("x", (4,))})
    source = glowpy.compile(module, backend="cuda").bundle.code.files[".cu"].decode()
    (kernels,), compiler = kernel_modules(source, 1), find()
    assert compile_for(Gpu("H100", 90, 132, 0), compiler, kernels).startswith(b"\x7fELF")
    assert b".entry elements_1(" in compile_for(Gpu("future", 990, 1, 0), compiler, kernels)
    with pytest.raises(glowpy.RunError, match="T4 is older than sm_80"):
        compile_for(Gpu("T4", 75, 40, 0), compiler, kernels)
    with pytest.raises(glowpy.BundleError, match=r"(?s)could not build the model.*wrong"):
        compiler.compile("wrong", "sm_80")


def test_the_test_of_capture_is_real_cuda(tmp_path):
    module = glowpy.Module()
    module.define({"y": branch(module.input("x", (module.dim("n", 1, 4),)))})
    glowpy.compile(module, backend="cuda", name="m").save(tmp_path)
    (tmp_path / "program.cu").write_text(PROGRAM)
    execute("nvcc", "-std=c++17", "-arch=sm_80", "-c", "program.cu", cwd=tmp_path)
