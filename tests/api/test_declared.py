"""What a file declares of its inputs and its randomness, and how a user goes beyond that."""

import numpy as np
import pytest

import glowpy
from glowpy import onnx_backend
from tests.sample_models import normal, parse, saved

GAIN = "g (float[n] x, float gain) => (y) <float gain = {2}> { y = Mul(x, gain) }"
JOIN = "g (float[1,seq] past, float[1,seq] x) => (y) { y = Concat<axis = 1>(past, x) }"
NOISE = "g (float[64] x) => (y) { [noise] r = RandomNormalLike(x) y = Add(x, r) }"
X = {"x": np.float32([1, 2])}


@pytest.mark.parametrize("dims", [None, {"n": (1, 4)}])
def test_a_default_can_be_fed_or_left_out(dims):
    executable = glowpy.compile(parse(GAIN), dims=dims)
    for gain in None, 3, 5, None:
        inputs = X if gain is None else X | {"gain": np.float32(gain)}
        assert executable.run(inputs)["y"].tolist() == [gain or 2, 2 * (gain or 2)]
    with pytest.raises(glowpy.UsageError):
        executable.run(X | {"gain": np.float64(3)})


def test_a_shape_makes_a_default_an_input_of_the_bundle(tmp_path):
    glowpy.compile(parse(GAIN), shapes={"x": [2], "gain": []}).save(tmp_path)
    assert glowpy.load_bundle(tmp_path).run(X | {"gain": np.float32(3)})["y"].tolist() == [3, 6]


def test_a_file_that_has_changed_is_not_compiled_in_place_of_the_first(tmp_path):
    executable = glowpy.compile(saved(tmp_path / "m.onnx", GAIN), dims={"n": 2})
    saved(tmp_path / "m.onnx", GAIN.replace("y = Mul(x", "t = Neg(x) y = Mul(t"))
    with pytest.raises(glowpy.ModelError, match="it has changed"):
        executable.run(X | {"gain": np.float32(3)})


@pytest.mark.parametrize(
    "options",
    [{}, {"dims": {"seq": (1, 8)}}, {"shapes": {"past": (1, (0, 8)), "x": (1, (1, 2))}}],
)
def test_inputs_that_share_a_name_may_differ(options):
    executable = glowpy.compile(parse(JOIN), **options)
    for before, now in (2, 2), (5, 1), (1, 2):
        inputs = {"past": normal(1, before), "x": normal(1, now, seed=1)}
        np.testing.assert_array_equal(executable.run(inputs)["y"], np.hstack([*inputs.values()]))


def test_two_shapes_give_a_bundle_two_dimensions():
    executable = glowpy.compile(parse(JOIN), shapes={"past": (1, (0, 8)), "x": (1, (1, 2))})
    assert str(executable.outputs["y"]) == "float32[1, seq+x_1]"


def draws(executable, runs=3):
    return [executable.run({"x": np.zeros(64, np.float32)})["y"].tobytes() for _ in range(runs)]


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_a_seed_starts_a_sequence_of_draws(backend, caplog):
    first, again, later = (glowpy.compile(parse(NOISE), seed=n, backend=backend) for n in (5, 5, 6))
    found = draws(first)
    assert len(set(found)) == 3
    assert (draws(again), draws(later, 2)) == (found, found[1:])
    context = first.context()
    assert draws(context) == found
    context.reset()
    assert draws(context) == found
    assert list(first.outputs) == ["y"] and not caplog.records


def test_a_bundle_keeps_the_counter(tmp_path):
    (executable := glowpy.compile(parse(NOISE), seed=1)).save(tmp_path)
    assert draws(glowpy.load_bundle(tmp_path)) == draws(executable)


def test_without_a_seed_there_is_a_warning(caplog):
    assert len(set(draws(glowpy.compile(parse(NOISE))))) == 1
    assert "'noise' draws the same random numbers on every run" in caplog.text


def test_each_iteration_draws_anew():
    graph = """g (float[64] x) => (y) <int64 n = {3}> { y = Loop(n, ) <
        body = b (int64 i, bool c) => (d, r) { d = Identity(c) r = RandomUniformLike(x) }> }"""
    rows = glowpy.compile(parse(graph.replace("n, )", 'n, "")'))).run({"x": normal(64)})["y"]
    assert len(np.unique(rows)) == 3 * 64


@pytest.mark.parametrize("seed", [-1, 1.5, 2**63])
def test_a_seed_must_be_a_count(seed):
    with pytest.raises(glowpy.UsageError, match="seed"):
        glowpy.compile(parse(NOISE), seed=seed)


def test_the_onnx_backend_takes_a_default_too():
    prepared = onnx_backend.prepare(parse(GAIN))
    for extra, expected in ({}, [2, 4]), ({"gain": np.float32(3)}, [3, 6]), ({}, [2, 4]):
        assert prepared.run(X | extra)[0].tolist() == expected
