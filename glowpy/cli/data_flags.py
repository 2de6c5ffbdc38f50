"""The flags that name a data set, and say how its images become inputs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from glowpy.cli.flags import Command, GroupedFlag

_flag = functools.partial(click.option, cls=GroupedFlag, group="Samples")


@dataclass(frozen=True)
class DataFlags:
    path: Path | None
    labels: str | None
    limit: int | None
    images: dict[str, Any]
    """The fields of `ImageOptions` that were given."""
    tables: dict[str, Any] = field(default_factory=dict, repr=False)
    """Those of `TableOptions`."""


def _sides(_: click.Context, flag: click.Parameter, text: str | None) -> Any:
    parts = [] if text is None else text.lower().replace("x", ",").split(",")
    if len(parts) > 2 or not all(part.strip().isdecimal() for part in parts):
        raise click.BadParameter(f"{text!r} is not a size such as 224, or a pair such as 48,320")
    return int(parts[0]) if len(parts) == 1 else tuple(map(int, parts)) or None


def _numbers(_: click.Context, flag: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else tuple(map(float, text.strip("[]() ").split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number, or three with commas") from None


_IMAGE_OPTIONS: dict[str, dict[str, Any]] = {
    "resize": {
        "callback": _sides,
        "metavar": "SIDE|H,W",
        "help": "Resize an image's shorter side, or both. Default: until it covers the crop.",
    },
    "crop": {
        "callback": _sides,
        "metavar": "SIDE|H,W",
        "help": "Then cut out its centre. Default: the input's size.",
    },
    "pixel_max": {
        "type": float,
        "metavar": "1|255",
        "help": "What white is before --mean and --std. Default: 1.",
    },
    "mean": {"callback": _numbers, "metavar": "M|M,M,M", "help": "Subtract this from pixels."},
    "std": {"callback": _numbers, "metavar": "S|S,S,S", "help": "Then divide them by this."},
    "channel_order": {
        "type": click.Choice(["rgb", "bgr"], case_sensitive=False),
        "help": "The order of the input's channels, and of --mean and --std. Default: rgb.",
    },
    "layout": {
        "type": click.Choice(["nchw", "nhwc"], case_sensitive=False),
        "help": "The input's axes. Default: as its shape suggests.",
    },
}


_TABLE_OPTIONS: dict[str, dict[str, Any]] = {
    "ignore": {"multiple": True, "metavar": "COLUMN", "help": "A table's column that is no input."},
    "encoding": {"metavar": "NAME", "help": "A table's, such as cp1252. Default: UTF-8."},
    "decimal": {
        "type": click.Choice([".", ","]),
        "help": "A table's decimal mark. Default: as it shows.",
    },
}


def data_flags(required: bool, has_default: bool = False) -> Callable[[Command], Command]:
    """Give a command these flags, which it receives as one `DataFlags` named `data`."""
    options = [
        _flag(
            "--data",
            type=click.Path(path_type=Path),
            required=required,
            metavar="FILE|FOLDER",
            help="An .npz or .npy file, a table, or a folder of those or of images.",
        ),
        _flag(
            "--labels",
            metavar="ARRAY",
            help="The array or column with each sample's class. For class folders, `folders`.",
        ),
        _flag("--limit", type=click.IntRange(min=1), metavar="N", help="Use the first N samples."),
        *(_flag(f"--{n.replace('_', '-')}", **rest) for n, rest in _IMAGE_OPTIONS.items()),
        *(_flag(f"--{name}", **rest) for name, rest in _TABLE_OPTIONS.items()),
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(*arguments: Any, **values: Any) -> None:
            images = {n: value for n in _IMAGE_OPTIONS if (value := values.pop(n)) is not None}
            tables = {name: value for name in _TABLE_OPTIONS if (value := values.pop(name))}
            data = DataFlags(
                values.pop("data"), values.pop("labels"), values.pop("limit"), images, tables
            )
            if not (data.path or has_default) and data != DataFlags(None, None, None, {}):
                raise click.UsageError("--labels, --limit and the image flags need --data")
            command(*arguments, data=data, **values)

        decorated: Command = gathered
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate
