"""Finding a model's files, its inputs and its blobs, and the errors on the way."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import glowpy
from glowpy import ModelError, UnsupportedError, UsageError
from glowpy.frontend import SizedModel
from glowpy.options import ModelOptions
from tests.caffe2.nets import arrays_in, described, fill, op, save
from tests.compiling import assert_close
from tests.sample_models import normal, parse

X = normal(2, 3)


@pytest.fixture
def lenet(cases, tmp_path):
    return shutil.copytree(cases / "net_lenet", tmp_path / "lenet")


def inputs_of(source, **options):
    inputs = SizedModel.open(source, ModelOptions(**options)).model.inputs
    return {name: (x.dtype.name, x.shape) for name, x in inputs.items()}


def test_every_way_to_name_the_nets(cases, lenet):
    shutil.copy(cases / "net_lenet_pbtxt" / "predict_net.pbtxt", lenet / "deploy.txt")
    shutil.copy(lenet / "predict_net.pb", lenet / "digits_predict_net.pb")
    text = (cases / "net_lenet_pbtxt" / "init_net.pbtxt").read_text()
    (lenet / "digits_init_net.pbtxt").write_text(
        f"# saved on Windows\n{text}", "utf-8-sig", newline="\r\n"
    )
    sources = [
        ("lenet", str(lenet)),
        ("lenet", lenet / "predict_net.pb"),
        ("lenet", lenet / "init_net.pb"),
        ("digits", lenet / "digits_predict_net.pb"),
        ("deploy", (lenet / "deploy.txt", str(lenet / "init_net.pb"))),
    ]
    inputs, expected = arrays_in(lenet / "inputs.npz"), arrays_in(lenet / "outputs.npz")
    for name, source in sources:
        module = glowpy.load(source, **described(inputs))
        assert module.name == name
        assert_close(module.main.evaluate(inputs.values()), list(expected.values()))


def test_swapped_nets(lenet):
    with pytest.raises(ModelError, match=r"swapped: .*init_net.pb holds the weights"):
        glowpy.compile((lenet / "init_net.pb", lenet / "predict_net.pb"))
    with pytest.raises(ModelError, match="not a Caffe2 predict net: it holds only weights"):
        glowpy.compile((lenet / "init_net.pb", lenet / "init_net.pb"))


@pytest.mark.parametrize("net", ["init_net", "predict_net"])
def test_a_missing_net(lenet, net):
    (lenet / f"{net}.pb").unlink()
    with pytest.raises(ModelError, match=f"but no {net}.pb or {net}.pbtxt"):
        glowpy.compile(lenet)
    with pytest.raises(ModelError, match=f"{net}.pb does not exist"):
        glowpy.compile((lenet / "predict_net.pb", lenet / "init_net.pb"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:999], "init_net.pb is cut off"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (lambda data: b'op { type: "Relu" ', "init_net.pb is not a Caffe2 net as text"),
        (lambda data: b"op {" + b"a {" * 9999, "init_net.pb is not a Caffe2 net as text"),
        (lambda data: b"", r"'conv1' \(Conv\) reads the blob 'conv1_w', which the init net"),
    ],
)
def test_a_damaged_init_net(lenet, damage, message):
    (lenet / "init_net.pb").write_bytes(damage((lenet / "init_net.pb").read_bytes()))
    with pytest.raises(ModelError, match=message):
        glowpy.compile(lenet)


@pytest.mark.parametrize("name", ["net_squeezenet", "net_int8_convnet", "net_dlrm"])
def test_random_damage_never_gives_a_traceback(cases, tmp_path, name):
    folder = shutil.copytree(cases / name, tmp_path / name)
    whole, rng = (folder / "predict_net.pb").read_bytes(), np.random.default_rng(0)
    options, refused = described(arrays_in(folder / "inputs.npz")), 0
    for _ in range(60):
        data = bytearray(whole)
        data[rng.integers(len(data))] = rng.integers(256)
        (folder / "predict_net.pb").write_bytes(data)
        try:
            glowpy.load(folder, **options)
        except glowpy.GlowError:
            refused += 1
    assert refused > 10


def test_unsupported_ops_are_listed_at_once_and_only_if_needed(tmp_path):
    ops = [op("Relu", "x", "a"), op("Foo", "a w", "b"), op("Foo", "b", "c"), op("Bar", "c", "y")]
    save(tmp_path, ops, init=[op("XavierFill", "", "w")])
    listed = r"(?s)Bar \(1 node, 'y'\).*Foo \(2 nodes, the first 'b'\).*XavierFill"
    with pytest.raises(UnsupportedError, match=listed):
        glowpy.compile(tmp_path)
    assert_close([glowpy.compile(tmp_path, outputs=["a"]).run({"x": X})["a"]], [X.clip(0)])


@pytest.mark.parametrize(
    ("ops", "outputs", "message"),
    [
        ([op("Add", "x z", "y")], "y", r"'y' \(Add\) reads the blob 'z'.*give its shapes"),
        ([op("Add", "x t", "y"), op("Relu", "x", "t")], "y", "reads the blob 't'"),
        ([op("Relu", "x", "y")], "z", "no op computes the external_output 'z'"),
        ([op("Relu", "x", "y")], "", r"no external_output; name one: outputs=\['y"),
        ([op("Relu", "x x", "y")], "y", "it has 2 inputs, but takes at most 1"),
        ([op("Relu", "x", "y z")], "y", "it has 2 outputs, but gives 1"),
        ([op("Squeeze", "x", "y")], "y", r"\(Squeeze\): it lacks the argument 'dims'"),
        ([op("Softmax", "x", "y", axis=b"1")], "y", "its argument 'axis' must be an integer"),
        ([op("Int8Relu", "x", "y")], "y", "must be an Int8 blob; add an Int8Quantize"),
        ([op("Int8Quantize", "x", "q"), op("Relu", "q", "y")], "y", "add an Int8Dequantize"),
        (
            [op("GivenTensorFill", "", "w", values=[]), op("Add", "x w", "y")],
            "y",
            "do not fill the shape",
        ),
    ],
)
def test_a_faulty_net(tmp_path, ops, outputs, message):
    with pytest.raises(ModelError, match=message):
        glowpy.compile(save(tmp_path, ops, outputs=outputs), shapes={"x": (2, 3)})


def test_an_undeclared_blob_can_be_made_an_input(tmp_path):
    save(tmp_path, [op("Add", "x z", "y")])
    model = glowpy.compile(tmp_path, shapes={"z": (3,)}, backend="interpreter")
    assert_close([model.run({"x": X, "z": X[0]})["y"]], [X + X[0]])


def test_the_ops_suggest_the_types_of_dummies(cases):
    inputs = inputs_of(cases / "net_dlrm")
    assert list(inputs)[:3] == ["dense", "ids0", "lengths0"]
    assert list(inputs.values())[:3] == [("float32", None), ("int64", None), ("int32", None)]
    assert inputs_of(cases / "net_dlrm", dtypes={"ids0": "int32"})["ids0"] == ("int32", None)


def test_a_dummy_with_a_real_shape_gives_it_unless_the_user_does(tmp_path):
    init = [op("ConstantFill", "", "x", shape=[2, 3]), fill("w", X[0])]
    save(tmp_path, [op("Add", "x w", "y")], "x w", init=init)
    assert inputs_of(tmp_path) == {"x": ("float32", (2, 3))}
    assert glowpy.load(tmp_path, shapes={"x": (5, 3)}).main.results[0].shape == (5, 3)


@pytest.mark.parametrize("has_dummy", [False, True])
def test_a_weight_that_is_a_lone_zero_is_no_dummy(tmp_path, has_dummy):
    zeros = [op("ConstantFill", "", name, shape=[1]) for name in ["b", "c", "x"][: 2 + has_dummy]]
    ops = [op("FC", "x w b", "t"), op("Add", "t c", "y")]
    save(tmp_path, ops, "x b w c", init=[*zeros, fill("w", X[:1])])
    assert list(inputs_of(tmp_path)) == ["x"]


def test_inputs_that_the_outputs_do_not_need_are_dropped(cases):
    assert list(inputs_of(cases / "net_dlrm", outputs=["bottom1"])) == ["dense"]


def test_every_tensor_in_an_overwritten_blob_can_be_an_output(tmp_path):
    save(tmp_path, [op("Exp", "x", "y"), op("Neg", "y", "y"), op("Relu", "y", "y")])
    model = glowpy.compile(tmp_path, outputs=["y@1", "y@2", "y"], backend="interpreter")
    assert_close(list(model.run({"x": X}).values()), [np.exp(X), -np.exp(X), X * 0])
    with pytest.raises(UsageError, match="no tensor 'y@3'; try one of"):
        glowpy.compile(tmp_path, outputs=["y@3"])


@pytest.mark.parametrize(
    "shapes", [None, {"data": ((1, 4), 1, 28, 28)}], ids=["unbound", "bounded"]
)
def test_a_batch_of_any_size(lenet, shapes):
    (x,), expected = arrays_in(lenet / "inputs.npz").values(), arrays_in(lenet / "outputs.npz")
    model = glowpy.compile(lenet, shapes=shapes, threads=1)
    for rows in [1], [0, 1, 1]:
        assert_close([model.run({"data": x[rows]})["pred"]], [expected["pred"][rows]], 1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"date": (1,)}}, "no input named 'date'; it has 'data'"),
        ({"dtypes": {"date": "int32"}}, "no input named 'date'; it has 'data'"),
        ({"dtypes": {"data": "float"}}, "cannot have the type 'float'; the types are .*float32"),
        ({"dtypes": {"data": object}}, "cannot have the type"),
        ({"dtypes": "int32"}, "dtypes must be a dict"),
    ],
)
def test_a_wrong_description(lenet, options, message):
    with pytest.raises(UsageError, match=message):
        glowpy.compile(lenet, **options)


def test_an_onnx_model_keeps_its_types():
    model = parse("m (float[2] x) => (float[2] y) { y = Neg(x) }")
    assert glowpy.load(model, dtypes={"x": np.float32}).main.inputs[0].dtype == np.float32
    with pytest.raises(UsageError, match="fixes input 'x' as float32, which cannot be int32"):
        glowpy.load(model, dtypes={"x": "int32"})


def test_the_command_line(cases, tmp_path):
    folder, bundle, results = cases / "sls_weighted", tmp_path / "bundle", tmp_path / "y.npz"

    def glowpy_says(*arguments):
        command = [sys.executable, "-m", "glowpy", *arguments]
        return subprocess.run(command, capture_output=True, text=True).stderr

    assert re.search("--shape '?X1=SIZE", glowpy_says("compile", folder, "-o", bundle))
    shapes = ["--shape", "X1=1..9", "--shape", "X2=1..9", "--shape", "X3=4"]
    glowpy_says("compile", folder, "-o", bundle, *shapes, "--dtype", "X2=int32")
    glowpy_says("run", bundle, "--input", folder / "inputs.npz", "-o", results)
    assert_close([arrays_in(results)["Y"]], [arrays_in(folder / "outputs.npz")["Y"]])
