"""Running a function's kernels: under emulation, or on a GPU if tools.gpu_check says so."""

from glowpy import ops
from glowpy.graph import Symbol
from glowpy.ir import Call
from tests.compiling import Runner, assert_close, plan, random_arrays
from tests.cuda.emulating import gpu_or_emulation

N, M = Symbol("n", 0, 40), Symbol("m", 1, 70)


def emulated(function, order="forward", **options):
    with gpu_or_emulation(order):
        return Runner(function, "cuda", **options)


def assert_agrees(run, function, *all_sizes, tolerance=1e-5):
    for sizes in all_sizes or [None]:
        arrays = random_arrays(function, sizes)
        assert_close(run(arrays, sizes), function.evaluate(arrays, sizes), tolerance)


def kernels_of(function):
    steps = plan(function, "cuda")[0].steps
    return [type(step.kernel).__name__ for step in steps if isinstance(step, Call)]


def attention(q, k, v, mask):
    scores = q @ k.transpose(0, 2, 1) * 0.25 + mask
    return ops.Softmax(2)(scores) @ v
