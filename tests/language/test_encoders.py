"""An encoder and its decoder in one bundle, and the examples in C."""

import numpy as np
import pytest

import glowpy
from glowpy import RunError, UsageError
from tests.c_programs import CC, STRICT, execute
from tests.compiling import assert_close
from tests.language import decoders
from tests.language.decoders import WIDTH, decoded_logits, encoder, merged_decoder, tokens
from tests.sample_models import ROOT, normal

TOKENS = tokens(12)
SOURCES = {
    "text": [{"input_ids": tokens(count, seed=count)} for count in (19, 1, 7)],
    "speech": [{"input_features": normal(1, 20, WIDTH, seed=seed)} for seed in (1, 2)],
}


def assert_decodes(context, source, entries=("encoder", "decoder"), tolerance=1e-5):
    assert context.run(source, entries[0]) == {}
    expected = decoded_logits(source, TOKENS)
    for start, stop in (0, 1), (1, 5), (5, 12), (3, 4):
        context.rewind(start)
        logits = context.run({"input_ids": TOKENS[:, start:stop]}, entries[1])["logits"]
        assert_close([logits], [expected[:, stop - 1 : stop]], tolerance)


@pytest.mark.parametrize("kind", SOURCES)
def test_a_folder_becomes_one_bundle(kind, cli, tmp_path):
    decoders.write_folder(tmp_path / "pair", kind)
    assert cli.json("compile pair --kv-cache 24 -o bundle")["entries"] == ["decoder", "encoder"]
    context = glowpy.load_bundle("bundle").context()
    with pytest.raises(RunError, match="encoder has not run"):
        context.run({"input_ids": TOKENS})
    for source in SOURCES[kind]:
        assert_decodes(context, source)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"precision": "float16"}, 1e-2), ({"quantize_weights": "int8", "threads": 3}, 5e-2)],
)
def test_a_dict_of_the_two_in_fewer_bits(options, tolerance):
    pair = {"hear": encoder(True), "speak": merged_decoder()}
    context = glowpy.compile(pair, kv_cache=24, **options).context()
    assert_decodes(context, SOURCES["text"][0], list(pair), tolerance)


def test_a_decoder_with_no_causal_mask_takes_one_token_at_a_time():
    model, options = merged_decoder(is_causal=False), {"kv_cache": 8, "encoder": encoder(False)}
    with pytest.raises(UsageError, match=r"no causal mask.*'decoder_sequence_length': 1"):
        glowpy.compile(model, **options)
    context = glowpy.compile(model, dims={"decoder_sequence_length": 1}, **options).context()
    context.run(source := SOURCES["speech"][0], "encoder")
    logits = [context.run({"input_ids": TOKENS[:, [at]]})["logits"] for at in range(3)]
    assert_close([np.concatenate(logits, 1)], [decoded_logits(source, TOKENS[:, :3])])


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="reads an encoder's result; add encoder"):
        glowpy.compile(merged_decoder(), kv_cache=8)
    with pytest.raises(UsageError, match="needs the merged decoder"):
        glowpy.compile(decoders.decoder(), kv_cache=8, encoder=encoder(True))
    with pytest.raises(UsageError, match="no dimension named 'frames'"):
        glowpy.compile(merged_decoder(), kv_cache=8, encoder=encoder(True), dims={"frames": 3})


def greedy(logits_of, given, count):
    for _ in range(count):
        given = [*given, int(logits_of(np.array([given]))[0, -1].argmax())]
    return given[-count:]


def example(name, cli, tmp_path, kind):
    decoders.write_folder(tmp_path / name, kind)
    cli.text(f"compile {name} --kv-cache 8 -o bundle")
    source = ROOT / f"examples/language/{name}.c"
    execute(CC, "-std=c11", *STRICT, "-Ibundle", source, f"bundle/{name}.o", "-o", "app")
    return lambda *words: list(
        map(int, execute("./app", f"bundle/{name}.weights.bin", *words).stdout.split())
    )


def test_the_chat_example(cli, tmp_path):
    run = example("chat", cli, tmp_path, "chat")
    expected = greedy(lambda x: decoders.logits_of(decoders.decoder(), x), [5, 6, 7], 6)
    assert run(-1, 5, 6, 7) == expected
    assert run(expected[0], 5, 6, 7) == []


def test_the_whisper_example(cli, tmp_path):
    run, source = example("whisper", cli, tmp_path, "speech"), SOURCES["speech"][0]
    source["input_features"].tofile("features.raw")
    expected = greedy(lambda x: decoded_logits(source, x), [5, 6], 7)
    assert run("features.raw", -1, 5, 6) == expected
