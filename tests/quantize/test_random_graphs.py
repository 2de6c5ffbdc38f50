"""Narrowing random graphs. GLOWPY_RANDOM_GRAPHS=N runs N of each kind."""

import os

import numpy as np
import pytest

from glowpy.frontend import SizedModel
from glowpy.graph.arrays import sizes_of
from glowpy.graph.verify import verify_function
from glowpy.options import ModelOptions
from glowpy.quantize import Numerics
from tests.differential.graphs import BOUNDS, RandomGraph
from tests.quantize.networks import calibrated

COUNT = int(os.environ.get("GLOWPY_RANDOM_GRAPHS", "20"))


@pytest.mark.parametrize("is_bounded", [False, True], ids=["fixed", "bounded"])
@pytest.mark.parametrize("seed", range(COUNT))
def test_the_narrow_graph_is_close_to_the_float_one(seed, is_bounded):
    graph = RandomGraph([seed, is_bounded], is_bounded)
    model, inputs = graph.model(), graph.random_inputs()
    profile = calibrated(model, [inputs])
    original = SizedModel.open(model, ModelOptions(dims=BOUNDS if is_bounded else None)).function
    sizes = sizes_of({x.name: x.type for x in original.inputs}, list(inputs.values()))
    for numerics in Numerics(profile=profile), Numerics(precision="float16"):
        function = numerics.apply(original)
        verify_function(function)
        pairs = zip(
            *(f.evaluate(inputs.values(), sizes) for f in (function, original)), strict=True
        )
        for actual, exact in pairs:
            assert (actual.dtype, actual.shape) == (exact.dtype, exact.shape)
            e = np.linalg.norm(actual.astype(float) - exact) / (np.linalg.norm(exact) or 1)
            assert e < (0.05 if numerics.profile else 0.005), e
