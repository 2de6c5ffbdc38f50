"""Choosing the sizes to compile for, from those that a model has been run at."""

import threading
from collections.abc import Hashable, Sequence
from typing import TypeAlias

from glowpy.errors import UsageError
from glowpy.frontend import SizedModel
from glowpy.graph import Array, Dim, Symbol, dims
from glowpy.graph.arrays import sizes_of
from glowpy.runtime import Compiled, Runnable

Choice: TypeAlias = tuple[tuple[Symbol, Dim], ...]
"""For each unbound dimension, a number or a range."""

# Memory that a run never touches costs little, and compiling again costs seconds. So a range leaves
# room for twice the size, and for up to `_USUAL_MOST` while the regions would stay this small.
_SPARE_BYTES = 1 << 28
_USUAL_MOST = 1024
_REMEMBERED = 4096


class Ranges:
    def __init__(self, model: SizedModel) -> None:
        self._model, self._lock = model, threading.Lock()
        self._is_hopeless = bool(model.unranked) or not model.unbound
        self._known: dict[Hashable, Choice | None] = {}
        self._latest: dict[Symbol, Dim] = {}
        self._compiled: list[Choice] = []
        self._bytes = _SPARE_BYTES
        """What the latest program needs."""

    def sizes_for(self, key: Hashable, arrays: Sequence[Array]) -> Choice | None:
        """None if no range will do for these inputs. `key` stands for their sizes."""
        if self._is_hopeless:
            return None
        with self._lock:
            if key not in self._known:
                if len(self._known) >= _REMEMBERED:
                    self._known.clear()
                choice = self._choose(arrays)
                self._known[key] = choice
            return self._known[key]

    def refuse(self, key: Hashable) -> None:
        with self._lock:
            self._known[key] = None

    def give_up(self, choice: Choice) -> None:
        """It could not be compiled."""
        with self._lock:
            self._is_hopeless |= any(not isinstance(size, int) for _, size in choice)
            self._latest, self._known = {}, {}

    def outdated(self, choice: Choice, program: Runnable) -> list[Choice]:
        """The earlier choices, whose sizes this new program serves too."""
        with self._lock:
            if choice != tuple(self._latest.items()):
                return []
            if isinstance(program, Compiled):
                signature = program.build.signature
                self._bytes = signature.mutable_bytes + signature.arena_bytes
            self._known = {key: x for key, x in self._known.items() if x in (None, choice)}
            earlier, self._compiled = [x for x in self._compiled if x != choice], [choice]
            return earlier

    def _choose(self, arrays: Sequence[Array]) -> Choice | None:
        try:
            found = sizes_of(self._model.types, arrays)
        except UsageError:
            return None
        sizes = {symbol: found[symbol] for symbol in self._model.unbound}
        if 0 in sizes.values():
            return None
        latest = self._latest or dict[Symbol, Dim](sizes)
        beyond = [
            symbol
            for symbol, size in sizes.items()
            if not dims.lower_bound(latest[symbol]) <= size <= dims.upper_bound(latest[symbol])
        ]
        # Several inputs often have one size, under several names.
        axes = len({(dims.upper_bound(latest[x]), sizes[x]) for x in beyond})
        for symbol in beyond:
            old = dims.upper_bound(latest[symbol])
            affordable = int(old * (_SPARE_BYTES / self._bytes) ** (1 / axes))
            high = max(2 * max(old, sizes[symbol]), min(affordable, _USUAL_MOST))
            latest = latest | {symbol: Symbol(symbol.name, 1, 1 << high.bit_length() - 1).dim}
        self._latest = latest
        return tuple(latest.items())
