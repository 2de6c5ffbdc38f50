"""From a float model and its profile to int8."""

import json

import numpy as np
import pytest

import glowpy
from glowpy import ops
from glowpy.graph import Constant
from glowpy.ir import Call
from glowpy.ops.linalg import MatMul
from glowpy.ops.windows import Convolution
from glowpy.quantize.schemas import Range, quantization_of, quantize_weights
from tests.caffe2 import nets
from tests.compiling import plan
from tests.quantize.networks import (
    calibrated,
    error,
    layer_weights,
    module_of,
    narrowed,
    quantised_tensors,
    residual,
    run,
)
from tests.sample_models import FASHION, normal, parse, recurrent
from tools.quantized_accuracy import FASHION_DATA, fashion_split

SCHEMAS = ["asymmetric", "symmetric", "symmetric_with_uint8", "symmetric_with_power2_scale"]
X = normal(16, 3, 12, 12)


@pytest.fixture(scope="module")
def profile():
    return glowpy.calibrate(residual(), X)


@pytest.mark.parametrize(
    ("span", "schema", "scale", "zero"),
    [
        ((-1, 4.1), "asymmetric", 0.02, -78),
        ((2, 5.1), "asymmetric", 0.02, -128),
        ((-5.1, -2), "asymmetric", 0.02, 127),
        ((-2.55, 2.55), "asymmetric", 0.02, 0),
        ((-1, 2.54), "symmetric", 0.02, 0),
        ((-2.56, 1), "symmetric", 0.02, 0),
        ((0, 5.1), "symmetric_with_uint8", 0.02, -128),
        ((-1, 2.54), "symmetric_with_uint8", 0.02, 0),
        ((-1, 2.54), "symmetric_with_power2_scale", 1 / 32, 0),
        ((-4, 1), "symmetric_with_power2_scale", 1 / 32, 0),
    ],
)
def test_the_schemas_are_glows(span, schema, scale, zero):
    way = quantization_of(Range(*span), schema)
    assert (way.scale, way.zero_point) == (pytest.approx(scale), zero)


@pytest.mark.parametrize("schema", SCHEMAS)
def test_each_channel_of_weights_is_within_half_of_its_own_step(schema):
    weights = normal(6, 50) * np.float32([[0], [1e-30], [1e-3], [1], [1e3], [1e30]])
    codes, scales = quantize_weights(weights, (1,), schema)
    assert (scales > 0).all()
    assert (np.abs(codes * scales - weights) <= scales * 0.5001).all()
    assert (np.abs(codes[2:]).max(1) >= 63).all()


@pytest.mark.parametrize("schema", SCHEMAS)
def test_int8_is_close_to_float_at_another_batch_size(profile, schema):
    exact = run(residual(), X[:5])
    result = run(residual(), X[:5], profile=profile, schema=schema, backend="cpu")
    assert 1e-4 < error(result, exact) < 0.03


def test_only_what_lies_in_memory_is_rounded(profile):
    """Not a result before its activation; and of two that are added, only the earlier."""
    function, summary = narrowed(residual(), profile=profile)
    assert quantised_tensors(function) == {"x", "r0", "r1", "c2", "r2", "r4", "pooled"}
    assert summary.narrowed == ["stem", "body", "expand", "project", "mix", "head"]
    moves = [node for node in function.nodes if node.op.name in ("MaxPool", "Concat")]
    assert [node.result.dtype for node in moves] == [np.int8] * 2


def test_compiled_tensors_stay_integer_from_layer_to_layer(profile):
    program, _ = plan(narrowed(residual(), profile=profile)[0], "cpu")
    *inner, last = program.steps
    assert {step.output.type.dtype.itemsize for step in inner} == {1}
    assert isinstance(last, Call)
    assert last.output.type.dtype == np.float32


def integer_products(function):
    lowered = plan(function)[1]["extend concats"]
    products = [node for node in lowered.nodes if isinstance(node.op, MatMul | Convolution)]
    return [node.operands[1].dtype.itemsize == 1 for node in products]


@pytest.mark.parametrize(
    ("patterns", "kept"),
    [
        (["Gemm"], ["head"]),
        (["matmul", "stem"], ["stem", "head"]),
        (["Conv"], ["stem", "body", "expand", "project", "mix"]),
        (["*e[xc]*"], ["expand", "project"]),
        (["c4"], ["mix"]),
    ],
)
def test_keep_float_and_its_summary_are_true(profile, patterns, kept):
    function, summary = narrowed(residual(), profile=profile, keep_float=patterns)
    assert [label for label, _ in summary.kept] == kept
    assert sorted(integer_products(function)) == [False] * len(kept) + [True] * (6 - len(kept))


def test_with_every_layer_kept_it_is_the_float_model(profile):
    result = run(residual(), X, profile=profile, keep_float=["Conv", "Gemm"])
    np.testing.assert_array_equal(result, run(residual(), X))


def test_a_kept_sum_reads_floats(profile):
    function, _ = narrowed(residual(), profile=profile, keep_float=["Add"])
    assert "c2" not in quantised_tensors(function)


def test_a_norm_keeps_the_residual_stream_float():
    w = [layer_weights(8, 8, seed=seed) for seed in range(3)]

    def build(x):
        stream = x @ w[0]
        for weights in w[1:]:
            stream.name = "stream"
            scale = 1 / ops.sqrt((stream * stream).mean(-1, keepdims=True))
            stream = stream + (stream * scale) @ weights
        return stream

    model = module_of(build, 8)
    function, summary = narrowed(model, profile=calibrated(model, normal(8, 8)))
    assert len(summary.narrowed) == 3
    assert "stream" not in quantised_tensors(function)


_WINDOW = ops.Window.of([3, 3], strides=[2, 2])
LAYERS = {
    "weights on the left": (lambda x: layer_weights(5, 6) @ x, (6, 7)),
    "batched weights": (lambda x: x @ layer_weights(6, 7, 4), (6, 3, 7)),
    "a vector": (lambda x: x @ normal(7), (7,)),
    "einsum": (lambda x: ops.Einsum("bij,kj->bik")(x, Constant(normal(4, 7))), (6, 7)),
    "depthwise": (lambda x: ops.Conv(_WINDOW, 4)(x, Constant(normal(4, 1, 3, 3))), (4, 7, 7)),
    "transposed": (
        lambda x: ops.ConvTranspose(_WINDOW, 2)(x, Constant(normal(4, 3, 3, 3))),
        (4, 5, 5),
    ),
    "twin branches": (
        lambda x: sum(ops.tanh(x @ normal(7, 7, seed=s)) @ normal(7, 3) for s in (1, 2)),
        (7,),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_built_layers_become_integer_products(name):
    build, shape = LAYERS[name]
    model, x = module_of(build, *shape), normal(32, *shape, seed=9)
    profile = calibrated(model, x)
    assert set(integer_products(narrowed(model, profile=profile)[0])) == {True}
    assert 1e-4 < error(run(model, x, profile=profile, backend="cpu"), run(model, x)) < 0.04


def test_a_caffe2_net_that_reassigns_one_blob(tmp_path):
    steps = [
        nets.op("Conv", "x w0 b", "y", kernel=3),
        nets.op("Relu", "y", "y"),
        nets.op("MaxPool", "y", "y", kernel=2, stride=2),
        nets.op("FC", "y w1 b", "y"),
        nets.op("Relu", "y", "y"),
        nets.op("FC", "y w2 b", "y"),
    ]
    weights = {
        "w0": normal(4, 3, 3, 3),
        "w1": normal(4, 100) * 50,
        "w2": normal(4, 4),
        "b": normal(4),
    }
    nets.save(tmp_path, steps, init=[nets.fill(*item) for item in weights.items()])
    profile = calibrated(tmp_path, X, shapes={"x": (1, 3, 12, 12)})
    exact, narrow = (run(tmp_path, X, shapes={"x": X.shape}, profile=p) for p in (None, profile))
    assert len(profile.checksums) == 3
    assert 0 < error(narrow, exact) < 0.03


def test_embeddings_are_int8_by_rows_and_short_rows_are_left():
    table = normal(50, 32) * np.float32(10) ** np.linspace(-3, 3, 50, dtype=np.float32)[:, None]
    ids = np.arange(50)
    for columns, is_narrowed in (32, True), (4, False):
        model = module_of(lambda x, n=columns: ops.take(Constant(table[:, :n]), x), dtype=np.int64)
        rows = run(model, ids, profile=calibrated(model, ids))
        worst = max(map(error, rows, table[:, :columns]))
        assert 0 < worst < 0.02 if is_narrowed else worst == 0


def test_a_float16_model_is_quantised_too():
    model = module_of(lambda x: x @ normal(6, 4).astype(np.float16), 6, dtype=np.float16)
    x = normal(9, 6).astype(np.float16)
    result = run(model, x, profile=calibrated(model, x))
    assert result.dtype == np.float16
    assert 0 < error(result, run(model, x).astype(np.float64)) < 0.02


def test_what_int8_does_not_suit_stays_float_with_its_reason():
    graph = """m (float[batch, 4, 4] x, int64[batch, 4, 4] at, bool go) => (float[] y, int64[] n) {
        [attend] a = MatMul(x, x)
        counts = Cast<to = 1>(at)
        [rotate] b = MatMul(counts, w)
        wide = DequantizeLinear(codes, step)
        [done] c = MatMul(x, wide)
        [masked] d = MatMul(x, mask)
        e = If(go) <then_branch = t () => (float[] r) { [inner] r = MatMul(x, w) },
                    else_branch = f () => (float[] s) { s = Neg(x) }>
        [plain] p = MatMul(x, w)
        y = Sum(a, b, c, d, e, p)
        [place] where = MatMul(x, w)
        n = Cast<to = 7>(where)
    }"""
    weights = {"codes": np.ones((4, 4), np.int8), "step": np.array(0.5, np.float32)}
    model = parse(graph, w=normal(4, 4), mask=np.full((4, 4), -np.inf, np.float32), **weights)
    sample = {"x": normal(2, 4, 4), "at": np.ones((2, 4, 4), np.int64), "go": np.array(True)}
    _, summary = narrowed(model, profile=calibrated(model, [sample], dims={"batch": 2}))
    assert summary.narrowed == ["plain"]
    assert dict(summary.kept) == {
        "attend": "neither operand is a weight",
        "rotate": "it computes with positions or sizes",
        "done": "the model has quantised it already",
        "masked": "its weights are not all finite",
        "place": "it computes with positions or sizes",
        "inner": "it is inside an If or a Loop",
    }


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize("method", ["minmax", "percentile", "kl"])
@pytest.mark.parametrize("fill", [0, 3, -1e-40])
def test_constant_and_zero_tensors_are_sane(fill, method, schema):
    weights = normal(6, 4) * np.float32([1, 0, 1, 1])
    model = module_of(
        lambda x: ops.maximum(x @ weights, 0) @ np.zeros((4, 4), "f") + x @ weights + 1, 6
    )
    x = np.full((3, 6), fill, np.float32)
    profile = calibrated(model, x, method=method)
    np.testing.assert_allclose(
        run(model, x, profile=profile, schema=schema), run(model, x), atol=0.1
    )


@pytest.mark.parametrize("dims", [None, {"batch": 16}], ids=["unbound", "fixed"])
def test_integer_inputs_and_outputs(profile, dims):
    given, taken = profile.quantization("x"), profile.quantization("y")
    codes = np.clip(np.rint(X / np.float32(given.scale)) + given.zero_point, -128, 127).astype("i1")
    flags = {"integer_inputs": True, "integer_outputs": True, "dims": dims}
    result = run(residual(), codes, profile=profile, **flags)
    assert result.dtype == np.int8
    real = (result.astype(np.float32) - taken.zero_point) * taken.scale
    np.testing.assert_allclose(real, run(residual(), X, profile=profile), atol=taken.scale * 0.6)
    with pytest.raises(glowpy.UsageError, match="takes int8"):
        run(residual(), X, profile=profile, **flags)


def test_a_bundle_tells_the_scales_of_its_integers(profile, tmp_path):
    flags = {"integer_inputs": True, "integer_outputs": True, "schema": "symmetric"}
    glowpy.compile(residual(), profile=profile, dims={"batch": 1}, **flags).save(tmp_path)
    manifest = json.loads((tmp_path / "net.json").read_text())
    for tensor in (*manifest["inputs"], *manifest["outputs"]):
        way = profile.quantization(tensor["name"], "symmetric")
        assert (tensor["type"], tensor["scale"], tensor["zero_point"]) == ("int8", way.scale, 0)
        assert f"NET_{tensor['name']}_SCALE" in (tmp_path / "net.h").read_text()


def test_state_carries_through_calibration_and_stays_float():
    frames, state = normal(30, 3, 4), {"h_next": "h"}
    profile = calibrated(recurrent(), {"x": frames}, state=state)
    assert profile.ranges["h"].high > 0.5
    way = profile.quantization("x")
    codes = (np.rint(frames / way.scale) + way.zero_point).clip(-128, 127).astype(np.int8)
    exact = glowpy.compile(recurrent(), state=state, backend="interpreter")
    narrow = glowpy.compile(recurrent(), state=state, profile=profile, integer_inputs=True)
    for at in range(3):
        expected = exact.run({"x": frames[at : at + 1]})["y"]
        assert error(narrow.run({"x": codes[at : at + 1]})["y"], expected) < 0.05


def test_a_profile_serves_a_part_of_a_built_module():
    first, second = normal(6, 6), normal(6, 6, seed=1)

    def build(x):
        inner = ops.tanh(x @ second * 0.1) @ first
        inner.name = "inner"
        return ops.maximum(x @ first * 100, 0) @ second + inner

    model, x = module_of(build, 6), normal(20, 6)
    exact, narrow = (
        glowpy.compile(model, outputs=["inner"], backend="interpreter", profile=p).run({"x": x})
        for p in (None, calibrated(model, x))
    )
    assert 0 < error(narrow["inner"], exact["inner"]) < 0.03


@pytest.mark.parametrize("dims", [None, {"batch": 1}], ids=["unbound", "fixed"])
def test_a_profile_of_another_model_is_refused(profile, dims):
    with pytest.raises(glowpy.UsageError, match=r"another model: it has no range for .* 'image'"):
        glowpy.compile(FASHION, profile=profile, dims=dims)
    with pytest.raises(glowpy.UsageError, match="another model: the weights that compute 'c0'"):
        glowpy.compile(residual(seed=7), profile=profile, dims=dims)
    with pytest.raises(glowpy.UsageError, match="another model: it does not know the layer"):
        glowpy.compile(module_of(lambda x: x @ normal(4, 4), 4), profile=profile, dims=dims)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_float": ["haed"]}, "'haed' matches no operator.*try 'head'"),
        ({"keep_float": "Conv"}, "must be a list"),
        ({"keep_float": [3]}, "must be a list"),
        ({"schema": "glow"}, "schema must be one of asymmetric"),
        ({"precision": "int8"}, "precision must be one of float32"),
        ({"profile": {"x": (0, 1)}}, "a path or a Profile, not a dict"),
        ({"profile": "absent.json"}, "cannot read the profile absent.json"),
        ({"profile": None, "integer_inputs": True}, "integer_inputs needs profile"),
        ({"profile": None, "keep_float": ["Conv"]}, "keep_float needs profile"),
        ({"outputs": ["n0"], "integer_outputs": True}, "'n0' cannot be int8"),
    ],
)
def test_wrong_options_are_named(profile, options, message):
    with pytest.raises(glowpy.UsageError, match=message):
        glowpy.compile(residual(), **{"profile": profile, "dims": {"batch": 1}} | options)


@pytest.mark.skipif(not FASHION_DATA.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_fashion_classifier_loses_little():
    images, labels = fashion_split("t10k")
    profile = glowpy.calibrate(FASHION, fashion_split("train")[0], limit=500)

    def right(profile):
        model = glowpy.compile(FASHION, profile=profile, threads=1)
        scores = [model.run({"image": x})["probabilities"] for x in np.split(images, 100)]
        return np.sum(np.concatenate(scores).argmax(1) == labels)

    assert right(None) - right(profile) <= 30
