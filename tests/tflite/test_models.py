"""Whole files, as users bring them."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from click.testing import CliRunner

import glowpy
from glowpy.cli import commands
from tests.compiling import Runner, assert_close
from tests.targets.machines import on_each, undefined_symbols
from tests.tflite import networks, oracles
from tests.tflite.cases import Writer
from tests.tflite.files import File
from tests.tflite.test_operators import function_of

on_both = pytest.mark.parametrize("backend", ["interpreter", "cpu"])


def floats(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def assert_agrees(file, calls, backend="interpreter", oracle=oracles.litert):
    found = oracles.ours(file.contents(), calls, backend), oracle(file.contents(), calls)
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours, theirs)


@on_both
def test_if_takes_either_branch(backend):
    calls = [[np.array([is_first]), floats(4)] for is_first in (True, False)]
    assert_agrees(networks.branches(), calls, backend)


@on_both
def test_while_runs_as_often_as_its_input_says(backend):
    assert_agrees(networks.loop(), [[np.array(n, "i4"), floats(3)] for n in (3, 0, 1)], backend)


@on_both
def test_a_resource_is_state_that_starts_as_call_once_leaves_it(backend):
    file = networks.running_sum()
    assert_agrees(file, [[floats(3, seed=n)] for n in range(3)], backend)
    executable = glowpy.compile(file.contents(), backend=backend)
    context, zeros = executable.context(), {next(iter(executable.inputs)): np.zeros(3, "f4")}
    context.run({name: x + 5 for name, x in zeros.items()})
    context.reset()
    assert [y.tolist() for y in context.run(zeros).values()] == [[1, 2, 3]]


def test_sparse_float16_weights():
    assert_agrees(networks.sparse(), [[floats(2, 6)]])


@on_both
@pytest.mark.parametrize(("is_regular", "each"), [(False, 1), (True, 1)])
def test_detections(backend, is_regular, each):
    file = networks.detector(use_regular_nms=is_regular, max_classes_per_detection=each)
    assert_agrees(file, [[floats(1, 40, 4) * 3, abs(floats(1, 40, 4, seed=1))]], backend)


def test_sizes_that_the_signature_leaves_open():
    file = File()
    g = file.main
    x = g.input((1, 3), shapeSignature=[-1, 3], name="x")
    g.add("GREATER", [x, g.constant(0.0)], [flags := g.tensor((1, 3), bool)])
    g.add("WHERE", [flags], [g.output((1, 2), "i8", shapeSignature=[-1, 2])])
    g.add("SHAPE", [x], [shape := g.tensor((2,), "i4")], "Shape", outType=2)
    g.add("BROADCAST_ARGS", [shape, g.constant([2, 1, 1])], [wider := g.tensor((3,), "i4")])
    g.add("FILL", [wider, g.constant(1.5)], [g.output((2, 1, 3))])
    assert_agrees(file, [[floats(rows, 3)] for rows in (4, 2)], "cpu", _with_usual_kernels)


def _with_usual_kernels(contents, calls):
    return oracles.litert(contents, calls, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def test_a_composite_is_its_decomposition():
    file = File()
    g, body = file.main, file.subgraph()
    body.add("NEG", [body.input((4,))], [body.output((4,))])
    options = {"name": "own.negative", "decompositionSubgraphIndex": 1}
    g.add("STABLEHLO_COMPOSITE", [g.input((4,))], [g.output((4,))], "StableHLOComposite", **options)
    assert_close(oracles.ours(file.contents(), [[floats(4)]])[0], [-floats(4)])


def test_mediapipes_transposed_convolution_is_the_builtin_one():
    def written(is_custom):
        w = Writer("float32")
        x, filters, bias = w.x(1, 4, 6, 3), w.weights(6, 2, 2, 3), w.stored((6,))
        if is_custom:
            w.op(
                "Convolution2DTransposeBias", [x, filters, bias], custom=struct.pack("<3i", 1, 2, 2)
            )
        else:
            inputs = [w.c(1, 8, 12, 6), filters, x, bias]
            w.op("TRANSPOSE_CONV", inputs, "TransposeConv", strideH=2, strideW=2)
        return w.finished(1)

    assert_close(oracles.ours(*written(True))[0], oracles.litert(*written(False))[0])


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("is_asymmetric", [False, True])
def test_int8_weights_under_floats(axis, is_asymmetric):
    w, codes = Writer("float32"), Writer("int8")
    codes.graph = w.graph
    x = w.x(2, 5, 4, 8)
    inputs = [x, codes.weights(6, 3, 3, 8, axis=axis), w.stored((6,))]
    w.op("CONV_2D", inputs, "Conv2D", strideH=1, strideW=1)
    inputs = [x, codes.weights(7, 8, axis=axis), w.stored((7,))]
    w.op("FULLY_CONNECTED", inputs, "FullyConnected", asymmetricQuantizeInputs=is_asymmetric)
    inputs = [x, codes.weights(1, 3, 3, 8, axis=3), w.stored((8,))]
    w.op("DEPTHWISE_CONV_2D", inputs, "DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1)
    assert_agrees(w.file, w.finished(1)[1], "cpu", _with_usual_kernels)


@on_both
@pytest.mark.parametrize("empty", [0, 0.6])
def test_a_network_gives_tflite_micros_bits(backend, empty):
    writer = networks.classifier(empty=empty)
    assert_agrees(writer.file, writer.finished(4)[1], backend, oracles.micro)


def test_empty_filters_are_not_stored():
    files = (networks.classifier(empty=share).file for share in (0, 0.8))
    sizes = [len(Runner(function_of(file.contents())).weights) for file in files]
    assert sizes[1] < 0.95 * sizes[0]


@on_each(["cortex-m0", "cortex-m3", "rv32imac"])
def test_int8_needs_no_floats(machine):
    function = function_of(networks.classifier().file.contents())
    needed = undefined_symbols(machine.runner(function).engine.code)
    assert not [name for name in needed if "_f" in name or "_d" in name or "sf" in name]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "net.tflite").write_bytes(networks.classifier().file.contents())
    return tmp_path / "net.tflite"


@pytest.mark.parametrize(
    "command",
    [
        "compile {path} -o {out}",
        "inspect {path}",
        "check {path}",
        "bench {path}",
        "model-compiler -model={path} -backend=CPU -emit-bundle={out}",
    ],
)
def test_commands_take_the_file(path, command):
    words = [word.format(path=path, out=path.with_name("out")) for word in command.split()]
    result = CliRunner().invoke(commands.glowpy, words)
    assert result.exit_code == 0, result.output
    assert ("{out}" in command) == path.with_name("out").joinpath("net.h").exists()


def test_tensors_keep_their_names_layout_and_scales(path):
    executable = glowpy.compile(path)
    assert {name: (x.shape, x.dtype) for name, x in executable.inputs.items()} == {
        "image": ((1, 12, 10, 3), np.int8)
    }
    executable.save(path.with_name("out"))
    assert "chances_ZERO_POINT (-128)" in (path.with_name("out") / "net.h").read_text()


def test_a_zip_archive_may_trail_the_file(path):
    path.write_bytes(path.read_bytes() + b"PK\5\6" + bytes(18))
    assert list(glowpy.compile(path, backend="interpreter").outputs) == ["chances"]


@pytest.mark.parametrize("share", [0.01, 0.3, 0.9, 0.999])
def test_a_file_that_is_cut_off_is_named_so(path, share):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(glowpy.ModelError, match="cut off or damaged"):
        glowpy.compile(path)


def test_weights_outside_the_file_are_refused():
    file = networks.sparse()
    file.model.buffers[1].offset, file.model.buffers[1].size = 1 << 20, 12
    with pytest.raises(glowpy.ModelError, match="cut off or damaged"):
        glowpy.compile(file.contents())


def test_a_custom_operator_is_named():
    file = File()
    file.main.add("FlexErf", [file.main.input((2,))], [file.main.output((2,))], custom=b"\0")
    with pytest.raises(glowpy.UnsupportedError, match=r"FlexErf[^$]*custom operator"):
        glowpy.compile(file.contents())
