"""NAME.json: the description from which a bundle is loaded."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from glowpy.bundle.contents import Build, Signature, Tensor
from glowpy.bundle.expressions import decode, encode
from glowpy.engine import BuildOptions, Code, Level
from glowpy.errors import BundleError
from glowpy.graph import Symbol, TensorType
from glowpy.graph.interface import Growth, Quantization
from glowpy.graph.types import INT64, tensor_type_named
from glowpy.support.c_text import legalised
from glowpy.support.files import Contents
from glowpy.support.limits import LimitError
from glowpy.support.regions import ALIGNMENT

FORMAT = "glowpy bundle"
FORMAT_VERSION = 1
"""Raised when an older glowpy would misread a new bundle. New keys alone do not raise it."""

_T = TypeVar("_T")


@dataclass(frozen=True)
class Manifest:
    build: Build
    code: Code
    """Neither its files' contents nor its `step_info` are stored here."""
    hashes: Mapping[str, str]
    """The SHA-256 of each of the bundle's other files, by name."""


def hash_of(contents: Contents) -> str:
    return hashlib.sha256(contents).hexdigest()


def manifests_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.json") if is_manifest(path))


def is_manifest(path: Path) -> bool:
    """Whether the file begins as a manifest does. It may still be damaged."""
    if path.suffix != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        return json.dumps(FORMAT).encode() in file.read(1 << 16)


def manifest_text(manifest: Manifest) -> str:
    fields = manifest_fields(manifest)
    return json.dumps(fields | {"checksum": _checksum(fields)}, indent=2) + "\n"


def _checksum(fields: Mapping[str, Any]) -> str:
    """Of all but itself. One wrong digit in a size would let the code write outside a region."""
    others = {key: value for key, value in fields.items() if key != "checksum"}
    return hash_of(json.dumps(others, sort_keys=True).encode())


def manifest_fields(manifest: Manifest) -> dict[str, Any]:
    options, signature = manifest.build.options, manifest.build.signature
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "glowpy_version": version("glowpy"),
        "name": options.name,
        "backend": manifest.build.backend,
        "target": target_fields(manifest.code),
        "threads": options.threads,
        "optimize": options.optimize,
        "embed_weights": options.embed_weights,
        "bundle_api": options.bundle_api,
        "weights_text": options.weights_text,
        "instrument_ir": options.instrument_ir,
        "share_arena": options.share_arena,
        **({"preparation": options.preparation} if options.preparation else {}),
        "region_bytes": {
            "constant": signature.constant_bytes,
            "mutable": signature.mutable_bytes,
            "activations": signature.arena_bytes,
        },
        **_entry_fields(options.entry_name, signature),
        "other_entries": [_entry_fields(*item) for item in manifest.build.other_entries.items()],
        "code": list(manifest.code.files),
        "takes_addresses": manifest.code.takes_addresses,
        "can_stop": manifest.code.can_stop,
        "aliases": dict(manifest.code.aliases),
        "sha256": dict(manifest.hashes),
    }


def target_fields(code: Code) -> dict[str, Any]:
    levels = [{"cpu": level.cpu, "features": list(level.features)} for level in code.levels]
    fields = {"triple": code.triple, "cpu": code.cpu, "features": list(code.features)}
    return {**fields, "levels": levels} if levels else fields


def read_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads(path.read_bytes())
        found = _field(fields, "format_version", int)
        if found != FORMAT_VERSION:
            raise BundleError(
                f"{path} has format version {found}, but this glowpy reads version "
                f"{FORMAT_VERSION}; compile the model again, or use the glowpy that compiled it"
            )
        manifest = _parse(fields)
        if _field(fields, "checksum", str) != _checksum(fields):
            raise ValueError("it has changed since it was written")
        return manifest
    except (ValueError, RecursionError, LimitError) as error:
        raise BundleError(f"{path} is damaged ({error}); compile the model again") from error


def _entry_fields(entry: str, signature: Signature) -> dict[str, Any]:
    return {
        "entry": entry,
        "dimensions": [_dimension_fields(symbol, signature) for symbol in signature.dimensions],
        "inputs": [_tensor_fields(name, tensor) for name, tensor in signature.inputs.items()],
        "outputs": [_tensor_fields(name, tensor) for name, tensor in signature.outputs.items()],
        "state": list(signature.states),
        "caches": list(signature.growth.caches),
        "cache_lengths": dict(signature.growth.lengths),
    }


def _dimension_fields(symbol: Symbol, signature: Signature) -> dict[str, Any]:
    return {
        "name": symbol.name,
        "min": symbol.low,
        "max": symbol.high,
        "offset": signature.dimensions[symbol],
        "written_by": "bundle" if symbol in signature.measured else "caller",
        **({"bounded_as": signature.limits[symbol]} if symbol in signature.limits else {}),
    }


def _tensor_fields(name: str, tensor: Tensor) -> dict[str, Any]:
    shape = [encode(dim) for dim in tensor.type.shape]
    return {
        "name": name,
        "type": tensor.type.dtype.name,
        "shape": shape,
        "offset": tensor.offset,
        **(asdict(tensor.quantization) if tensor.quantization else {}),
        **({"initial_offset": tensor.initial} if tensor.initial else {}),
        **({"absent_axes": tensor.absent_axes.name} if tensor.absent_axes else {}),
    }


def _parse(fields: Any) -> Manifest:
    target = _field(fields, "target", dict)
    triple, cpu = _field(target, "triple", str), _field(target, "cpu", str)
    name, threads = _field(fields, "name", str), _field(fields, "threads", int)
    regions = _field(fields, "region_bytes", dict)
    entries = {
        _field(item, "entry", str): _parse_signature(item, regions)
        for item in (fields, *_field(fields, "other_entries", list))
    }
    if any(word != legalised(word) for word in (name, *entries)) or threads < 1:
        raise ValueError("a name or the thread count is not valid")
    options = BuildOptions(
        name,
        threads,
        target=triple,
        cpu=cpu,
        optimize="size" if _field(fields, "optimize", str) == "size" else "speed",
        embed_weights=_field(fields, "embed_weights", bool),
        entry=fields["entry"],
        bundle_api="dynamic" if _field(fields, "bundle_api", str) == "dynamic" else "static",
        weights_text=_field(fields, "weights_text", bool),
        instrument_ir=_field(fields, "instrument_ir", bool),
        preparation=_field(fields, "preparation", str) if "preparation" in fields else "",
        share_arena=fields.get("share_arena") is True,
    )
    build = Build(_field(fields, "backend", str), options, entries.pop(options.entry_name), entries)
    listed = _field(target, "levels", list) if "levels" in target else []
    levels = tuple(Level(_field(item, "cpu", str), _parse_features(item)) for item in listed)
    files = dict.fromkeys(map(str, _field(fields, "code", list)), b"")
    # The first release wrote none of these keys.
    aliases = _field(fields, "aliases", dict) if "aliases" in fields else {}
    takes_addresses = fields.get("takes_addresses") is True
    if any(word != legalised(str(word)) for word in (*aliases, *aliases.values())):
        raise ValueError("an alias is not valid")
    code = Code(files, triple, cpu, _parse_features(target), "", levels, takes_addresses, aliases)
    code = replace(code, can_stop=fields.get("can_stop") is True)
    return Manifest(build, code, _field(fields, "sha256", dict))


def _parse_features(item: Any) -> tuple[str, ...]:
    return tuple(map(str, _field(item, "features", list)))


def _parse_signature(fields: Any, regions: Any) -> Signature:
    constant, mutable, arena = (
        _field(regions, k, int) for k in ("constant", "mutable", "activations")
    )
    if min(constant, mutable, arena) < ALIGNMENT:
        raise ValueError("a region is too small")

    def offset_of(item: Any, size: int, key: str = "offset", room: int = mutable) -> int:
        offset = _field(item, key, int)
        if offset % ALIGNMENT or not 0 <= offset <= room - size:
            raise ValueError(f"{item['name']!r} does not lie in its region")
        return offset

    dimensions, limits = {}, {}
    for item in _field(fields, "dimensions", list):
        symbol = Symbol(
            _field(item, "name", str), _field(item, "min", int), _field(item, "max", int)
        )
        dimensions[symbol] = offset_of(item, INT64.itemsize)
        if "bounded_as" in item:
            limits[symbol] = _field(item, "bounded_as", str)
    symbols = {symbol.name: symbol for symbol in dimensions}

    def tensors(key: str) -> dict[str, Tensor]:
        found = {}
        for item in _field(fields, key, list):
            name, dtype = _field(item, "name", str), _field(item, "type", str)
            if (element := tensor_type_named(dtype)) is None:
                raise ValueError(f"{name!r} has the unknown element type {dtype!r}")
            shape = tuple(decode(size, symbols) for size in _field(item, "shape", list))
            type = TensorType(element, shape)
            size, initial = type.max_bytes, None
            if "initial_offset" in item and type.is_fixed:
                initial = offset_of(item, size, "initial_offset", constant)
            absent = (
                symbols.get(_field(item, "absent_axes", str)) if "absent_axes" in item else None
            )
            found[name] = Tensor(
                type, offset_of(item, size), _parse_quantization(item), initial, absent
            )
        return found

    inputs, states = tensors("inputs"), tuple(map(str, _field(fields, "state", list)))
    if not set(states) <= inputs.keys():
        raise ValueError("a state is not among the inputs")
    caches = tuple(map(str, _field(fields, "caches", list))) if "caches" in fields else ()
    given = _field(fields, "cache_lengths", dict) if "cache_lengths" in fields else {}
    lengths = {name: _field(given, name, int) for name in given}
    if not {*caches, *lengths} <= set(states):
        raise ValueError("a cache is not among the states")
    outputs, growth = tensors("outputs"), Growth(caches, lengths)
    return Signature(inputs, outputs, dimensions, limits, states, constant, mutable, arena, growth)


def _parse_quantization(item: Any) -> Quantization | None:
    if "scale" not in item:
        return None
    if not 0 < _field(item, "scale", float) < math.inf:
        raise ValueError(f"{item['name']!r} has the scale {item['scale']}")
    return Quantization(item["scale"], _field(item, "zero_point", int))


def _field(fields: object, key: str, kind: type[_T]) -> _T:
    value = fields.get(key) if isinstance(fields, dict) else None
    if not isinstance(value, kind):
        raise ValueError(f"{key!r} is missing or of the wrong type")
    return value
