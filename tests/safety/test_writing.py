"""A kill or a full disk, at any call that `save` makes to the system, leaves a whole bundle."""

import errno
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import pytest

import glowpy
from glowpy.support.files import write_file, write_files
from tests.c_programs import execute
from tests.sample_models import FASHION, contents_of, scaling

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

CREATING = {"open", "os.mkdir", "os.link", "os.symlink"}
CHANGING = {*CREATING, "os.rename", "os.remove", "os.rmdir"}


@pytest.fixture(scope="module")
def old():
    return glowpy.compile(scaling(2))


@pytest.fixture(scope="module")
def new():
    """It has no weights file, so the old one must go."""
    return glowpy.compile(scaling(3), embed_weights=True)


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def stored(folder):
    """All the files, hidden ones too. A kill may leave an empty folder."""
    return {name: data for name, data in contents_of(folder).items() if data is not None}


def exit_code(work, events, number, fault):
    """That of a process which does `work`, and meets `fault` from its `number`-th event on."""
    calls = itertools.count()

    def hook(event, arguments):
        only_reads = event == "open" and not arguments[2] & os.O_CREAT
        if event in events and not only_reads and next(calls) >= number:
            fault()

    def child():
        sys.addaudithook(hook)
        try:
            work()
        except glowpy.UsageError:
            sys.exit(3)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return process.exitcode


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_kill_leaves_the_old_bundle_or_the_new_and_the_next_write_tidies_up(tmp_path, old, new):
    old.save(tmp_path / "old")
    new.save(tmp_path / "new")
    wholes, found = [visible(tmp_path / name) for name in ("old", "new")], []
    folder = tmp_path / "bundle"
    for number in itertools.count():
        shutil.copytree(tmp_path / "old", folder)
        code = exit_code(lambda: new.save(folder), CHANGING, number, kill)
        found.append(wholes.index(visible(folder)))
        glowpy.load_bundle(folder)
        write_file(folder / "other", b"")
        assert stored(folder) == {**wholes[found[-1]], "other": b""}
        assert not any(path.is_symlink() for path in folder.iterdir())
        shutil.rmtree(folder)
        if code != -signal.SIGKILL:
            break
    assert (code, found[0], found[-1]) == (0, 0, 1)
    assert found == sorted(found)


def test_a_kill_never_leaves_a_single_file_missing(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    for number in itertools.count():
        if not exit_code(lambda: write_file(path, b"new"), CHANGING, number, kill):
            break
        assert path.read_bytes() in (b"old", b"new")
    assert stored(tmp_path) == {"file": b"new"}


def test_a_disk_that_fills_and_stays_full_changes_nothing(tmp_path, old, new):
    old.save(tmp_path)
    before = contents_of(tmp_path)
    for number in itertools.count():
        if not (code := exit_code(lambda: new.save(tmp_path), CREATING, number, fill_disk)):
            break
        assert (code, contents_of(tmp_path)) == (3, before)
        assert not any(path.is_symlink() for path in tmp_path.iterdir())
    assert number > len(before)


def test_the_command_explains_a_write_that_the_system_cuts_short(tmp_path, old):
    old.save(tmp_path)
    before = contents_of(tmp_path)
    process = execute(
        *(sys.executable, "-B", "-m", "glowpy", "compile", FASHION, "--name", "scale"),
        *("-o", tmp_path),
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert process.returncode == 1
    assert f"cannot write into {tmp_path}: File too large" in process.stderr
    assert contents_of(tmp_path) == before


def test_a_file_system_without_links(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setattr(Path, "hardlink_to", refuse)
    write_files(tmp_path, {"a": b"1", "b": b"2"})
    write_files(tmp_path, {"a": None, "b": b"3", "c": b"4"})
    assert contents_of(tmp_path) == {"b": b"3", "c": b"4"}


def test_a_write_in_progress_is_not_taken_for_an_abandoned_one(tmp_path):
    def pieces():
        yield b"1"
        write_files(tmp_path, {"c": b"3", "d": b"4"})
        yield b"2"

    write_files(tmp_path, {"a": pieces(), "b": b""})
    assert contents_of(tmp_path) == {"a": b"12", "b": b"", "c": b"3", "d": b"4"}
