"""Small devices: examples/keywords, and one region for all tensors."""

import re
import sys

import numpy as np
import pytest

import glowpy
from tests.c_programs import execute, needs
from tests.sample_models import ROOT
from tests.tflite import networks, oracles
from tests.tflite.cases import written


@needs("make")
@needs("arm-none-eabi-gcc")
@needs("qemu-system-arm")
def test_the_example_prints_tflite_micros_scores(tmp_path):
    contents, calls = networks.classifier().finished(1)
    (tmp_path / "net.tflite").write_bytes(contents)
    calls[0][0].tofile(tmp_path / "x.bin")
    settings = f"BUILD={tmp_path}", f"MODEL={tmp_path}/net.tflite", f"FEATURES={tmp_path}/x.bin"
    settings += (f"GLOWPY={sys.executable} -m glowpy",)
    made = execute("make", "-C", ROOT / "examples" / "keywords", *settings, input="")
    scores = [int(score) - 128 for score in re.findall(r"(\d+)/256", made.stderr)]
    assert [scores] == oracles.micro(contents, calls)[0][0].tolist()


@pytest.mark.parametrize(
    "writer", [networks.classifier, lambda: written(["add", "lstm", "split", "reshape"], "b")]
)
def test_a_shared_arena_needs_less_memory_for_the_same_results(writer, tmp_path):
    contents, calls = writer().finished(3)
    sizes = []
    for shares in False, True:
        glowpy.compile(contents, share_arena=shares, threads=1).save(tmp_path / str(shares))
        header = (tmp_path / str(shares) / "model.h").read_text()
        sizes.append(sum(map(int, re.findall(r"(?:MUTABLE|ACTIVATIONS)_MEM_SIZE (\d+)", header))))
    assert sizes[1] < sizes[0]
    bundle = glowpy.load_bundle(tmp_path / "True")
    for arrays, wanted in zip(calls, oracles.micro(contents, calls), strict=True):
        found = bundle.run(dict(zip(bundle.inputs, arrays, strict=False)))
        np.testing.assert_equal(list(found.values()), wanted)


def test_entries_cannot_share_an_arena():
    contents = networks.classifier().file.contents()
    with pytest.raises(glowpy.UsageError, match="share_arena"):
        glowpy.compile({"a": contents, "b": contents}, share_arena=True)
