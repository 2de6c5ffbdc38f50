"""Tools for working on glowpy. They run from a checkout and are not installed."""

import os

os.environ["GLOWPY_NO_CACHE"] = "1"  # Compiling is timed, and must not be spared.
