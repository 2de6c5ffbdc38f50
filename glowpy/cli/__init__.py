"""The command line. `commands` declares it, and each command's work has a module of its own."""

import gc
import signal

from glowpy.cli.commands import glowpy


def main() -> None:
    # As with Ctrl-C, so that a terminated command undoes a half-finished write.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Python's collector would scan the modules' objects over and over, and all objects at the end.
    gc.set_threshold(100_000)
    try:
        glowpy(prog_name="glowpy")
    finally:
        gc.freeze()
