"""Keeping a command from writing its result over what it reads."""

from pathlib import Path

from glowpy.cli.flags import ModelFlags
from glowpy.errors import UsageError


def check_destination(flag: str, path: Path | None, flags: ModelFlags) -> None:
    """Refuse to write a command's result over the model that it reads."""
    for source in filter(None, [flags.path, flags.init_net]):
        refuse_replacing(flag, path, Path(source), "the model")


def refuse_replacing(flag: str, path: Path | None, source: Path | None, what: str) -> None:
    if path and source and path.exists() and source.exists() and path.samefile(source):
        raise UsageError(f"{flag} {path} would replace {what}; name another file")
