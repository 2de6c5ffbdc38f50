"""Sizes that data decides, from Python and through bundles."""

import json
import pickle

import numpy as np
import pytest

import glowpy
from glowpy.errors import UnboundSizeError
from glowpy.frontend.conversion import FIRST_GUESS
from tests.c_programs import Main, execute, needs
from tests.sample_models import parse

NONZERO = parse("m (float[n] x) => (int64[] y) { [found] y = NonZero(x) }")
RANGES = parse(
    """m (int64 a, int64 b) => (int64[] y, int64[] total) {
        y = Range(zero, a, one)
        z = Range(zero, b, one)
        total = ReduceSum(z)
    }""",
    zero=np.array(0),
    one=np.array(1),
)


def counts(a, b):
    return {"a": np.array(a), "b": np.array(b)}


def assert_ranges(outputs, a, b):
    assert outputs["y"].tolist() == list(range(a))
    assert outputs["total"].item() == sum(range(b))


@pytest.fixture(params=["cpu", "interpreter"])
def backend(request):
    return request.param


def test_an_output_takes_its_actual_size(backend):
    exe = glowpy.compile(NONZERO, backend=backend, dims={"n": (1, 6)})
    for x in ([0, 1, 0, 2], [0, 0, 0, 0], [1] * 6):
        x = np.array(x, np.float32)
        np.testing.assert_array_equal(exe.run({"x": x})["y"], np.nonzero(x), strict=True)


def test_a_size_with_no_bound_grows_until_it_fits(backend, tmp_path):
    exe = glowpy.compile(RANGES, backend=backend)
    for a, b in (3, 0), (FIRST_GUESS + 1, 9 * FIRST_GUESS), (2, 5):
        assert_ranges(exe.run(counts(a, b)), a, b)
    with pytest.raises(glowpy.UsageError, match=r"dims=\{'a': \.\.\., 'b': \.\.\.\}"):
        exe.save(tmp_path)
    with pytest.raises(glowpy.RunError, match=r"above its bound of \d+$"):
        exe.run(counts(2**40, 1))


def test_the_users_own_bound_does_not_grow(backend):
    exe = glowpy.compile(RANGES, backend=backend, dims={"b": (0, 4)})
    with pytest.raises(
        glowpy.RunError, match=r"b reached 5, .* of 4; .* dims={'b': \(0, N"
    ) as error:
        exe.run(counts(1, 5))
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)
    assert_ranges(exe.run(counts(1000, 4)), 1000, 4)


def test_all_missing_bounds_are_named_at_once():
    with pytest.raises(UnboundSizeError, match=r"dims={'a': \(0, N\), 'b': \(0, N\)}"):
        glowpy.load(RANGES)


@pytest.mark.parametrize("sizes", [{}, {"n": 4}])
def test_an_unknown_name_is_told_the_measured_ones(sizes):
    with pytest.raises(glowpy.UsageError, match="no dimension named 'fond'; it has 'n', 'found'"):
        glowpy.compile(NONZERO, dims={"fond": (0, 3), **sizes})


def test_a_module_keeps_its_measures(backend):
    module = glowpy.load(RANGES, dims={"a": (0, 9), "b": (0, 9)})
    assert_ranges(glowpy.compile(module, backend=backend).run(counts(3, 4)), 3, 4)
    cut = glowpy.compile(module, backend=backend, outputs=["z"])
    assert cut.run(counts(3, 2))["z"].tolist() == [0, 1]
    with pytest.raises(glowpy.UsageError, match="already bounds 'a', at 9"):
        glowpy.compile(module, dims={"a": (0, 20)})


@needs("cc")
def test_a_bundle_writes_the_sizes_and_names_one_that_overflows(tmp_path):
    glowpy.compile(RANGES, dims={"a": (0, 9), "b": (0, 4)}).save(tmp_path)
    slots = json.loads((tmp_path / "m.json").read_text())["dimensions"]
    assert [(d["name"], d["written_by"]) for d in slots] == [("a", "bundle"), ("b", "bundle")]
    with pytest.raises(glowpy.RunError, match=r"dims=\{'b'"):
        glowpy.load_bundle(tmp_path).run(counts(1, 5))

    main = Main(tmp_path)
    assert_ranges(main.run(counts(7, 3)), 7, 3)
    np.array(6).tofile(tmp_path / "six")
    failed = execute(main.program, "--input", "b", tmp_path / "six", check=False)
    assert "b reached 6, above its bound of 4; compile with a larger --dim b=" in failed.stderr
    assert "data decides" in execute(main.program, "--dim", "a", 2, check=False).stderr
