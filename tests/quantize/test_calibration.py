"""Choosing ranges, their file, and keeping the worst layers float."""

import json
import tracemalloc

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import glowpy
from glowpy import Profile, ops
from glowpy.calibration.statistics import Distribution
from glowpy.quantize.schemas import Range
from tests.quantize.networks import calibrated, error, module_of, residual, run
from tests.sample_models import normal, parse, saved

X = normal(6, 3, 12, 12)
PRODUCT = "m (float[batch, 4] x) => (float[] y) { [product] y = MatMul(x, w) }"


def chosen(pieces, method, percentile=100):
    distribution = Distribution(with_histogram=True)
    for piece in pieces:
        distribution.add(piece, Range(float(piece.min()), float(piece.max())))
    return distribution.range(method, percentile)


def test_ranges_are_those_that_onnx_runtime_computes():
    profile, model = glowpy.calibrate(residual(), {"x": X}), residual()
    inner = [name for name in profile.ranges if name not in ("x", "y")]
    model.graph.output.extend(helper.make_tensor_value_info(name, 1, None) for name in inner)
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    assert len(inner) >= 7
    for name, array in zip(["y", *inner], results, strict=True):
        assert profile.ranges[name] == pytest.approx((array.min(), array.max()), abs=1e-5)


def test_the_batch_size_does_not_matter_even_if_the_last_is_short():
    expected, actual = (calibrated(residual(), X, dims={"batch": n}).ranges for n in (1, 4))
    assert actual.keys() == expected.keys()
    for name, span in actual.items():
        assert span == pytest.approx(expected[name], abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_streamed_percentiles_are_numpys_in_any_order(seed):
    rng = np.random.default_rng(seed)
    pieces = [normal(5000, seed=i) * np.float32(10 ** rng.uniform(-3, 1)) + seed for i in range(9)]
    values = np.concatenate(pieces)
    span = chosen(pieces, "percentile", 99)
    assert span == chosen(pieces[::-1], "percentile", 99)
    assert span == pytest.approx(np.percentile(values, [1, 99]), abs=float(abs(values).max()) / 500)
    assert chosen(pieces, "percentile") == (values.min(), values.max())


def test_kl_drops_outliers_and_keeps_an_even_spread():
    bell = np.append(normal(200_000), np.float32([-60, 60]))
    assert 3 < chosen([bell], "kl").high < 15
    rectified = chosen([np.maximum(bell, 0)], "kl")
    assert rectified.low == 0
    assert 3 < rectified.high < 15
    even = np.random.default_rng(0).uniform(-1, 3, 200_000).astype(np.float32)
    assert chosen([even], "kl") == pytest.approx((-1, 3), abs=0.01)
    assert chosen([np.float32([0, 1, 1, 2, 7])], "kl") == (0, 7)


def test_an_output_is_never_clipped():
    model, x = parse(PRODUCT, w=np.eye(4, dtype="f")), normal(100, 4)
    ranges = calibrated(model, x, percentile=90).ranges
    assert ranges["y"] == (x.min(), x.max())
    assert ranges["x"].high < x.max() / 2


def test_a_slice_has_a_range_of_its_own():
    graph = """m (float[batch, 8] x) => (float[] y) {
        small, large = Split<axis = 1>(x)
        y = MatMul(small, w)
    }"""
    model, x = parse(graph, w=normal(4, 4)), normal(20, 8) * np.repeat(np.float32([1, 1e4]), 4)
    assert error(run(model, x, profile=calibrated(model, x)), run(model, x)) < 0.02


def test_memory_does_not_grow_with_the_data():
    model = module_of(lambda x: x @ normal(4096, 2), 4096)

    def peak(count):
        tracemalloc.start()
        calibrated(model, (normal(4, 4096) for _ in range(count)), method="kl")
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(100) < peak(5) + 500_000  # The data grows by 6 MB.


def spoilt(row, value):
    samples = normal(5, 4)
    samples[row, 1] = value
    return samples


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (normal(0, 4), {}, "is empty"),
        ([], {}, "is empty"),
        (spoilt(3, np.nan), {}, "row 3 of the data holds NaN for the input 'x'"),
        (spoilt(3, np.nan), {"dims": {"batch": 2}}, "row 3 of the data holds NaN"),
        (spoilt(2, np.inf), {}, "'x' holds infinity for row 2 of the data"),
        (normal(5, 3), {}, r"'x' have the shape \[5, 3\], but the model takes float32\[batch, 4\]"),
        (3, {}, "data must be a path"),
        (normal(5, 4), {"method": "mse"}, "method must be one of minmax"),
        (normal(5, 4), {"percentile": 0.99}, "must be above 50"),
        (normal(5, 4), {"percentile": 99, "method": "kl"}, "does not apply"),
        (normal(5, 4), {"max_loss": -1}, "0 or more"),
        (normal(5, 4), {"limit": 0}, "at least 1"),
        (normal(5, 4), {"keep_float": ["Conv"]}, "matches no operator"),
        (iter([normal(5, 4)]), {"max_error": 0.1}, "reads the data again"),
    ],
)
def test_bad_samples_and_options_are_named(data, options, message):
    with pytest.raises(glowpy.UsageError, match=message):
        calibrated(parse(PRODUCT, w=normal(4, 4)), data, **options)


def test_an_index_out_of_range_names_its_sample():
    model = module_of(lambda x: ops.take(ops.as_value(normal(9, 4)), x), dtype=np.int64)
    with pytest.raises(glowpy.UsageError, match="fails on row 1 of the data: an index"):
        calibrated(model, np.int64([3, 9]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_survives_its_file_and_an_editor(tmp_path, encoding):
    profile, path = calibrated(residual(), X, keep_float=["Gemm"]), tmp_path / "ranges.json"
    profile.save(path)
    text = json.dumps(json.loads(path.read_text()) | {"comment": "é"}, indent="\t", sort_keys=True)
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert Profile.load(path) == profile
    assert profile.keep_float == ("head",)


_HEAD = '{"format": "glowpy-profile", "version": 1, '


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("GlowToolsVersion: ''", "not JSON"),
        ("[]", "lacks"),
        ('{"format": "glowpy-profile", "version": 2}', "version 2, and this glowpy reads 1"),
        (_HEAD + '"ranges": []}', '"ranges" must hold'),
        (_HEAD + '"ranges": {"x": {"min": 0, "max": NaN}}}', "'x' needs finite numbers"),
        (_HEAD + '"ranges": {"x": {"min": 0, "max": 1e39}}}', "'x' needs finite numbers"),
        (_HEAD + '"ranges": {"x": {"min": "0", "max": 1}}}', "'x' needs finite numbers"),
        (_HEAD + '"ranges": {"x": {"min": 2, "max": 1}}}', "above its"),
        (_HEAD + '"ranges": {"x": {"min": 0, "max": 1, "max": 2}}}', "gives 'max' twice"),
        (_HEAD + '"ranges": {}, "keep_float": "head"}', "list of names"),
    ],
    ids=range(12),
)
def test_a_bad_profile_is_named(tmp_path, text, message):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(glowpy.UsageError, match=f"p.json: .*{message}"):
        Profile.load(tmp_path / "p.json")


def test_ranges_can_be_written_by_hand(tmp_path):
    (tmp_path / "p.json").write_text(_HEAD + '"ranges": {"x": {"min": 0, "max": 255}}}')
    model, x = parse(PRODUCT, w=np.eye(4, dtype="f")), np.float32([[-3, 1.4, 7.6, 300]])
    np.testing.assert_allclose(run(model, x, profile=tmp_path / "p.json"), [[0, 1, 8, 255]], 1e-6)


@pytest.fixture
def fragile(cli):
    """One channel of `h` is huge and ignored, so `second` sees only a few steps of the rest."""
    graph = """m (float[batch, 8] x) => (float[] y) {
        [first] h = MatMul(x, u)
        [second] g = MatMul(h, v)
        [third] y = MatMul(g, w)
    }"""
    u, v, w = (np.linalg.qr(normal(8, 8, seed=seed))[0] for seed in (1, 2, 3))
    u[:, 0], v[0] = u[:, 0] * 100, 0
    saved("m.onnx", graph, u=u, v=v, w=w)
    x = normal(60, 8)
    np.savez("data.npz", x=x, labels=(x @ u @ v @ w).argmax(1))
    return x


def test_check_ranks_the_layers(cli, fragile):
    cli.text("calibrate m.onnx --data data.npz -o p.json")
    line = "check m.onnx --profile p.json --data data.npz --backend interpreter"
    report = cli.json(f"{line} --labels labels")
    worst, *others = report["layers"]
    assert (worst["node"], len(others)) == ("second", 2)
    assert worst["error"] > 0.2 > 0.02 > others[0]["error"]
    expected = error(run("m.onnx", fragile, profile="p.json"), run("m.onnx", fragile))
    assert report["outputs"] == [{"name": "y", "error": pytest.approx(expected, 1e-3)}]
    assert report["accuracy"] == {"float": 100, "narrow": pytest.approx(report["agreement"])}
    assert report["agreement"] < 90
    assert cli.invoke(f"{line} --tolerance 0.05").exit_code == 1
    assert cli.invoke(f"{line} --tolerance 0.05 --keep-float second").exit_code == 0


@pytest.mark.parametrize(
    ("goal", "kept"),
    [
        ("--max-error 0.9", []),
        ("--max-error 0.05", ["second"]),
        ("--max-loss 5", ["second"]),
        ("--max-loss 5 --labels labels", ["second"]),
        ("--max-error 0", ["first", "second", "third"]),
    ],
)
def test_calibration_keeps_the_worst_layers_float(cli, fragile, goal, kept):
    report = cli.json(f"calibrate m.onnx --data data.npz -o p.json --backend interpreter {goal}")
    assert sorted(report["keep_float"]) == kept
    actual = error(run("m.onnx", fragile, profile="p.json"), run("m.onnx", fragile))
    assert report["outputs"][0]["error"] == pytest.approx(actual, abs=1e-4)


def test_every_command_takes_the_flags(cli, fragile):
    cli.text("calibrate m.onnx --data data.npz -o p.json --method kl --limit 50")
    flags = "m.onnx --profile p.json --keep-float second --schema symmetric"
    text = cli.text(f"compile {flags} -o bundle")
    assert "2 of 3 layers in int8" in text
    assert "not second: --keep-float asks for it" in text
    assert cli.json(f"inspect {flags}")["numbers"][0]["layers"] == ["first", "third"]
    assert "Dequantize" in cli.text(f"inspect {flags} --stage graph")
    assert cli.json(f"check {flags}")["agrees"]
    assert cli.json(f"bench {flags} --integer-inputs --runs 1")["inputs"][0]["type"] == "int8"
    np.save("x.npy", fragile[:1])
    cli.text(f"run {flags} --input x.npy -o model.npz")
    cli.text("run bundle --input x.npy -o bundle.npz")
    np.testing.assert_array_equal(np.load("model.npz")["y"], np.load("bundle.npz")["y"])
    assert "already compiled" in cli.error("run bundle --input x.npy --precision float16")
    assert len(cli.json("check m.onnx --precision bfloat16 --data data.npz")["layers"]) == 3


def test_the_commands_refuse_what_makes_no_sense_and_lose_nothing(cli, fragile, tmp_path):
    (tmp_path / "p.json").write_text("mine")
    np.savez("bad.npz", x=normal(3, 7))
    assert "bad.npz: the samples for 'x'" in cli.error("calibrate m.onnx --data bad.npz -o p.json")
    assert (tmp_path / "p.json").read_text() == "mine"
    assert "would replace the samples" in cli.error("calibrate m.onnx --data data.npz -o data.npz")
    assert "float model" in cli.error("calibrate m.onnx --data data.npz -o q --precision float16")
    assert "add --profile or --precision" in cli.error("check m.onnx --data data.npz")
    assert "need --data" in cli.error("check m.onnx --mean 0.5")
    assert "holds no images" in cli.error("calibrate m.onnx --data data.npz -o q --mean 0.5")
