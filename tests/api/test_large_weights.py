"""Mapped weights stay out of the heap. The thresholds are lowered, so that the model is small."""

import tempfile
import tracemalloc

import numpy as np
import onnx
import pytest

import glowpy
from glowpy.backends.cpu import backend as cpu
from glowpy.support import mapped
from tests.sample_models import normal, parse, scaling

WIDTH, LAYERS = 501, 24


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Each weight is scaled and padded, so the compiler derives two arrays from it."""
    monkeypatch.setattr(mapped, "LARGE_MODEL", 1 << 20)
    monkeypatch.setattr(mapped, "_FILE_BYTES", 1 << 22)
    weights = {f"w{i}": normal(WIDTH, WIDTH, seed=i) for i in range(LAYERS)}
    layers = [f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Mul(p{i}, s)" for i in range(LAYERS)]
    graph = f"m (float[2, {WIDTH}] x0) => (float[] x{LAYERS}) {{ {' '.join(layers)} }}"
    whole = parse(graph, s=np.float32(WIDTH**-0.5), **weights)
    glowpy.compile(whole).save(tmp_path / "expected")
    onnx.save(whole, tmp_path / "m.onnx", save_as_external_data=True)
    return tmp_path / "m.onnx"


def test_compiling_keeps_no_copy_of_the_weights(model, tmp_path):
    tracemalloc.start()
    executable = glowpy.compile(model)
    executable.save(tmp_path / "found")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * WIDTH**2 * LAYERS / 3
    assert mapped.is_mapped(executable.bundle.weights)
    for name in "m.weights.bin", "m.o":
        assert (tmp_path / "found" / name).read_bytes() == (
            tmp_path / "expected" / name
        ).read_bytes()
    inputs = {"x0": normal(2, WIDTH)}
    np.testing.assert_equal(
        executable.run(inputs), glowpy.load_bundle(tmp_path / "found").run(inputs)
    )
    assert not mapped.is_mapped(executable.bundle.weights)


def test_a_temporary_folder_that_fails_is_named(model, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(glowpy.UsageError, match=r"absent.*TMPDIR"):
        glowpy.compile(model)


def test_weights_that_no_object_can_hold_are_refused_with_the_limit(monkeypatch):
    monkeypatch.setattr(cpu, "_MOST_EMBEDDED_BYTES", 100)
    with pytest.raises(glowpy.UsageError, match="holds at most 100; leave out embed_weights"):
        glowpy.compile(scaling(), embed_weights=True)
