"""The line on a terminal that says what glowpy is doing."""

import sys

from glowpy.support.text import harmless


def show_activity(activity: str) -> None:
    """It stays until the next, or until something else is printed. An empty one clears the line."""
    if sys.stderr and sys.stderr.isatty():
        print(
            f"\r\033[K{activity and f'{harmless(activity)}...'}",
            end="",
            file=sys.stderr,
            flush=True,
        )
