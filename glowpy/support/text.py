"""Names from a model: shown so that they cannot control a terminal, and kept distinct."""

from collections.abc import Container


def visible(name: str) -> str:
    """A name on one line."""
    return name if name.isprintable() else ascii(name)


def harmless(text: str) -> str:
    """The text with an escape for each character that is neither printable nor a line's end."""
    return "\n".join(
        line if line.isprintable() else "".join(map(_escaped, line)) for line in text.split("\n")
    )


def unused_name(name: str, taken: Container[object]) -> str:
    """The name, with as many underscores at its end as make it new."""
    while name in taken:
        name += "_"
    return name


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _escaped(character: str) -> str:
    return character if character.isprintable() or character == "\t" else ascii(character)[1:-1]
