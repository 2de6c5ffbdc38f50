"""The C identifiers of a bundle and of its entries."""

from glowpy.bundle.reserved import is_reserved
from glowpy.errors import UsageError
from glowpy.support.c_text import legalised


def bundle_name(chosen: str | None, model_name: str) -> str:
    """The C prefix: the user's choice, or else one made from the model's own name."""
    if chosen is not None:
        return _accepted(chosen, "a bundle")
    name = legalised(model_name)
    return f"model_{name}" if is_reserved(name) else name


def entry_name(chosen: str | None) -> str | None:
    return None if chosen is None else _accepted(chosen, "an entry")


def _accepted(chosen: str, subject: str) -> str:
    if not isinstance(chosen, str):
        raise UsageError(f"the name of {subject} must be a string, not {chosen!r}")
    name = legalised(chosen)
    if is_reserved(name):
        raise UsageError(
            f"{subject} cannot be named {name!r}, which means something else to C, its library "
            f"or the build files; try 'model_{name}'"
        )
    return name
