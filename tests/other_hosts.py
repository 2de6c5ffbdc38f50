"""The whole compiler on a small network, for .ci/other-hosts and the systems of the workflow."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import glowpy

MODEL = Path(__file__).parent.parent / "examples" / "fashion" / "fashion.onnx"

inputs = {"image": np.random.default_rng(0).random((4, 1, 28, 28), np.float32)}
(wanted,) = glowpy.compile(MODEL, batch=4, backend="interpreter").run(inputs).values()
for _ in "compiled", "from the cache":
    executable = glowpy.compile(MODEL, batch=4, threads=2)
    with tempfile.TemporaryDirectory() as folder:
        executable.save(folder)
        executable.save(folder)
        loaded = glowpy.load_bundle(folder, threads=2)
    for each in [executable, loaded] * 3:
        np.testing.assert_allclose(*each.run(inputs).values(), wanted, atol=1e-5)
code = executable.bundle.code
assert all(word in f"{code.triple} {code.cpu}" for word in sys.argv[1:]), (code.triple, code.cpu)
print(f"Ran on {code.triple}, {code.cpu}")
