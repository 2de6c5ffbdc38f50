"""Large masks are made where they are read."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.backend import BuildOptions
from glowpy.backends.cpu import CpuBackend
from glowpy.compiler.pipeline import compile_function
from glowpy.compiler.strip_mining.limit import arena_bytes
from glowpy.passes import rematerialize
from tests.compiling import assert_backend_agrees, bounded, function_of, plan


def two_layers(mask_of, longest):
    def build(x, padding):
        mask = mask_of(x.shape[2], padding)
        for _ in range(2):
            x = ops.Softmax(3)(x @ x.transpose(0, 1, 3, 2) + mask) @ x
        return x

    length = bounded("seq", 1, longest)
    return function_of(build, (1, 4, length, 16), (length,))


def causal(length, padding):
    return ops.where(ops.arange(length) > ops.arange(length)[:, None], np.float32(-1e9), 0)


def padded(length, padding):
    return ops.where(padding > 1, -1e4, causal(length, padding))[None, None]


def sliced(length, padding):
    return causal(length + 3, padding)[1:-2, :-3].transpose()


MASKS = pytest.mark.parametrize("mask", [causal, padded, sliced])


@MASKS
def test_a_shared_mask_takes_no_memory(mask):
    masked, plain = (
        arena_bytes(compile_function(two_layers(each, 32768), CpuBackend(BuildOptions(threads=1))))
        for each in (mask, lambda *_: np.float32(0))
    )
    assert masked < 1.1 * plain


@MASKS
@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_it_has_the_same_elements(mask, backend, monkeypatch):
    monkeypatch.setattr(rematerialize, "_LEAST_MASK_ELEMENTS", 1)
    function = two_layers(mask, 40)
    for length in 1, 19, 40:
        assert_backend_agrees(function, {function.symbols[0]: length}, 1e-4, backend)


def test_a_costly_mask_is_stored():
    def build(x, steps):
        mask = ops.exp(steps - steps[:, None])
        return x + mask, x * mask

    _, stages = plan(function_of(build, (2, 2048, 2048), (2048,)))
    assert [node.op for node in stages["rematerialize"].nodes].count(ops.exp) == 1
