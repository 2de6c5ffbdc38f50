"""Naming an option in a message as its reader would type it: as a keyword, or as a flag."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Spelling: TypeAlias = Callable[[str, object], str]
"""An option's text, from its keyword and perhaps a value."""


class Blank(str):
    """What the reader is to fill in, such as SIZE. It is shown without quotes."""

    __repr__ = str.__str__


def _as_keyword(name: str, value: object) -> str:
    return name if value is None else f"{name}={value!r}".removeprefix("=")


_spelling: ContextVar[Spelling] = ContextVar("spelling", default=_as_keyword)


def spelled(name: str, value: object = None) -> str:
    """`spelled("dims", {"n": (1, 8)})` is `dims={'n': (1, 8)}`, or else `--dim n=1..8`.

    With an empty name, it is the value alone.
    """
    return _spelling.get()(name, value)


@contextmanager
def spelling(spell: Spelling) -> Iterator[None]:
    token = _spelling.set(spell)
    try:
        yield
    finally:
        _spelling.reset(token)
