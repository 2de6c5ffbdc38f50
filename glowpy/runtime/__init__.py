"""Running compiled models from Python. It knows nothing of compiling."""

from glowpy.runtime.compiled import Compiled
from glowpy.runtime.executable import Context, Executable, Runnable
from glowpy.runtime.memory import Memory

__all__ = ["Compiled", "Context", "Executable", "Memory", "Runnable"]
