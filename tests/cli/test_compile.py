"""`glowpy compile`."""

import io
import os
import pty
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest

from tests.sample_models import FASHION, contents_of, normal, parse, saved

SEQUENCE = "m (float[batch, seq] x) => (float[] y) { h = Neg(x) y = Relu(h) }"


def shapes(report, key="inputs"):
    return {tensor["name"]: tensor["shape"] for tensor in report[key]}


def checkpoint():
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02}.")
    return contents.getvalue()


def test_the_summary_says_what_size_would_save(cli):
    graph = "m (float[1, 64, 40, 40] x) => (float[] y) { y = Conv(x, w) }"
    onnx.save(parse(graph, w=normal(128, 64, 3, 3)), "wide.onnx")
    fast, small = (cli.json(f"compile wide.onnx -o out --optimize {x}") for x in ("speed", "size"))
    saved = fast["region_bytes"]["constant"] - small["region_bytes"]["constant"]
    assert small["notes"] == []
    stated = re.fullmatch(r"--optimize size would save about ([\d.]+) KB .*", fast["notes"][0])
    assert float(stated[1]) * 1000 == pytest.approx(saved, rel=0.01)


def test_the_summary(cli):
    flags = "--threads 3 --target x86_64-linux-gnu --cpu x86-64-v3"
    summary = cli.text(f"compile '{FASHION}' -o out {flags}")
    for expected in (
        r"fashion\.weights\.bin +[\d.]+ KB",
        r"image +float32\[1, 1, 28, 28\]",
        r"probabilities +float32\[1, 10\]",
        r"Memory .* of weights, .* of activations",
        r"x86-64-v3, up to 3 threads",
        r"needs .*avx2",
        r"--cpu x86-64-v2",
        r"cc -Iout app\.c out/fashion\.o",
        r"batch became 1\. .* --dim batch=1\.\.8",
    ):
        assert re.search(expected, summary)


def test_flags_reach_the_bundle(cli):
    saved("m.onnx", SEQUENCE)
    flags = "--name my-net --embed-weights --dim seq=2..9 --dim batch=3 --output h --optimize size"
    report = cli.json(f"compile m.onnx -o out {flags}")
    assert shapes(report, "outputs") == {"h": [3, "seq"]}
    assert report["dimensions"] == [{"name": "seq", "min": 2, "max": 9}]
    assert report["notes"] == []
    assert set(report["files"]) == set(contents_of(Path("out")))
    assert {"my_net.o", "my_net.h"} < set(report["files"])
    assert "my_net.weights.bin" not in report["files"]
    assert '"optimize": "size"' in Path("out/my_net.json").read_text()


@pytest.mark.parametrize(("stem", "name"), [("3d-net.v1", "A3d_net_v1"), ("exp", "model_exp")])
def test_the_default_name(cli, stem, name):
    saved(f"{stem}.onnx", SEQUENCE)
    assert cli.json(f"compile {stem}.onnx -o out --dim seq=1")["name"] == name


@pytest.mark.parametrize(
    ("flags", "batch"), [("", 1), ("--shape a=4,3", 4), ("--shape a=1..4,3", "a_0")]
)
def test_every_axis_equal_to_the_batch_follows_it(cli, flags, batch):
    graph = "m (float[?, 3] a, float[3, ?] b) => (float[] y) { y = MatMul(b, a) }"
    saved("m.onnx", graph)
    assert shapes(cli.json(f"compile m.onnx -o out {flags}")) == {"a": [batch, 3], "b": [3, batch]}


@pytest.mark.parametrize(
    ("declared", "flag"),
    [
        ("[batch, seq]", "--dim seq=SIZE"),
        ("[?, 3, ?, ?]", "--shape x=1,3,SIZE,SIZE"),
        ("[]", "--shape x=SIZE,..."),
    ],
)
def test_an_unbound_size_prints_a_flag_that_works(cli, declared, flag):
    saved("m.onnx", f"m (float{declared} x) => (float[] y) {{ y = Relu(x) }}")
    assert f"Add {flag}, where" in cli.error("compile m.onnx -o out")
    cli.text(f"compile m.onnx -o out {flag.replace('SIZE', '1..5').replace(',...', '')}")


def test_a_kept_file_is_mentioned(cli):
    saved("m.onnx", SEQUENCE)
    assert "make -C . && ./m" in cli.text("compile m.onnx -o . --dim seq=2")
    Path("main.c").write_text("mine")
    summary = cli.text("compile m.onnx -o . --dim seq=2")
    assert "Your own main.c was left as it is" in summary
    assert "make -C" not in summary


def test_mistakes_are_named_and_leave_the_bundle_intact(cli):
    saved("m.onnx", SEQUENCE)
    cli.text("compile m.onnx -o out --dim seq=4")
    before = contents_of(Path("out"))

    Path("empty.onnx").touch()
    Path("cut.onnx").write_bytes(FASHION.read_bytes()[:5000])
    Path("lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    Path("model.pt").write_bytes(checkpoint())
    Path("notes.onnx").write_text("This is only a note about the model.")
    saved("odd.onnx", "m (float[n, k] x) => (float[] y) { a = Frob(x) y = Twiddle(a) }")
    mistakes = {
        "absent.onnx": "absent.onnx does not exist",
        "empty.onnx": "empty.onnx is empty",
        "cut.onnx": "cut.onnx is cut off",
        "lfs.onnx": "Git LFS pointer",
        "model.pt": "PyTorch checkpoint",
        "notes.onnx": "not an ONNX model",
        "out": "is a bundle",
        "odd.onnx": "(?s)Frob.*Twiddle",
        "m.onnx": "--dim seq=",
        "m.onnx --dim len=4": "no dimension named 'len'",
        "m.onnx --dim seq": "'--dim': expected NAME=SIZE",
        "m.onnx --dim seq=4 --dim seq=5": "'seq' is given twice",
        "m.onnx --dim seq=9..2": "is empty",
        "m.onnx --shape x=1x4": "'--shape': '1x4' is not a size",
        "m.onnx --shape z=1,4": "no input named 'z'",
        "m.onnx --dim seq=4 --output z": "no tensor 'z'",
        "m.onnx --dim seq=4 --name int": "cannot be named 'int'",
        "m.onnx --dim seq=4 --cpu pentium9": "pentium9",
        "m.onnx --dim seq=4 --target vax": "vax",
        "m.onnx --dim seq=4 --backend gpu": "no backend 'gpu'",
        "m.onnx --dim seq=4 --backend interpreter": "makes no bundles",
    }
    for arguments, message in mistakes.items():
        assert re.search(message, cli.error(f"compile {arguments} -o out")), arguments
        assert contents_of(Path("out")) == before


def test_progress_shows_on_a_terminal(tmp_path):
    model = saved(tmp_path / "m.onnx", SEQUENCE)
    command = [sys.executable, "-m", "glowpy", "compile", model, "-o", tmp_path, "--dim", "seq=2"]
    screen, terminal = pty.openpty()
    summary = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True).stdout
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"Optimising" in shown
    assert b"Optimising" not in summary
