"""Compiling under memory limits."""

import numpy as np
import pytest

from glowpy.compiler.strip_mining.limit import MemoryLimitError, arena_bytes
from glowpy.graph import Constant
from glowpy.ir import Repeat
from tests.compiling import plan


def weights(*shape, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return Constant((rng.standard_normal(shape) / np.prod(shape[1:]) ** 0.5).astype(np.float32))


def unlimited_arena(function, backend="interpreter", **options):
    return arena_bytes(plan(function, backend, **options)[0])


def least_arena(function, backend="interpreter", **options):
    """The size that the error asks for."""
    with pytest.raises(MemoryLimitError) as caught:
        plan(function, backend, memory_limit=1, **options)
    return caught.value.needed


def loops(program):
    return [action for action in program.actions if isinstance(action, Repeat)]
