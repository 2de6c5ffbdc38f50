"""`glowpy generate`, and how it draws tokens."""

import json

import numpy as np
import pytest

import glowpy
from glowpy.generation.sampling import Sampler
from glowpy.generation.vocabulary import Vocabulary
from tests.language import decoders
from tests.language.decoders import WORDS, write_folder
from tests.language.test_encoders import greedy

TEMPLATE = """{% for turn in messages %}{{ bos_token }} {{ turn.content }} {% endfor %}
{% if add_generation_prompt %}w9{% endif %}"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    glowpy.compile(decoders.decoder(), kv_cache=16).save(folder)
    return folder


def continued(prompt, count):
    return greedy(lambda x: decoders.logits_of(decoders.decoder(), x), prompt, count)


def test_a_model_is_continued_as_onnx_runtime_does(cli, tmp_path):
    write_folder(tmp_path / "chat")
    result = cli.invoke("generate chat/model.onnx --prompt 'w5 w6 w7' --max-tokens 5")
    assert result.stdout.split() == [WORDS[token] for token in continued([5, 6, 7], 5)]
    assert "Read 3 tokens at" in result.stderr and "wrote 5 at" in result.stderr


def test_a_translator(cli, tmp_path):
    write_folder(tmp_path / "pair", "text")
    source = {"input_ids": np.array([[5, 6, 7]])}
    expected = greedy(lambda x: decoders.decoded_logits(source, x), [2], 4)
    assert cli.json("generate pair --prompt 'w5 w6 w7' --max-tokens 4")["tokens"] == expected


def test_the_chat_template_and_what_ends_the_text(cli, tmp_path, bundle):
    folder = write_folder(
        tmp_path / "chat", chat_template=TEMPLATE, bos_token={"content": "<user>"}
    )
    line = f"generate {bundle} --tokenizer chat/tokenizer.json --prompt w5"
    found, expected = cli.json(f"{line} --system w4"), continued([2, 4, 2, 5, 9], 12)
    assert (found["tokens"], found["stopped_by"]) == (expected, "cache_full")
    found = cli.json(f"{line} --raw --max-tokens 3")
    assert (found["tokens"], found["stopped_by"]) == (continued([5], 3), "max_tokens")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, expected[0]]}))
    found = cli.json(f"{line} --system w4")
    assert (found["tokens"], found["stopped_by"]) == ([], "stop_token")


def test_a_seed_repeats_the_draws(cli, tmp_path, bundle):
    write_folder(tmp_path / "chat")
    line = f"generate {bundle} --tokenizer chat --prompt w5 --temperature 40 --top-p 0.9 --seed"
    first, again, other = (cli.json(f"{line} {seed}")["tokens"] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('no turns, please') }}", "no turns, please"),
        ("{% for %}", "the chat template failed"),
    ],
)
def test_a_template_runs_in_a_sandbox(cli, tmp_path, bundle, template, message):
    (write_folder(tmp_path / "chat") / "chat_template.jinja").write_text(template)
    assert message in cli.error(f"generate {bundle} --tokenizer chat --prompt w5")


def test_mistakes_are_named(cli, tmp_path, bundle):
    folder = write_folder(tmp_path / "chat")
    line = f"generate {bundle} --tokenizer chat --prompt"
    assert "there is no tokenizer at" in cli.error(f"generate {bundle} --prompt w5")
    assert "has 17 tokens, and the cache holds 16" in cli.error(f"{line} '{'w5 ' * 17}'")
    assert "has no tokens" in cli.error(f"{line} ''")
    assert "needs a chat template" in cli.error(f"{line} w5 --system w4")
    text = (folder / "tokenizer.json").read_text()
    (folder / "tokenizer.json").write_text(text.replace('"w95": 95', '"w95": 95, "w96": 96'))
    assert "not in the vocabulary" in cli.error(f"{line} w96")
    (folder / "tokenizer.json").write_text('{"model": 3}')
    assert "is not a tokenizer" in cli.error(f"{line} w5")


def test_a_character_of_several_tokens_comes_whole(tmp_path):
    pieces = {f"<0x{byte:02X}>": byte for byte in range(256)}
    model = {"type": "BPE", "vocab": pieces, "merges": [], "byte_fallback": True}
    document = {"version": "1.0", "model": model, "decoder": {"type": "ByteFallback"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(document), "utf-8-sig")
    decode = Vocabulary(tmp_path, tmp_path).decoder(list("n€€".encode()))
    assert list(map(decode, "a€é".encode())) == ["a", "", "", "€", "", "é"]


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (0, 1, [0, 1, 0, 0]),
        (1, 1, [0.15, 0.5, 0.05, 0.3]),
        (1, 0.7, [0, 0.625, 0, 0.375]),
        (1, 1e-9, [0, 1, 0, 0]),
        (0.5, 1, np.square([0.15, 0.5, 0.05, 0.3]) / 0.365),
    ],
)
def test_tokens_are_drawn_by_their_probabilities(temperature, top_p, expected):
    sample, logits = Sampler(temperature, top_p, seed=0), np.log([0.15, 0.5, 0.05, 0.3]) + 1000
    counts = np.bincount([sample(logits) for _ in range(3000)], minlength=4)
    np.testing.assert_allclose(counts / 3000, expected, atol=0.03)
    assert ((counts == 0) == np.equal(expected, 0)).all()
