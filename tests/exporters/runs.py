"""Graphs in ONNX's text syntax, compiled once and run several times."""

import tempfile

import numpy as np
import onnx.parser
import pytest

import glowpy
from tests.compiling import assert_close
from tests.onnx_loader.models import expected_of

BACKENDS = "interpreter", "cpu"


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def iota(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def parse(text, opset=17, ir_version=9):
    return onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["" : {opset}]> {text}'
    )


def bundled(model, **options):
    """A loaded bundle cannot be compiled again, so its one plan serves every run."""
    with tempfile.TemporaryDirectory() as folder:
        glowpy.compile(model, **options).save(folder)
        return glowpy.load_bundle(folder)


def assert_static(model, runs, failing=(), **options):
    """One static plan gives ONNX Runtime's results, and an error on the `failing` inputs."""
    model = parse(model) if isinstance(model, str) else model
    module = glowpy.load(model, **options)
    for executable in glowpy.compile(module, backend="interpreter"), bundled(model, **options):
        for feeds in runs:
            assert_close(list(executable.run(feeds).values()), expected_of(model, feeds))
        for feeds in failing:
            with pytest.raises(glowpy.RunError):
                executable.run(feeds)
    return module.main


def assert_runs(model, runs, **options):
    """From Python, where a run may compile again."""
    model = parse(model) if isinstance(model, str) else model
    for backend in BACKENDS:
        executable = glowpy.compile(model, backend=backend, **options)
        for feeds in runs:
            assert_close(list(executable.run(feeds).values()), expected_of(model, feeds))
