"""The line on a terminal that says what glowpy is doing."""

import shutil
import sys
import time

from glowpy.support.text import harmless, visible


def show_activity(activity: str) -> None:
    """It stays until the next, or until something else is printed. An empty one clears the line."""
    if sys.stderr and sys.stderr.isatty():
        activity = activity[: shutil.get_terminal_size().columns - 4]  # A wrapped line would stay.
        print(
            f"\r\033[K{activity and f'{harmless(activity)}...'}",
            end="",
            file=sys.stderr,
            flush=True,
        )


class Ticker:
    """Shows activity ten times a second at most, as steps may be far quicker than a terminal."""

    _shown_at = 0.0

    def __call__(self, activity: str) -> None:
        if (now := time.monotonic()) > self._shown_at + 0.1:
            self._shown_at = now
            show_activity(visible(activity))
