"""Winograd's patches overhang an image's edges, and few random graphs have a layer that suits."""

import numpy as np
import pytest

import glowpy
from glowpy.backends.cpu.kernels.winograd import Winograd
from glowpy.graph.arrays import sizes_of
from glowpy.ir import Call
from tests.compiling import CPUS, Runner, assert_close
from tests.differential.oracles import oracle
from tests.differential.test_random_graphs import COUNT
from tests.differential.trials import treat_as_large
from tests.safety import abuse
from tests.sample_models import normal, parse


@pytest.mark.parametrize("seed", range(COUNT // 10))
def test_a_convolution_keeps_to_its_regions(seed, monkeypatch):
    treat_as_large(monkeypatch)
    rng = np.random.default_rng(seed)
    channels, outputs = rng.choice([16, 17, 33, 40], 2).tolist()
    pads, (height, width) = rng.integers(0, 3, 4).tolist(), rng.integers(3, 15, 2).tolist()
    graph = f"""m (float[2, {channels}, {height}, width] x) => (float[] y) {{
        y = Conv<pads = {pads}>(x, w)
    }}"""
    model = parse(graph, w=normal(outputs, channels, 3, 3))
    function = glowpy.load(model, dims={"width": (3, 14) if seed % 2 else width}).main
    runner = Runner(function, cpu=CPUS[seed % len(CPUS)], threads=3)
    assert any(isinstance(x, Call) and isinstance(x.kernel, Winograd) for x in runner.program.steps)
    x = normal(2, channels, height, width)
    sizes = sizes_of({"x": function.inputs[0].type}, [x])
    found = abuse.steady_outcome(runner, [x], sizes, abuse.CALLERS)
    assert_close(found, oracle(model).run(None, {"x": x}), 1e-4)
    abuse.steady_outcome(runner, [abuse.with_extremes(x, rng)], sizes)
