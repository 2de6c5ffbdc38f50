"""Tables and class folders, from training to predictions, searches and their faults."""

import csv
import io
import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import glowpy
from glowpy import jobs, train
from glowpy.data.images import decoded
from tests.sample_models import normal, parse, saved

duckdb = pytest.importorskip("duckdb")

JOB = """[Train]
network = perceptron
data = rows.csv
labels = kind
ignore = id
epochs = 6
learning_rate = 0.03
threads = 1
[Evaluate]
data = rows.csv
[User]
hidden = 8
"""


def table(count=64):
    rng, rows = np.random.default_rng(0), [["id", "town", "size", "age", "kind"]]
    for n in range(count):
        size, town = round(rng.uniform(0, 900), 2), rng.choice(["Köln, Süd", "São\nPaulo"])
        kind = "large" if size > 450 else "=small"
        rows.append([f"=C{n}" if n % 2 else f"00{n}", town, str(size), str(n % 7), kind])
    return rows


def text_of(rows, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def read(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def job(cli):
    Path("rows.csv").write_text(text_of(table()), "utf-8")
    Path("table.ini").write_text(JOB)
    return cli


def test_a_table_gives_predictions_that_a_colleague_can_read(job):
    assert jobs.run("table.ini").evaluation["accuracy"] > 0.9
    shuffled = [[row[n] for n in (3, 2, 0, 1)] for row in table()]
    Path("new.csv").write_text(text_of(shuffled), "utf-8")
    job.text("compile table-output/model.onnx -o bundle")
    assert job.json("predict table.ini -o own.csv")["accuracy"] > 90
    job.text("predict bundle --data new.csv -o new-out.csv")
    own, new = read("own.csv"), read("new-out.csv")
    assert list(own[0]) == ["id", "class", "probability", "label", "output_0", "output_1"]
    assert [(row["id"], row["label"]) for row in own[:2]] == [("000", "large"), ("'=C1", "'=small")]
    assert [row["class"] for row in new] == [row["class"] for row in own]
    logits = np.array([[float(row[f"output_{n}"]) for n in (0, 1)] for row in own])
    chances = np.exp(logits).max(1) / np.exp(logits).sum(1)
    np.testing.assert_allclose([float(row["probability"]) for row in new], chances, 1e-4)
    job.text("calibrate table-output/model.onnx --data rows.csv -o ranges.json")
    assert job.json("predict table.ini --profile ranges.json")["accuracy"] > 90


def prepared_from(path, **settings):
    """All that decides the model."""
    from glowpy.jobs.datasets import Dataset
    from glowpy.jobs.job import read_job
    from glowpy.jobs.prepared import prepared

    found = prepared(read_job(Path("table.ini"), {"data": path, **settings}))
    data = Dataset(found, found.train)
    return [x.tolist() for x in data.batch(range(len(data))).inputs.values()]


COMMAS = [[cell.replace(".", ",") for cell in row] for row in table()]
SAVED = {
    "semicolons and decimal commas": text_of(COMMAS, delimiter=";"),
    "quoted decimal commas": text_of(COMMAS, quoting=csv.QUOTE_ALL),
    "tabs": text_of(table(), delimiter="\t"),
    "a mark, and Windows' endings": "\ufeff" + text_of(table(), lineterminator="\r\n"),
    "carriage returns": text_of(table(), lineterminator="\r", quoting=csv.QUOTE_ALL),
    "empty rows": text_of([*table()[:9], [], [""] * 5, *table()[9:], [""] * 5]),
    "a title": "Customers, as of May\n\n" + text_of(table(), delimiter=";"),
    "a title in cells": text_of([["kind", "", "", "", ""], *table()]),
    "capitals": text_of(
        [[x.upper() for x in row] if n % 2 == 0 else row for n, row in enumerate(table())]
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved_it_is_the_same_data(job, way):
    Path("other.csv").write_bytes(SAVED[way].encode())
    assert prepared_from("other.csv") == prepared_from("rows.csv")


def test_parquet_and_another_encoding(job):
    duckdb.sql("COPY (FROM read_csv('rows.csv', types = {id: 'VARCHAR'})) TO 'rows.parquet'")
    Path("old.csv").write_text(text_of(table()), "cp1252")
    wanted = prepared_from("rows.csv")
    assert prepared_from("rows.parquet") == prepared_from("old.csv", encoding="cp1252") == wanted
    assert "encoding = cp1252" in job.error("train table.ini --set data=old.csv")


@pytest.mark.parametrize(
    ("cell", "message"),
    [(x, "line 2 of") for x in ("NaN", "", "big", "1,234", "$5")] + [("1,234.5", "plain number")],
)
def test_what_is_no_clear_number_is_named(job, cell, message):
    (rows := table())[1][2] = cell
    Path("rows.csv").write_text(text_of(rows), "utf-8")
    assert message in job.error("train table.ini")


def test_other_mistakes_are_named(job):
    assert "ignore = id" in job.error("train table.ini --set ignore=")
    assert "no column 'sort'" in job.error("train table.ini --set labels=sort")
    assert "squared_error" in job.error("train table.ini --set labels=size")
    assert "did you mean epochs" in job.error("train table.ini --set epoch=1")


@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        ({"loss": "binary_cross_entropy"}, ["id", "class", "probability", "label", "output"]),
        ({"loss": "squared_error", "labels": "age"}, ["id", "age", "output"]),
    ],
)
def test_one_score_for_each_sample(job, settings, columns):
    model = jobs.run("table.ini", settings).model
    report = job.json(f"predict {model} --data rows.csv -o out.csv")
    assert list(read("out.csv")[0]) == columns
    assert report.get("accuracy", 100) > 90


def test_the_binary_loss_is_pytorchs():
    torch = pytest.importorskip("torch")
    logits, targets = np.float32([[0], [90], [-90], [0.3]]), np.float32([1, 0, 0, 0.5])
    x = torch.tensor(logits, requires_grad=True)
    wanted = torch.nn.functional.binary_cross_entropy_with_logits(x[:, 0], torch.tensor(targets))
    wanted.backward()
    layer = train.Layer()
    layer.logits = train.Variable(logits)
    loss = lambda y: train.binary_cross_entropy(layer.logits, y)  # noqa: E731
    results, gradients = train.Trainer(layer, loss, train.SGD(1)).gradients({"y": targets})
    np.testing.assert_allclose(results["loss"], wanted.item(), 1e-6)
    np.testing.assert_allclose(gradients["logits"], x.grad, atol=1e-6)


def test_early_stopping_keeps_the_best_model_also_after_a_resume(job):
    opposite = [
        [*row[:4], {"large": "=small", "=small": "large"}.get(row[4], row[4])] for row in table()
    ]
    Path("opposite.csv").write_text(text_of(opposite), "utf-8")
    settings = {"Evaluate.data": "opposite.csv", "patience": 2, "epochs": 50}
    outcome = jobs.run("table.ini", settings)
    losses = [float(row["loss"]) for row in read("table-output/evaluate.csv")]
    assert (len(losses), outcome.step, outcome.evaluation["loss"]) == (3, 2, min(losses))
    best = outcome.model.read_bytes()
    assert best == jobs.run("table.ini", {"epochs": 1, "output": "short"}).model.read_bytes()
    assert jobs.run("table.ini", settings, resume=True).model.read_bytes() == best


SEARCH = "[Search]\nlearning_rate = 1e-5..1e-1 log\nUser.hidden = 4, 8\n"


def test_a_search_goes_on_after_a_kill_prunes_and_leaves_the_best(job, monkeypatch):
    pytest.importorskip("optuna")
    from glowpy.jobs.search import Trials

    def killed(trials, task):
        if task.number == 2:
            raise KeyboardInterrupt
        return run(trials, task)

    Path("table.ini").write_text(JOB + SEARCH)
    run = Trials.run
    with monkeypatch.context() as patches:
        patches.setattr(Trials, "run", killed)
        assert job.invoke("tune table.ini --trials 8").exit_code
    report = json.loads(job.invoke("tune table.ini --trials 8 --json").stdout)
    rows = read(report["table"])
    assert [int(row["trial"]) for row in rows] == [0, 1, *range(3, 9)]
    assert {row["state"] for row in rows} == {"complete", "pruned"}
    assert report["best"]["value"] == min(float(row["loss"]) for row in rows)
    assert "<svg" in Path(report["plot"]).read_text()
    again = jobs.run(report["job"], {"output": "again"})
    assert again.model.read_bytes() == Path(report["model"]).read_bytes()
    assert "accuracy" in job.json(f"predict {report['job']}")
    assert "another search" in job.error("tune table.ini --set epochs=2")


@pytest.mark.parametrize("line", ["epochs = 5..1", "learning_rate = 0..1 log", "epoch = 1, 2"])
def test_a_bad_range_is_named(job, line):
    pytest.importorskip("optuna")
    Path("table.ini").write_text(f"{JOB}[Search]\n{line}\n")
    assert line.split()[0] in job.error("tune table.ini")


def photos(folder, names, count=8):
    """Each class has its own brightness."""
    rng = np.random.default_rng(0)
    for shade, name in enumerate(names):
        Path(folder, name).mkdir(parents=True)
        for n in range(count):
            pixels = rng.integers(0, 30, (10, 12), np.uint8) + shade * (220 // len(names))
            Image.fromarray(pixels).save(f"{folder}/{name}/{n}.png")


def test_a_pretrained_model_with_a_batch_of_one_gets_a_new_head(cli):
    graph = """m (float[1, 3, 8, 8] image) => (float[1, 9] y) {
        ["/layer1/layer1.0/Conv"] a = Conv(image, w1)
        b = Tanh(a)
        ["/layer4/layer4.0/Conv"] c = Conv(b, w2)
        d = GlobalAveragePool(c)
        features = Flatten(d)
        y = Gemm(features, w3)
    }"""
    saved("base.onnx", graph, w1=normal(4, 3, 1, 1) / 3, w2=normal(5, 4, 1, 1), w3=normal(5, 9))
    photos("photos", ["dark", "light"])
    keys = "network = base.onnx\nnew_head = yes\ntrainable = layer4.*\ndata = photos\nmean = 0.25\n"
    Path("photos.ini").write_text(f"[Train]\n{keys}std = 0.1\nepochs = 20\nlearning_rate = 0.05\n")
    model = jobs.run("photos.ini").model
    assert set(train.load_tensors(model.with_name("weights.safetensors"))) == {
        "body.w2",
        "head.weight",
        "head.bias",
    }
    assert cli.json(f"predict {model} --data photos")["accuracy"] == 100
    cli.text(f"predict {model} --data photos/light/0.png -o one.csv")
    assert read("one.csv")[0]["class"] == "light"
    assert "says how" in cli.error(f"predict {model} --data photos --mean 0.5 -o x.csv")


@pytest.fixture
def shades(cli):
    """A model that tells ten shades apart, by their numbers."""
    graph = """m (float[n, 1, 10, 12] x) => (float[n, 10] y) {
        mean = ReduceMean<axes = [2, 3], keepdims = 0>(x)
        gaps = Sub(mean, shades)
        far = Abs(gaps)
        y = Neg(far)
    }"""
    saved("shades.onnx", graph, shades=(np.arange(10, dtype="f4") * 22 + 15) / 255)
    photos("photos", [*map(str, range(10))], 4)
    return cli


def test_numbered_folders_are_their_classes_when_one_is_absent(shades):
    Path("photos/0").rename("elsewhere")
    assert shades.json("predict shades.onnx --data photos --labels folders")["accuracy"] == 100


def test_a_limit_takes_samples_of_every_class(shades):
    few, every = (glowpy.calibrate("shades.onnx", "photos", limit=n) for n in (10, None))
    assert few.ranges["x"] == every.ranges["x"]


def test_other_endings_are_read_or_counted(shades, caplog):
    for name in "b.jfif", "c.jpe", "noext":
        Image.open("photos/0/0.png").save(f"photos/0/{name}", "JPEG")
    assert shades.json("predict shades.onnx --data photos/0 -o out.npz")["samples"] == 6
    assert "Passing over 1 file" in caplog.text


def test_images_are_what_a_viewer_shows(tmp_path):
    pixels, path = np.arange(6, dtype=np.uint8).reshape(2, 3), tmp_path / "a"
    Image.fromarray(np.dstack([pixels * 0, pixels * 51]), "LA").save(path, "PNG")
    np.testing.assert_array_equal(decoded(path), 255 - pixels * 51)
    Image.fromarray(pixels).save(path, "TIFF", tiffinfo={274: 6})
    np.testing.assert_array_equal(decoded(path), np.rot90(pixels, -1))
    Image.fromarray(pixels).save(path, "PNG", exif=b"Exif\0\0nonsense")
    np.testing.assert_array_equal(decoded(path), pixels)
    for dtype in "f4", "i4":
        Image.fromarray(pixels.astype(dtype)).save(path, "TIFF")
        with pytest.raises(glowpy.UsageError, match="32 bits"):
            decoded(path)


class Numbers(jobs.TextLines):
    def parse(self, line):
        return {"x": [float(line.partition(",")[0])], "labels": 1}


class Score(train.Layer):
    def __init__(self):
        self.layer = train.Linear(1, 1)

    def forward(self, x):
        return self.layer(x)

    def loss(self, x, labels):
        return self(x).mean()


def test_lines_of_text_with_other_endings_encodings_and_nan(cli):
    keys = f"network = {__name__}:Score\ndataset = {__name__}:Numbers\ndata = lines.txt\n"
    Path("lines.ini").write_text(f"[DEFAULT]\n{keys}[Evaluate]\n")
    Path("lines.txt").write_bytes(b"1,a\r2,\xe3\r3,c\r")
    with pytest.raises(glowpy.UsageError, match="encoding = cp1252"):
        jobs.run("lines.ini")
    Path("lines.ini").write_text(f"[DEFAULT]\n{keys}encoding = cp1252\n[Evaluate]\n")
    jobs.run("lines.ini")
    assert cli.json("predict lines.ini -o out.npz")["samples"] == 3
    Path("lines.txt").write_bytes(b"nan,a\n")
    assert "line 1 of lines.txt holds NaN" in cli.error("predict lines.ini -o out.npz")


def test_calibrating_an_embedding_talks_of_no_classes_and_its_next_command_runs(cli):
    graph = "m (float[batch, seq, 4] x) => (float[] y) { y = MatMul(x, w) }"
    onnx.save(parse(graph, w=normal(4, 6)), "m.onnx")
    np.savez("x.npz", x=normal(5, 7, 4))
    lines = cli.text("calibrate m.onnx --data x.npz --max-error 0.5 -o r.json").splitlines()
    assert "class" not in "".join(lines)
    assert "--dim seq=1..7" in lines[-1]
    assert "int8" in cli.text(shlex.join(shlex.split(lines[-1])[2:]))


def test_the_log_and_the_summary_say_what_their_losses_are_means_of(job):
    result = job.invoke("train table.ini --set epochs=45")
    assert "(mean of 90 steps)" in result.stderr
    last = float(read("table-output/train.csv")[-1]["loss"])
    assert f"as means of about 2 steps; the last step's is {last:.4g}" in result.stdout
