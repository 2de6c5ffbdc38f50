"""Modules as a source, and as what `load` returns."""

import numpy as np
import pytest

import glowpy
from glowpy import ops
from tests.sample_models import FASHION, normal, parse


def doubling(high=8):
    module = glowpy.Module()
    doubled = module.input("x", (module.dim("n", 2, high), 3)) * 2
    doubled.name = "doubled"
    module.define({"y": ops.tanh(doubled)})
    return module


@pytest.mark.parametrize("dims", [None, {"n": 4}, {"n": (3, 5)}])
def test_a_module_runs_within_its_own_range_or_a_narrower_one(dims):
    x = normal(4, 3)
    y = glowpy.compile(doubling(), dims=dims).run({"x": x})["y"]
    np.testing.assert_allclose(y, np.tanh(2 * x), atol=1e-6)


@pytest.mark.parametrize(("size", "message"), [(9, "at most 8"), ((1, 4), "at least 2")])
def test_a_modules_range_cannot_be_widened(size, message):
    with pytest.raises(glowpy.UsageError, match=message):
        glowpy.compile(doubling(), dims={"n": size})


def test_a_named_value_can_be_an_output():
    executable = glowpy.compile(doubling(None), backend="interpreter", outputs=["doubled", "y"])
    outputs = executable.run({"x": normal(20, 3)})
    assert list(outputs) == ["doubled", "y"]
    np.testing.assert_array_equal(outputs["doubled"], 2 * normal(20, 3))
    with pytest.raises(glowpy.UsageError, match="no tensor named 'tripled'"):
        glowpy.compile(doubling(), outputs=["tripled"])


def test_an_inputs_size_cannot_be_an_expression():
    module = glowpy.Module()
    module.define({"y": module.input("x", (2 * module.dim("n", 1, 4),))})
    with pytest.raises(glowpy.UnsupportedError, match="dimension of its own"):
        glowpy.compile(module)


def test_a_loaded_model_compiles_as_its_file_does():
    module = glowpy.load(FASHION)
    assert module.name == "fashion"
    assert "%image: float32[batch, 1, 28, 28]" in str(module)
    inputs = {"image": normal(2, 1, 28, 28)}
    ours, theirs = (glowpy.compile(m, backend="interpreter").run(inputs) for m in (module, FASHION))
    np.testing.assert_array_equal(ours["probabilities"], theirs["probabilities"])


def test_a_module_as_a_networkx_graph():
    module = glowpy.load(
        parse("m (float[2] x) => (float[] y) { a = Relu(x) b = Neg(a) y = Add(a, b) }")
    )
    graph = glowpy.to_networkx(module)
    operators = dict(graph.nodes(data="operator"))
    edges = {
        (operators[a], operators[b], *tensors) for a, b, tensors in graph.edges(data="tensors")
    }
    assert edges == {("Relu", "negative", "a"), ("Relu", "add", "a"), ("negative", "add", "b")}
    assert {str(type) for _, type in graph.nodes(data="type")} == {"float32[2]"}
    assert [name for _, name in graph.nodes(data="name")] == [x.origin for x in module.main.nodes]
