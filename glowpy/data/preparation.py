"""How a user's data became a model's input, and what its classes are called. The model keeps it."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

from glowpy.data.images import ImageOptions
from glowpy.data.rows import folded
from glowpy.errors import ModelError, UsageError

_VERSION = 1


@dataclass(frozen=True)
class Column:
    """A number becomes `(number - mean) / std`, and a category a one among zeros."""

    name: str
    mean: float = 0.0
    std: float = 1.0
    categories: Sequence[str] | None = None

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class Preparation:
    columns: Sequence[Column] | None = None
    images: ImageOptions | None = None
    shape: Sequence[int] = ()
    """Of one sample."""
    labels: str | None = None
    classes: Sequence[str] | None = None
    """None if the target is a number."""
    scores: Literal["softmax", "sigmoid"] | None = None
    """What makes probabilities of the first output."""

    def text(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)})

    @staticmethod
    def parse(text: str) -> Preparation | None:
        if not text:
            return None
        try:
            fields = json.loads(text)
            if (version := fields.pop("version")) != _VERSION:
                raise ModelError(f"the model's preparation has version {version}; upgrade glowpy")
            columns, images = fields.pop("columns"), fields.pop("images")
            return Preparation(
                columns and [Column(**column) for column in columns],
                images and ImageOptions(**{k: _frozen(v) for k, v in images.items()}),
                **fields,
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError(f"the model's record of its preparation is damaged: {error}") from None

    def class_of(self, label: str, place: object) -> int:
        if (found := self._positions.get(class_key(label))) is None:
            known = ", ".join(map(repr, (self.classes or ())[:20]))
            raise UsageError(f"{place} has the class {label!r}, and the model knows {known}")
        return found

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {class_key(name): at for at, name in enumerate(self.classes or ())}


def class_key(label: str) -> str:
    """Equal for the spellings of one class, such as 1, 01 and 1.0."""
    whole, _, fraction = (key := folded(label)).replace(",", ".").partition(".")
    is_number = whole.isascii() and whole.isdecimal() and len(whole) < 19
    return str(int(whole)) if is_number and fraction in ("", "0", "00") else key


def class_names(labels: Collection[str]) -> list[str]:
    """Small whole numbers are their own positions, even if some are absent. Others are sorted."""
    names = {class_key(label): label.strip() for label in reversed(list(labels))}
    if not all(key.isascii() and key.isdecimal() for key in names):
        return [names[key] for key in sorted(names)]
    numbers = sorted(map(int, names))
    is_dense = numbers[-1] < 2 * len(numbers) + 10
    return [str(n) for n in (range(numbers[-1] + 1) if is_dense else numbers)]


def _frozen(value: object) -> Any:
    return tuple(value) if isinstance(value, list) else value
