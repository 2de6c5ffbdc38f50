"""Saving a bundle harms nothing that was there."""

import errno
import itertools
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import glowpy
from glowpy.support.files import write_file
from tests.c_programs import execute
from tests.sample_models import FASHION, contents_of, scaling

STARTERS = {"main.c", "Makefile", "CMakeLists.txt", "glowpy_threads.c", "glowpy_threads.h"}


@pytest.fixture(scope="module")
def doubling():
    return glowpy.compile(scaling(2))


@pytest.fixture(scope="module")
def embedded():
    return glowpy.compile(scaling(3), embed_weights=True)


def first_output(bundle):
    return glowpy.load_bundle(bundle).run({"x": np.ones(4, np.float32)})["y"][0]


def test_a_new_bundle_replaces_the_old_and_nothing_else(tmp_path, doubling, embedded):
    (tmp_path / "notes.json").write_text("{}")
    doubling.save(tmp_path)
    files = {"notes.json", "scale.o", "scale.h", "scale.json", *STARTERS}
    assert set(contents_of(tmp_path)) == {*files, "scale.weights.bin"}
    embedded.save(tmp_path)
    assert set(contents_of(tmp_path)) == files
    assert first_output(tmp_path) == 3


def test_weights_that_we_did_not_write_are_not_removed(tmp_path, embedded):
    (tmp_path / "scale.weights.bin").write_text("mine")
    embedded.save(tmp_path)
    assert (tmp_path / "scale.weights.bin").read_text() == "mine"


def test_the_users_own_starter_files_are_kept(tmp_path, doubling):
    (tmp_path / "Makefile").write_text("mine")
    doubling.save(tmp_path)
    (tmp_path / "main.c").write_text("edited")
    for _ in range(2):
        glowpy.compile(scaling(name="other")).save(tmp_path)
    assert (tmp_path / "Makefile").read_text() == "mine"
    assert (tmp_path / "main.c").read_text() == "edited"
    assert "project(other" in (tmp_path / "CMakeLists.txt").read_text()


@pytest.mark.parametrize("name", ["scale.h", "scale.json"])
def test_the_users_own_file_of_the_models_name_stops_the_write(tmp_path, doubling, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(glowpy.UsageError, match=f"{name} is not part of a glowpy bundle"):
        doubling.save(tmp_path)
    assert contents_of(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("name", ["scale.json", "scale.o", "scale.h"])
def test_a_damaged_bundle_can_be_replaced(tmp_path, doubling, embedded, name):
    doubling.save(tmp_path)
    (tmp_path / name).write_text("{")
    embedded.save(tmp_path)
    assert first_output(tmp_path) == 3


@pytest.mark.parametrize("existing", [True, False])
@pytest.mark.parametrize("method", ["open", "replace"])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "disk full"), KeyboardInterrupt()])
def test_a_failure_at_any_step_changes_nothing(
    tmp_path, doubling, embedded, existing, method, failure
):
    folder = tmp_path / "new" / "bundle"
    if existing:
        doubling.save(folder)
    before, original = contents_of(tmp_path), getattr(Path, method)

    def save_failing_at(step):
        calls = itertools.count()

        def failing(path, *arguments, **options):
            is_writing = method == "replace" or arguments[:1] == ("wb",)
            if is_writing and next(calls) == step:
                raise failure
            return original(path, *arguments, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Path, method, failing)
            embedded.save(folder)

    for step in itertools.count():
        try:
            save_failing_at(step)
            break
        except (glowpy.UsageError, KeyboardInterrupt):
            assert contents_of(tmp_path) == before
    assert step >= 8
    assert first_output(folder) == 3


def test_a_file_or_a_folder_in_the_way(tmp_path, doubling):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "bundle" / "scale.o").mkdir(parents=True)
    before = contents_of(tmp_path)
    for place in "file", "file/below", "bundle":
        with pytest.raises(glowpy.UsageError, match="cannot write"):
            doubling.save(tmp_path / place)
    assert contents_of(tmp_path) == before


def test_a_pipe_or_a_link_is_written_through(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(tmp_path / "pipe", b"data")
        assert reader.read() == b"data"
    (tmp_path / "link").symlink_to("target")
    write_file(tmp_path / "link", b"data")
    assert (tmp_path / "target").read_bytes() == b"data"


def test_the_same_model_and_flags_give_the_same_bytes(tmp_path):
    glowpy.compile(FASHION, threads=2, dims={"batch": (1, 3)}).save(tmp_path / "python")
    command = ["compile", FASHION, "-o", "command", "--threads", 2, "--dim", "batch=1..3"]
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    execute(sys.executable, "-m", "glowpy", *command, cwd=tmp_path, env=environment)
    assert contents_of(tmp_path / "python") == contents_of(tmp_path / "command")
