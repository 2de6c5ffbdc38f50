"""The ranges that calibration saw, and their JSON file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np

from glowpy.errors import UsageError, check_choice
from glowpy.graph.interface import Quantization
from glowpy.options import Schema
from glowpy.quantize.schemas import Range, quantization_of
from glowpy.spelling import spelled
from glowpy.support.files import write_file

FORMAT, VERSION = "glowpy-profile", 1

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Profile:
    """What `glowpy.calibrate` returns, and `glowpy.compile` takes as `profile`."""

    ranges: Mapping[str, Range]
    """The least and the greatest value to represent, by the tensor's name."""
    checksums: Mapping[str, str] = field(default_factory=dict)
    """Of each layer's weights, by the name of its result. They tell one model from another."""
    keep_float: Sequence[str] = ()
    """The names of the nodes that stay float, such as those that calibration found too inexact."""
    method: str = ""
    samples: int = 0
    source: str = field(default="the profile", compare=False)
    """How errors refer to it."""
    importance: Mapping[str, Sequence[float]] = field(
        default_factory=dict, kw_only=True, repr=False
    )
    """For each input of a matrix of weights, the relative mean squares along its last axis."""

    def quantization(self, tensor: str, schema: Schema = "asymmetric") -> Quantization:
        """The scale and zero point of an input or an output that is int8."""
        check_choice("schema", schema, get_args(Schema))
        if tensor not in self.ranges:
            raise UsageError(
                f"{tensor!r} cannot be int8, as {self.source} has no range for it. "
                f"Calibrate with the same {spelled('outputs')}, on samples for which it is finite"
            )
        return quantization_of(self.ranges[tensor], schema)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON, for `--profile`."""
        document = {
            "format": FORMAT,
            "version": VERSION,
            "method": self.method,
            "samples": self.samples,
            "keep_float": list(self.keep_float),
            "ranges": {name: {"min": r[0], "max": r[1]} for name, r in self.ranges.items()},
            "checksums": dict(self.checksums),
            "importance": {name: " ".join(map(repr, x)) for name, x in self.importance.items()},
        }
        write_file(Path(path), f"{json.dumps(document, indent=2)}\n".encode())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Profile:
        """Read what `save` or `glowpy calibrate` wrote."""
        source = f"the profile {path}"
        try:
            # From bytes, the json module detects UTF-8, UTF-16 and their byte order marks.
            document = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_twins)
            return _parse(document, source)
        except OSError as error:
            raise UsageError(f"cannot read {source}: {error.strerror or error}") from error
        except (ValueError, RecursionError) as error:
            is_syntax = isinstance(error, json.JSONDecodeError | UnicodeError | RecursionError)
            problem = f"it is not JSON ({error})" if is_syntax else error
            remedy = "Mend it, or write it again with `glowpy calibrate`"
            raise UsageError(f"cannot use {source}: {problem}. {remedy}") from error


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        _expect(
            members.setdefault(name, value) is value or members[name] == value,
            f"it gives {name!r} twice",
        )
    return members


def _parse(document: Any, source: str) -> Profile:
    is_profile = isinstance(document, dict) and document.get("format") == FORMAT
    _expect(is_profile, f'it lacks "format": "{FORMAT}"')
    version = document.get("version")
    _expect(version == VERSION, f"it has version {version!r}, and this glowpy reads {VERSION}")
    ranges = document.get("ranges")
    checksums, kept = document.get("checksums") or {}, document.get("keep_float") or []
    _expect(isinstance(ranges, dict), '"ranges" must hold a range for each tensor\'s name')
    _expect(isinstance(checksums, dict), '"checksums" must hold a text for each layer\'s name')
    are_names = isinstance(kept, list) and all(isinstance(name, str) for name in kept)
    _expect(are_names, '"keep_float" must be a list of names')
    samples, importance = document.get("samples"), document.get("importance") or {}
    _expect(isinstance(importance, dict), '"importance" must hold a text for each tensor\'s name')
    return Profile(
        {name: _parse_range(name, span) for name, span in ranges.items()},
        checksums,
        tuple(kept),
        str(document.get("method", "")),
        samples if isinstance(samples, int) else 0,
        source,
        importance={name: _parse_importance(name, text) for name, text in importance.items()},
    )


def _parse_importance(name: str, text: Any) -> tuple[float, ...]:
    problem = f"the importance of {name!r} must be a text of numbers from 0 up"
    try:
        numbers = tuple(map(float, text.split()))
    except (AttributeError, ValueError):
        raise ValueError(problem) from None
    _expect(all(0 <= number <= _LARGEST for number in numbers), problem)
    return numbers


def _parse_range(name: str, span: Any) -> Range:
    ends: list[Any] = [span.get(end) if isinstance(span, dict) else None for end in ("min", "max")]
    are_numbers = all(type(end) in (int, float) and abs(end) <= _LARGEST for end in ends)
    _expect(are_numbers, f'the range of {name!r} needs finite numbers as "min" and "max"')
    _expect(ends[0] <= ends[1], f'the range of {name!r} has its "min" above its "max"')
    return Range(*map(float, ends))


def _expect(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
