"""Attention skips the last keys where a mask hides them, and only there."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.graph import Symbol
from tests.compiling import CPUS, Runner, assert_close, function_of, random_arrays

QUERIES, KEYS = 150, 333
LEAST = np.finfo(np.float32).min
SPELLINGS = {
    "added": lambda scores, seen: scores / 4 + ops.where(seen, 0.0, LEAST),
    "added, then scaled": lambda scores, seen: (ops.where(seen, 0.0, -np.inf) + scores) * 0.25,
    "chosen": lambda scores, seen: ops.where(seen, scores * 0.25, LEAST),
    "chosen infinity": lambda scores, seen: ops.where(~seen, -np.inf, scores * 0.25),
}
NEAR_MISSES = {
    "a mild penalty": lambda scores, seen: scores + ops.where(seen, 0.0, -5.0),
    "negated": lambda scores, seen: (scores + ops.where(seen, 0.0, LEAST)) * -0.25,
    "scaled away": lambda scores, seen: (scores + ops.where(seen, 0.0, LEAST)) * 1e-38,
    "capped": lambda scores, seen: ops.tanh(scores + ops.where(seen, 0.0, LEAST)),
    "cancelled": lambda scores, seen: ops.maximum(scores + ops.where(seen, 0.0, LEAST), -1.0),
}
_QUERY, _KEY = np.ogrid[:QUERIES, :KEYS]
PATTERNS = {
    "causal": _KEY <= _QUERY,
    "padding": (_KEY < 65) | (_QUERY < 0),
    "window": abs(_KEY - 2 * _QUERY) < 9,
    "last key": (_KEY == KEYS - 1) | (_KEY == _QUERY),
    "a blind query": (_KEY <= _QUERY) & (_QUERY != 40),
    "all": _KEY >= 0 * _QUERY,
}


def attention(masked, keys=KEYS, after=lambda chances: chances):
    def build(q, k, v, mask):
        scores = masked(q @ k.transpose(0, 2, 1), mask > 0)
        powers = ops.exp(scores - scores.max(2, keepdims=True))
        return after(powers / powers.sum(2, keepdims=True)) @ v

    return function_of(build, (8, QUERIES, 16), (8, keys, 16), (8, keys, 24), (QUERIES, keys))


def inputs(function, pattern, sizes=None):
    q, k, v, mask = random_arrays(function, sizes)
    return [q, k, v, PATTERNS[pattern][:, : mask.shape[1]].astype(np.float32)]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("cpu", CPUS)
def test_any_mask(spelling, cpu):
    function = attention(SPELLINGS[spelling])
    run = Runner(function, cpu=cpu, threads=2)
    for pattern in PATTERNS:
        arrays = inputs(function, pattern)
        assert_close(run(arrays, threads=2), function.evaluate(arrays))

    # What is skipped is never read.
    arrays = inputs(function, "causal")
    expected = run(arrays)
    arrays[1][:, 256:] = arrays[2][:, 256:] = np.nan
    np.testing.assert_array_equal(run(arrays), expected)


def test_a_bounded_number_of_keys():
    keys = Symbol("keys", 1, KEYS)
    function = attention(SPELLINGS["added"], keys.dim)
    run = Runner(function)
    for count in (1, 3, 16, 17, 200):
        arrays = inputs(function, "causal", {keys: count})
        assert_close(run(arrays, {keys: count}), function.evaluate(arrays, {keys: count}))


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_what_does_not_hide_a_key(name):
    function = attention(NEAR_MISSES[name])
    arrays = inputs(function, "causal")
    assert_close(Runner(function)(arrays), function.evaluate(arrays))


@pytest.mark.parametrize("after", [lambda p: p + 0.01, lambda p: p - p.mean(2, keepdims=True)])
def test_chances_that_are_not_zero_for_hidden_keys(after):
    function = attention(SPELLINGS["added"], after=after)
    arrays = inputs(function, "causal")
    assert_close(Runner(function)(arrays), function.evaluate(arrays))


def test_a_mask_that_the_chain_itself_computes():
    def build(q, k, v, mask):
        bias = ops.where(mask > mask.mean(2, keepdims=True), 0.0, LEAST)
        scores = q @ k.transpose(0, 2, 1) + bias * mask.max(2, keepdims=True)
        powers = ops.exp(scores - scores.max(2, keepdims=True))
        return powers / powers.sum(2, keepdims=True) @ v

    function = function_of(build, (8, QUERIES, 16), (8, KEYS, 16), (8, KEYS, 8), (8, QUERIES, KEYS))
    arrays = random_arrays(function)
    arrays[3] = np.tile(PATTERNS["window"], (8, 1, 1)).astype(np.float32)
    assert_close(Runner(function)(arrays), function.evaluate(arrays))
