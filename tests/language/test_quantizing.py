"""`quantize_weights`, with and without a profile."""

import json

import numpy as np
import onnx
import pytest

import glowpy
from glowpy.quantize.block_scales import quantize_blocks
from tests.language.decoders import LAYERS, POSITIONS, VOCABULARY, WIDTH, decoder, logits_of, tokens
from tests.language.test_packed import weight_bytes
from tests.sample_models import ROOT, normal, parse

LAYER = "m (float[n, 128] x) => (float[] y) { y = MatMul(x, w) }"


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def restored(matrix, bits):
    codes, scales = quantize_blocks(matrix, bits)
    assert -(2 ** (bits - 1)) <= codes.min() <= codes.max() < 2 ** (bits - 1)
    return codes * scales.repeat(32, 1)[:, : matrix.shape[1]]


@pytest.mark.parametrize("magnitude", [1e-20, 1e-3, 1, 1e20])
def test_the_scales_beat_those_of_the_largest_weight(magnitude):
    matrix = normal(50, 96) * np.float32(magnitude)
    blocks = matrix.reshape(-1, 32).astype(float)
    scales = np.take_along_axis(blocks, abs(blocks).argmax(1, keepdims=True), 1) / -8
    plain = np.clip(np.rint(blocks / scales), -8, 7) * scales
    found = restored(matrix, 4).astype(float).reshape(-1, 32)
    assert error(found, blocks) < 0.97 * error(plain, blocks)


def test_zeros_and_a_short_last_block():
    matrix = normal(3, 40)
    matrix[1], matrix[2, :32] = 0, 0
    assert error(found := restored(matrix, 8), matrix) < 0.01
    assert not found[matrix == 0].any()


@pytest.mark.parametrize(("kind", "bits", "tolerance"), [("int4", 4, 0.15), ("int8", 8, 0.02)])
def test_a_decoder_stores_its_tied_embedding_once(kind, bits, tolerance):
    given, options = tokens(20), {"kv_cache": 32, "all_logits": True, "quantize_weights": kind}
    executable = glowpy.compile(decoder(), **options)
    found = executable.run({"input_ids": given})["logits"]
    assert error(found, logits_of(decoder(), given)) < tolerance
    reference = glowpy.compile(decoder(), backend="interpreter", **options)
    assert error(found, reference.run({"input_ids": given})["logits"]) < 2e-3
    rows = (LAYERS * 3 * WIDTH + POSITIONS) * (bits + 0.5) + VOCABULARY * (max(bits, 6) + 0.5)
    assert 0 < weight_bytes(executable) - rows * WIDTH / 8 < VOCABULARY * WIDTH / 2


def test_a_profile_spares_the_weights_that_meet_large_activations(tmp_path):
    weights, sizes = normal(128, 64), np.exp(2 * normal(128, seed=1))
    model, x = parse(LAYER, w=weights), normal(200, 128, seed=2) * sizes
    glowpy.calibrate(model, {"x": x[:100]}).save(tmp_path / "p.json")

    def loss(**options):
        executable = glowpy.compile(
            model, quantize_weights="int4", plain_arithmetic=True, **options
        )
        return error(executable.run({"x": x[100:]})["y"], x[100:] @ weights)

    assert loss(profile=tmp_path / "p.json") < 0.6 * loss()
    with pytest.raises(glowpy.UsageError, match="is of another model"):
        glowpy.compile(
            parse(LAYER, w=-weights), quantize_weights="int4", profile=tmp_path / "p.json"
        )
    document = json.loads((tmp_path / "p.json").read_text())
    (tmp_path / "bad.json").write_text(json.dumps(document | {"importance": {"x": "1 -2"}}))
    with pytest.raises(glowpy.UsageError, match="importance of 'x' must be"):
        glowpy.Profile.load(tmp_path / "bad.json")
    del document["importance"]
    (tmp_path / "old.json").write_text(json.dumps(document))
    assert loss(profile=tmp_path / "old.json") == loss()


def test_the_commands(cli):
    onnx.save(decoder(), "chat.onnx")
    np.savez("ids.npz", input_ids=tokens(20, batch=4))
    cli.text("calibrate chat.onnx --kv-cache 32 --data ids.npz -o p.json")
    flags = "chat.onnx --kv-cache 32 --quantize-weights int4 --profile p.json"
    (numbers,) = cli.json(f"compile {flags} --keep-float Gather -o bundle")["numbers"]
    assert (numbers["type"], len(numbers["layers"]), len(numbers["float"])) == ("int4", 9, 2)
    assert cli.json(f"check {flags}")["agrees"]
    assert 0.01 < cli.json(f"check {flags} --data ids.npz")["outputs"][0]["error"] < 0.2
    assert "does not apply" in cli.error(f"compile {flags} --integer-inputs -o other")


def test_what_does_not_suit_stays_float_and_says_why(cli):
    fashion = cli.json(f"compile {ROOT}/examples/fashion/fashion.onnx --quantize-weights int8 -o a")
    assert "not one matrix" in fashion["numbers"][0]["float"][0]["reason"]
    weights = normal(128, 8)
    weights[3, 3] = np.inf
    onnx.save(parse(LAYER, w=weights), "m.onnx")
    assert "not all finite" in cli.text("compile m.onnx --quantize-weights int4 -o b")
