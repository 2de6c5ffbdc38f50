"""Small networks, and ways to look at what narrowing makes of them."""

import numpy as np

import glowpy
from glowpy import ops
from glowpy.frontend import SizedModel
from glowpy.graph.verify import verify_function
from glowpy.options import ModelOptions
from glowpy.quantize import Numerics
from tests.sample_models import normal, parse


def residual(seed=0):
    """Unfolded BatchNorm, a pool, a residual block with a projection, a Concat and a classifier."""
    graph = """net (float[batch, 3, 12, 12] x) => (float[] y) {
        [stem] c0 = Conv<pads = [1, 1, 1, 1]>(x, w0, b0)
        [norm] n0 = BatchNormalization(c0, gain, shift, mean, variance)
        r0 = Relu(n0)
        p0 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r0)
        [body] c1 = Conv<pads = [1, 1, 1, 1]>(p0, w1)
        r1 = Relu(c1)
        [expand] c2 = Conv(r1, w2)
        [project] c3 = Conv(p0, w3)
        [join] s = Add(c2, c3)
        r2 = Relu(s)
        both = Concat<axis = 1>(r2, r1)
        [mix] c4 = Conv(both, w4)
        r4 = Relu(c4)
        pooled = GlobalAveragePool(r4)
        flat = Flatten(pooled)
        [head] y = Gemm<transB = 1>(flat, w5, b5)
    }"""
    shapes = [(8, 3, 3, 3), (8, 8, 3, 3), (16, 8, 1, 1), (16, 8, 1, 1), (16, 24, 1, 1), (5, 16)]
    weights = {f"w{i}": layer_weights(*shape, seed=seed + i) for i, shape in enumerate(shapes)}
    gain, shift, mean, variance, b0 = normal(5, 8)
    statistics = {"gain": gain, "shift": shift, "mean": mean, "variance": 1 + variance**2}
    return parse(graph, **weights, **statistics, b0=b0, b5=normal(5))


def layer_weights(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.prod(shape[1:]) ** 0.5)


def module_of(build, *shape, dtype=np.float32):
    """y = build(x), for any batch."""
    module = glowpy.Module()
    module.define({"y": build(module.input("x", (module.dim("batch"), *shape), dtype))})
    return module


def calibrated(model, data, **options):
    return glowpy.calibrate(model, data, **{"backend": "interpreter"} | options)


def run(model, x, **options):
    return glowpy.compile(model, **{"backend": "interpreter"} | options).run({"x": x})["y"]


def narrowed(model, batch=2, **options):
    """The verified function, and the last summary."""
    original = SizedModel.open(model, ModelOptions(dims={"batch": batch})).function
    function, summaries = Numerics(**options).summarised(original)
    verify_function(function)
    return function, summaries[-1]


def quantised_tensors(function):
    return {node.operands[0].name for node in function.nodes if isinstance(node.op, ops.Quantize)}


def error(actual, exact):
    return np.linalg.norm(actual.astype(np.float64) - exact) / np.linalg.norm(exact)
