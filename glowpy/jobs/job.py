"""What a job file says."""

import configparser
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from glowpy.data.preparation import Preparation
from glowpy.data.tables import TableOptions
from glowpy.errors import UsageError
from glowpy.jobs.ini import read_ini, suggestion


@dataclass(frozen=True)
class Split:
    """The data of training, or of evaluation."""

    dataset: str | None = None
    data: str | None = None
    batch_size: int = 32
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None


@dataclass(frozen=True)
class Job:
    """The fields from `network` on are keys. Paths are as written, and start at the file."""

    path: Path
    train: Split
    evaluate: Split | None
    evaluate_every: int | None
    user: Mapping[str, str] = field(default_factory=dict)
    patience: int | None = None
    goal: str = "loss"
    images: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `ImageOptions` that it gives."""
    preparation: Preparation | None = None
    """Once its data has been read, if that needs no class."""
    network: str = ""
    new_head: bool = False
    ignore: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    network_output: str | None = None
    loss: str | None = None
    labels: str = "labels"
    pretrained: str | None = None
    trainable: tuple[str, ...] = ("*",)
    optimizer: str = "adam"
    learning_rate: float = 0.001
    momentum: float = 0.0
    weight_decay: float = 0.0
    clip_norm: float | None = None
    precision: Literal["float32", "bfloat16"] = "float32"
    epochs: int = 1
    shuffle: bool = True
    seed: int = 0
    backend: str = "cpu"
    threads: int | None = None
    output: str | None = None
    log_every: int = 100
    checkpoint_every: int = 1000
    keep_checkpoints: int = 3
    callback: str | None = None
    callback_every: int = 1

    def resolved(self, written: str) -> Path:
        try:
            path = self.path.parent / Path(written.replace("\\", "/")).expanduser()
            with suppress(FileNotFoundError):
                path.lstat()
        except (OSError, RuntimeError, ValueError) as error:  # too long, ~nobody, or with a NUL
            problem = getattr(error, "strerror", error)
            raise UsageError(f"{self.path}: cannot use {written[:200]!r}: {problem}") from None
        return path

    @property
    def folder(self) -> Path:
        return self.resolved(self.output or f"{self.path.stem}-output")

    @property
    def model(self) -> Path:
        """What training ends with."""
        return self.folder / "model.onnx"

    def table_options(self, split: Split) -> TableOptions:
        return TableOptions(self.ignore, self.categories, split.encoding, split.decimal)

    def user_section(self) -> configparser.SectionProxy:
        parser = configparser.ConfigParser(interpolation=None)
        parser["User"] = self.user
        return parser["User"]


def written_with(path: Path, settings: Mapping[str, object]) -> dict[str, dict[str, str]]:
    """The file's sections, with these values in place of its own. A key may be SECTION.KEY."""
    written = read_ini(path)
    for name, value in settings.items():
        section, _, key = name.strip().lower().partition(".")
        if not key:
            is_own = _key(section) in _SECTIONS["Evaluate"].keys() - _SECTIONS["Train"].keys()
            section, key = "evaluate" if is_own else "train", section
        kept = {k: v for k, v in written.get(section, {}).items() if _key(k) != _key(key)}
        written[section] = kept | {key: str(value)}
    return written


def read_job(path: Path, settings: Mapping[str, object] | None = None) -> Job:
    written = written_with(path, settings or {})
    for name in written.keys() - map(str.lower, SECTION_NAMES):
        near = suggestion(f"[{name}]", [f"[{known}]" for known in SECTION_NAMES])
        raise UsageError(f"{path}: there is no section [{name}]; {near}")
    default, train, evaluate = (_values(path, n, written.get(n.lower(), {})) for n in _SECTIONS)
    train, evaluate = default | train, default | evaluate
    if "network" not in train:
        raise UsageError(f"{path} names no network; add network = FILE.py:CLASS or FILE.onnx")
    evaluate.setdefault("batch_size", train.get("batch_size", Split.batch_size))
    evaluate = {key: train[key] for key in ("encoding", "decimal") if key in train} | evaluate
    if "data" in evaluate and "dataset" in train:
        evaluate.setdefault("dataset", train["dataset"])
    return Job(
        path,
        _split(path, "Train", train),
        _split(path, "Evaluate", evaluate) if "evaluate" in written else None,
        evaluate.get("every"),
        written.get("user", {}),
        evaluate.get("patience"),
        evaluate.get("goal", "loss"),
        {key: value for key, value in train.items() if key in _IMAGE_KEYS},
        **{key: value for key, value in train.items() if key in _JOB_KEYS},
    )


def _split(path: Path, section: str, values: Mapping[str, Any]) -> Split:
    if "data" not in values and "dataset" not in values:
        raise UsageError(f"{path}: [{section}] needs data = FILE.npz, or dataset = FILE.py:CLASS")
    return Split(**{key: value for key, value in values.items() if key in _SPLIT_KEYS})


def _values(path: Path, section: str, written: Mapping[str, str]) -> dict[str, Any]:
    parsers, values = _SECTIONS[section], {}
    for spelling, text in written.items():
        key = _key(spelling)
        if key not in parsers:
            raise UsageError(
                f"{path}: [{section}] has no key {spelling!r}; {_remedy(key, section)}"
            )
        if key in values:
            raise UsageError(f"{path}: {key!r} is given twice in [{section}]")
        try:
            values[key] = parsers[key](text) if text else None
        except ValueError as error:
            raise UsageError(f"{path}: {key} in [{section}] is {text!r}; {error}") from None
    return {key: value for key, value in values.items() if value is not None}


def _key(spelling: str) -> str:
    return re.sub(r"[\s-]+", "_", spelling)


def _remedy(key: str, section: str) -> str:
    homes = [name for name, parsers in _SECTIONS.items() if key in parsers]
    if homes:
        return f"it belongs in [{homes[-1]}]"
    near = suggestion(key, _SECTIONS[section])
    return near if near.endswith("?") else f"your own keys belong in [User], and here {near}"


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"\+?[0-9]+(_[0-9]+)*", text) or not least <= int(text) < 2**32:
            raise ValueError(f"expected a whole number of at least {least}")
        return int(text)

    return parse


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError("expected a number that is not negative, such as 0.01")
    return number


def _flag(text: str) -> bool:
    if text.lower() not in configparser.ConfigParser.BOOLEAN_STATES:
        raise ValueError("expected yes or no")
    return configparser.ConfigParser.BOOLEAN_STATES[text.lower()]


def _choice(*choices: str, or_code: bool = False) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if or_code and ":" in text:
            return text
        if text.lower() not in choices:
            raise ValueError(suggestion(text, [*choices, *["FILE.py:NAME"] * or_code]))
        return text.lower()

    return parse


def _patterns(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def _columns(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in re.split(r"[,\n]", text) if name.strip())


def _sides(text: str) -> int | tuple[int, ...]:
    sides = tuple(_whole(1)(side.strip()) for side in re.split("[,x]", text, maxsplit=1))
    return sides[0] if len(sides) == 1 else sides


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.strip("[]() ").split(",")))


_Parsers = dict[str, Callable[[str], Any]]

_SPLIT_KEYS: _Parsers = {
    **dict.fromkeys(["dataset", "data", "encoding"], str),
    "batch_size": _whole(1),
    "decimal": _choice(".", ","),
}
_IMAGE_KEYS: _Parsers = {
    **dict.fromkeys(["resize", "crop"], _sides),
    **dict.fromkeys(["mean", "std"], _numbers),
    "pixel_max": _number,
    "channel_order": _choice("rgb", "bgr"),
    "layout": _choice("nchw", "nhwc"),
}
_JOB_KEYS: _Parsers = {
    **dict.fromkeys(["network", "network_output", "labels", "pretrained"], str),
    **dict.fromkeys(["output", "callback"], str),
    **dict.fromkeys(["learning_rate", "momentum", "weight_decay", "clip_norm"], _number),
    **dict.fromkeys(["epochs", "threads", "keep_checkpoints"], _whole(1)),
    **dict.fromkeys(["log_every", "checkpoint_every", "callback_every"], _whole(1)),
    "loss": _choice("cross_entropy", "binary_cross_entropy", "squared_error", or_code=True),
    "optimizer": _choice("adam", "sgd", or_code=True),
    "precision": _choice("float32", "bfloat16"),
    "trainable": _patterns,
    **dict.fromkeys(["shuffle", "new_head"], _flag),
    **dict.fromkeys(["ignore", "categories"], _columns),
    "seed": _whole(0),
    "backend": str.lower,
}
_SECTIONS: dict[str, _Parsers] = {
    "DEFAULT": _JOB_KEYS | _SPLIT_KEYS | _IMAGE_KEYS,
    "Train": _JOB_KEYS | _SPLIT_KEYS | _IMAGE_KEYS,
    "Evaluate": _SPLIT_KEYS | {"every": _whole(1), "patience": _whole(1), "goal": str},
}
SECTION_NAMES = (*_SECTIONS, "User", "Search")
