"""Choosing the sizes of a model's inputs."""

import numpy as np
import pytest

import glowpy
from glowpy.frontend import SizedModel
from glowpy.graph import Symbol
from glowpy.options import ModelOptions
from tests.sample_models import normal, parse

NAMED = parse("m (float[batch, seq] a, float[batch, seq] b) => (float[] y) { y = Add(a, b) }")
UNNAMED = parse("m (float[?, 3] a, float[?, 3] b) => (float[] y) { y = Add(a, b) }")
UNRANKED = parse("m (float[] a) => (float[] y) { y = Relu(a) }")


def opened(model, shapes=None, dims=None):
    return SizedModel.open(model, ModelOptions(shapes=shapes, dims=dims))


def shapes_of(model):
    return {name: str(type).removeprefix("float32") for name, type in model.types.items()}


def test_a_shape_binds_the_names_that_other_inputs_share():
    model = opened(NAMED, {"a": (2, (1, 9))})
    assert shapes_of(model) == {"a": "[2, seq]", "b": "[2, seq]"}
    assert model.symbols == [Symbol("seq", 1, 9)]


def test_dims_and_shapes_may_repeat_each_other():
    model = opened(NAMED, {"a": np.array([2, 5])}, {"seq": 5, "batch": [2, 2]})
    assert shapes_of(model) == {"a": "[2, 5]", "b": "[2, 5]"}


def test_an_unnamed_size_never_takes_a_name_in_use():
    model = opened(parse("m (float[?, a_0] a) => (float[] y) { y = Relu(a) }"))
    assert [symbol.name for symbol in model.unbound] == ["a_0_", "a_0"]


def test_sizes_that_must_be_equal_become_one_symbol():
    model = opened(UNNAMED, {"b": ((2, 8), 3)}).unified()
    assert model.symbols == [Symbol("a_0", 2, 8)]
    assert not any(node.conditions() for node in model.function.nodes)


def test_unifying_is_transitive_and_keeps_the_models_own_name():
    graph = "m (float[?] a, float[?] b, float[n] c) => (float[] y) { s = Add(a, b) y = Mul(s, c) }"
    model = opened(parse(graph), {"a": [(1, 8)], "b": [(4, 16)]}).unified()
    assert model.symbols == [Symbol("n", 4, 8)]


def test_sizes_that_need_not_be_equal_stay_apart():
    graph = "m (float[?, 3] a, float[?, 3] b) => (float[] y) { y = Concat<axis = 0>(a, b) }"
    assert len(opened(parse(graph)).unified().symbols) == 2


def test_a_size_that_a_weight_decides_is_deduced():
    model = parse("m (float[?, ?] a) => (float[] y) { y = MatMul(a, w) }", w=normal(5, 2))
    assert shapes_of(opened(model).deduced()) == {"a": "[a_0, 5]"}


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (NAMED, {"shapes": {"c": (1, 2)}}, "no input named 'c'; it has 'a', 'b'"),
        (NAMED, {"dims": {"len": 2}}, "no dimension named 'len'; it has 'batch', 'seq'"),
        (NAMED, {"shapes": {"a": (1,)}}, "takes 2 sizes, not 1"),
        (NAMED, {"shapes": {"a": 4}}, "must be a sequence"),
        (NAMED, {"shapes": {"a": (1, 2), "b": (1, 3)}}, "'seq' is given as 2, but as 3"),
        (NAMED, {"dims": {"seq": (5, 2)}}, "5..2, which is empty"),
        (NAMED, {"dims": {"seq": (1, 10**15), "batch": 1}}, "choose smaller sizes"),
        (NAMED, {"dims": {"seq": -1}}, "negative"),
        (NAMED, {"dims": {"seq": 1.5}}, "needs a size or a"),
        (UNNAMED, {"shapes": {"a": (1, 4)}}, "fixes axis 1"),
        (NAMED, {"outputs": "y"}, "must be a list"),
        (NAMED, {"outputs": ["z"]}, "no tensor 'z'"),
    ],
)
def test_sizes_that_do_not_suit_the_model(model, keywords, message):
    with pytest.raises(glowpy.UsageError, match=message):
        glowpy.compile(model, backend="interpreter", **keywords)


def test_ranges_that_cannot_be_equal():
    with pytest.raises(glowpy.ShapeError, match="Add"):
        glowpy.compile(UNNAMED, shapes={"a": ((2, 3), 3), "b": ((5, 8), 3)})


def test_unknown_rank_takes_any_shape():
    assert glowpy.load(UNRANKED, shapes={"a": (2, 3)}).main.inputs[0].shape == (2, 3)
    assert glowpy.load(UNRANKED, shapes={"a": ()}).main.inputs[0].shape == ()
    with pytest.raises(glowpy.UsageError, match="rank of 'a'"):
        glowpy.load(UNRANKED)
