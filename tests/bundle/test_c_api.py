"""Bundles, linked into C programs."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

import glowpy
from glowpy import Status
from glowpy.graph.types import ELEMENT_TYPES
from tests.c_programs import CC, STRICT, Main, build_program, execute, needs
from tests.sample_models import FASHION, normal, parse, scaling


def save(model, folder, **options):
    glowpy.compile(model, **options).save(folder)
    return folder


def assert_as_onnx_runtime(outputs, model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for actual, expected in zip(outputs.values(), session.run(None, inputs), strict=True):
        assert actual.shape == expected.shape
        assert np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max()


def test_a_bounded_matmul_at_several_sizes(tmp_path):
    graph = "m (float[batch, rows, 37] x) => (float[] y) { p = MatMul(x, w) y = Relu(p) }"
    model = parse(graph, w=normal(37, 70))
    main = Main(save(model, tmp_path, threads=2, dims={"batch": (1, 4), "rows": (1, 50)}))
    for batch, rows in (1, 1), (4, 50), (3, 7), (2, 13):
        inputs = {"x": normal(batch, rows, 37)}
        assert_as_onnx_runtime(main.run(inputs, threads=2), model, inputs)


def test_a_bounded_convolution_at_several_sizes(tmp_path):
    graph = """m (float[batch, 5, height, 19] x) => (float[] y) {
        y = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, w, b)
    }"""
    model = parse(graph, w=normal(21, 5, 3, 3), b=normal(21))
    main = Main(save(model, tmp_path, threads=2, dims={"batch": (1, 3), "height": (1, 40)}))
    for batch, height in (1, 1), (3, 40), (2, 17), (1, 6):
        inputs = {"x": normal(batch, 5, height, 19)}
        assert_as_onnx_runtime(main.run(inputs, threads=2), model, inputs)


def test_a_3d_convolution_with_a_bounded_batch_and_depth(tmp_path):
    graph = """m (float[batch, 9, depth, 7, 10] x) => (float[] y) {
        y = Conv<pads = [1, 0, 1, 1, 0, 1], dilations = [1, 2, 1]>(x, w)
    }"""
    model = parse(graph, w=normal(18, 9, 3, 2, 3))
    main = Main(save(model, tmp_path, threads=2, dims={"batch": (1, 3), "depth": (1, 16)}))
    for batch, depth in (1, 1), (3, 16), (2, 5):
        inputs = {"x": normal(batch, 9, depth, 7, 10)}
        assert_as_onnx_runtime(main.run(inputs, threads=2), model, inputs)


def test_the_header_works_out_any_shape(tmp_path):
    module = glowpy.Module("m")
    n, k = module.dim("n", 1, 20), module.dim("k", 1, 3)
    x = module.input("x", (n, k))
    module.define({"thirds": x[::3], "inner": x[2:7], "flat": x.reshape(-1), "sum": x.sum()})
    main = Main(save(module, tmp_path))
    for shape in (1, 1), (4, 2), (20, 3):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        expected = {"thirds": x[::3], "inner": x[2:7], "flat": x.ravel(), "sum": x.sum()}
        for executable in main, glowpy.load_bundle(tmp_path):
            np.testing.assert_equal(executable.run({"x": x}), expected)


def test_every_element_type_passes_through(tmp_path):
    module = glowpy.Module("m")
    inputs = {t.name: np.array([1, 0, 1, 1]).astype(t) for t in ELEMENT_TYPES}
    module.define({name: module.input(name, (4,), a.dtype)[::-1] for name, a in inputs.items()})
    for executable in Main(save(module, tmp_path)), glowpy.load_bundle(tmp_path):
        outputs = executable.run(inputs)
        assert all(outputs[name].tobytes() == a[::-1].tobytes() for name, a in inputs.items())


def test_any_thread_count_gives_the_same_bits_as_python(tmp_path):
    executable = glowpy.compile(FASHION, threads=4, dims={"batch": 16})
    executable.save(tmp_path)
    inputs = {"image": np.abs(normal(16, 1, 28, 28)) / 4}
    expected = executable.run(inputs)
    assert_as_onnx_runtime(expected, onnx.load(FASHION), inputs)
    main = Main(tmp_path)
    for threads in (1, 2, 3, 4):
        actual = main.run(inputs, threads)
        assert actual["probabilities"].tobytes() == expected["probabilities"].tobytes()


def test_an_application_supplies_its_own_pool(tmp_path):
    bundle = save(FASHION, tmp_path / "b", threads=4, dims={"batch": 16}, embed_weights=True)
    body = """
    static void backwards(void *calls, void (*task)(void *, int), void *argument, int count) {
      CHECK(count <= 3);
      ++*(int *)calls;
      while (count--) task(argument, count);
    }
    int main(void) {
      uint8_t *alone = region(FASHION_MUTABLE_MEM_SIZE), *pooled = region(FASHION_MUTABLE_MEM_SIZE);
      uint8_t *scratch = region(FASHION_ACTIVATIONS_MEM_SIZE);
      for (int i = 0; i < FASHION_image_ELEMENTS; i++)
        fashion_input_image(alone)[i] = fashion_input_image(pooled)[i] = i % 23 / 23.0f;
      int calls = 0;
      glowpy_pool pool = {3, backwards, &calls};
      CHECK(fashion(NULL, alone, scratch) == GLOW_SUCCESS);
      memset(scratch, 0xFF, FASHION_ACTIVATIONS_MEM_SIZE);
      CHECK(fashion_parallel(NULL, pooled, scratch, &pool) == GLOW_SUCCESS);
      CHECK(calls > 0 && memcmp(alone, pooled, FASHION_MUTABLE_MEM_SIZE) == 0);
    }"""
    execute(build_program(body, bundle))


@pytest.mark.parametrize("order", list(itertools.permutations(["a", "b"])), ids="".join)
def test_two_bundles_in_one_program(tmp_path, order):
    bundles = {
        "a": save(scaling(2, "a"), tmp_path / "a"),
        "b": save(scaling(3, "b"), tmp_path / "b", embed_weights=True),
    }
    body = """
    int main(void) {
      uint8_t *weights = weights_from("a/a.weights.bin", A_CONSTANT_MEM_SIZE);
      uint8_t *for_a = region(A_MUTABLE_MEM_SIZE), *for_b = region(B_MUTABLE_MEM_SIZE);
      glowpy_pool *pool = glowpy_threads_start(2);
      a_input_x(for_a)[3] = b_input_x(for_b)[3] = 10;
      CHECK(a_parallel(weights, for_a, region(A_ACTIVATIONS_MEM_SIZE), pool) == GLOW_SUCCESS);
      CHECK(b_parallel(NULL, for_b, region(B_ACTIVATIONS_MEM_SIZE), pool) == GLOW_SUCCESS);
      printf("%g %g", a_output_y(for_a)[3], *((float *)GLOW_GET_ADDR(for_b, B_y) + 3));
      glowpy_threads_stop(pool);
      CHECK(b_verify(b_weights, sizeof b_weights) == GLOW_SUCCESS);
      CHECK(b(weights, for_b, region(B_ACTIVATIONS_MEM_SIZE)) == GLOWPY_WRONG_WEIGHTS);
    }"""
    program = build_program(body, *(bundles[name] for name in order), pool=True)
    assert execute(program, cwd=tmp_path).stdout == "80 120"


def test_each_misuse_has_its_code_and_words(tmp_path):
    module = glowpy.Module("m")
    indices = module.input("i", (module.dim("n", 1, 4),), np.int64)
    module.define({"y": glowpy.ops.take(module.constant(normal(30)), indices, 0)})
    body = """
    int main(void) {
      uint8_t *weights = weights_from("b/m.weights.bin", M_CONSTANT_MEM_SIZE);
      uint8_t *tensors = region(M_MUTABLE_MEM_SIZE), *scratch = region(M_ACTIVATIONS_MEM_SIZE + 4);
      CHECK(m(weights, tensors, scratch) == GLOWPY_BAD_DIMENSION);
      *m_dim_n(tensors) = M_n_MAX + 1;
      CHECK(m(weights, tensors, scratch) == GLOWPY_BAD_DIMENSION);
      *m_dim_n(tensors) = M_n_MIN;
      CHECK(m(weights, tensors, scratch + 4) == GLOWPY_MISALIGNED);
      CHECK(m(NULL, tensors, scratch) == GLOWPY_MISALIGNED);
      CHECK(m(region(M_CONSTANT_MEM_SIZE), tensors, scratch) == GLOWPY_WRONG_WEIGHTS);
      m_input_i(tensors)[0] = 30;
      CHECK(m(weights, tensors, scratch) == GLOWPY_BAD_INDEX);
      m_input_i(tensors)[0] = 29;
      CHECK(m(weights, tensors, scratch) == GLOWPY_SUCCESS && m_input_i(tensors)[0] == 29);

      CHECK(m_verify(weights, M_CONSTANT_MEM_SIZE) == GLOWPY_SUCCESS);
      CHECK(m_verify(weights, M_CONSTANT_MEM_SIZE - 64) == GLOWPY_WRONG_WEIGHTS);
      weights[M_CONSTANT_MEM_SIZE - 20] ^= 1;
      CHECK(m_verify(weights, M_CONSTANT_MEM_SIZE) == GLOWPY_WRONG_WEIGHTS);
      for (int status = -1; status <= GLOWPY_DIVISION_BY_ZERO; status++)
        puts(m_status_message(status));
    }"""
    words = execute(build_program(body, save(module, tmp_path / "b")), cwd=tmp_path).stdout
    known = [status.message for status in Status if status <= Status.DIVISION_BY_ZERO]
    assert words.splitlines() == ["unknown status", *known]


def test_a_large_convolution_on_a_small_stack_with_read_only_weights(tmp_path):
    graph = "m (float[1, 3, 224, 224] x) => (float[] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    bundle = save(parse(graph, w=np.ones((64, 3, 3, 3), np.float32)), tmp_path / "b")
    body = """
    #include <fcntl.h>
    #include <limits.h>
    #include <pthread.h>
    #include <sys/mman.h>

    static void *run(void *tensors) {
      int file = open("b/m.weights.bin", O_RDONLY);
      uint8_t *weights = mmap(NULL, M_CONSTANT_MEM_SIZE, PROT_READ, MAP_SHARED, file, 0);
      CHECK(m(weights, tensors, region(M_ACTIVATIONS_MEM_SIZE)) == GLOW_SUCCESS);
      return NULL;
    }
    int main(void) {
      uint8_t *tensors = region(M_MUTABLE_MEM_SIZE);
      for (int i = 0; i < M_x_ELEMENTS; i++) m_input_x(tensors)[i] = 1;
      pthread_t thread;
      pthread_attr_t small;
      pthread_attr_init(&small);
      size_t size = PTHREAD_STACK_MIN > 65536 ? PTHREAD_STACK_MIN : 65536;
      CHECK(pthread_attr_setstacksize(&small, size) == 0);
      CHECK(pthread_create(&thread, &small, run, tensors) == 0 && pthread_join(thread, NULL) == 0);
      for (int i = 0; i < M_y_ELEMENTS; i++) {
        int rows = i / 224 % 224 % 223 ? 3 : 2, columns = i % 224 % 223 ? 3 : 2;
        float error = m_output_y(tensors)[i] - 3 * rows * columns;
        CHECK(-1e-4 < error && error < 1e-4);
      }
    }"""
    execute(build_program(body, bundle, pool=True), cwd=tmp_path)


def test_external_weights_of_a_model_in_another_folder(tmp_path, monkeypatch):
    weights = {"v": normal(4, 300), "w": normal(300, 3, seed=1)}
    graph = "m (float[2, 4] x) => (float[] y) { h = MatMul(x, v) y = MatMul(h, w) }"
    (tmp_path / "models").mkdir()
    side = tmp_path / "models" / "side.bin"
    path = side.with_name("m.onnx")
    onnx.save(parse(graph, **weights), path, save_as_external_data=True, location=side.name)
    monkeypatch.chdir(tmp_path)
    main = Main(save("models/m.onnx", tmp_path / "bundle"))

    side.write_bytes(side.read_bytes()[:-8])
    with pytest.raises(glowpy.ModelError, match=r"(?s)(?=.*side\.bin)(?=.*'w')"):
        glowpy.compile(path)
    side.unlink()
    with pytest.raises(glowpy.ModelError, match=r"(?s)(?=.*side\.bin)(?=.*'v')"):
        glowpy.compile(path)
    inputs = {"x": normal(2, 4)}
    assert_as_onnx_runtime(main.run(inputs), parse(graph, **weights), inputs)


def test_the_example_classifies_its_samples(tmp_path):
    bundle = save(FASHION, tmp_path, dims={"batch": 1}, embed_weights=True)
    sources = FASHION.with_name("classify.c"), bundle / "fashion.o"
    execute(CC, "-std=c99", *STRICT, f"-I{bundle}", *sources, "-o", tmp_path / "classify")
    samples = sorted(FASHION.parent.glob("samples/*.pgm"))
    lines = execute(tmp_path / "classify", *samples).stdout.splitlines()
    assert [line.split()[0] for line in lines] == [sample.stem for sample in samples]


@needs("nm")
@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v3", "x86-64-v4"])
def test_the_object_needs_no_library_and_exports_only_its_api(tmp_path, cpu):
    save(FASHION, tmp_path, dims={"batch": 1}, target="x86_64-linux-gnu", cpu=cpu)
    lines = execute("nm", "--extern-only", tmp_path / "fashion.o").stdout.splitlines()
    symbols = {line.split()[-1] for line in lines} - {"memcpy", "memmove", "memset"}
    assert symbols == {"fashion", "fashion_parallel", "fashion_with_addresses", "fashion_verify"}
