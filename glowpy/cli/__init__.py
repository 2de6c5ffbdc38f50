"""The command line. `commands` declares it, and each command's work has a module of its own."""

import gc
import sys


def main() -> None:
    try:
        # Imported here, so that an early Ctrl-C is caught too.
        import signal

        from glowpy.cli.commands import glowpy

        # As with Ctrl-C, so that a terminated command undoes a half-finished write.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # Python's collector would scan the modules' objects over and over, and all at the end.
        gc.set_threshold(100_000)
        glowpy(prog_name="glowpy")
    except KeyboardInterrupt:
        sys.exit("\nAborted!")
    finally:
        gc.freeze()


def __getattr__(name: str) -> object:
    """`glowpy`, the group of commands, is imported when first asked for."""
    if name != "glowpy":
        raise AttributeError(name)
    from glowpy.cli.commands import glowpy

    return glowpy
