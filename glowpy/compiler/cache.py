"""What has been compiled, for the keys that were used last."""

import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

KEPT = 16
"""Each program holds its own copy of the weights, so only the latest are kept."""

_T = TypeVar("_T")


@dataclass
class _Entry(Generic[_T]):
    value: _T | None = None
    compiling: threading.Lock = field(default_factory=threading.Lock)


class Cache(Generic[_T]):
    """A key is compiled once, and only the threads that ask for that key wait."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, _Entry[_T]] = {}

    def get(self, key: Hashable, compile: Callable[[], _T]) -> _T:
        with self._lock:
            entry = self._entries.pop(key) if key in self._entries else _Entry()
            self._entries[key] = entry
        if entry.value is not None:
            return entry.value
        with entry.compiling:
            try:
                if entry.value is None:
                    entry.value = compile()
                return entry.value
            finally:
                self._evict(key, entry)

    def drop(self, keys: Iterable[Hashable]) -> None:
        with self._lock:
            for key in keys:
                self._entries.pop(key, None)

    def _evict(self, key: Hashable, entry: _Entry[_T]) -> None:
        """A key that failed takes no other's place."""
        with self._lock:
            if entry.value is not None:
                self._entries.setdefault(key, entry)
            elif self._entries.get(key) is entry:
                del self._entries[key]
            ready = [each for each, kept in self._entries.items() if kept.value is not None]
            for oldest in ready[:-KEPT]:
                del self._entries[oldest]
