"""Executable.run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import glowpy
from glowpy.compiler import cache
from glowpy.compiler.compiler import Compiler
from tests.sample_models import normal, parse, scaling

WEIGHT = normal(4, 5, seed=1)
LINEAR = parse(
    "m (float[n, 4] x, float[n, 5] b) => (float[] z, float[] a) { a = MatMul(x, w) z = Add(a, b) }",
    w=WEIGHT,
)


def inputs_for(n, seed=0):
    return {"x": normal(n, 4, seed=seed), "b": normal(n, 5, seed=seed)}


def assert_right(executable, inputs):
    expected = inputs["x"] @ WEIGHT + inputs["b"]
    np.testing.assert_allclose(executable.run(inputs)["z"], expected, atol=1e-5)


@pytest.fixture(scope="module", params=["interpreter", "cpu"])
def bounded(request):
    return glowpy.compile(LINEAR, backend=request.param, threads=2, dims={"n": (1, 8)})


@pytest.fixture
def compilations(monkeypatch):
    functions, compile = [], Compiler.compile
    monkeypatch.setattr(
        Compiler, "compile", lambda c, f, bounds: functions.append(f) or compile(c, f, bounds)
    )
    return functions


def test_sizes_change_from_run_to_run(bounded):
    for n in (8, 1, 3, 8, 1):
        assert_right(bounded, inputs_for(n, seed=n))


def test_outputs_are_new_arrays_in_the_models_order(bounded):
    first = bounded.run(inputs_for(2))
    kept = first["z"].copy()
    bounded.run(inputs_for(2, seed=1))
    assert list(first) == ["z", "a"]
    assert first["z"].flags.owndata
    np.testing.assert_array_equal(first["z"], kept)


def test_inputs_may_have_any_strides_or_byte_order(bounded):
    assert_right(bounded, {"b": normal(5, 3).T, "x": normal(6, 8)[::-2, ::2]})
    assert_right(
        bounded, {"x": normal(3, 4).astype(">f4"), "b": np.broadcast_to(WEIGHT[0], (3, 5))}
    )


@pytest.mark.parametrize("dims", [{"n": (1, 8)}, {}])
def test_threads_share_an_executable(dims):
    executable = glowpy.compile(LINEAR, threads=2, dims=dims)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: assert_right(executable, inputs_for(1 + i % 3, i)), range(200)))


@pytest.mark.parametrize("dims", [{"n": (1, 8)}, {}])
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": normal(2, 4)}, "input 'b' is missing; the model takes 'x', 'b'"),
        ({"X": normal(2, 4), "b": normal(2, 5)}, "no input named 'X', input 'x' is missing"),
        ({**inputs_for(2), "c": normal(1)}, "no input named 'c'"),
        ([normal(2, 4), normal(2, 5)], "must be a dict"),
        (normal(2, 4), "must be a dict"),
        ({**inputs_for(2), "x": np.ones((2, 4))}, "'x' has the element type float64, .* float32"),
        ({**inputs_for(2), "x": [[1], [2, 3]]}, "not an array"),
        ({**inputs_for(2), "x": normal(2, 3)}, r"'x' has the shape \[2, 3\], .* float32\[., 4\]"),
        ({**inputs_for(2), "x": normal(8)}, r"'x' has the shape \[8\]"),
        ({**inputs_for(2), "b": normal(3, 5)}, r"'b' has the shape \[3, 5\]"),
    ],
)
def test_wrong_inputs(dims, inputs, message):
    executable = glowpy.compile(LINEAR, backend="interpreter", dims=dims)
    assert_right(executable, inputs_for(2))
    with pytest.raises(glowpy.UsageError, match=message):
        executable.run(inputs)
    assert_right(executable, inputs_for(2))


@pytest.mark.parametrize("n", [0, 9])
def test_a_size_out_of_range(bounded, n):
    with pytest.raises(glowpy.UsageError, match=r"n in 1\.\.8"):
        bounded.run(inputs_for(n))


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
def test_a_wild_index_is_an_error_and_the_next_run_is_unharmed(backend):
    model = parse("m (int64[1] i) => (float[] y) { y = Gather(w, i) }", w=WEIGHT)
    executable = glowpy.compile(model, backend=backend)
    with pytest.raises(glowpy.RunError) as caught:
        executable.run({"i": np.array([4])})
    assert caught.value.status == glowpy.Status.BAD_INDEX
    np.testing.assert_array_equal(executable.run({"i": np.array([3])})["y"], WEIGHT[3:])


def test_an_unbound_size_is_compiled_for_its_first_value_and_then_for_a_range(compilations):
    executable = glowpy.compile(LINEAR, backend="interpreter")
    for n in (2, 100, 2, 0, 100):
        assert_right(executable, inputs_for(n))
    assert [str(function.inputs[0].shape[0]) for function in compilations] == ["2", "n", "0"]


def test_a_bounded_size_beside_an_unbound_one_is_not_specialised(compilations):
    model = parse("m (float[n, k] x) => (float[] y) { y = Neg(x) }")
    executable = glowpy.compile(model, backend="interpreter", dims={"k": (1, 9)})
    for k in (1, 5, 9):
        np.testing.assert_array_equal(executable.run({"x": normal(2, k)})["y"], -normal(2, k))
    assert len(compilations) == 1


def test_the_least_recently_used_specialisation_is_dropped(compilations, monkeypatch):
    monkeypatch.setattr(cache, "KEPT", 2)
    unranked = parse("m (float[] x) => (float[] y) { y = Neg(x) }")
    executable = glowpy.compile(unranked, backend="interpreter")
    for n in (1, 2, 1, 3, 1, 2):
        executable.run({"x": normal(n)})
    assert [function.inputs[0].shape[0] for function in compilations] == [1, 2, 3, 2]


def test_an_unbound_size_of_one_broadcasts():
    model = parse("m (float[?] a, float[] b) => (float[] y) { y = Add(a, b) }")
    executable = glowpy.compile(model, backend="interpreter")
    for a, b in (normal(1), normal(3)), (normal(3), normal(2, 1)), (normal(3), normal()):
        np.testing.assert_array_equal(executable.run({"a": a, "b": b})["y"], a + b)


def test_unknown_operators_are_reported_before_any_size_is_known():
    model = parse("m (float[n] x) => (float[] y) { a = Frob(x) y = Twiddle(a) }")
    with pytest.raises(glowpy.UnsupportedError, match=r"(?s)Frob.*Twiddle"):
        glowpy.compile(model)


def test_saving_needs_bounds_and_code(tmp_path):
    with pytest.raises(glowpy.UsageError, match=r"dims=\{'n': \.\.\.\}"):
        glowpy.compile(LINEAR).save(tmp_path / "bundle")
    with pytest.raises(glowpy.BundleError, match="interpreter backend makes no bundles"):
        glowpy.compile(scaling(), backend="interpreter").save(tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"backend": "gpu"}, "no backend 'gpu'; the backends are: .*cpu"),
        ({"threads": 0}, "threads must be"),
        ({"optimize": "fast"}, "optimize must be"),
        ({"cpu": "pentium9"}, "pentium9"),
        ({"name": "exp"}, "try 'model_exp'"),
    ],
)
def test_wrong_options(keywords, message):
    with pytest.raises(glowpy.UsageError, match=message):
        glowpy.compile(scaling(), **keywords)


def test_a_source_of_no_known_kind(tmp_path):
    with pytest.raises(glowpy.UsageError, match="not a dict"):
        glowpy.compile({})
    with pytest.raises(glowpy.ModelError, match="folder with no model"):
        glowpy.compile(tmp_path)
