"""A trainer's compiled functions, which work on one copy of its state."""

import ctypes
import sys
from collections.abc import Callable, Hashable, Mapping

from glowpy.compiler.cache import Cache
from glowpy.compiler.compiler import Compiler
from glowpy.graph import Array, Function
from glowpy.runtime import Compiled, Memory
from glowpy.runtime.memory import aligned_copy
from glowpy.train.variables import Variable


class Programs:
    """Each function takes the whole state, and runs in one memory whose state is the variables."""

    def __init__(self, compiler: Compiler, state: Mapping[str, Variable]) -> None:
        self._compiler, self._state = compiler, state
        self._cache, self._memory = Cache[Compiled](), Memory(keeps_state_on_host=True)

    def run(
        self, key: Hashable, build: Callable[[], Function], inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Run the function that `build` makes, which is compiled once for each `key`."""
        compiled = self._cache.get(key, lambda: self._compile(build()))
        kept = self._memory.state
        if self._adopt_variables():
            _return_free_memory()
        return compiled.execute(self._memory, {**kept, **inputs})

    def _compile(self, function: Function) -> Compiled:
        compiled = self._compiler.compile(function, {})
        _return_free_memory()
        return compiled

    def _adopt_variables(self) -> bool:
        """Whether any had a new array. One at a time, so that no second copy of all exists."""
        kept = self._memory.state
        new = {name: x for name, x in self._state.items() if x.array is not kept.get(name)}
        for name, variable in new.items():
            kept[name] = variable.array = aligned_copy(variable.array)
        return bool(new)


def _return_free_memory() -> None:
    """glibc would keep what the compiler and the old arrays took, and the arena cannot use it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
