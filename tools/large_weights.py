"""The anonymous memory for compiling a large model, on Linux: python -m tools.large_weights."""

import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tools.against_commit import ROOT, check_out


def write_model(path: Path, size: float, layers: int) -> None:
    """Scaled square layers of an odd width, so that every weight is rescaled, padded and packed."""
    width, data = math.isqrt(int(size / 4 / layers)) | 1, path.with_suffix(".data")
    rng, nodes = np.random.default_rng(0), []
    weights = [numpy_helper.from_array(np.float32(width**-0.5), "scale")]
    with data.open("wb") as file:
        for i in range(layers):
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[width, width])
            weight.data_location = TensorProto.EXTERNAL
            for key, value in ("location", data.name), ("offset", str(file.tell())):
                weight.external_data.add(key=key, value=value)
            for _ in range(width):
                rng.random(width, np.float32).tofile(file)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{i}", weight.name], [f"y{i}"]))
            nodes.append(helper.make_node("Mul", [f"y{i}", "scale"], [f"x{i + 1}"]))
    x, y = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [8, width]) for i in (0, layers)
    )
    onnx.save(helper.make_model(helper.make_graph(nodes, "large", [x], [y], weights)), path)


def peak_anonymous_bytes(tree: Path, *arguments: object) -> int:
    """Sampled every few milliseconds. Files in a memory file system count too."""
    command = [sys.executable, "-m", "glowpy", *map(str, arguments)]
    environment, peak = {**os.environ, "PYTHONPATH": str(tree)}, 0
    with subprocess.Popen(command, cwd=tree, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))))
            time.sleep(0.002)
    if process.returncode:
        raise click.ClickException("compiling failed")
    return 1024 * peak


@click.command(context_settings={"show_default": True})
@click.option("--gigabytes", default=2.5)
@click.option("--layers", default=20)
@click.option("--commit", help="Measure this commit too.")
def main(gigabytes: float, layers: int, commit: str | None) -> None:
    """Compile a model with so many bytes of external weights."""
    with tempfile.TemporaryDirectory() as name:
        model, bundle = Path(name, "large.onnx"), Path(name, "bundle")
        write_model(model, gigabytes * 1e9, layers)
        trees = {commit: check_out(commit, Path(name, "earlier"))} if commit else {}
        for label, tree in {**trees, "this checkout": ROOT}.items():
            start = time.perf_counter()
            peak = peak_anonymous_bytes(tree, "compile", model, "-o", bundle)
            click.echo(f"{label}: {peak / 1e9:.2f} GB, {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
