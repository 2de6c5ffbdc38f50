"""--batch, --seed, defaults and bounds, as they are typed."""

import numpy as np

from tests.api.test_declared import GAIN, JOIN, NOISE
from tests.sample_models import normal, saved

FIXED = """g (float[1,2,2] x) => (y) <int64[2] rows = {1, 4}> {
    flat = Reshape(x, rows) y = MatMul(flat, w) }"""


def test_a_freed_batch_compiles_and_predicts(cli):
    saved("m.onnx", FIXED, w=normal(4, 3))
    assert "float32[batch, 3]" in cli.text("compile m.onnx -o out --batch 1..8")
    np.save("x.npy", x := normal(11, 2, 2))
    assert "free that with --batch 4" in cli.error(
        "predict m.onnx --data x.npy -o y.npy --batch-size 4"
    )
    for model in "m.onnx --batch 8", "out":
        assert "11 samples, 8 at a time" in cli.text(f"predict {model} --data x.npy -o y.npy")
        np.testing.assert_allclose(np.load("y.npy"), x.reshape(11, 4) @ normal(4, 3), 1e-5, 1e-6)


def test_the_summary_says_when_draws_repeat(cli):
    saved("m.onnx", NOISE.replace("[64]", "[1,64]"))
    assert "For new ones, add --seed 0" in cli.text("compile m.onnx -o out")
    summary = cli.json("compile m.onnx -o out --seed 3")
    assert (summary["notes"], summary["state"]) == ([], ["random_counter"])
    np.save("x.npy", np.zeros((3, 64), np.float32))
    cli.text("predict m.onnx --seed 3 --data x.npy -o y.npy")
    assert len(np.unique(np.load("y.npy"), axis=0)) == 3


def test_run_takes_a_default_and_two_sizes_of_one_name(cli):
    saved("gain.onnx", GAIN)
    np.savez("in.npz", x=np.float32([1, 2]), gain=np.float32(3))
    assert "3 6" in cli.text("run gain.onnx --input in.npz")
    saved("join.onnx", JOIN)
    np.savez("in.npz", past=normal(1, 3), x=normal(1, 1))
    assert "float32[1, 4]" in cli.text("run join.onnx --input in.npz")


def test_all_missing_bounds_are_reported_at_once_with_what_they_size(cli):
    saved(
        "m.onnx",
        """g (float[1,n] x, int64[2] frames) => (y, z) {
        sound = Expand(x, frames) y = Neg(sound) z = Neg(x) }""",
    )
    message = cli.invoke("compile m.onnx -o out").stderr
    assert "--dim n=SIZE" in message and "--dim frames_at0=0..N" in message
    assert "frames_at0 sizes output 'y'" in message and "'z'" not in message
