"""Shapes that a model computes from its inputs' sizes."""

import numpy as np
import pytest

from glowpy.errors import RunError, UnboundSizeError
from tests.onnx_loader.models import assert_agrees, convert, evaluate, floats, parse

CONSTANTS = """
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] five = {5},
    int64[1] minus = {-1}, float[1] half = {0.5}, float[1] three = {3}, float[1] tenth = {0.1}
"""


def sized_by(nodes):
    """A model whose output has the shape `size`, which `nodes` compute from x's first size `n`."""
    return parse(f"""
        g (float[rows, 4] x) => (float[?] y) <{CONSTANTS}> {{
            shape = Shape(x) n = Gather(shape, zero) real = Cast<to = 1>(n)
            {nodes}
            y = ConstantOfShape(size)
        }}""")


def bounded(model, bounds=None):
    return convert(model, {"x": floats()}, bounds=bounds, x=[("rows", 1, 12), 4])


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Mul(n, n) size = Add(a, five)",
        "size = Div(n, two)",
        "a = Sub(n, five) b = Div(a, two) size = Add(b, five)",
        "a = Sub(n, five) size = Mod(a, five)",
        "a = Sub(n, five) b = Mod<fmod = 1>(a, two) size = Abs(b)",
        "a = Min(n, five) size = Max(a, two)",
        "size = ReduceProd(shape)",
        "a = Less(n, five) size = Where(a, two, n)",
        "a = Equal(n, five) b = Greater(n, two) c = Not(a) d = And(b, c) size = Cast<to = 7>(d)",
        "a = Cast<to = 6>(n) size = Cast<to = 7>(a)",
        "a = Mul(real, half) b = Floor(a) size = Cast<to = 7>(b)",
        "a = Div(real, three) b = Ceil(a) c = Mul(b, three) size = Cast<to = 7>(c)",
        "a = Cast<to = 1>(shape) b = Mul(a, half) c = Cast<to = 7>(b) size = Slice(c, zero, one)",
        "a = Concat<axis = 0>(five, shape) size = Slice(a, one, minus)",
    ],
)
def test_a_size_is_an_expression_that_is_right_at_every_size(nodes):
    model = sized_by(nodes)
    function = bounded(model)
    for rows in range(1, 13):
        assert_agrees(model, {"x": floats(rows, 4)}, function)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Sqrt(real) size = Cast<to = 7>(a)",
        "a = Mul(real, tenth) size = Cast<to = 7>(a)",
        "a = Div(real, three) b = Mul(a, three) size = Cast<to = 7>(b)",
    ],
)
def test_a_size_that_rounding_decides_is_measured(nodes):
    model = sized_by(nodes)
    assert_agrees(model, {"x": floats(10, 4)})
    with pytest.raises(UnboundSizeError, match=r"dims=\{'size'"):
        bounded(model)
    function = bounded(model, bounds={"size": 12})
    for rows in range(1, 13):
        assert_agrees(model, {"x": floats(rows, 4)}, function)


def test_the_usual_attention_mask_needs_no_checks():
    model = parse(f"""
        g (float[rows, 4] x) => (float[?, ?, ?] y)
        <{CONSTANTS}, int64 z = {{0}}, int64 o = {{1}}> {{
            shape = Shape(x) n = Gather(shape, z) steps = Range(z, n, o)
            column = Unsqueeze(steps, one) mask = LessOrEqual(steps, column)
            rows = Unsqueeze(n, zero) wanted = Concat<axis = 0>(two, minus, rows)
            rank = Shape(wanted) ones = ConstantOfShape<value = int64[1] {{1}}>(rank)
            unset = Equal(wanted, minus) target = Where(unset, ones, wanted)
            wide = Expand(mask, target) y = Cast<to = 1>(wide)
        }}""")
    function = bounded(model)
    assert not any(node.conditions() for node in function.nodes)
    for rows in (1, 7, 12):
        assert_agrees(model, {"x": floats(rows, 4)}, function)


def test_a_reshape_that_suits_some_sizes_is_checked_at_run_time():
    function = bounded(
        parse("""
        g (float[n, 4] x) => (float[?, 8] y) <int64[2] s = {-1, 8}> { y = Reshape(x, s) }""")
    )
    np.testing.assert_array_equal(
        evaluate(function, {"x": floats(2, 4)})[0], floats(2, 4).reshape(1, 8)
    )
    with pytest.raises(RunError, match="dimension"):
        evaluate(function, {"x": floats(3, 4)})
