"""`glowpy.onnxruntime`, beside the package that it stands in for."""

import numpy as np
import onnx
import onnxruntime
import pytest

import glowpy
import glowpy.onnxruntime as ours
from tests.sample_models import normal, parse

BOTH = ours, onnxruntime


@pytest.fixture(scope="module")
def model():
    graph = """m (float[batch, 4] x, int64[?] ids, float[4] shift)
        => (float[batch, 4] y, float[?, 4] rows) {
        y = Add(x, shift)
        rows = Gather(y, ids)
    }"""
    model = parse(graph, shift=normal(4))
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    model.producer_name, model.doc_string = "tests", "About it"
    return model.SerializeToString()


def test_it_describes_a_model_alike(model, tmp_path):
    def described(package):
        session = package.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
        lists = (
            session.get_inputs(),
            session.get_overridable_initializers(),
            session.get_outputs()[:1],
        )
        meta = session.get_modelmeta()
        facts = [getattr(meta, name) for name in ours.ModelMetadata.__annotations__]
        return [[(x.name, x.type, x.shape) for x in each] for each in lists], facts

    (tmp_path / "m.onnx").write_bytes(model)
    assert described(ours) == described(onnxruntime)


@pytest.mark.parametrize("names", [None, [], ["rows"], ["rows", "y"]])
@pytest.mark.parametrize("more", [{}, {"shift": np.ones(4, "f4")}])
def test_it_runs_alike(model, names, more):
    feed = {"x": normal(3, 4), "ids": [2, 0], **more}
    np.testing.assert_equal(*(x.InferenceSession(model).run(names, feed) for x in BOTH))


def test_values_and_bindings(model):
    def results(package):
        session, wrapped = package.InferenceSession(model), package.OrtValue.ortvalue_from_numpy
        binding, y = session.io_binding(), np.zeros((3, 4), "f4")
        binding.bind_cpu_input("ids", np.int64([1]))
        binding.bind_ortvalue_input("x", wrapped(normal(3, 4)))
        binding.bind_ortvalue_output("y", wrapped(y))
        binding.bind_output("rows")
        session.run_with_iobinding(binding)
        return y, binding.copy_outputs_to_cpu(), binding.get_outputs()[0].data_type()

    np.testing.assert_equal(*map(results, BOTH))


def test_sequences():
    model = parse("m (float[3, 2] x) => (seq(float[]) y) { y = SplitToSequence(x) }")
    sessions = (x.InferenceSession(model.SerializeToString()) for x in BOTH)
    np.testing.assert_equal(*(session.run(None, {"x": normal(3, 2)}) for session in sessions))


def test_options_are_honoured_ignored_or_refused_by_name(model):
    options = ours.SessionOptions()
    options.graph_optimization_level = ours.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 2)
    with pytest.warns(match="no CUDAExecutionProvider"):
        session = ours.InferenceSession(model, options, [("CUDAExecutionProvider", {})])
    assert session.get_inputs()[0].shape == [2, 4]
    with pytest.raises(glowpy.UsageError, match="shape"):
        session.run(None, {"x": normal(3, 4), "ids": [0]})
    with pytest.raises(glowpy.UsageError, match="no output 'z'"):
        session.run(["z"], {})
    with pytest.raises(glowpy.UnsupportedError, match="gelu_approximation"):
        options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    with pytest.raises(glowpy.UnsupportedError, match="register_custom_ops_library"):
        options.register_custom_ops_library("ops.so")
    with pytest.raises(glowpy.ModelError, match="does not exist"):
        ours.InferenceSession("absent.onnx")
