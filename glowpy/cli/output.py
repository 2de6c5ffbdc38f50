"""What a command has to say, as text and as JSON."""

import json
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import click

from glowpy.bundle import Signature
from glowpy.bundle.expressions import encode
from glowpy.graph import Symbol, TensorType
from glowpy.graph.dims import is_unbound, range_text
from glowpy.support.progress import show_activity
from glowpy.support.text import counted, harmless, visible


@dataclass
class Report:
    lines: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)

    def add(self, label: str, lines: Iterable[str], **fields: Any) -> None:
        """Lines of text under a label in the margin, and the same facts for JSON."""
        self.lines += [f"{'' if i else label:<12}{line}" for i, line in enumerate(lines)]
        self.fields.update(fields)

    def add_tensors(self, key: str, types: Mapping[str, TensorType]) -> None:
        described = [{"name": name, **type_fields(type)} for name, type in types.items()]
        rows = [[visible(name), visible(str(type))] for name, type in types.items()]
        self.add(key.title(), table(rows), **{key: described})

    def add_dimensions(self, symbols: Iterable[Symbol], measured: Container[Symbol] = ()) -> None:
        rows, described = [], []
        for symbol in symbols:
            unbound = is_unbound(symbol)
            sizes = "unbound" if unbound else range_text(symbol)
            rows.append([visible(symbol.name), sizes, "decided by data" * (symbol in measured)])
            high = None if unbound else symbol.high
            described.append({"name": symbol.name, "min": symbol.low, "max": high})
            if symbol in measured:
                described[-1]["written_by"] = "bundle"
        self.add("Dimensions", table(rows), dimensions=described)

    def add_signature(self, signature: Signature) -> None:
        types, growth = signature.input_types, signature.growth
        self.add_tensors("inputs", {name: x for name, x in types.items() if name not in growth})
        self.add_tensors("outputs", signature.output_types)
        tensors = [*signature.inputs.items(), *signature.outputs.items()]
        ways = [(name, tensor.quantization) for name, tensor in tensors if tensor.quantization]
        rows = [[visible(n), f"scale {w.scale:.9g}, zero point {w.zero_point}"] for n, w in ways]
        self.add("Integers", table(rows), integers=[{"name": n, **asdict(w)} for n, w in ways])
        self.add_dimensions(signature.dimensions, signature.measured)
        shown = [visible(name) for name in signature.states if name not in growth.caches]
        if growth.caches:
            size = bytes_text(sum(types[name].max_bytes for name in growth.caches))
            shown.append(f"{counted(len(growth.caches), 'cache')}, of {size} in all")
        self.add("State", shown, state=list(signature.states))

    def add_memory(self, signature: Signature) -> None:
        regions = {
            "constant": (signature.constant_bytes, "weights"),
            "mutable": (signature.mutable_bytes, "inputs and outputs"),
            "activations": (signature.arena_bytes, "activations"),
        }
        text = ", ".join(f"{bytes_text(size)} of {what}" for size, what in regions.values())
        self.add("Memory", [text], region_bytes={key: size for key, (size, _) in regions.items()})

    def add_notes(self, notes: Sequence[str]) -> None:
        self.add("Note", notes, notes=[*self.fields.get("notes", ()), *notes])

    def show(self, as_json: bool) -> None:
        show_activity("")
        text = json.dumps(self.fields, indent=2) if as_json else harmless("\n".join(self.lines))
        click.echo(text)


def type_fields(type: TensorType) -> dict[str, Any]:
    return {"type": type.dtype.name, "shape": [encode(dim) for dim in type.shape]}


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> list[str]:
    """Rows in columns. Those numbered in `right` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'>' if i in right else '<'}{width or 1}" for i, width in enumerate(widths)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


def bytes_text(size: int) -> str:
    for unit, scale in ("GB", 10**9), ("MB", 10**6), ("KB", 10**3):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def finite(number: float) -> float | None:
    """JSON has no NaN or infinity."""
    return number if math.isfinite(number) else None
