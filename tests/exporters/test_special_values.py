"""Values that appear only at run time behave as they do when they are fixed."""

import itertools

import numpy as np
import pytest

import glowpy
from glowpy.ops.indexing import Gather
from tests.exporters.runs import assert_runs, assert_static, bundled, f32, i64, iota, parse
from tests.onnx_loader.models import floats

TWO = "g (float[a,2] x, float[b,2] z) => (y)"
RANGES = {"a": (0, 3), "b": (0, 3)}


def pairs(*sizes):
    return [{"x": floats(a, 2), "z": floats(b, 2, seed=1)} for a, b in sizes]


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Sub(x, z)",
        "y = Max(x, z, x)",
        "y = Sum(z, x)",
        "p = Abs(x) y = Pow(p, z)",
        "c = Less(x, x) y = Where(c, x, z)",
        "s = Shape(z) y = Expand(x, s)",
        "k = Constant<value_ints = [1]>() p = Unsqueeze(x, k) q = Unsqueeze(z, k) "
        "t = Transpose<perm = [0, 2, 1]>(q) y = MatMul(p, t)",
    ],
)
def test_a_size_of_one_broadcasts(nodes):
    runs = pairs((3, 3), (1, 3), (3, 1), (1, 1), (0, 0), (2, 2))
    runs += pairs((1, 0), (0, 1)) * ("Expand" not in nodes and "MatMul" not in nodes)
    assert_static(f"{TWO} {{ {nodes} }}", runs, pairs((2, 3), (3, 2), (0, 2)), dims=RANGES)


def test_a_size_that_data_decides_broadcasts():
    graph = """g (float[3] x) => (y) <float zero = {0}> {
        mask = Greater(x, zero) kept = Compress(x, mask) y = Mul(x, kept) }"""
    assert_static(graph, [{"x": f32(1, 2, 3)}, {"x": f32(-1, 2, -3)}], [{"x": f32(1, 2, -3)}])


def test_sizes_that_cannot_be_one_alone_cost_no_copy():
    graph = """g (float[n] x) => (y) <float[4] w = {1, 2, 3, 4}, int64[1] zero = {0}> {
        n = Shape(x) first = Slice(w, zero, n) y = Add(x, first) }"""
    function = glowpy.load(parse(graph), dims={"n": (1, 9)}).main
    assert not any(isinstance(node.op, Gather) for node in function.nodes)


def test_unnamed_sizes_are_one_in_a_bundle_and_still_broadcast_from_python():
    graph = "g (float[?,2] x, float[?,2] z) => (y) { y = Add(x, z) }"
    shapes = dict.fromkeys("xz", ((1, 3), 2))
    assert_runs(graph, pairs((3, 3), (1, 3), (2, 1)), shapes=shapes)
    assert len(bundled(parse(graph), shapes=shapes).build.signature.dimensions) == 1
    for wrong in pairs((2, 3), (4, 1)):
        with pytest.raises(glowpy.UsageError, match="has the shape"):
            glowpy.compile(parse(graph), shapes=shapes).run(wrong)


def test_a_zero_from_another_tensors_shape_copies_a_size():
    graph = """g (float[3,4] x, float[n] like) => (y) <int64[1] rest = {-1}> {
        n = Shape(like) shape = Concat<axis = 0>(n, rest) y = Reshape(x, shape) }"""
    runs = [{"x": iota(3, 4), "like": iota(n)} for n in (0, 1, 2, 6)]
    assert_static(graph, runs, dims={"n": (0, 6)})


def test_a_zero_copies_a_size_of_an_empty_tensor():
    graph = """g (float[a,5,b] x) => (y) <int64[3] order = {0, 2, 1}> {
        old = Shape(x) shape = Gather(old, order) y = Reshape(x, shape) }"""
    assert_static(graph, [{"x": iota(a, 5, b)} for a, b in [(0, 0), (0, 2), (2, 3)]], dims=RANGES)


def test_an_input_of_minus_one_is_not_taken_for_a_size():
    graph = """g (float[6] x, int64[1] k) => (y) <int64[1] rest = {-1}, int64[1] two = {2},
        int64[1] three = {3}> { is = Equal(k, rest) rows = Where(is, two, three)
        shape = Concat<axis = 0>(rows, rest) y = Reshape(x, shape) }"""
    assert_static(graph, [{"x": iota(6), "k": i64(k)} for k in (-1, 5)])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_a_negative_pad_crops(mode):
    graph = f'g (float[6] x, int64[2] p) => (y) {{ y = Pad<mode = "{mode}">(x, p) }}'
    runs = [{"x": iota(6), "p": i64(*pads)} for pads in itertools.product([-2, 0, 2], repeat=2)]
    failing = [{"x": iota(6), "p": i64(*pads)} for pads in [(-4, -3), (3, 0), (-(2**40), 0)]]
    assert_static(graph, runs, failing, dims={"p_at0": (0, 2), "p_at1": (0, 2)})


def test_a_negative_count_gives_nothing():
    graph = """g (int64 n) => (y) <int64 zero = {0}, int64 one = {1}, int64 two = {2}> {
        more = Add(n, two) a = Range(zero, n, one) b = Range(zero, more, two)
        y = Concat<axis = 0>(a, b) }"""
    assert_static(graph, [{"n": np.array(n)} for n in (-900, -2, -1, 0, 5)], dims={"n": (0, 5)})


def test_a_count_that_is_also_a_shape_must_not_be_negative():
    graph = """g (int64[1] n) => (y) <int64 zero = {0}, int64 one = {1}> {
        count = Squeeze(n) a = Range(zero, count, one) b = Expand(one, n) y = Add(a, b) }"""
    assert_static(graph, [{"n": i64(n)} for n in (0, 4)], [{"n": i64(-1)}], dims={"n": (0, 5)})


def test_a_window_at_a_position_from_data_is_short_only_at_the_end():
    graph = """g (float[9] x, int64[1] j) => (y) <int64[1] three = {3}> {
        k = Add(j, three) y = Slice(x, j, k) }"""
    function = assert_static(graph, [{"x": iota(9), "j": i64(j)} for j in range(-12, 12)])
    assert function.results[0].type.max_bytes == 3 * 4


@pytest.mark.parametrize(("opset", "mode"), [(10, "nearest"), (13, "nearest"), (13, "linear")])
def test_scales_from_two_bounded_sizes(opset, mode):
    graph = f"""g (float[b,1,2,w] x, float[b,1,2,v] like) => (y) {{
        new = Shape(like) old = Shape(x) p = Cast<to = 1>(new) q = Cast<to = 1>(old) s = Div(p, q)
        y = Resize<mode = "{mode}">(x, {", " * (opset > 10)} s) }}"""
    # In float32, 41 times its reciprocal is less than one.
    sizes = [(2, 4), (41, 2), (41, 47), (7, 3), (5, 5), (1, 9), (47, 60)]
    runs = [{"x": floats(2, 1, 2, w), "like": iota(2, 1, 2, v)} for w, v in sizes]
    function = assert_static(
        parse(graph, opset), runs, dims={"b": (1, 2), "w": (1, 50), "v": (1, 60)}
    )
    assert function.results[0].type.max_bytes == 2 * 2 * 60 * 4


def test_scales_from_an_input():
    graph = "g (float[1,2,3,4] x, float[4] s) => (y) { y = Resize(x, , s) }"
    assert_runs(graph, [{"x": iota(1, 2, 3, 4), "s": f32(1, 1, *s)} for s in [(2, 2), (0.7, 9.5)]])


@pytest.mark.parametrize("node", ["Reshape(x, to)", "Expand(one, to)", "Tile(x, to)"])
def test_bounds_do_not_multiply_into_terabytes(node):
    model = parse(
        f"g (float[2,3,4,5,6] x, int64[5] to) => (y) <float one = {{1}}> {{ y = {node} }}"
    )
    feeds = {
        "x": iota(2, 3, 4, 5, 6),
        "to": i64(1, 2, 1, 1, 2) if "Tile" in node else i64(6, 5, 4, 3, 2),
    }
    assert_runs(model, [feeds])
    context = glowpy.compile(model).context()
    needed = context.run(feeds)["y"].nbytes
    assert len(context._memory._mutable) < 100 * needed
    with pytest.raises(glowpy.UsageError, match=r"dims=.*\n.* sizes output 'y'"):
        glowpy.load(model)
