"""One declaration of each option, and errors in the reader's own spelling."""

import inspect

import numpy as np
import onnx
import pytest

import glowpy
from glowpy.cli.commands import glowpy as commands
from glowpy.cli.flags import flag_words
from glowpy.options import FIELDS, Option
from tests.cli.conftest import cli  # noqa: F401
from tests.sample_models import parse

RANGE = parse(
    "m (int64 n) => (int64[] y) { y = Range(zero, n, one) }", zero=np.int64(0), one=np.int64(1)
)


def test_every_option_is_a_keyword_and_a_flag():
    flags = {p.name for name in ("compile", "run") for p in commands.commands[name].params}
    assert list(inspect.signature(glowpy.compile).parameters) == ["model", *FIELDS]
    assert FIELDS.keys() - flags == {"example_inputs"}


@pytest.mark.parametrize("name", [n for n, x in FIELDS.items() if x.metadata[Option].example])
def test_each_example_reads_back_from_its_flags(name):
    example = FIELDS[name].metadata[Option].example
    read = commands.commands["run"].make_context("run", ["m", *flag_words(name, example)]).params
    assert read[name] == (tuple(example) if isinstance(example, list) else example)


@pytest.mark.parametrize(
    ("keywords", "in_python", "on_the_command_line"),
    [
        ({"embed_weights": True, "weights_text": True}, "weights_text", "--weights-text"),
        ({"integer_inputs": True}, "integer_inputs needs profile", "needs --profile"),
        ({"memory_limit": "lots"}, "memory_limit must", "--memory-limit must"),
        ({"target": "thumb-none-eabi"}, "cpu='cortex-m4'", "--cpu cortex-m4"),
        ({"backend": "interpreter", "bundle_api": "dynamic"}, "bundle_api='dy", "--bundle-api dy"),
        ({}, "dims={'n': ...}", "--dim n=0..N"),
    ],
)
def test_errors_spell_options_as_they_were_typed(cli, keywords, in_python, on_the_command_line):  # noqa: F811
    onnx.save(RANGE, "m.onnx")
    with pytest.raises(glowpy.UsageError) as caught:
        glowpy.compile("m.onnx", **keywords).save("bundle")
    assert in_python in str(caught.value) and "--" not in str(caught.value)
    flags = " ".join(word for item in keywords.items() for word in flag_words(*item))
    assert on_the_command_line in cli.error(f"compile m.onnx -o bundle {flags}")


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="thread_count"):
        glowpy.compile(RANGE, thread_count=2)


def test_help_has_groups_and_no_flag_that_is_refused(cli):  # noqa: F811
    assert all(f"\n{x}:\n" in cli.text("compile --help") for x in ("Model", "Code", "Bundle"))
    assert "\n  --precision" not in cli.text("calibrate --help")
    assert "\n  --state" not in cli.text("predict --help")
    assert "\n  --precision" in cli.text("predict --help")
