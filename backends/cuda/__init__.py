"""The CUDA backend: kernels generated for each step's shapes, printed as one file of CUDA C++."""

from collections.abc import Sequence

from glowpy.backend import Backend, BuildOptions, Code, Engine, Packaging
from glowpy.backends.cuda import plan, rules
from glowpy.backends.cuda.host_code import TEMPLATES
from glowpy.backends.cuda.runtime.driver import Driver, installed_driver
from glowpy.backends.cuda.runtime.engine import CudaEngine
from glowpy.backends.cuda.runtime.library import LibraryEngine
from glowpy.backends.cuda.runtime.toolchain import Toolchain, find_nvcc, installed_toolchain
from glowpy.backends.cuda.selection import select_kernels
from glowpy.backends.cuda.source import cuda_files
from glowpy.backends.cuda.target import TRIPLE, resolve_target
from glowpy.errors import UsageError
from glowpy.graph import Array, Function
from glowpy.graph.types import INT8
from glowpy.ir import Program
from glowpy.ops.layers.blocks import PackedProduct
from glowpy.passes import FusionRules, Rule
from glowpy.spelling import spelled


class CudaBackend(Backend):
    activation_codes = INT8  # Tensor cores want both operands of one sign.
    has_entries = fuses_conversions = True
    routines = (PackedProduct,)
    fusion = FusionRules((*FusionRules.anchors, PackedProduct))
    block_columns = 4  # The fewest with which every field of a record is aligned.
    reserved_arena_bytes = plan.RESERVED_BYTES
    packaging = Packaging(
        TEMPLATES,
        starter_files=("main.c", "Makefile", "CMakeLists.txt"),
        linker=("nvcc", "-std=c++17", "-arch=@CPU@"),
        uses_threads=False,
    )

    def __init__(self, options: BuildOptions) -> None:
        super().__init__(options)
        gpu = None if options.cpu else self.driver().describe(options.device)
        self.target = resolve_target(options.target, options.cpu, gpu)
        if options.embed_weights:
            raise UsageError(
                f"the cuda backend cannot embed weights; leave out {spelled('embed_weights')}"
            )

    def rules(self, function: Function) -> Sequence[Rule]:
        return rules.RULES

    def select(self, function: Function) -> Function:
        return select_kernels(function, self.target, self.options.shares_weights)

    def build(self, program: Program, weights: Array) -> Engine:
        files = cuda_files(program, weights, self.options)
        return self.load(Code(files, TRIPLE, self.target.architecture))

    def load(self, code: Code) -> Engine:
        if plan.SUFFIX not in code.files:
            return LibraryEngine(code, self.options, self.library_command)
        return CudaEngine(code, self.options, self.driver(), self.toolchain)

    def driver(self) -> Driver:
        return installed_driver()

    def toolchain(self) -> Toolchain:
        return installed_toolchain()

    def library_command(self) -> list[str]:
        """What builds a shared library, once `SOURCE -o LIBRARY` is added."""
        architecture = f"-arch={self.target.architecture}"
        return [find_nvcc(), "-O3", "-std=c++17", architecture, "-shared", "-Xcompiler", "-fPIC"]
