"""What a release stored opens whole. Each folder here was written by the commit of its name."""

import platform
import shutil
from pathlib import Path

import numpy as np
import pytest

import glowpy
from glowpy import train
from tests.c_programs import Main, build_program, execute
from tests.cli.conftest import cli  # noqa: F401

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("*/expected.npz"))]
OPTIONS = {"dims": {"batch": (1, 4)}, "state": {"h_next": "h"}}

on_x86_linux = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="the stored bundles are for x86-64 Linux",
)


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


@pytest.fixture
def expected(release):
    return dict(np.load(release / "expected.npz"))


def second_run(executable, expected):
    return [executable.run({"x": expected["x"]})["y"] for _ in range(2)][1]


@on_x86_linux
def test_a_bundle_runs_and_is_saved_again(release, expected):
    loaded = glowpy.load_bundle(release / "bundle")
    np.testing.assert_array_equal(second_run(loaded, expected), expected["y"])
    loaded.save(release / "again")
    again = glowpy.load_bundle(release / "again")
    np.testing.assert_array_equal(second_run(again, expected), expected["y"])
    assert Main(release / "again").run({"x": expected["x"]})["y"].shape == expected["y"].shape


@on_x86_linux
def test_the_commands_read_a_bundle(release, expected, cli):  # noqa: F811
    np.save("x.npy", expected["x"])
    assert cli.json("inspect release/bundle")["state"] == ["h"]
    assert cli.json("run release/bundle --input x.npy")["outputs"][0]["shape"] == [3, 3]


@on_x86_linux
def test_a_released_program_builds_with_a_new_bundle(release, expected):
    new = release / "new"
    glowpy.compile(release / "net.onnx", **OPTIONS, bundle_api="dynamic").save(new)
    for name in "main.c", "glowpy_threads.c", "glowpy_threads.h":
        shutil.copy(release / "bundle" / name, new)
    before, after = (Main(x).run({"x": expected["x"]}, 2)["y"] for x in (release / "bundle", new))
    np.testing.assert_allclose(after, before, rtol=1e-5, atol=1e-5)


@on_x86_linux
def test_an_old_and_a_new_bundle_share_a_program(release):
    glowpy.compile(release / "net.onnx", **OPTIONS, name="newer").save(release / "new")
    body = """int main(void) {
      CHECK(net_verify(NULL, 0) == GLOWPY_WRONG_WEIGHTS);
      CHECK(newer_verify(NULL, 0) == GLOWPY_WRONG_WEIGHTS);
    }"""
    execute(build_program(body, release / "bundle", release / "new"))


def test_a_profile_quantises_as_it_did(release, expected):
    executable = glowpy.compile(release / "net.onnx", **OPTIONS, profile=release / "ranges.json")
    np.testing.assert_allclose(second_run(executable, expected), expected["y_int8"], atol=1e-4)


def test_a_job_resumes_from_its_checkpoint(release, expected, cli):  # noqa: F811
    job = release / "job" / "job.ini"
    job.write_text(job.read_text().replace("epochs = 2", "epochs = 3"))
    result = cli.invoke("train release/job/job.ini --resume")
    assert result.exit_code == 0, result.output
    weights = train.load_tensors(release / "job" / "job-output" / "weights.safetensors")
    np.testing.assert_allclose(weights["head.weight"], expected["resumed"], atol=1e-6)
