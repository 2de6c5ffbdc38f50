"""Attention that reads its keys and values where they lie, and slices that move forward."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.backends.cpu.kernels.chains import Chain
from glowpy.backends.cpu.kernels.streaming import Streamed
from glowpy.backends.cpu.passes import selection
from glowpy.graph import Symbol
from glowpy.ops.linalg import MatMul
from glowpy.ops.sources import Iota
from tests.compiling import CPUS, Runner, assert_close, function_of, plan, random_arrays
from tests.cpu.test_fast_paths import kernels_of
from tests.cpu.test_levels import levels_of
from tests.sample_models import normal
from tests.targets.machines import on_each

PAST, NEW = Symbol("past", 0, 300), Symbol("new", 1, 60)
SIZES = [{PAST: past, NEW: new} for past, new in [(0, 1), (200, 1), (7, 2), (0, 60), (291, 19)]]


def attention(seed):
    rng = np.random.default_rng(seed)
    batch, groups, heads = (int(rng.choice(x)) for x in ([1, 1, 2], [1, 2, 3], [1, 3, 4, 7]))
    depth, width = (int(x) for x in rng.choice([12, 16, 24, 64, 80], 2))
    depth += seed % 2
    stored, total = ["float32", "float16", "float32"][seed % 3], PAST.dim + NEW.dim

    def build(q, k, v, _):
        k, v = (ops.repeat(x.astype(stored).astype("float32"), (1, heads, 1, 1)) for x in (k, v))
        scores = q @ (k.transpose(0, 1, 3, 2) * 0.2)
        is_seen = ops.arange(total) <= Iota(NEW.dim, PAST.dim // 2)()[:, None]
        return ops.Softmax(3)(ops.where(is_seen, scores, -np.inf) if seed % 4 else scores) @ v

    caches = ((batch, groups, total, size) for size in (depth, width))
    return function_of(build, (batch, groups * heads, NEW.dim, depth), *caches, (PAST.dim,))


def check(function, run, all_sizes=SIZES, threads=(1,)):
    for sizes in all_sizes:
        arrays = random_arrays(function, sizes)
        first, *others = (run(arrays, sizes, count) for count in threads)
        assert_close(first, function.evaluate(arrays, sizes))
        assert all(first[0].tobytes() == other[0].tobytes() for other in others)


@pytest.mark.parametrize("seed", range(15))
def test_any_heads_give_the_same_bits_on_any_threads(seed, monkeypatch):
    monkeypatch.setattr(selection, "_LEAST_CYCLES_PER_WORKER", 1)
    function, cpu = attention(seed), CPUS[seed // 3 % len(CPUS)]
    run, alone = Runner(function, cpu=cpu, threads=5), Runner(function, cpu=cpu)
    (chain,) = (kernel for kernel in kernels_of(run.program) if isinstance(kernel, Chain))
    assert [isinstance(stage.kernel, Streamed) for stage in chain.stages] == [True, False, True]
    assert len(chain.phases) == 3
    check(function, lambda *given: (alone if given[-1] == 1 else run)(*given), threads=(1, 2, 5))


@pytest.mark.skipif("x86-64-v3" not in CPUS, reason="this machine has no AVX2")
def test_in_a_bundle_for_several_cpus():
    for run in levels_of(function := attention(1)):
        check(function, run, threads=(3,))


@on_each(["aarch64", "neon", "cortex-m55", "rv64gc", "wasm"])
def test_on_other_machines(machine):
    check(function := attention(6), machine.runner(function, threads=2), SIZES[:3], (2,))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_few_rows_meet_a_deep_transposed_operand(cpu, dtype):
    function = function_of(
        lambda a, b, c: a @ b.transpose() + c, (5, 1001), (37, 1001), (5, 37), dtype=dtype
    )
    run = Runner(function, cpu=cpu, threads=2)
    assert [isinstance(kernel, Streamed) for kernel in kernels_of(run.program)] == [True]
    check(function, run, [None], (2,))


def test_attention_to_its_own_rows_is_still_packed():
    function = function_of(lambda q, k: q @ k.transpose(0, 2, 1), *[(2, NEW.dim, 16)] * 2)
    assert not any(isinstance(x, Streamed) for x in kernels_of(plan(function, "cpu")[0]))


@pytest.mark.parametrize(
    ("after", "rows"),
    [
        (lambda y: ops.Softmax(2)(y * y)[:, -1], 1),
        (lambda y: (y.transpose(1, 0, 2) + 1)[0], 1),
        (lambda y: ops.Softmax(1)(y)[:, -1], NEW.dim),
        (lambda y: y[:, -1] + y[:, 0], NEW.dim),
        (lambda y: (y[:, -1], y), NEW.dim),
    ],
)
def test_only_the_row_that_is_read_is_multiplied(after, rows):
    function = function_of(lambda x: after(x @ ops.as_value(normal(8, 6))), (2, NEW.dim, 8))
    nodes = plan(function)[1]["choose layouts"].nodes
    assert [node.result.shape[1] for node in nodes if isinstance(node.op, MatMul)] == [rows]
    check(function, Runner(function), [{NEW: 1}, {NEW: 9}])
