"""A model that an earlier process compiled, which runs before the compiler is even imported."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import cache, cached_property

from numpy.typing import ArrayLike

from glowpy.bundle import Signature
from glowpy.compiler.shelf import Shelf
from glowpy.errors import ModelError, RunError, UsageError
from glowpy.graph import Array, TensorType
from glowpy.graph.arrays import as_arrays, sizes_of
from glowpy.graph.interface import Growth
from glowpy.runtime import Compiled, Memory, Runnable
from glowpy.runtime.executable import UnrankedType

BOUNDED = "all sizes"


def remember(shelf: Shelf, runnable: Runnable, warning: str | None) -> None:
    """What `recalled` must know. State of a size that is still open needs the model itself."""
    if (is_bounded := isinstance(runnable, Compiled)) or not runnable.states:
        facts = {
            "is_bounded": is_bounded,
            "falls_back": bool(runnable.fallback),
            "warning": warning,
        }
        shelf.remember("facts", facts)


def recalled(shelf: Shelf, compile: Callable[[], Runnable]) -> Runnable:
    """`compile` opens the model, which is put off for as long as the shelf's programs serve."""
    if not (facts := shelf.recall("facts")):
        return compile()

    @cache
    def whole() -> Runnable:
        if not shelf.is_current:
            raise ModelError("the model must be compiled again for this, and its file has changed")
        return compile()

    def fall_back(inputs: Mapping[str, ArrayLike]) -> Runnable | None:
        return other(inputs) if (other := whole().fallback) else None

    if facts["warning"]:
        logging.getLogger("glowpy").warning(facts["warning"])
    runnable = shelf.get(BOUNDED, whole) if facts["is_bounded"] else _Unbound(shelf, whole)
    if facts["falls_back"] and not runnable.fallback:
        runnable.fallback = fall_back
    return runnable


class _Unbound(Runnable):
    """It holds one of the shelf's programs at a time, until none suits and the compiler must."""

    growth = Growth()

    def __init__(self, shelf: Shelf, whole: Callable[[], Runnable]) -> None:
        super().__init__(())
        self._shelf, self._whole = shelf, whole
        self._waiting = dict(shelf.programs())
        self._current: Runnable | None = None
        self._has_handed_over = False

    @cached_property
    def input_types(self) -> Mapping[str, TensorType | UnrankedType]:  # type: ignore[override]
        return self._whole().input_types

    @cached_property
    def outputs(self) -> Mapping[str, TensorType | UnrankedType]:  # type: ignore[override]
        return self._whole().outputs

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._whole().save(folder)

    def execute(self, memory: Memory, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        while not self._has_handed_over:
            if current := self._current:
                try:
                    return current.execute(memory, inputs)
                except (UsageError, RunError):
                    pass
            waiting = dict(self._waiting)
            suited = [name for name, signature in waiting.items() if _takes(signature, inputs)]
            # The widest is the likeliest to serve the calls to come.
            best = max(suited, key=lambda name: waiting[name].mutable_bytes, default=None)
            self._waiting.pop(best or "", None)
            self._current = self._shelf.load(best) if best else None
            self._has_handed_over = best is None
        return self._whole().execute(memory, inputs)

    def __repr__(self) -> str:
        return repr(self._whole())


def _takes(signature: Signature, inputs: Mapping[str, ArrayLike]) -> bool:
    try:
        sizes_of(signature.input_types, as_arrays(signature.inputs, inputs))
    except UsageError:
        return False
    return True
