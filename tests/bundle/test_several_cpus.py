"""One bundle for several x86-64 CPUs: what it holds, and which of its code runs."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import glowpy
from glowpy import ops
from glowpy.backend import BuildOptions
from glowpy.backends.cpu.program.entry import BundleWriter
from glowpy.bundle import read_bundle
from glowpy.compiler.compiler import Compiler
from glowpy.errors import RunError, Status
from glowpy.graph import Symbol
from glowpy.ir import Region
from glowpy.ops.control import cond
from glowpy.ops.linalg import MatMul
from glowpy.runtime import Compiled, Memory
from glowpy.support.regions import new_region
from tests.c_programs import Main, execute, needs
from tests.compiling import CPUS, Runner, assert_close, function_of
from tests.cpu.test_low_precision import any_codes
from tests.sample_models import FASHION, normal, scaling
from tests.targets import models
from tests.targets.machines import MACHINES, usable, x86
from tests.targets.test_models import case
from tools.older_cpu import as_if_on

LINUX, LEVELS = "x86_64-linux-gnu", ["x86-64-v2", "x86-64-v3", "x86-64-v4"]
LIST = ",".join(LEVELS)
IMAGE = {"image": np.abs(normal(1, 1, 28, 28)) / 4}

emulated = pytest.mark.parametrize("machine", [usable(x86("qemu", LIST, "Haswell"))])
native = pytest.mark.skipif("x86-64-v3" not in CPUS, reason="this machine has no AVX2")


def on(machine, model, cpu=LIST):
    return replace(machine, cpu=cpu, emulator=f"qemu-x86_64 -cpu {model}")


def traced(machine, log):
    """qemu then logs the name of each function that it meets."""
    return replace(machine, emulator=f"{machine.emulator} -d in_asm -D {log}")


def cpus_whose_kernels_ran(run, log):
    writer = BundleWriter(run.program, run.weights, run.backend.targets, run.backend.options)
    writer.write(lambda unit: None)
    names = set(re.findall(r"IN: (\S+)", log.read_text()))
    return {
        target.cpu
        for target, calls in writer.levels.items()
        if any(call.callee.function.name in names for call in calls)
    }


@emulated
@pytest.mark.parametrize(
    ("model", "cpu", "expected"),
    [
        ("Nehalem", LIST, "x86-64-v2"),
        ("Haswell", LIST, "x86-64-v3"),
        ("Haswell,-avx2", LIST, "x86-64-v2"),
        ("Haswell,-xsave", LIST, "x86-64-v2"),
        ("qemu64", "x86-64-v3,x86-64,x86-64-v2", "x86-64"),
        ("Haswell", "nehalem,alderlake,x86-64-v3+nofma,znver5", "x86-64-v3+nofma"),
    ],
)
def test_the_best_level_that_the_cpu_allows_runs(machine, model, cpu, expected, tmp_path):
    rng, rows = np.random.default_rng(0), Symbol("rows", 1, 200)
    weights = ops.as_value(any_codes(rng, (300, 70), np.int8))
    function = function_of(lambda x: MatMul()(x, weights), (rows.dim, 300), dtype=np.uint8)
    given = [any_codes(rng, (23, 300), np.uint8)], {rows: 23}
    run = traced(on(machine, model, cpu), tmp_path / "log").runner(function, threads=2)
    assert_close(run(*given, threads=2), function.evaluate(*given))
    assert cpus_whose_kernels_ran(run, tmp_path / "log") == {expected}


@emulated
@pytest.mark.parametrize("model", ["Nehalem", "Haswell"])
def test_an_int8_cnn_gives_the_same_bits_on_older_cpus(machine, model):
    function, arrays, sizes, (expected,) = case(models.cnn, True)
    np.testing.assert_array_equal(on(machine, model).runner(function)(arrays, sizes)[0], expected)


@emulated
def test_a_cpu_older_than_all_gets_the_error(machine):
    with pytest.raises(RunError) as raised:
        on(machine, "qemu64").runner(function_of(ops.tanh, (40,)))([normal(40)])
    assert raised.value.status is Status.UNSUPPORTED_CPU


@emulated
def test_an_arena_from_a_newer_cpu_does_not_mislead_an_older_one(machine, tmp_path):
    function = function_of(ops.tanh, (40,))
    newer, older, oldest = (
        traced(on(machine, model), tmp_path / model).runner(function)
        for model in ("Haswell", "Nehalem", "qemu64")
    )
    regions = [new_region(newer.program.region_sizes[r]) for r in (Region.MUTABLE, Region.ARENA)]
    for run, model, cpu in ((newer, "Haswell", "x86-64-v3"), (older, "Nehalem", "x86-64-v2")):
        run.engine.run(run.weights, *regions, 1)
        assert cpus_whose_kernels_ran(run, tmp_path / model) == {cpu}
    with pytest.raises(RunError) as raised:
        oldest.engine.run(oldest.weights, *regions, 1)
    assert raised.value.status is Status.UNSUPPORTED_CPU


@pytest.mark.parametrize("model", ["Nehalem", "Haswell"])
@pytest.mark.parametrize("machine", [usable(MACHINES[name]) for name in ("windows", "macos-intel")])
def test_coff_and_mach_o(machine, model):
    def build(x):
        w = normal(24, 70)
        return cond(x.sum() > 0, lambda: [ops.tanh(x @ w)], lambda: [x @ -w])

    function = function_of(build, (5, 24))
    run = on(machine, model).runner(function)
    for x in (abs(normal(5, 24)), -abs(normal(5, 24))):
        assert_close(run([x]), function.evaluate([x]))


@native
def test_holding_this_machine_back_gives_the_bits_of_that_cpu():
    function, x = function_of(lambda x: ops.exp(x).sum(1), (9, 1000)), [normal(9, 1000)]
    run, seen = Runner(function, cpu=",".join(CPUS)), set()
    code = run.engine.code
    for cpu in CPUS:
        run.engine = run.backend.load(as_if_on(cpu, code))
        seen.add(bits := run(x)[0].tobytes())
        assert bits == Runner(function, cpu=cpu)(x)[0].tobytes()
    assert len(seen) == len(CPUS)


def save(folder, cpu, **options):
    glowpy.compile(FASHION, dims={"batch": 1}, target=LINUX, cpu=cpu, **options).save(folder)
    return json.loads((folder / "fashion.json").read_text())


@needs("nm")
def test_it_has_the_weights_and_the_memory_of_its_newest_cpu_and_says_what_it_holds(tmp_path):
    several = save(tmp_path, ["x86-64-v3", "x86-64-v4", " X86-64-v2", "x86-64-v3"])
    alone = save(tmp_path / "alone", "x86-64-v4")
    assert several["region_bytes"] == alone["region_bytes"]
    assert several["sha256"]["fashion.weights.bin"] == alone["sha256"]["fashion.weights.bin"]

    target = several["target"]
    assert target["cpu"] == LIST and "levels" not in alone["target"]
    assert [level["cpu"] for level in target["levels"]] == LEVELS[::-1]
    assert target["levels"][0]["features"] == alone["target"]["features"]
    assert target["features"] == ["sse3", "ssse3", "sse4.1", "sse4.2"]
    assert [level.cpu for level in read_bundle(tmp_path).code.levels] == LEVELS[::-1]
    assert "x86-64-v3, which needs sse3" in (tmp_path / "fashion.h").read_text()
    assert LIST in repr(glowpy.load_bundle(tmp_path))
    symbols = execute("nm", tmp_path / "fashion.o").stdout
    assert set(re.findall(r" (\w) ", symbols)) <= set("tTrR"), "it has writable data, or imports"


def test_a_cpu_that_can_run_a_better_ones_code_adds_none():
    function = function_of(lambda x: x @ normal(24, 70), (5, 24))
    several, alone = (
        Runner(function, target=LINUX, cpu=cpu).engine.code
        for cpu in ("x86-64-v4,cascadelake", "cascadelake")
    )
    assert several.files == alone.files and not several.levels


@native
def test_entries_with_embedded_weights_from_python_and_from_c(tmp_path):
    sizes = {"one": 1, "many": (1, 6)}
    entries = {name: glowpy.load(FASHION, dims={"batch": size}) for name, size in sizes.items()}
    glowpy.compile(entries, cpu=LEVELS, threads=2, embed_weights=True).save(tmp_path)
    expected = glowpy.compile(FASHION, backend="interpreter").run(IMAGE)["probabilities"]
    bundle = read_bundle(tmp_path)
    for runner in (Main(tmp_path), *glowpy.load_bundle(tmp_path).entries.values()):
        np.testing.assert_allclose(runner.run(IMAGE)["probabilities"], expected, atol=1e-5)
    for cpu in LEVELS[:2]:
        held = Compiled.from_bundle(replace(bundle, code=as_if_on(cpu, bundle.code))).entry("many")
        np.testing.assert_allclose(held.run(IMAGE)["probabilities"], expected, atol=1e-5)


@native
def test_every_level_reports_the_same_steps():
    function = function_of(lambda x: ops.exp(x @ normal(24, 70)).sum(0) @ normal(70, 3), (5, 24))
    compiled = Compiler("cpu", BuildOptions(cpu=LIST, instrument=True)).compile(function, {})
    bundle, reports = compiled.bundle, []
    for cpu in LEVELS:
        reports.append(steps := [])
        held = Compiled.from_bundle(replace(bundle, code=as_if_on(cpu, bundle.code)))
        held.execute(
            Memory(), {"x0": normal(5, 24)}, lambda _, step, steps=steps: steps.append(step)
        )
    assert len(steps) > 2 and reports == [list(range(len(steps)))] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cpu": "x86-64-v3,"}, "name is missing"),
        ({"cpu": "x86-64-v3,+avxvnni"}, "name is missing"),
        ({"cpu": "x86-64-v3,pentium9"}, "unknown CPU 'pentium9'"),
        ({"cpu": "x86-64-v3,cortex-a53"}, "not x86_64"),
        ({"cpu": []}, "a name or a list of names"),
        ({"cpu": ["x86-64", 3]}, "a name or a list of names"),
        ({"cpu": "cortex-a53,cortex-a76", "target": "arm64-apple-macos"}, "only on x86-64"),
    ],
)
def test_a_bad_list_is_refused(options, message):
    with pytest.raises(glowpy.UsageError, match=message):
        glowpy.compile(scaling(), **{"target": LINUX, **options})
