"""Ctrl-C."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import glowpy
from tests.sample_models import parse

LOOP = """g (float[4] x, int64 n) => (y) { y = Loop(n, "", x) <
    body = b (int64 i, bool c, float[4] h) => (d, k) { d = Identity(c) k = Cos(h) }> }"""


@pytest.fixture
def interruptible():
    """A shell's background job inherits an ignored SIGINT, and the loop would never end."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_long_loop_stops_and_the_model_runs_on(is_loaded, tmp_path):
    executable, x = glowpy.compile(parse(LOOP)), np.zeros(4, np.float32)
    if is_loaded:
        executable.save(tmp_path)
        executable = glowpy.load_bundle(tmp_path)
    main = threading.main_thread()
    threading.Timer(0.2, signal.pthread_kill, (main.ident, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        executable.run({"x": x, "n": np.array(2**60)})
    assert executable.run({"x": x, "n": np.array(1)})["y"].tolist() == [1] * 4


def test_a_command_that_is_still_importing_prints_no_traceback():
    script = """if True:
        import signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Interrupting:
            def find_spec(self, name, *_):
                if name not in ("glowpy", "glowpy.cli", "gc"):
                    signal.raise_signal(signal.SIGINT)
        sys.meta_path.insert(0, Interrupting())
        from glowpy.cli import main
        main()"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, "\nAborted!\n")
