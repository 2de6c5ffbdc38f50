"""Estimate AArch64 kernels' inner loops with llvm-mca, as a share of the multiply-add peak.

python -m tools.arm.inner_loops [--mca llvm-mca-19] [--show]

These are a model's estimates and not times: every load hits the cache, and all around the loop is
left out. The int8 peak is that of `sdot`. It needs an llvm-mca that knows the cores: 17 or newer.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

from glowpy import ops
from glowpy.backend import BuildOptions
from glowpy.compiler.compiler import Compiler
from glowpy.graph import Function, Module
from glowpy.ir import build_weights
from glowpy.ops.windows import Convolution, Window
from tools.markdown import markdown_table

_PIPES = {"cortex-a72": 1, "neoverse-n1": 2, "neoverse-v1": 4}
# The shapes of the input and the weights.
_LAYERS = {
    "convolution": ((1, 28, 28, 64), (3, 3, 64, 128)),
    "product": ((240, 768), (768, 768)),
    "depthwise": ((1, 56, 56, 96), (3, 3, 1, 96)),
}
_MULTIPLY_ADDS = {"fmla": 4, "sdot": 16, "smmla": 32, "mul": 8, "smlal": 4, "smlal2": 4}
_ROUNDS = 200


def layer(kind: str, dtype: str) -> Function:
    module, (shape, filters) = Module(), _LAYERS[kind]
    weights = ops.as_value(np.random.default_rng(0).uniform(-99, 99, filters).astype(dtype))
    window = Window.of((3, 3), pads=[(1, 1)] * 2)
    product = ops.matmul if kind == "product" else Convolution(window, shape[-1] // filters[-2])
    return module.define({"y": product(module.input("x", shape, dtype), weights)})


def loops(function: Function, cpu: str) -> Iterator[list[str]]:
    """The innermost ones."""
    options = BuildOptions(target="aarch64-linux-gnu", cpu=cpu, plain_arithmetic=True)
    program = (compiler := Compiler("cpu", options)).plan(function)
    text = compiler.backend.listing(program, build_weights(program), "asm")
    for _, body in re.findall(r"(?m)^(\.LBB\w+):.*\n((?:\t.*\n)*?\t(?:b\.|cb)\w+\t.*\1\n)", text):
        yield body.splitlines()


def multiply_adds(loop: list[str]) -> int:
    return sum(_MULTIPLY_ADDS.get(line.split()[0], 0) for line in loop if "\tv" in line)


def cycles(loop: list[str], cpu: str, mca: str) -> float:
    command = [mca, "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={_ROUNDS}"]
    report = subprocess.check_output(command, input="\n".join(loop), text=True)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / _ROUNDS


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mca", default="llvm-mca")
    parser.add_argument("--show", action="store_true", help="print each loop")
    arguments, rows = parser.parse_args(), []
    for cpu, pipes in _PIPES.items():
        for dtype in "float32", "float16", "int8":
            row = {"Core": cpu, "Type": dtype}
            for kind in _LAYERS:
                loop = max(loops(layer(kind, dtype), cpu), key=multiply_adds)
                # Of a depthwise word's four taps, three are the window's.
                useful = 3 / 4 if kind == "depthwise" and "sdot" in "".join(loop) else 1
                rate = multiply_adds(loop) * useful / cycles(loop, cpu, arguments.mca)
                spills = sum("[sp" in line for line in loop)
                share = rate / pipes / (16 if dtype == "int8" else 4)
                row[kind] = f"{rate:.1f} ({share:.0%})" + f", {spills} spills" * bool(spills)
                if arguments.show:
                    print(cpu, dtype, kind, *loop, sep="\n")
            rows.append(row)
    print("Multiply-adds for each cycle:\n", markdown_table(rows), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
