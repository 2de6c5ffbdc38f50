import csv
import pickle
import platform
import shutil
import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from glowpy.cli.commands import predict
from glowpy.cli.flags import ModelFlags
from glowpy.data import Batch, Place
from glowpy.jobs.parcel import Parcel, model_files
from glowpy.jobs.predicting import Chunk, Predictor
from tests.jobs.sample_jobs import ENVIRONMENT
from tests.sample_models import FASHION, normal, saved
from tools.quantized_accuracy import FASHION_DATA, fashion_split

W, TABLE = normal(4, 3), normal(5, 2)


@pytest.fixture
def x(cli):
    graph = "net (float[n, 4] x) => (float[n, 3] y) { h = MatMul(x, w) y = Relu(h) }"
    saved(Path("net.onnx"), graph, w=W)
    x = normal(2101, 4, seed=1)
    np.save("x.npy", x)
    return x


@pytest.fixture
def ids(cli):
    saved(Path("table.onnx"), "t (int64[n] i) => (float[n, 2] y) { y = Gather(t, i) }", t=TABLE)
    return np.arange(1500) % 5


@pytest.mark.parametrize("sizes", ["n=1", "n=7", "n=2..50", None])
def test_every_row_comes_out_in_order(cli, x, sizes):
    if sizes:
        cli.text(f"compile net.onnx --dim {sizes} -o bundle")
    Path("parts").mkdir()
    for name, part in zip((2, 10, 11), np.split(x, [1030, 1031]), strict=True):
        np.savez_compressed(f"parts/{name}.npz", x=part, labels=(part @ W).argmax(1))
    report = cli.json(
        f"predict {'bundle' if sizes else 'net.onnx'} --data parts -o y.npz --labels labels"
    )
    y = np.load("y.npz")
    assert y.files == ["y"]
    np.testing.assert_allclose(y["y"], np.maximum(x @ W, 0), atol=1e-5)
    assert report["samples"] == 2101
    right = np.maximum(x @ W, 0).argmax(1) == (x @ W).argmax(1)
    assert report["accuracy"] == pytest.approx(100 * right.mean())


def test_the_user_picks_the_outputs_and_the_format(cli, x):
    cli.text("predict net.onnx --data x.npy --output h -o h.npy --limit 45 --batch-size 8")
    np.testing.assert_allclose(np.load("h.npy"), x[:45] @ W, atol=1e-5)
    cli.text("predict net.onnx --data x.npy --output h --output y -o both.csv --batch-size 8")
    assert Path("both.csv").read_text().startswith("h_0,h_1,h_2,y_0,y_1,y_2\n")
    rows = np.loadtxt("both.csv", np.float32, delimiter=",", skiprows=1)
    assert rows.shape == (2101, 6)
    np.testing.assert_array_equal(rows[:45, :3], np.load("h.npy"))

    cli.text("compile net.onnx --output h --output y -o bundle")
    assert "only one output" in cli.error("predict bundle --data x.npy -o y.npy")
    cli.text("predict bundle --data x.npy --output y -o y.npy")
    np.testing.assert_allclose(np.load("y.npy"), rows[:, 3:], atol=1e-5)


def test_an_output_that_only_looks_batched_is_not_split_among_samples(cli):
    saved(Path("t.onnx"), "t (float[n, 32] x) => (float[32, n] y) { y = Transpose(x) }")
    np.save("x.npy", normal(64, 32))
    assert cli.json("predict t.onnx --data x.npy -o y.npy")["batch_size"] == 1
    np.testing.assert_array_equal(np.load("y.npy"), normal(64, 32)[..., None])


def test_a_bad_row_is_named_and_the_rows_before_it_are_kept(cli, ids):
    np.savez("ids.npz", i=np.where(np.arange(1500) == 1100, 9, ids), labels=ids % 2)
    Path("y.npz").write_text("earlier")
    command = "predict table.onnx --data ids.npz -o y.npz --labels labels"
    assert "row 1100 of ids.npz: an index is out of range" in cli.error(command)
    assert Path("y.npz").read_text() == "earlier"
    np.testing.assert_array_equal(np.load("y.partial.npz")["y"], TABLE[ids[:1100]])

    assert "another model" in cli.error(f"{command} --resume --precision float16")
    np.savez("ids.npz", i=ids[:9], labels=ids[:9])
    assert "no longer the same" in cli.error(f"{command} --resume")
    # The finished rows are not run again, or these would fail.
    np.savez("ids.npz", i=np.where(np.arange(1500) < 1100, 9, ids), labels=ids % 2)
    report = cli.json(f"{command} --resume")
    np.testing.assert_array_equal(np.load("y.npz")["y"], TABLE[ids])
    assert report["accuracy"] == pytest.approx(100 * np.mean(TABLE[ids].argmax(1) == ids % 2))
    assert not Path("y.partial.npz").exists()


def test_an_interrupt_keeps_the_finished_rows(cli, x, monkeypatch):
    def interrupted(self, chunk, run=Predictor.predict):
        if chunk.samples.places[0].row:
            raise KeyboardInterrupt
        return run(self, chunk)

    monkeypatch.setattr(Predictor, "predict", interrupted)
    assert "Kept 1024 finished samples" in cli.error("predict net.onnx --data x.npy -o y.npy")
    np.testing.assert_allclose(np.load("y.partial.npz")["y"], np.maximum(x @ W, 0)[:1024], 0, 1e-5)


def test_an_unreadable_image_is_named_and_the_others_are_kept(cli):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 28, 28), np.uint8)
    names = [f"photos/{'ab'[i // 6]}/{i}, é.png" for i in range(12)]
    for name, image in zip(names, pixels, strict=True):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(name)
    session = onnxruntime.InferenceSession(FASHION)
    (expected,) = session.run(None, {"image": np.float32(pixels[:, None] / 255)})
    Path(names[7]).write_bytes(Path(names[7]).read_bytes()[:200])

    command = f"predict {FASHION} --data photos -o out.csv"
    assert f"cannot read the image {names[7]}" in cli.error(command)
    assert np.load("out.partial.npz")["sources"].tolist() == names[:7]
    Path(names.pop(7)).unlink()
    cli.text(f"{command} --resume")
    with Path("out.csv").open(encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    assert [row[0] for row in rows] == names
    found = np.float32([row[1:] for row in rows])
    np.testing.assert_allclose(found, np.delete(expected, 7, 0), atol=1e-5)


def test_samples_may_differ_in_shape_if_their_outputs_do_not(cli):
    graph = "t (float[n, w] x) => (float[n, 1] y) { y = ReduceMax<axes=[1]>(x) }"
    saved(Path("t.onnx"), graph)
    Path("rows").mkdir()
    for width in 2, 3:
        np.save(f"rows/{width}.npy", normal(width))
    cli.text("predict t.onnx --data rows -o y.npy")
    assert np.load("y.npy").tolist() == [[normal(2).max()], [normal(3).max()]]
    assert "[3] for rows/3.npy" in cli.error("predict t.onnx --data rows --output x -o x.npy")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("net.onnx -o y.npz", "add --data"),
        ("net.onnx --data x.npy", "add -o"),
        ("net.onnx --data x.npy -o x.npy", "among the samples"),
        ("net.onnx --data . -o y.npz", "among the samples"),
        ("net.onnx --data x.npy -o y.txt", "ends in .npz"),
        ("net.onnx --data x.npy -o y.npz --dim n=1..4 --batch-size 5", "batches of 1 to 4"),
        ("net.onnx --data x.npy -o y.npz --output z", "'z'"),
        ("net.onnx --data x.npy -o y.npz --address 127.0.0.1:1", "needs --workers"),
        ("job.ini -o y.npz", "glowpy train job.ini"),
    ],
)
def test_a_mistake_is_named(cli, x, flags, message):
    assert message in cli.error(f"predict {flags}")
    np.testing.assert_array_equal(np.load("x.npy"), x)


def test_memory_does_not_grow_with_the_data(cli):
    saved(Path("t.onnx"), "t (float[n, 256] x) => (float[n, 256] y) { y = Relu(x) }")

    def peak(rows):
        np.savez("x.npz", x=np.ones((rows, 256), np.float32))
        tracemalloc.start()
        try:
            cli.text("predict t.onnx --data x.npz -o y.npz")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(40_000) < 1.2 * peak(4_000)


@pytest.mark.skipif(not FASHION_DATA.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_has_onnx_runtimes_accuracy(cli):
    images, labels = fashion_split("t10k")
    np.savez("test.npz", image=images, labels=labels)
    session = onnxruntime.InferenceSession(FASHION)
    scores = np.concatenate([session.run(None, {"image": x})[0] for x in np.split(images, 100)])
    report = cli.json(f"predict {FASHION} --data test.npz --labels labels -o out.npy --threads 1")
    assert report["accuracy"] == pytest.approx(100 * np.mean(scores.argmax(1) == labels))
    np.testing.assert_allclose(np.load("out.npy"), scores, atol=1e-4)


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
def test_a_worker_with_another_cpu_and_no_files_of_ours_gets_code_that_it_can_run(cli, x):
    cli.text("compile net.onnx --dim n=4 --cpu x86-64-v4 -o bundle")
    paths = Path("net.onnx"), Path("bundle")
    recipes = [partial(predict._Worker, ModelFlags(p), Parcel(model_files(p))) for p in paths]
    message = pickle.dumps((recipes, Chunk(Batch({"x": x[:4]}, [Place("x")] * 4), 4)))
    paths[0].unlink()
    shutil.rmtree(paths[1])
    script = (
        "import pickle, sys\n(model, bundle), chunk = pickle.load(sys.stdin.buffer)\n"
        "print(*model(1).predict(chunk).outputs['y'].ravel())\nbundle(1).predict(chunk)"
    )
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", script]
    done = subprocess.run(command, input=message, env=ENVIRONMENT, capture_output=True, check=False)
    assert done.stdout, done.stderr
    found = np.float32(done.stdout.split())
    np.testing.assert_allclose(found, np.maximum(x[:4] @ W, 0).ravel(), atol=1e-5)
    assert b"Give the model in place of the bundle" in done.stderr
