"""The compile cache, and sizes that vary."""

import json
import logging
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import glowpy
from glowpy.cli import commands
from glowpy.compiler.compiler import Compiler
from glowpy.support import cores, disk_cache
from tests.sample_models import normal, parse

X = {"x": normal(2, 4)}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("GLOWPY_NO_CACHE")
    monkeypatch.setenv("GLOWPY_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache" / "models"


@pytest.fixture
def builds(monkeypatch):
    """It grows by one for each program that is built."""
    built, build = [], Compiler.build
    monkeypatch.setattr(Compiler, "build", lambda *given: built.append(0) or build(*given))
    return built


def write(rows="2", seed=0, **how):
    """The product that m.onnx then computes."""
    weights = normal(4, 300, seed=seed)
    graph = f"m (float[{rows}, 4] x) => (float[] y) {{ y = MatMul(x, w) }}"
    onnx.save(parse(graph, w=weights), "m.onnx", **how)
    return lambda x, y: np.allclose(x @ weights, y, atol=1e-5)


def run(**options):
    return glowpy.compile("m.onnx", **options).run(X)["y"]


@pytest.mark.parametrize("rows", ["2", "n"])
def test_a_model_is_compiled_once(builds, rows):
    product = write(rows)
    assert product(X["x"], run())
    assert product(X["x"], run())
    assert len(builds) == 1
    assert list(glowpy.compile("m.onnx").outputs) == ["y"]


def test_the_key_has_the_model_its_weights_and_the_options(builds, tmp_path):
    outside = {"save_as_external_data": True, "location": "w.bin"}
    write(**outside), run()
    model = (tmp_path / "m.onnx").read_bytes()
    (tmp_path / "w.bin").unlink()
    product = write(seed=1, **outside)
    assert (tmp_path / "m.onnx").read_bytes() == model
    assert product(X["x"], run())
    run(optimize="size"), run(threads=7), run(no_cache=True), run()
    assert len(builds) == 5


def test_whichever_file_is_damaged_the_result_is_right(cache):
    product = write()
    run()
    for file in [path for path in cache.rglob("*") if path.is_file()]:
        contents = bytearray(file.read_bytes())
        contents[len(contents) // 2] ^= 1
        file.write_bytes(contents)
        assert product(X["x"], run())


def test_a_folder_that_is_not_safe_or_not_there_turns_it_off(builds, cache, monkeypatch):
    write(), run()
    cache.chmod(0o777)
    run()
    monkeypatch.setenv("GLOWPY_CACHE", "m.onnx/cache")
    run()
    assert len(builds) == 3


def test_it_keeps_to_its_size_and_clears_what_a_kill_left(cache, monkeypatch):
    write(), run()
    (left := cache / "unfinished-x").mkdir()
    os.utime(left, (0, 0))
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 2 * sum(x[2] for x in disk_cache.entries()))
    for seed in range(1, 4):
        write(seed=seed), run()
    assert 0 < sum(size for _, _, size in disk_cache.entries()) <= disk_cache.MOST_BYTES
    assert not left.exists()


def test_processes_share_it_and_a_later_one_imports_no_compiler():
    write("n")
    code = """import sys, numpy, glowpy.onnxruntime as ort
session = ort.InferenceSession("m.onnx")
(y,) = session.run(None, {session.get_inputs()[0].name: numpy.ones((3, 4), "f4")})
print(y.sum(), any(name in sys.modules for name in ("onnx", "ml_dtypes", "glowpy.passes")))"""
    command = [sys.executable, "-c", code]
    firsts = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    totals = {process.communicate()[0].split()[0] for process in firsts}
    assert subprocess.check_output(command, text=True).split() == [*totals, "False"]


def test_the_commands_use_show_and_clear_it(builds, cache, tmp_path):
    def command(line):
        return json.loads(CliRunner().invoke(commands.glowpy, [*line.split(), "--json"]).output)

    write()
    command("compile m.onnx -o a"), command("compile m.onnx -o b")
    assert len(builds) == 1
    for file in (tmp_path / "a").iterdir():
        assert file.read_bytes() == (tmp_path / "b" / file.name).read_bytes()
    (cache / "mine.txt").write_text("not an entry")
    assert command("cache")["bytes"] > 0 == command("cache --clear")["bytes"]
    assert [path.name for path in cache.iterdir()] == ["mine.txt"]


def test_thirty_lengths_cost_three_compilations_at_most(builds, caplog):
    product, rng = write("n"), np.random.default_rng(0)
    for _ in range(2):  # The second time, all comes from the cache.
        executable = glowpy.compile("m.onnx")
        with caplog.at_level(logging.INFO, "glowpy"):
            for rows in [2, 3, *rng.integers(1, 2000, 28)]:
                x = normal(rows, 4)
                assert product(x, executable.run({"x": x})["y"])
    assert len(builds) == len(caplog.messages) <= 3
    assert "n in 1.." in caplog.messages[1]


def test_sizes_that_a_range_cannot_take_get_programs_of_their_own():
    model = parse("m (float[a] x, float[b] y) => (float[] z) { z = Add(x, y) }")
    executable = glowpy.compile(model)
    for a, b in (3, 3), (5, 5), (1, 4), (4, 1), (0, 0), (6, 6):
        x, y = normal(a), normal(b)
        np.testing.assert_array_equal(executable.run({"x": x, "y": y})["z"], x + y)
    with pytest.raises(glowpy.GlowError):
        executable.run({"x": normal(2), "y": normal(3)})


@pytest.mark.parametrize(
    ("group", "files", "quota"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 2.5),
        (
            "4:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50\n", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            0.5,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, np.inf),
    ],
)
def test_a_containers_quota_is_found(tmp_path, group, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": group, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.quota(tmp_path) == quota


def test_default_threads_keep_to_the_quota(monkeypatch):
    monkeypatch.setattr(cores, "quota", lambda: 0.5)
    write()
    assert glowpy.compile("m.onnx").threads == 1
