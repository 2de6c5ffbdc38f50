"""Writing C: templates with blanks of the form @NAME@, and any text made safe to put in them."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from itertools import count

_LONGEST_NAME = 500


def has_template(package: str, name: str) -> bool:
    return (files(package) / "templates" / name).is_file()


@cache
def template_text(package: str, name: str) -> str:
    return (files(package) / "templates" / name).read_text(encoding="utf-8")


def fill_blanks(text: str, **blanks: object) -> str:
    # In one pass, so that a tensor's name is never taken for a blank.
    return re.sub(r"@([A-Z_]+)@", lambda match: str(blanks[match[1]]).rstrip("\n"), text)


def legalised(name: str) -> str:
    """An identifier for any name, by Glow's rules."""
    encoded = name.encode(errors="surrogateescape")
    legal = re.sub(rb"[^A-Za-z0-9_]", b"_", encoded).decode()
    if not legal or legal[0].isdigit():
        legal = f"A{legal}"
    if len(legal) > _LONGEST_NAME:
        ending = f"_trunc_{hashlib.sha256(encoded).hexdigest()[:16]}"
        legal = legal[: _LONGEST_NAME - len(ending)] + ending
    return legal


class Namespace:
    """Hands out distinct identifiers."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)

    def claim(self, identifier: str) -> str:
        """The identifier itself if it is free, or else with the first free suffix: __1, __2, ..."""
        candidates = (f"{identifier}__{n}" if n else identifier for n in count())
        free = next(candidate for candidate in candidates if candidate not in self._taken)
        self._taken.add(free)
        return free


def string_literal(text: str) -> str:
    """The literal for the text's UTF-8 bytes. `?` is escaped for fear of trigraphs."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


def comment(lines: Iterable[str]) -> str:
    first, *others = map(_commentable, lines)
    if not others:
        return f"/* {first} */"
    return "\n".join([f"/* {first}", *(f" * {line}".rstrip() for line in others), " */"])


def _commentable(text: str) -> str:
    visible = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    # A backslash parts the pairs that would open or close a comment, or begin a trigraph.
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", r"\\", visible)
