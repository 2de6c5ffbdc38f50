import io
import pickle
import zipfile

import numpy as np
import onnx
import onnx.printer
import pytest
from google.protobuf import json_format, text_format
from onnx import TensorProto

import glowpy
from glowpy.errors import ModelError
from glowpy.loader import Loader
from glowpy.loaders.onnx import OnnxLoader, OnnxModel
from glowpy.plugins import find_loaders
from tests.onnx_loader.models import convert, floats, ints, node_model, parse, run

X = {"x": floats(2, 300)}
WEIGHT = floats(300, 3)


def matmul():
    return node_model("MatMul", X, [WEIGHT])


def checkpoint():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("model/data.pkl", b"")
    return buffer.getvalue()


def refer(tensor, location, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))


def save_external(folder, location="weights.bin", offset=20):
    folder.mkdir(parents=True, exist_ok=True)
    model = matmul()
    refer(model.graph.initializer[0], location, offset=offset, length=WEIGHT.nbytes)
    (folder / "weights.bin").write_bytes(bytes(offset) + WEIGHT.tobytes())
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def assert_multiplies(source):
    np.testing.assert_allclose(run(source, X)[0], X["x"] @ WEIGHT, 1e-5)


@pytest.mark.parametrize(
    "encode",
    [
        onnx.ModelProto.SerializeToString,
        lambda model: text_format.MessageToString(model).encode(),
        lambda model: json_format.MessageToJson(model).encode(),
        lambda model: onnx.printer.to_text(model).encode(),
    ],
)
def test_the_encoding_is_told_from_the_content(tmp_path, encode):
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    (tmp_path / "net.bin").write_bytes(encode(model))
    assert OnnxLoader().open(tmp_path / "net.bin").name == "net"
    assert run(tmp_path / "net.bin", {"x": np.float32([1, 2])})[0].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (matmul().SerializeToString()[:1000], "cut off"),
        (matmul().SerializeToString()[:2], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (checkpoint(), "PyTorch checkpoint.*torch.onnx.export"),
        (pickle.dumps({}), "pickle"),
        (b'\x10\0\0\0\0\0\0\0{"__metadata__":{}}', "safetensors"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"\x1f\x8b\x08\0", "archive"),
        (b"a few words about a model", "not an ONNX model"),
        (np.random.default_rng(0).bytes(999), "not an ONNX model"),
        (b'<ir_version: 8, opset_import: ["" : 17]> g (', "not valid ONNX text"),
        (b"ir_version: 8\ngraph { nonsense }", "not valid ONNX text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_explained(tmp_path, content, message):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=f"net.onnx.*{message}"):
        glowpy.load(tmp_path / "net.onnx")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.onnx does not exist"):
        glowpy.load(tmp_path / "absent.onnx")


def test_other_loaders_sources_are_left_to_them(tmp_path):
    assert OnnxLoader().open(tmp_path) is None
    assert OnnxLoader().open(object()) is None


@pytest.mark.parametrize("offset", [0, 3, 4096])
def test_external_data_is_found_from_another_folder(tmp_path, monkeypatch, offset):
    save_external(tmp_path / "a", offset=offset)
    (tmp_path / "b").mkdir()
    monkeypatch.chdir(tmp_path / "b")
    assert_multiplies("../a/model.onnx")


def test_external_data_is_found_in_a_cache_of_links(tmp_path):
    snapshot, blobs = tmp_path / "snapshots" / "main", tmp_path / "blobs"
    save_external(snapshot)
    blobs.mkdir()
    for number, name in enumerate(["model.onnx", "weights.bin"]):
        (snapshot / name).rename(blobs / str(number))
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    assert_multiplies(snapshot / "model.onnx")


@pytest.mark.parametrize("location", ["../weights.bin", "{root}/weights.bin", "link.bin"])
def test_external_data_cannot_be_outside_the_folder(tmp_path, location):
    save_external(tmp_path)
    path = save_external(tmp_path / "inner", location.format(root=tmp_path))
    (tmp_path / "inner" / "link.bin").symlink_to(tmp_path / "weights.bin")
    with pytest.raises(ModelError, match=r"'c0'.*outside the model's folder"):
        run(path, X)


@pytest.mark.parametrize("size", [None, 0, 100])
def test_missing_or_short_external_data_is_named_with_its_tensor(tmp_path, size):
    path = save_external(tmp_path)
    (tmp_path / "weights.bin").unlink()
    if size is not None:
        (tmp_path / "weights.bin").write_bytes(bytes(size))
    with pytest.raises(ModelError, match=r"weights\.bin is (missing|cut off).*'c0'"):
        run(path, X)


def test_a_model_in_memory_cannot_have_external_data(tmp_path):
    model = onnx.load(save_external(tmp_path), load_external_data=False)
    with pytest.raises(ModelError, match="pass the model's path"):
        run(model, X)


def test_a_table_over_two_gigabytes_is_mapped_and_not_read(tmp_path):
    model = parse("g (int64[2] i) => (float[2, 1024] y) { y = Gather(table, i) }")
    table = model.graph.initializer.add(name="table", data_type=1, dims=[600_000, 1024])
    refer(table, "table.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek(599_999 * 4096)
        file.write(floats(1024).tobytes())
    feeds = {"i": ints(599_999, 0)}
    assert not convert(tmp_path / "model.onnx", feeds).constants[0].array.flags.owndata
    np.testing.assert_array_equal(
        run(tmp_path / "model.onnx", feeds)[0], [floats(1024), [0] * 1024]
    )


def test_external_data_may_be_packed(tmp_path):
    model = parse("g () => (float[3] y) { y = Cast<to = 1>(w) }", opset=21)
    refer(model.graph.initializer.add(name="w", data_type=TensorProto.INT4, dims=[3]), "w.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "w.bin").write_bytes(b"\xf1\x08")
    assert run(tmp_path / "model.onnx", {})[0].tolist() == [1, -1, -8]


def test_a_damaged_weight_is_named():
    model = matmul()
    model.graph.initializer[0].raw_data = b"\0" * 8
    with pytest.raises(ModelError, match="tensor 'c0' is damaged"):
        run(model, X)


@pytest.mark.parametrize(
    "contents", [b"", b"\0\0\0\0ZBR1", b"\x08\x04not ours", b"layer one\n" * 9]
)
def test_a_loader_that_comes_after_onnxs_is_offered_other_files(tmp_path, monkeypatch, contents):
    class Last(Loader):
        def open(self, source):
            return OnnxModel(matmul()) if source.read_bytes() == contents else None

    monkeypatch.setitem(find_loaders(), "zebra", Last())
    (tmp_path / "model.zebra").write_bytes(contents)
    assert list(glowpy.compile(tmp_path / "model.zebra").inputs) == ["x"]
