"""Tiny stand-ins for the files that the manual takes its reader to have."""

import shutil

import numpy as np
import onnx
from PIL import Image

from tests.caffe2 import nets
from tests.docs.pages import blocks_in
from tests.language import decoders
from tests.sample_models import ROOT, normal, parse, saved

X = normal(3, 4)
W, V = normal(4, 8, seed=1), normal(8, 2, seed=2)
Y = np.maximum(X @ W, 0) @ V
"""What `model.onnx` makes of X."""


def _dense(first_axis):
    graph = f"""m (float[{first_axis}, 4] x) => (float[{first_axis}, 2] y) {{
        ["/embeddings/MatMul"] sums = MatMul(x, w)
        hidden = Relu(sums)
        ["/head/MatMul"] y = MatMul(hidden, v)
    }}"""
    return parse(graph, w=W, v=V)


def write_samples(folder):
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("build"))
    for name, axis in {"model": "batch", "net": "batch", "decoder": "seq"}.items():
        onnx.save(_dense(axis), folder / f"{name}.onnx")
    np.save(folder / "x.npy", X)
    X.tofile(folder / "x.raw")
    np.savez(folder / "inputs.npz", x=X)
    np.savez(folder / "samples.npz", x=normal(20, 4))
    np.savez(folder / "others.npz", x=X)
    np.savez(folder / "test.npz", x=X, labels=Y.argmax(1))
    lines = "".join(f"{','.join(map(str, x))},{x[:3].argmax()}\n" for x in normal(64, 4))
    for name in "train-1.txt", "test.txt", "new-1.txt":
        (folder / name).write_text(lines)
    job = {block.language: block.text for block in reversed(blocks_in("docs/jobs.md"))}
    (folder / "job.ini").write_text(job["ini"])
    (folder / "points.py").write_text(job["python"])
    (folder / "app.c").write_text("int main(void) { return 0; }\n")

    graph = "m (float[1, 3, 224, 224] x) => (float[] y) { y = Conv<strides = [32, 32]>(x, w) }"
    saved(folder / "resnet50.onnx", graph, w=normal(2, 3, 1, 1))
    (folder / "photos").mkdir()
    Image.radial_gradient("L").convert("RGB").save(folder / "photos" / "sun.jpg")

    for name, x in {"resnet50": "gpu_0/data", "lenet_mnist": "data"}.items():
        nets.save(folder / name, [nets.op("Relu", x, "y")], x)
    layers = [nets.op("SparseLengthsSum", "table ids lengths", "y"), nets.op("Relu", "dense", "z")]
    nets.save(folder / "dlrm", layers, "dense ids lengths table", "y z", [nets.fill("table", W)])

    for name, kind in {"chat": "chat", "translator": "text"}.items():
        decoders.write_folder(folder / name, kind)
    for name, kind in {"chat": "chat", "whisper": "speech"}.items():
        decoders.write_folder(folder / "examples/language" / name, kind)
    np.savez(folder / "text.npz", input_ids=decoders.tokens(16, batch=4))
    _write_own_data(folder)


def _write_own_data(folder):
    rows, photos = (
        block.text for block in blocks_in("docs/own-data.md") if block.language == "ini"
    )
    (folder / "rows.ini").write_text(rows)
    (folder / "photos.ini").write_text(photos)
    (folder / "rows.csv").write_text("id,size,kind\na,1,small\nb,9,large\n")
    graph = """m (float[1, 3, 1, 1] x) => (float[1, 5] y) {
        ["/layer4/Conv"] a = Conv(x, w)  b = Flatten(a)  y = Gemm(b, v)
    }"""
    saved(folder / "base.onnx", graph, w=normal(4, 3, 1, 1), v=normal(4, 5))
    for split in "train", "test":
        for colour in "red", "blue":
            (own := folder / "photos" / split / colour).mkdir(parents=True)
            Image.new("RGB", (2, 2), colour).save(own / "a.png")
