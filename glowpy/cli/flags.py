"""The compiler's options as flags: declaring, reading and spelling them."""

import functools
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import Field, dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

import click

from glowpy import options
from glowpy.errors import UsageError
from glowpy.options import FIELDS, CompileOptions, Option, choices_of, help_for
from glowpy.spelling import spelling

Command: TypeAlias = Callable[..., None]


@dataclass(frozen=True)
class ModelFlags(CompileOptions):
    path: Path

    @classmethod
    def taken_from(cls, values: dict[str, Any]) -> Self:
        """Remove these flags from a command's parameters."""
        return cls(values.pop("path"), **{key: values.pop(key) for key in FIELDS if key in values})


class GroupedFlag(click.Option):
    def __init__(self, *arguments: Any, group: str, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.group = group


class GroupingCommand(click.Command):
    """Its help shows its own flags first, and then the shared ones under their headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "group", "Options"), []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def model_flags(
    metavar: str, *more: str, refused: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command the model's path and flags, which it receives as one `ModelFlags`.

    `more` are groups beyond those of every command. A `refused` flag is left out of the help, and
    is still read, so that the command can say why it does not apply.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**values: Any) -> None:
            flags = ModelFlags.taken_from(values)
            command(flags, **values)

        decorated: Command = gathered
        for group in reversed([options.MODEL, options.NUMBERS, options.CODE, *more]):
            for option in reversed(FIELDS.values()):
                if option.metadata[Option].group == group:
                    decorated = _declared(option, option.name in refused)(decorated)
        return click.argument("path", metavar=metavar, type=click.Path(path_type=Path))(decorated)

    return decorate


def as_flags(name: str, value: object) -> str:
    """The command line's `Spelling`."""
    if not name:
        return _text(value)
    return _flag(name) if value is None else shlex.join(flag_words(name, value))


def flag_words(name: str, value: object) -> list[str]:
    """The arguments that give an option this value."""
    if value is True:
        return [_flag(name)]
    if isinstance(value, Mapping):
        texts = [key if x is None else f"{key}={_text(x)}" for key, x in value.items()]
    elif name in FIELDS and FIELDS[name].metadata[Option].gathers and isinstance(value, Sequence):
        texts = list(value)
    else:
        texts = [_text(value)]
    return [word for text in texts for word in (_flag(name), text)]


def _flag(name: str) -> str:
    own = FIELDS[name].metadata[Option].flag if name in FIELDS else None
    return own or f"--{name.replace('_', '-')}"


def _text(value: object) -> str:
    match value:
        case tuple((low, high)):
            return str(low) if low == high else f"{low}..{high}"
        case list():
            return ",".join(map(_text, value))
    return str(value)


def _declared(option: Field[Any], is_hidden: bool) -> Callable[[Command], Command]:
    declared: Option = option.metadata[Option]
    form: dict[str, Any]
    if option.type is bool:
        form = {"is_flag": True}
    elif choices := choices_of(option):
        form = {"type": click.Choice(choices), "default": option.default}
    else:
        form = {"multiple": bool(declared.gathers), "callback": functools.partial(_read, option)}
    with spelling(as_flags):
        form |= {"help": help_for(option), "metavar": declared.metavar, "hidden": is_hidden}
    names = _flag(option.name), option.name
    return click.option(*names, cls=GroupedFlag, group=declared.group, **form)


def _read(option: Field[Any], _: click.Context, __: click.Parameter, given: Any) -> object:
    declared: Option = option.metadata[Option]
    try:
        if given is None or given == ():
            return option.default
        if declared.gathers is dict:
            return _by_name(given, declared)
        return tuple(map(declared.parse, given)) if declared.gathers else declared.parse(given)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _by_name(texts: Sequence[str], option: Option) -> dict[str, object]:
    values: dict[str, object] = {}
    may_be_bare = "[=" in (option.metavar or "")
    for text in texts:
        name, equals, rest = text.rpartition("=")
        if not equals and not may_be_bare:
            raise ValueError(f"expected {option.metavar}, not {text!r}")
        name, value = (name, option.parse(rest)) if equals else (text, None)
        if may_be_bare and name in values:
            raise UsageError(f"{option.flag} {name} is given twice")
        if values.setdefault(name, value) != value:
            raise ValueError(f"{name!r} is given twice")
    return values
