"""Glow's command line."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import glowpy
from glowpy.cli.glow.flags import GlowFlags
from glowpy.cli.glow.model_compiler import translate
from tests.c_programs import CC, STRICT, execute
from tests.sample_models import FASHION, contents_of, normal, saved

GLOW = "model-compiler -backend=CPU -emit-bundle=out"
X = np.float32([[1, -2], [3, -4]])


@pytest.fixture
def model(cli):
    graph = "m (float[batch, 2] x) => (float[] y) { y = Mul(x, w) }"
    return saved("my-net.v1.onnx", graph, w=np.float32([2, 3]))


def manifest(name="my_net_v1"):
    return json.loads(Path("out", f"{name}.json").read_text())


def test_glows_files_replace_glows_own_and_serve_its_program(cli, model):
    Path("out").mkdir()
    old = "// Do not edit!\n#ifndef _GLOW_BUNDLE_MY_NET_V1_H\n#define _GLOW_BUNDLE_MY_NET_V1_H\n"
    Path("out/my_net_v1.h").write_text(old)
    cli.text(f"{GLOW} -model={model} -onnx-define-symbol=batch,2")
    suffixes = ".h", ".json", ".o", ".weights.bin", ".weights.txt"
    assert list(contents_of(Path("out"))) == [f"my_net_v1{suffix}" for suffix in suffixes]
    assert not [name for name in manifest()["target"]["features"] if name.startswith("avx512")]
    source = """#include "my_net_v1.h"
    GLOW_MEM_ALIGN(MY_NET_V1_MEM_ALIGN) uint8_t weights[MY_NET_V1_CONSTANT_MEM_SIZE] = {
    #include "my_net_v1.weights.txt"
    };
    GLOW_MEM_ALIGN(MY_NET_V1_MEM_ALIGN) uint8_t tensors[MY_NET_V1_MUTABLE_MEM_SIZE];
    GLOW_MEM_ALIGN(MY_NET_V1_MEM_ALIGN) uint8_t scratch[MY_NET_V1_ACTIVATIONS_MEM_SIZE];
    int main(void) {
      ((float *)GLOW_GET_ADDR(tensors, MY_NET_V1_x))[3] = 5;
      if (my_net_v1(weights, tensors, scratch) != GLOW_SUCCESS) return 1;
      return ((float *)GLOW_GET_ADDR(tensors, MY_NET_V1_y))[3] != 15;
    }"""
    execute(CC, *STRICT, "-Iout", "out/my_net_v1.o", "-xc", "-", "-o", "app", input=source)
    execute("./app")


def test_the_command_that_it_prints_writes_the_same_bundle(cli, model):
    flags = "-network-name net -main-entry-name=go --bundle-api dynamic -instrument-ir"
    printed = cli.text(f"{GLOW} --m {model} -model-input 'x, float, [2, 2]' {flags}")
    first = contents_of(Path("out"))
    assert "net.weights.txt" not in first
    assert Path("instrument-ir.info").read_bytes() == first["net.instrument-ir.info"]
    assert cli.json("inspect out")["entries"] == ["go"]
    assert glowpy.load_bundle("out").run({"x": X})["y"].tolist() == [[2, -6], [6, -12]]

    cli.text(printed.partition("glowpy ")[2].replace("-o out", "-o again"))
    again = contents_of(Path("again"))
    assert [name for name in first if again[name] != first[name]] == ["net.json"]


def test_every_spelling_of_a_flag_means_the_same():
    lines = [
        "-model=a=b.onnx -emit-bundle=o -instrument-ir -mattr=-avx,+sse3",
        "--model a=b.onnx --emit-bundle o --instrument-ir=true -mattr -avx -target-feature +sse3",
        "-m a=b.onnx -emit-bundle o -instrument-ir=1 -convert-to-fp16=false --mattr=-avx,sse3",
    ]
    (words,) = {shlex.join(translate(GlowFlags(line.split()))) for line in lines}
    assert (
        words
        == "a=b.onnx -o o --name a=b --cpu +noavx+sse3 --threads 1 --weights-text --instrument-ir"
    )


def test_a_caffe2_model_as_a_folder_and_as_two_files(cli):
    folder = Path("lenet")
    folder.mkdir()
    (folder / "predict_net.pbtxt").write_text(
        'op { type: "Add" input: "in/0" input: "w" output: "y" } external_output: "y"'
    )
    (folder / "init_net.pbtxt").write_text(
        'op { type: "GivenTensorIntFill" output: "w" '
        'arg { name: "shape" ints: 2 } arg { name: "values" ints: 1 ints: 2 } }'
    )
    cli.text(f"{GLOW} -model=lenet/ -model-input=in/0,int32,[2]")
    (folder / "predict_net.pbtxt").rename("graph.pbtxt")
    (folder / "init_net.pbtxt").rename("w.pbtxt")
    both = f"{GLOW} -model=graph.pbtxt -m=w.pbtxt -model-input-name=in/0,int32,[2]"
    assert "give -network-name" in cli.error(both)
    cli.text(f"{both} -network-name=pair")
    for name in "lenet", "pair":
        assert f"#define {name.upper()}_in_0 0" in Path("out", f"{name}.h").read_text()
        outputs = glowpy.load_bundle(f"out/{name}.json").run({"in/0": np.int32([10, 20])})
        assert outputs["y"].tolist() == [11, 22]


@pytest.mark.parametrize(
    ("flags", "triple", "features"),
    [
        ("-target=arm -mcpu=cortex-m7 -float-abi=hard", "thumbv7em-unknown-none-eabihf", None),
        ("-target=arm -mcpu=cortex-m33 -float-abi=soft", "thumbv8m.main-unknown-none-eabi", None),
        ("-target=thumbv7em-none-eabi -float-abi=hard", "thumbv7em-unknown-none-eabihf", None),
        ("-target=armv7-linux-gnueabihf -float-abi=soft", "armv7-unknown-linux-gnueabi", None),
        (
            "-target=armv7l-linux -float-abi=hard -mattr=+neon",
            "armv7-unknown-linux-gnueabihf",
            None,
        ),
        ("-target=aarch64-linux-gnu -march=arm64 -float-abi=hard", "aarch64-unknown-linux-gnu", []),
        ("-target=x86_64-linux -mcpu=haswell -mattr=-sse3", "x86_64-unknown-linux", []),
        ("-target=riscv32-none -mabi=ilp32 -mattr=+m", "riscv32i-unknown-none", ["m"]),
        ("-target=riscv64-linux-gnu -mabi=lp64d", "riscv64ifd-unknown-linux-gnu", ["f", "d"]),
    ],
)
def test_llvms_flags_choose_the_target(cli, model, flags, triple, features):
    cli.text(f"{GLOW} -model={model} {flags}")
    target = manifest()["target"]
    assert target["triple"] == triple
    assert features in (None, target["features"])


def test_quantising_with_our_profile(cli):
    glowpy.calibrate(FASHION, {"image": np.abs(normal(4, 1, 28, 28))}).save("ranges.json")
    flags = f"{GLOW} -model={FASHION} -load-profile=ranges.json -enable-channelwise"
    printed = cli.text(
        f"{flags} -quantization-schema=symmetric -quantization-precision=Int8 "
        "-convert-placeholders -keep-original-precision-for-nodes=SoftMax,FullyConnected"
    )
    assert "--keep-float asks for it" in printed
    (image,) = manifest("fashion")["inputs"]
    assert (image["type"], image["zero_point"]) == ("int8", 0)


def test_16_bit_floats_and_the_dumps(cli):
    printed = cli.text(
        f"{GLOW} -model={FASHION} -convert-to-fp16 -fp16-format=bfloat16 -dump-ir -llvm-save-asm"
    )
    assert "constant bfloat16[" in printed
    assert "fashion_verify" in Path("out/fashion.s").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-backend=OpenCL", "glowpy compile --backend cuda"),
        ("-dump-profile=p.yaml", "cannot honour -dump-profile; use `glowpy calibrate"),
        ("-load-profile=glow.yaml", "Glow's profile"),
        ("-quantization-precision=Int16", "but only Int8"),
        ("-quantization-calibration=KL", "--method kl"),
        ("-dump-graph-DAG=g.dot", "glowpy inspect"),
        ("-onnx-export-rnn-states", "--state OUTPUT=INPUT"),
        ("-convert-to-fp16 -convert-placeholders", "keep the model's types"),
        ("-model-input=x,int8q,0.1,3,[1,2]", "-load-profile and -convert-placeholders"),
        ("-model-input=x,float,[1,2", "NAME,TYPE,[SIZE,...]"),
        ("-model-input=x,int32,[1,2]", "the model fixes input 'x' as float32"),
        ("-onnx-define-symbol=batch", "NAME,SIZE"),
        ("-target=arm -mcpu=cortex-m4 -relocation-model=pic", "cannot honour -relocation-model"),
        ("-target=riscv32imac-none -mabi=ilp32f", "contradicts"),
        ("-target=arm -march=aarch64", "contradicts"),
        ("-target=aarch64 -mabi=ilp32", "cannot honour -mabi"),
        ("-network-name=a -network-name=b", "given twice"),
        ("-netwrk-name=a", "try -network-name"),
        ("-instrument-ir=maybe", "true or false"),
        ("-target", "needs a value"),
        ("other.onnx", "follows no flag"),
    ],
)
def test_what_cannot_be_honoured_is_an_error_and_writes_nothing(cli, model, flags, message):
    Path("glow.yaml").write_text("---\n- NodeOutputName: 'x:0'\n  Min: 0\n...\n")
    assert message in cli.error(f"{GLOW} -model={model} {flags}")
    assert not Path("out").exists()


def test_an_error_that_names_our_flag_gives_glows_too(cli):
    saved("m.onnx", "m (float[1, seq] x) => (float[] y) { y = Neg(x) }")
    assert "-onnx-define-symbol=NAME,SIZE" in cli.error(f"{GLOW} -model=m.onnx")
    assert "give -emit-bundle" in cli.error("model-compiler -model=m.onnx")
    assert "Glow's files" in cli.text("model-compiler -help")


def test_the_flags_of_compile_and_the_choice_of_an_entry(cli, model):
    cli.text(
        f"compile {model} -o one --entry go --bundle-api dynamic --weights-text --instrument-ir"
    )
    assert {"my_net_v1.weights.txt", "my_net_v1.instrument-ir.info"} < set(contents_of(Path("one")))
    negating = saved("neg.onnx", "m (float[2, 2] x) => (float[] y) { y = Neg(x) }")
    glowpy.compile({"scale": model, "negate": negating}, shapes={"x": (2, 2)}).save("two")
    np.save("x.npy", X)
    assert "-1 2 -3 4" in cli.text("run two --entry negate --input x.npy")
    assert "2 -6 6 -12" in cli.text("run two --input x.npy")
    assert "it has 'scale', 'negate'" in cli.error("run two --entry other --input x.npy")
