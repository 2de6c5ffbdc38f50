"""Programs in each of the styles that Glow's bundles are used in, as C and as C++."""

import re

import numpy as np
import onnxruntime
import pytest

import glowpy
from tests.c_programs import CC, REGIONS, STRICT, Main, execute, needs
from tests.compiling import CPUS
from tests.sample_models import FASHION, contents_of, normal, parse, scaling

IMAGE = np.abs(normal(1, 1, 28, 28)) / 4

# What a dynamic program knows of any bundle. It takes the first name that begins as it asks.
DYNAMIC = """
static const SymbolTableEntry *symbol(const BundleConfig *config, const char *name) {
  const SymbolTableEntry *found = config->symbolTable, *end = found + config->numSymbols;
  while (found < end && strncmp(found->name, name, strlen(name)) != 0) found++;
  CHECK(found < end && found->kind == 1);
  return found;
}

static void show(const BundleConfig *config, int (*entry)(uint8_t *, uint8_t *, uint8_t *),
                 const char *path, const char *input, const char *output) {
  uint8_t *weights = weights_from(path, config->constantWeightVarsMemSize);
  uint8_t *tensors = region(config->mutableWeightVarsMemSize);
  const SymbolTableEntry *x = symbol(config, input), *y = symbol(config, output);
  for (uint64_t i = 0; i < x->size; i++) ((float *)(tensors + x->offset))[i] = 1;
  CHECK(config->alignment == 64);
  CHECK(entry(weights, tensors, region(config->activationsMemSize)) == GLOW_SUCCESS);
  for (uint64_t i = 0; i < y->size; i++) printf("%g ", ((float *)(tensors + y->offset))[i]);
}
"""

STATIC = """
GLOW_MEM_ALIGN(NET_MEM_ALIGN) uint8_t constantWeight[NET_CONSTANT_MEM_SIZE] = {
#include "net.weights.txt"
};
GLOW_MEM_ALIGN(NET_MEM_ALIGN) uint8_t mutableWeight[NET_MUTABLE_MEM_SIZE];
GLOW_MEM_ALIGN(NET_MEM_ALIGN) uint8_t activations[NET_ACTIVATIONS_MEM_SIZE];
"""


@pytest.fixture(params=["C", pytest.param("C++", marks=needs("c++"))])
def run(request, tmp_path):
    """Builds a program from the headers and objects in tmp_path, and returns what it prints."""
    compiler = {"C": (CC, "-std=c99", "-xc"), "C++": ("c++", "-std=c++11", "-xc++")}[request.param]

    def build_and_run(body, *headers):
        includes = "".join(f'#include "{header}"\n' for header in headers or ["net.h"])
        source = f"#define _POSIX_C_SOURCE 200809L\n{includes}{REGIONS}{body}"
        command = *compiler, *STRICT, "-I.", "-", "-xnone", *tmp_path.glob("*.o"), "-o", "app"
        execute(*command, input=source, cwd=tmp_path)
        return execute(tmp_path / "app", cwd=tmp_path).stdout

    return build_and_run


def numbers(text):
    return [float(word) for word in text.split()]


def test_a_static_program_includes_its_weights(run, tmp_path):
    options = {"name": "net", "entry": "classify", "weights_text": True}
    glowpy.compile(FASHION, dims={"batch": 1}, **options).save(tmp_path)
    IMAGE.tofile(tmp_path / "image")
    body = """
    uint8_t *input = GLOW_GET_ADDR(mutableWeight, NET_image);
    uint8_t *output = GLOW_GET_ADDR(mutableWeight, NET_probabilities);
    int main(void) {
      memcpy(input, weights_from("image", 4 * 784), 4 * 784);
      CHECK(NET_image == 0 && NET_probabilities == 3136 && NET_MUTABLE_MEM_SIZE == 3200);
      CHECK(NET_probabilities__1 == NET_probabilities);
      CHECK(net_verify(constantWeight, sizeof constantWeight) == GLOW_SUCCESS);
      CHECK(classify(constantWeight, mutableWeight, activations) == GLOW_SUCCESS);
      for (int i = 0; i < 10; i++) printf("%g ", ((float *)output)[i]);
    }"""
    (expected,) = onnxruntime.InferenceSession(FASHION).run(None, {"image": IMAGE})
    np.testing.assert_allclose(numbers(run(STATIC + body)), expected[0], atol=1e-5)


@pytest.mark.parametrize("elements", [4, 64], ids=["a short last line", "whole lines"])
def test_the_text_of_the_weights(tmp_path, elements):
    module = glowpy.Module("m")
    module.define({"y": module.input("x", (elements,)) * module.constant(normal(elements))})
    glowpy.compile(module, weights_text=True).save(tmp_path)
    data = (tmp_path / "m.weights.bin").read_bytes()
    words = [f" 0X{byte:02X}," + "\n" * (i % 20 == 19) for i, byte in enumerate(data)]
    assert (len(data) % 20 == 0) == (elements == 64)
    assert (tmp_path / "m.weights.txt").read_text() == "".join(words) + "\n"


def test_a_dynamic_program_finds_tensors_by_prefix(run, tmp_path):
    module = glowpy.Module("net")
    tenth, first = module.input("in/10", (2,)), module.input("in/1", (3,))
    module.define({"7": first * module.constant(np.float32([2, 3, 4])), "sum": tenth.sum()})
    glowpy.compile(module, bundle_api="dynamic").save(tmp_path)
    body = """int main(void) {
      CHECK(net_config.numSymbols == 4 && symbol(&net_config, "sum")->size == 1);
      show(&net_config, net, "net.weights.bin", "in_1", "A7");
    }"""
    assert numbers(run(DYNAMIC + body)) == [2, 3, 4]


def test_a_dynamic_program_sets_a_dimension(run, tmp_path):
    module = glowpy.Module("net")
    module.define({"y": (module.input("x", (module.dim("n", 1, 5),)) + 1).sum()})
    glowpy.compile(module, bundle_api="dynamic").save(tmp_path)
    body = """
    static int three(uint8_t *weights, uint8_t *tensors, uint8_t *scratch) {
      CHECK(symbol(&net_config, "x")->size == 5);
      *(int64_t *)(tensors + symbol(&net_config, "n")->offset) = 3;
      return net(weights, tensors, scratch);
    }
    int main(void) { show(&net_config, three, "net.weights.bin", "x", "y"); }"""
    assert numbers(run(DYNAMIC + body)) == [6]


def test_a_program_with_several_entries(run, tmp_path):
    module = glowpy.Module()
    w = module.constant(np.float32([1, 2, 3]))
    a, b = module.input("input1", (3,)), module.input("input2", (2, 3))
    module.define({"output1": a * w}, [a], "first")
    module.define({"output2": b + w}, [b], "second")
    glowpy.compile(module.functions, name="net", bundle_api="dynamic").save(tmp_path)
    body = """int main(void) {
      show(&net_config, second, "net.weights.bin", "input2", "output2");
      show(&net_config, first, "net.weights.bin", "input1", "output1");
    }"""
    assert numbers(run(DYNAMIC + body)) == [2, 3, 4, 2, 3, 4, 1, 2, 3]


@pytest.mark.parametrize("order", [1, -1])
def test_static_and_dynamic_bundles_in_one_program(run, tmp_path, order):
    glowpy.compile(scaling(2, "net"), weights_text=True).save(tmp_path)
    for name, factor in ("a", 3), ("b", 5):
        glowpy.compile(scaling(factor, name), bundle_api="dynamic").save(tmp_path)
    body = """int main(void) {
      show(&a_config, a, "a.weights.bin", "x", "y");
      show(&b_config, b, "b.weights.bin", "x", "y");
      *(float *)GLOW_GET_ADDR(mutableWeight, NET_x) = 1;
      CHECK(net(constantWeight, mutableWeight, activations) == GLOW_SUCCESS);
      printf("%g", *(float *)GLOW_GET_ADDR(mutableWeight, NET_y));
    }"""
    printed = run(DYNAMIC + STATIC + body, *["net.h", "a.h", "b.h"][::order])
    assert numbers(printed) == [3, 6, 9, 12, 5, 10, 15, 20, 2]


@needs("c++")
@pytest.mark.parametrize("order", [1, -1])
def test_a_dynamic_header_beside_one_from_glow(tmp_path, order):
    glowpy.compile(scaling(), bundle_api="dynamic").save(tmp_path)
    old = """#include <stdint.h>
    #ifndef _GLOW_BUNDLE_COMMON_DEFS
    #define _GLOW_BUNDLE_COMMON_DEFS
    #define GLOW_SUCCESS 0
    struct SymbolTableEntry { const char *name; };
    struct BundleConfig { uint64_t numSymbols; };
    #endif
    extern "C" BundleConfig old_config;
    """
    source = "\n".join([old, '#include "scale.h"'][::order])
    source += "\nint main() { return scale_config.numSymbols == old_config.numSymbols; }"
    execute("c++", "-xc++", *STRICT, "-fsyntax-only", f"-I{tmp_path}", "-", input=source)


# Prints each operand as floats: the inputs before a step, and the output after it.
CALLBACKS = """
static int current = -1;
static void print(const uint8_t *address, int size) {
  for (int i = 0; i < size / 4; i++) printf(" %g", ((const float *)address)[i]);
  printf(";");
}
void glow_instrument_before(int id, int kind, int opInp, int opOut, uint8_t **opAddr, int *opSize) {
  CHECK(current == -1 && opOut == 1);
  printf("%d %d;", current = id, kind);
  for (int i = 0; i < opInp; i++) print(opAddr[i], opSize[i]);
}
void glow_instrument_after(int id, int kind, int opInp, int opOut, uint8_t **opAddr, int *opSize) {
  CHECK(current == id && kind >= 0 && opOut == 1);
  current = -1;
  print(opAddr[opInp], opSize[opInp]);
  puts("");
}
"""


def calls_in(printed):
    return [list(map(numbers, line.split(";")[:-1])) for line in printed.splitlines()]


def test_an_instrumented_program_sees_every_step_as_the_info_file_has_it(run, tmp_path):
    options = {"name": "net", "weights_text": True, "instrument_ir": True}
    glowpy.compile(FASHION, dims={"batch": 1}, **options).save(tmp_path)
    IMAGE.tofile(tmp_path / "image")
    body = """int main(void) {
      memcpy(mutableWeight, weights_from("image", 4 * 784), 4 * 784);
      return net(constantWeight, mutableWeight, activations);
    }"""
    calls = calls_in(run(STATIC + CALLBACKS + body))
    paragraphs = (tmp_path / "net.instrument-ir.info").read_text().split("\n\n")[:-1]
    for number, (call, paragraph) in enumerate(zip(calls, paragraphs, strict=True)):
        head = re.match(r"ID   : (\d+)\nKind : (\d+) \(\w+\)\nName : \w+\n", paragraph)
        assert call[0] == [number, int(head[2])] == [int(head[1]), int(head[2])]
        assert re.findall(r"(?m)^(Inp|Out)\[", paragraph) == ["Inp"] * len(call[2:]) + ["Out"]
    assert any("Kind : 2 (convolution)" in paragraph for paragraph in paragraphs)
    (expected,) = onnxruntime.InferenceSession(FASHION).run(None, {"image": IMAGE})
    seen = [operand for call in calls for operand in call[1:-1] if len(operand) == IMAGE.size]
    np.testing.assert_allclose(seen[0], IMAGE.ravel(), rtol=1e-5)
    np.testing.assert_allclose(calls[-1][-1], expected[0], atol=1e-5)


def test_an_operand_reaches_from_its_lowest_element_to_its_highest(run, tmp_path):
    module = glowpy.Module("net")
    module.define({"y": -module.input("x", (module.dim("n", 1, 9),))[:0:-2]})
    glowpy.compile(module, weights_text=True, instrument_ir=True).save(tmp_path)
    body = """int main(void) {
      for (int i = 0; i < 9; i++) net_input_x(mutableWeight)[i] = (float)i;
      int64_t *n = net_dim_n(mutableWeight);
      for (*n = 7; *n > 0; *n -= 3)
        CHECK(net(constantWeight, mutableWeight, activations) == GLOW_SUCCESS);
    }"""
    calls = [call[1:] for call in calls_in(run(STATIC + CALLBACKS + body))]
    assert calls == [[[2, 3, 4, 5, 6], [-6, -4, -2]], [[1, 2, 3], [-3, -1]], [[], []]]


@pytest.mark.parametrize("cpu", [None, CPUS])
def test_a_later_entry_with_a_loop_reports_each_trip(run, tmp_path, cpu):
    graph = """m (int64 trips, float[2] x) => (float[2] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[2] a) => (bool d, float[2] s) {
            d = Identity(c)
            s = Mul(a, a)
        }>
    }"""
    models = {"plain": scaling(), "looping": parse(graph)}
    options = {"name": "net", "weights_text": True, "instrument_ir": True}
    glowpy.compile(models, cpu=cpu, **options).save(tmp_path)
    body = """int main(void) {
      float *x = (float *)(mutableWeight + glowpy_find_tensor(looping_inputs(), "x")->offset);
      x[0] = 2, x[1] = 1, *net_input_trips(mutableWeight) = 3;
      return looping(constantWeight, mutableWeight, activations);
    }"""
    calls = calls_in(run(STATIC + CALLBACKS + body))
    assert all(call[0][0] > 0 for call in calls)
    squares = [call for call in calls if call[1] != call[-1] and call[-1][1:] == [1]]
    assert [call[-1][0] for call in squares] == [4, 16, 256]
    assert len({call[0][0] for call in squares}) == 1


def test_python_and_the_starter_program_run_any_style(tmp_path):
    options = {"bundle_api": "dynamic", "weights_text": True, "instrument_ir": True, "entry": "go"}
    compiled = glowpy.compile(scaling(), **options)
    compiled.save(tmp_path / "first")
    loaded = glowpy.load_bundle(tmp_path / "first")
    loaded.save(tmp_path / "second")
    assert contents_of(tmp_path / "first") == contents_of(tmp_path / "second")
    main = Main(tmp_path / "second")
    for executable in compiled, loaded, main:
        assert executable.run({"x": np.ones(4, np.float32)})["y"].tolist() == [2, 4, 6, 8]
    assert execute(main.program).stdout.count("step 0: ") == 1

    glowpy.compile(scaling()).save(tmp_path / "first")
    assert not [
        name for name in contents_of(tmp_path / "first") if "info" in name or "weights.txt" in name
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cuda", "bundle_api": "dynamic"}, "cuda backend cannot honour bundle_api"),
        ({"backend": "cuda", "instrument_ir": True}, "cuda backend cannot honour instrument_ir"),
        ({"bundle_api": "both"}, "bundle_api must be one of static, dynamic"),
        ({"weights_text": True, "embed_weights": True}, "choose one"),
        ({"entry": "main"}, "an entry cannot be named 'main'"),
        ({"entry": "scale_verify"}, "the bundle has another scale_verify"),
        ({"entry": 3}, "must be a string"),
    ],
)
def test_options_that_cannot_be_honoured(options, message):
    with pytest.raises(glowpy.UsageError, match=message):
        glowpy.compile(scaling(), **options)


def test_a_cuda_bundle_takes_an_entry_name_and_weights_as_text(tmp_path):
    glowpy.compile(scaling(name="net"), backend="cuda", entry="go", weights_text=True).save(
        tmp_path
    )
    source = f'#include "net.h"\n{STATIC}int f(void) {{ return go(constantWeight, 0, 0); }}'
    for file in "-", tmp_path / "main.c":
        execute(CC, "-xc", *STRICT, "-fsyntax-only", f"-I{tmp_path}", file, input=source)
