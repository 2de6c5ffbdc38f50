"""What a memory limit splits, what it leaves alone, and what it says when it cannot be kept."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import glowpy
from glowpy import ops
from glowpy.cli import commands
from glowpy.compiler.strip_mining.limit import MemoryLimitError, arena_bytes
from glowpy.graph import Constant
from glowpy.ir import Call, Copy, Region
from glowpy.ops.arrays.tiling import repeat
from glowpy.ops.control import cond, loop
from glowpy.ops.layers.convolution import Conv
from glowpy.ops.layers.pooling import MaxPool
from glowpy.ops.windows import Window
from glowpy.support.byte_counts import byte_count
from tests.c_programs import needs
from tests.compiling import (
    Runner,
    assert_backend_agrees,
    assert_close,
    bounded,
    function_of,
    plan,
    random_arrays,
)
from tests.cuda.emulating import emulated_backend
from tests.differential.test_random_graphs import oracle
from tests.ir.limits import least_arena, loops, unlimited_arena, weights
from tests.sample_models import normal

FASHION = Path(__file__).parents[2] / "examples" / "fashion" / "fashion.onnx"
BACKENDS = pytest.mark.parametrize("backend", ["interpreter", "cpu"])


def convolved(x, outputs, size=1, groups=1):
    window = Window.of([size] * 2, pads=[(size // 2, size // 2)] * 2)
    return Conv(window, groups)(x, weights(outputs, x.shape[1] // groups, size, size))


def bottleneck(x, width=96):
    wide = ops.maximum(convolved(x, width), 0)
    return x + convolved(ops.maximum(convolved(wide, width, 3, groups=width), 0), x.shape[1])


def pooled(x):
    return MaxPool(Window.of([2, 2], [2, 2]))(x)


def feed_forward(x):
    y = x + ops.maximum(x @ weights(32, 256), 0) @ weights(256, 32)
    centred = y - y.mean(-1, keepdims=True)
    return centred / ops.sqrt((centred * centred).mean(-1, keepdims=True))


def attention(x):
    q, k, v = (x @ weights(16, 16, seed=seed) for seed in range(3))
    scores = ops.exp(q @ k.transpose(0, 2, 1) / 16)
    return scores / scores.sum(-1, keepdims=True) @ v


def split_program(function, limit, backend="cpu", sizes=None, **options):
    """The program, once it is seen to fit and to give the right results."""
    runner = Runner(function, backend, memory_limit=limit, **options)
    assert arena_bytes(runner.program) <= limit < unlimited_arena(function, backend, **options)
    arrays = random_arrays(function, sizes)
    assert_close(runner(arrays, sizes, threads=4), function.evaluate(arrays, sizes), 1e-4)
    return runner.program


def kernels(program):
    return [str(step.kernel) for step in program.steps if isinstance(step, Call)]


def test_a_model_that_fits_compiles_to_the_same_bytes():
    function = function_of(bottleneck, (1, 16, 24, 24))
    free = Runner(function, threads=4)
    limited = Runner(function, threads=4, memory_limit=arena_bytes(free.program))
    assert limited.engine.code == free.engine.code
    assert limited.weights.tobytes() == free.weights.tobytes()


def test_strips_share_their_kernels_and_weights():
    function = function_of(bottleneck, (1, 16, 47, 24))
    whole, _ = plan(function, "cpu", optimize="size")
    split = split_program(function, 100_000, optimize="size")
    assert loops(split)[0].trips > 8
    assert len(kernels(split)) == len(kernels(whole))
    assert split.region_sizes[Region.CONSTANT] == whole.region_sizes[Region.CONSTANT]


def test_a_looser_limit_takes_fewer_bands_and_leaves_small_layers_whole():
    function = function_of(lambda x: bottleneck(pooled(pooled(bottleneck(x)))), (1, 16, 48, 24))
    trips = []
    for limit in (120_000, 200_000, 400_000):
        (bands,) = loops(plan(function, memory_limit=limit)[0])
        trips.append(bands.trips)
    assert trips[0] > trips[1] > trips[2]


def test_a_batch_is_split_before_rows_are_as_it_has_no_halo():
    function = function_of(bottleneck, (4, 16, 12, 12))
    program = split_program(function, unlimited_arena(function) // 3, "interpreter")
    assert {step.output.shape[:3] for step in program.steps} == {(1, 12, 12)}


@BACKENDS
@pytest.mark.parametrize("length", [1, 37, 200])
def test_a_feed_forward_block_goes_by_tokens(backend, length):
    tokens = bounded("tokens", 1, 200)
    function = function_of(lambda x: feed_forward(feed_forward(x)), (1, tokens, 32))
    split_program(function, 50_000, backend, {function.symbols[0]: length})


@BACKENDS
def test_attention_holds_some_rows_of_its_scores_and_packs_its_keys_once(backend):
    program = split_program(function_of(attention, (1, 150, 16)), 45_000, backend)
    in_loop = program.actions[program.actions.index(loops(program)[0]) :]
    assert not any(isinstance(action, Copy) for action in in_loop)


def test_kernels_that_the_backend_joins_need_no_split():
    def both(x, image):
        return attention(x), bottleneck(image)

    function = function_of(both, (1, 1024, 16), (1, 16, 64, 24))
    (bands,) = loops(split_program(function, 600_000))
    assert bands.trips <= 4


def test_a_copy_stays_in_a_loop_that_fills_its_source():
    def step(index, x, y):
        pair = ops.concatenate([x, x])
        row = ops.concatenate([pair, ops.exp(y[index])])
        return [ops.concatenate([pair[::2], x]) * 3, row * 2]

    function = function_of(lambda x, y: loop(lambda index: step(index, x, y), 3), (4,), (3, 4))
    assert_backend_agrees(function, backend="interpreter")


@BACKENDS
def test_upsampled_and_joined_tensors_are_never_held_whole(backend):
    def decoder(small, large):
        upsampled = repeat(convolved(small, 32), [1, 1, 4, 4])
        return convolved(ops.concatenate([upsampled, convolved(large, 32)], 1), 2, 3)

    function = function_of(decoder, (1, 8, 10, 6), (1, 8, 40, 24))
    split_program(function, 40 * 24 * 32 * 4 // 2, backend)


@BACKENDS
def test_sizes_that_must_agree_at_run_time_are_still_checked(backend):
    def with_skip(x):
        wide = convolved(x, 64)
        return convolved(wide + repeat(pooled(wide), [1, 1, 2, 2]), 2, 3)

    function = function_of(with_skip, (1, 8, bounded("height", 2, 64), 16))
    (height,) = function.symbols
    split_program(function, 150_000, backend, {height: 38})
    runner = Runner(function, backend, memory_limit=150_000)
    with pytest.raises(glowpy.RunError, match="a dimension"):
        runner(random_arrays(function, {height: 37}), {height: 37})


@BACKENDS
def test_layers_inside_a_branch_are_split(backend):
    def either(x):
        return cond(x.max() > 0, lambda: [bottleneck(x)], lambda: [x * 2])[0]

    split_program(function_of(either, (1, 16, 32, 16)), 120_000, backend)


@needs("g++")
def test_strips_run_on_the_cuda_emulation():
    function = function_of(lambda x: bottleneck(x, 32), (1, 8, 13, 6))
    with emulated_backend():
        assert loops(split_program(function, 10_000, "cuda"))


def test_the_schedule_moves_a_loop_to_free_a_large_tensor_first():
    def branches(x, y):
        large = ops.exp(y @ weights(8, 600))
        return large.max() + bottleneck(x).sum() + large.min()

    function = function_of(branches, (1, 16, 32, 16), (40, 8))
    split_program(function, 110_000, "interpreter")


def test_a_kernel_with_less_scratch_comes_before_any_split():
    function = function_of(lambda x: convolved(convolved(x, 64), 64, 3).sum(), (1, 8, 28, 28))
    assert any("winograd" in kernel for kernel in kernels(plan(function, "cpu")[0]))
    program = split_program(function, 2 * 28 * 28 * 64 * 4 + 8000)
    assert not loops(program)
    assert not any("winograd" in kernel for kernel in kernels(program))


def test_every_threads_scratch_counts():
    function = function_of(lambda x: (x @ weights(1024, 512)).sum(), (256, 1024))
    split_program(function, 256 * 512 * 4 + 4000, threads=16)


def test_rows_that_a_reduction_runs_over_are_held_whole():
    def normalised(x):
        wide = x @ weights(8, 64)
        return (wide - wide.mean(0, keepdims=True)) @ weights(64, 2)

    assert least_arena(function_of(normalised, (100, 8))) >= 100 * 64 * 4


def test_the_error_names_the_tensors_and_a_limit_that_works():
    options = {"shapes": {"image": (1, 1, 28, 28)}, "threads": 2}
    with pytest.raises(glowpy.UsageError) as caught:
        glowpy.compile(FASHION, memory_limit="1KiB", **options)
    message, needed = str(caught.value), caught.value.needed
    assert f"needs {needed:,} bytes" in message
    assert "the memory limit is 1,024" in message
    assert "12,544  'relu_3', as float32[1, 7, 7, 64]" in message

    image = {"image": np.random.default_rng(0).random((1, 1, 28, 28), np.float32)}
    results = glowpy.compile(FASHION, memory_limit=needed, **options).run(image)
    assert_close(list(results.values()), oracle(onnx.load(FASHION)).run(None, image))


def test_the_flag_bounds_the_bundles_arena(tmp_path):
    def compiled(limit):
        line = ["compile", str(FASHION), "-o", str(tmp_path), "--json", "--memory-limit", limit]
        return CliRunner().invoke(commands.glowpy, line, catch_exceptions=False)

    assert json.loads(compiled("32KiB").stdout)["region_bytes"]["activations"] <= 32 * 1024
    assert "--memory-limit must be a number of bytes" in compiled("32 K").stderr


@pytest.mark.parametrize(
    ("amount", "count"),
    [("1.5MB", 1_500_000), ("64KiB", 65536), (" 2 gib", 2**31), ("4096", 4096), (np.int32(7), 7)],
)
def test_sizes(amount, count):
    assert byte_count(amount, "it") == count


@pytest.mark.parametrize("amount", ["", "1.5", "1.5B", "-1", 0, "0MB", "1M", "1e6", 1.5, True, "٣"])
def test_what_is_no_size(amount):
    with pytest.raises(glowpy.UsageError, match="it must be a number of bytes"):
        byte_count(amount, "it")


def test_an_output_that_is_also_reduced_is_read_where_it_lies():
    def least_arena(is_pooled):
        def build(x):
            for seed, shape in enumerate([(16, 3, 3, 3), (16, 16, 3, 3), (3, 16, 3, 3)]):
                window = ops.Window.of((3, 3), pads=[(1, 1)] * 2)
                x = ops.Relu()(ops.Conv(window)(x, Constant(normal(*shape, seed=seed))))
            return [x, x.max((2, 3))] if is_pooled else x

        with pytest.raises(MemoryLimitError) as caught:
            plan(function_of(build, (1, 3, 2160, 3840)), "cpu", memory_limit=1, threads=1)
        return caught.value.needed

    assert least_arena(True) == least_arena(False) < 2_000_000
