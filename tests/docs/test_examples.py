"""Each page's code and commands work as they are written, in their order.

A block is `python`, `sh`, `console` (commands after `$ `, with their output) or `c`. Those in other
languages are only for show.
"""

import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import glowpy
from glowpy.loaders.onnx.converters.registry import CONVERTERS
from tests.cuda.emulating import emulated_backend
from tests.docs.c_fragments import check_fragments
from tests.docs.pages import PAGES, blocks_in
from tests.docs.samples import X, Y, write_samples
from tests.docs.shell import Shell
from tests.sample_models import normal, parse

ON_A_GPU = {"docs/cuda.md", "docs/partitioning.md"}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    write_samples(folder)
    return folder


def gives_the_models_output(variables):
    np.testing.assert_allclose(variables["outputs"]["y"], Y, atol=1e-5)


def learns(variables):
    assert (variables["predictions"] == variables["batch"]["labels"]).mean() > 0.9


def loads_its_operator(variables):
    module = glowpy.load(parse("m (float[3] x) => (float[] y) { y = Shrink<lambd = 2.0>(x) }"))
    assert [node.op for node in module.main.nodes] == [variables["Shrink"](2, 0)]


def write_the_job(blocks):
    """The page shows these files after the commands that use them."""
    for language, name in {"ini": "job.ini", "python": "points.py"}.items():
        Path(name).write_text(next(block.text for block in blocks if block.language == language))
    glowpy.compile("resnet50.onnx").save("bundle")


OUTCOMES = {
    "README.md": gives_the_models_output,
    "docs/python.md": gives_the_models_output,
    "docs/operators.md": gives_the_models_output,
    "docs/partitioning.md": gives_the_models_output,
    "docs/training.md": learns,
    "docs/extending.md": loads_its_operator,
}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_in(page)])
def test_a_page(page, samples, tmp_path, monkeypatch):
    if page in ON_A_GPU and not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / Path(page).parent if page.startswith("examples/") else tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # A job adds its folder.
    monkeypatch.setitem(sys.modules, "ray", None)  # Only tests/jobs starts a cluster.

    if page == "docs/jobs.md":
        write_the_job(blocks_in(page))

    shell, variables = (
        Shell(monkeypatch),
        {"glowpy": glowpy, "np": np, "x": X, "samples": normal(20, 4)},
    )
    with emulated_backend(), mock.patch.dict(CONVERTERS):
        for block in blocks_in(page):
            if block.language == "python":
                exec(compile("\n" * block.line + block.text, page, "exec"), variables)
            elif block.language == "sh":
                shell.script(block.text)
            elif block.language == "console":
                shell.session(block.text)
            else:
                assert not block.text.startswith(("glowpy ", "$ ")), "mark it as sh or console"
        sys.modules.pop("points", None)
        if page in OUTCOMES:
            OUTCOMES[page](variables)
    if fragments := [block for block in blocks_in(page) if block.language == "c"]:
        check_fragments(page, fragments)
    if shell.missing:
        pytest.skip(f"{', '.join(sorted(shell.missing))} is not installed")
