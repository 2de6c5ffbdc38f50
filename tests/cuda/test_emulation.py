"""The emulation runs correct kernels correctly, and shows what is wrong with wrong ones."""

import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.c_programs import needs
from tests.compiling import Runner, assert_close, function_of, random_arrays
from tests.cuda.emulating import ORDERS, emulated_backend, emulated_compiler

pytestmark = needs("g++")

SOURCE = Path(__file__).parent / "emulation_probes.cu"
THREADS = np.arange(64)


@dataclass
class Result:
    error: str
    output: np.ndarray
    complaint: str


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probes")
    for order in ORDERS:
        command = emulated_compiler(sanitize=True, order=order)
        subprocess.run([*command, "-Wall", "-Werror", SOURCE, "-o", folder / order], check=True)

    def run(name, order="forward", **environment):
        ran = subprocess.run(
            [folder / order, name], capture_output=True, text=True, env=os.environ | environment
        )
        error, *output = ran.stdout.split() or ["crashed"]
        return Result(error, np.array(output, float), ran.stderr)

    return run


def shifted(distance):
    other = THREADS - distance
    blocks = [np.where((other >= 0) & (other < 64), 64 * block + other, -1) for block in range(4)]
    return np.concatenate(blocks)


def product(depth):
    numbers = np.arange(16 * depth).reshape(16, depth)
    return (numbers % 7 @ (numbers % 5).T + 1).ravel()


EXPECTED = {
    "coordinates": [1000 * b + 100 * z + 10 * y + x for b, z, y, x in np.ndindex(4, 2, 4, 8)],
    "shift_up": shifted(32),
    "shuffles": [
        *THREADS // 8 * 8 + 3,
        *THREADS ^ 5,
        *np.where(THREADS % 16 < 12, THREADS + 4, THREADS),
        *np.where(THREADS % 32 >= 4, THREADS - 4, THREADS),
    ],
    "atomics": [10000 + sum(range(100)), 49],
    "roundings": [
        *(2048 + THREADS / 2).astype(np.float16).astype(float),
        *(256 + THREADS / 2).astype(ml_dtypes.bfloat16).astype(float),
        *np.where(THREADS > 32, 258, 256),
        *2048 + (THREADS + 2) // 4 * 2,
    ],
    "half_product": product(16),
    "bfloat_product": product(16),
    "tf32_product": product(8),
    "wide_store": [*[np.nan] * 4, 1, 2, 3, 4],
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", EXPECTED)
def test_a_correct_kernel(probe, name, order):
    result, written = probe(name, order), len(EXPECTED[name])
    assert (result.error, result.complaint) == ("cudaSuccess", "")
    np.testing.assert_array_equal(result.output[:written], EXPECTED[name])
    assert np.isnan(result.output[written:]).all(), "fresh device memory is dirty"


@pytest.mark.parametrize(
    ("name", "distance", "lucky", "unlucky"),
    [("racing_up", 32, "forward", "reverse"), ("racing_down", -32, "reverse", "forward")],
)
def test_a_missing_barrier_shows_in_one_of_the_orders(probe, name, distance, lucky, unlucky):
    np.testing.assert_array_equal(probe(name, lucky).output, shifted(distance))
    # In every block, not only the first: shared memory is soiled for each.
    dirt = np.where(shifted(distance) < 0, -1, np.nan)
    np.testing.assert_array_equal(probe(name, unlucky).output, dirt)


@pytest.mark.parametrize(
    ("order", "statement", "weaker"),
    [
        ("forward", b"__pipeline_wait_prior(ahead - 1);", b""),
        ("reverse", b"__pipeline_wait_prior(ahead - 1);", b"__pipeline_wait_prior(ahead);"),
        ("forward", b"__syncthreads();  // Every thread's share", b"//"),
        ("reverse", b"__syncthreads();  // The sums take", b"//"),
    ],
    ids=["no wait", "short wait", "no barrier after the wait", "no barrier at the end"],
)
def test_weakening_an_emitted_product_shows(order, statement, weaker):
    function = function_of(lambda a, b: a @ b, (40, 400), (400, 64))
    arrays = random_arrays(function)
    with emulated_backend(order):
        run = Runner(function, "cuda", cpu="sm_80+1sm")
        assert_close(run(arrays), function.evaluate(arrays))
        code = run.engine.code
        source = code.files[".cu"].replace(statement, weaker)
        run.engine = run.backend.load(replace(code, files={**code.files, ".cu": source}))
        racing = run(arrays)
    with pytest.raises(AssertionError):
        assert_close(racing, function.evaluate(arrays))


@pytest.mark.parametrize(
    ("name", "error", "complaint"),
    [
        ("misaligned_store", "cudaErrorLaunchFailure", "misaligned address"),
        ("misaligned_fragment", "cudaErrorLaunchFailure", "aligned to 32 bytes"),
        ("partial_warp_fragment", "cudaErrorLaunchFailure", "needs all 32 lanes"),
        ("early_return", "cudaErrorLaunchFailure", "only some threads of a block"),
        ("two_barriers", "cudaErrorLaunchFailure", "only some threads of a block"),
        ("lonely_shuffle", "cudaErrorLaunchFailure", "only some lanes of a warp"),
        ("global_overrun", "crashed", "heap-buffer-overflow"),
        ("shared_overrun", "crashed", "global-buffer-overflow"),
        ("large_block", "cudaErrorInvalidConfiguration", ""),
        ("tall_grid", "cudaErrorInvalidConfiguration", ""),
        ("empty_grid", "cudaErrorInvalidConfiguration", ""),
        ("host_pointer", "cudaErrorIllegalAddress", ""),
    ],
)
def test_a_wrong_kernel_or_launch(probe, name, error, complaint):
    result = probe(name)
    assert result.error == error
    assert complaint in result.complaint


@pytest.mark.parametrize(
    ("setting", "value", "error"),
    [
        ("EMULATED_CUDA_DRIVER", "0", "cudaErrorInsufficientDriver"),
        ("EMULATED_CUDA_DEVICES", "0", "cudaErrorNoDevice"),
        ("EMULATED_CUDA_MEMORY", "1023", "cudaErrorMemoryAllocation"),
        ("EMULATED_CUDA_MEMORY", "1024", "cudaSuccess"),
    ],
)
def test_a_lesser_machine(probe, setting, value, error):
    assert probe("wide_store", **{setting: value}).error == error


@needs("nvcc")
def test_the_probes_are_real_cuda(tmp_path):
    subprocess.run(["nvcc", "-arch=sm_80", "-ptx", SOURCE, "-o", tmp_path / "ptx"], check=True)
    assert "wmma.mma.sync" in (tmp_path / "ptx").read_text()
