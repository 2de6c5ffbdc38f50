"""State that grows, and `kv_cache`, beside ONNX Runtime with no cache."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import onnx
import pytest

import glowpy
from glowpy import RunError, Status, UsageError
from glowpy.compiler.driver import open_model
from glowpy.ir import Call, Region
from glowpy.options import CompileOptions
from tests.c_programs import Main, build_program, execute
from tests.compiling import assert_close, plan
from tests.cuda.emulating import emulated_backend
from tests.language.decoders import SPELLINGS, VOCABULARY, decoder, logits_of, tokens
from tests.sample_models import normal, parse, scaling

CAPACITY, PIECES = 64, [1, 9, 1, 1, 2, 37, 1, 12]
TOKENS = tokens(CAPACITY)
PATTERN = {"present.*": "past_key_values.*"}


@cache
def compiled(spelling="Concat", **options):
    return glowpy.compile(decoder(spelling), kv_cache=CAPACITY, **options)


@cache
def expected():
    return logits_of(decoder(), TOKENS)


def read(context, start, stop, given=TOKENS):
    return context.run({"input_ids": given[:, start:stop]})["logits"]


def assert_reads_in_pieces(context, tolerance=1e-5, pieces=PIECES):
    for count, end in zip(pieces, np.cumsum(pieces), strict=True):
        assert_close([read(context, end - count, end)], [expected()[:, end - 1 : end]], tolerance)


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_prompt_in_pieces_gives_what_it_does_whole(spelling, backend):
    assert_close([logits_of(decoder(spelling), TOKENS)], [expected()])
    executable = compiled(spelling, backend=backend)
    assert (list(executable.inputs), list(executable.outputs)) == (["input_ids"], ["logits"])
    assert_reads_in_pieces(executable.context())


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
def test_on_cuda():
    with emulated_backend():
        context = glowpy.compile(decoder(), kv_cache=12, backend="cuda").context()
        assert_reads_in_pieces(context, pieces=[1, 9, 1])
        with pytest.raises(RunError, match="holds 11 of 12"):
            read(context, 11, 13)
        context.rewind(4)
        assert_close([read(context, 4, 6)], [expected()[:, 5:6]])


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_step_writes_only_new_rows_and_reads_the_rest_where_they_lie(spelling, precision):
    options = CompileOptions(kv_cache=CAPACITY, precision=precision)
    function = open_model(decoder(spelling), options).settled().function
    program, _ = plan(function, "cpu")
    caches = {program.inputs[name] for name in program.states if name.startswith("past_key")}
    assert {buffer.type.dtype.name for buffer in caches} == {precision}
    for step in program.steps:
        if step.output.buffer in caches:
            assert "past" not in str(step.output.shape)
        if any(view.buffer in caches for view in step.inputs):
            assert isinstance(step, Call) and str(step.kernel).count("in place") == 2
    assert not any("past" in str(x.type) and x.type.rank > 4 for x in program.buffers(Region.ARENA))


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 1e-2), ("bfloat16", 5e-2)])
def test_a_cache_of_16_bits(precision, tolerance):
    assert_reads_in_pieces(compiled(precision=precision).context(), tolerance)


def test_all_logits_of_a_batch():
    context, given = compiled(all_logits=True, batch=(1, 3)).context(), tokens(11, batch=3)
    found = np.concatenate([read(context, 0, 10, given), read(context, 10, 11, given)], 1)
    assert_close([found], [logits_of(decoder(), given)])


def test_rewinding_and_resetting():
    context, other = compiled().context(), tokens(30, seed=1)
    read(context, 0, 7)
    read(context, 0, 30, other)
    context.rewind(7)
    assert_close([read(context, 7, 9)], [expected()[:, 8:9]])
    for wrong in 10, -1, 1.5:
        with pytest.raises(UsageError, match=f"cannot rewind to {wrong}, as the cache holds 9"):
            context.rewind(wrong)
    context.reset()
    assert_reads_in_pieces(context)
    with pytest.raises(UsageError, match="no cache to rewind"):
        glowpy.compile(scaling()).context().rewind(0)


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_a_call_that_fails_changes_nothing(backend):
    context = compiled(backend=backend).context()
    read(context, 0, 60)
    for token in VOCABULARY, -1:
        with pytest.raises(RunError, match="token is not in the vocabulary") as failure:
            context.run({"input_ids": [[5, token]]})
        assert failure.value.status is Status.BAD_INDEX
    with pytest.raises(RunError, match=r"no room.*holds 60 of 64 rows") as failure:
        read(context, 0, 5)
    assert failure.value.status is Status.CACHE_FULL
    with pytest.raises(UsageError, match=r"\[1, 65\].*sequence_length in 1..64"):
        context.run({"input_ids": tokens(65)})
    assert_close([read(context, 60, 64)], [expected()[:, 63:]])


def test_contexts_generate_at_once_and_the_same_on_any_threads():
    def logits(executable, seed):
        context, given = executable.context(), tokens(40, seed=seed)
        return np.concatenate([read(context, at, at + 1, given) for at in range(40)], 1)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(logits, [compiled(threads=3)] * 4, range(4)))
    np.testing.assert_array_equal(found, [logits(compiled(threads=1), seed) for seed in range(4)])


def test_a_module_and_a_bundle_keep_the_cache(tmp_path):
    glowpy.compile(glowpy.load(decoder(), kv_cache=CAPACITY)).save(tmp_path)
    context = glowpy.load_bundle(tmp_path).context()
    assert_reads_in_pieces(context)
    context.rewind(0)
    assert_reads_in_pieces(context)


def test_from_c(tmp_path):
    compiled().save(bundle := tmp_path / "bundle")
    assert_close(list(Main(bundle).run({"input_ids": TOKENS}).values()), [expected()[:, -1:]])
    program = """
    static uint8_t *weights, *tensors, *arena;
    static int feed(int count, int64_t token) {
      *chat_dim_sequence_length(tensors) = count;
      for (int at = 0; at < count; at++) chat_input_input_ids(tensors)[at] = token + at;
      return chat(weights, tensors, arena);
    }
    int main(void) {
      weights = weights_from("bundle/chat.weights.bin", CHAT_CONSTANT_MEM_SIZE);
      tensors = memset(region(CHAT_MUTABLE_MEM_SIZE), 255, CHAT_MUTABLE_MEM_SIZE);
      arena = region(CHAT_ACTIVATIONS_MEM_SIZE);
      chat_reset_state(weights, tensors);
      CHECK(feed(3, 10) == 0 && feed(60, 20) == 0 && feed(2, 5) == GLOWPY_CACHE_FULL);
      CHECK(feed(1, 1000) == GLOWPY_BAD_INDEX && *chat_input_past_sequence_length(tensors) == 63);
      CHECK(chat_rewind(tensors, 64) && chat_rewind(tensors, -1) && !chat_rewind(tensors, 3));
      CHECK(feed(1, 13) == 0);
      printf("%.9g", chat_output_logits(tensors)[7]);
    }"""
    printed = execute(build_program(program, bundle), cwd=tmp_path).stdout
    assert float(printed) == pytest.approx(
        logits_of(decoder(), np.arange(10, 14)[None])[0, 3, 7], 1e-4
    )


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_state_by_pattern_with_the_callers_mask(spelling):
    sizes = {"batch_size": 1, "past": (0, 24), "sequence_length": (1, 9), "total_length": (1, 30)}
    context = glowpy.compile(decoder(spelling), state=PATTERN, dims=sizes).context()

    def run(start, stop):
        given = {"input_ids": TOKENS[:, start:stop], "position_ids": np.arange(start, stop)[None]}
        return context.run(given | {"attention_mask": np.ones((1, stop), np.int64)})

    for start, stop in (0, 9), (9, 10), (10, 19):
        outputs = run(start, stop)
        assert_close([outputs["logits"]], [expected()[:, start:stop]])
        assert outputs["present.1.key"].shape[2] == stop
    with pytest.raises(RunError, match="no room"):
        run(19, 25)
    context.rewind(12)
    assert_close([run(12, 14)["logits"]], [expected()[:, 12:14]])


GROWTHS = {
    "appended": ("new = Concat<axis = 0>(old, x)", lambda old, x: np.concatenate([old, x])),
    "prepended": ("new = Concat<axis = 0>(x, old)", lambda old, x: np.concatenate([x, old])),
    "decayed": (
        "less = Neg(old) new = Concat<axis = 0>(less, x)",
        lambda old, x: np.concatenate([-old, x]),
    ),
    "a window": (
        "both = Concat<axis = 0>(old, x) new = Slice(both, start, end)",
        lambda old, x: np.concatenate([old, x])[-4:],
    ),
    "its last replaced": (
        "most = Slice(old, front, last) new = Concat<axis = 0>(most, x)",
        lambda old, x: np.concatenate([old[:-1], x]),
    ),
}


@pytest.mark.parametrize("sizes", [{"n": (1, 3)}, {}], ids=["bounded", "specialised"])
@pytest.mark.parametrize("growth", GROWTHS)
def test_any_way_to_grow(growth, sizes):
    lines, grow = GROWTHS[growth]
    ends = {"start": [-4], "end": [99], "front": [0], "last": [-1]}
    graph = f"""m (float[n, 2] x, float[rows, 2] old, int64[1] at) => (float[] y, float[] new) {{
        {lines} y = Gather(new, at) }}"""
    model = parse(graph, **{name: np.array(x) for name, x in ends.items()})
    context = glowpy.compile(model, state={"new": "old"}, dims={"rows": (0, 9)} | sizes).context()
    held = np.zeros((0, 2), np.float32)
    for x in normal(2, 2), normal(3, 2, seed=1), normal(2, 2, seed=2):
        with pytest.raises(RunError):
            context.run({"x": x + 1, "at": [50]})
        held = grow(held, x)
        np.testing.assert_array_equal(context.run({"x": x, "at": [0]})["new"], held)


def test_a_cache_of_fixed_size_is_scattered_into_and_read_only_as_far_as_it_is_filled():
    graph = """m (float[1, 4, n, 16] q, float[1, 2, n, 16] k, int64[1] at, int64[1] length,
        float[1, 2, 256, 16] keys) => (float[] y, float[] new) {
        new = TensorScatter(keys, k, at)
        y = Attention<is_causal = 1>(q, new, new, , , , length) }"""
    model = parse(graph, opset=24)
    model.ir_version = 10
    options = {"state": {"new": "keys"}, "dims": {"n": (1, 8)}, "outputs": ["y"]}
    context, whole = (
        glowpy.compile(model, **options).context(),
        glowpy.compile(model, backend="interpreter"),
    )
    q, k = normal(1, 4, 9, 16), normal(1, 2, 9, 16, seed=1)
    given = {
        "q": q,
        "k": k,
        "at": [0],
        "length": [9],
        "keys": np.zeros((1, 2, 256, 16), np.float32),
    }
    expected = whole.run(given)["y"]
    given["keys"][:, :, 64:] = np.nan
    context.run(given | {"q": q[:, :, :8], "k": k[:, :, :8], "length": [8]})
    last = {"q": q[:, :, 8:], "k": k[:, :, 8:], "length": [9]}
    with pytest.raises(RunError):
        context.run(last | {"at": [256]})
    assert_close([context.run(last | {"at": [8]})["y"]], [expected[:, :, 8:]])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (scaling, {"kv_cache": 8}, "needs a decoder with a past"),
        (decoder, {"kv_cache": 0}, "needs 2 tokens or more, not 0"),
        (decoder, {"all_logits": True}, "all_logits needs kv_cache"),
        (decoder, {"state": {"present.*": "gone.*"}}, r"no input matches 'gone.\*'"),
        (decoder, {"state": {"present": "past*"}}, "equally many stars"),
        (
            decoder,
            {"state": PATTERN, "batch": 1}
            | {"dims": {"past": (1, 8), "sequence_length": 1, "total_length": (1, 9)}},
            "give that axis a range from 0",
        ),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(UsageError, match=message):
        glowpy.compile(model(), **options)


def test_the_commands(cli):
    onnx.save(decoder(), "chat.onnx")
    np.save("ids.npy", TOKENS[:, :5])
    summary = cli.text("compile chat.onnx --kv-cache 64 -o bundle")
    assert "4 caches" in summary and "past_key_values" not in summary
    for model in "bundle", "chat.onnx --kv-cache 64":
        cli.text(f"run {model} --input ids.npy -o out.npz")
        assert_close([np.load("out.npz")["logits"]], [expected()[:, 4:5]])
        assert cli.json(f"bench {model} --runs 3")["runs"] == 3
        assert "logits" in cli.text(f"inspect {model}")
    assert cli.json("check chat.onnx --kv-cache 64 --precision float16")["agrees"]
