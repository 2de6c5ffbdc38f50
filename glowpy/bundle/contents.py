"""What a bundle holds, whether it was just compiled or read from a folder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from glowpy.device import parse_device
from glowpy.engine import BuildOptions, Code, Packaging
from glowpy.errors import UsageError
from glowpy.graph import Array, Symbol, TensorType, dims
from glowpy.graph.interface import Growth, Quantization
from glowpy.plugins import find_backend

WEIGHTS_SUFFIX = ".weights.bin"
WEIGHTS_TEXT_SUFFIX = ".weights.txt"
STEP_INFO_SUFFIX = ".instrument-ir.info"


@dataclass(frozen=True)
class Tensor:
    """An input or an output, at its place in the mutable region."""

    type: TensorType
    offset: int
    quantization: Quantization | None = None
    initial: int | None = None
    """For a state that does not start as zeros, its first value's offset in the constant region."""
    absent_axes: Symbol | None = None
    """For an output whose rank varies: bit k of this dimension says that axis k is not there."""


@dataclass(frozen=True)
class Signature:
    """All that a caller must know of a program."""

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    dimensions: Mapping[Symbol, int]
    """The offsets of the int64 slots that a caller writes, or may want to read."""
    limits: Mapping[Symbol, str]
    """The sizes that data decides and the user has bounded, with the name that they used."""
    states: Sequence[str]
    """The inputs that a call updates, of this entry or of another."""
    constant_bytes: int
    mutable_bytes: int
    arena_bytes: int
    growth: Growth = field(default_factory=Growth)

    @property
    def input_types(self) -> dict[str, TensorType]:
        return {name: tensor.type for name, tensor in self.inputs.items()}

    @property
    def output_types(self) -> dict[str, TensorType]:
        return {name: tensor.type for name, tensor in self.outputs.items()}

    @cached_property
    def measured(self) -> list[Symbol]:
        """The dimensions that a call writes."""
        given = dims.symbols_in(dim for type in self.input_types.values() for dim in type.shape)
        return [symbol for symbol in self.dimensions if symbol not in given]

    def __str__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {type}" for name, type in types.items())
            for types in (self.input_types, self.output_types)
        )
        return f"({inputs}) -> ({outputs})"


@dataclass(frozen=True)
class Build:
    """How a model was compiled, and how to call the result."""

    backend: str
    options: BuildOptions
    signature: Signature
    """That of the first entry, which the options name."""
    other_entries: Mapping[str, Signature] = field(default_factory=dict)

    @property
    def entries(self) -> dict[str, Signature]:
        return {self.options.entry_name: self.signature, **self.other_entries}

    def starting_at(self, entry: str) -> Build:
        """The same build, with this entry first."""
        others = self.entries
        if entry not in others:
            known = ", ".join(map(repr, others))
            raise UsageError(f"the bundle has no entry named {entry!r}; it has {known}")
        return Build(self.backend, replace(self.options, entry=entry), others.pop(entry), others)


@dataclass(frozen=True)
class Bundle:
    build: Build
    code: Code
    weights: Array | None
    """The constant region, unless it is embedded in the code."""

    @property
    def name(self) -> str:
        return self.build.options.name

    def on_device(self, name: str) -> Bundle:
        """The same bundle, to run on another of its backend's devices."""
        (backend, index), build = parse_device(name), self.build
        if backend != build.backend:
            raise UsageError(f"the bundle is for {build.backend!r}, so it cannot run on {name!r}")
        return replace(self, build=replace(build, options=replace(build.options, device=index)))

    @property
    def packaging(self) -> Packaging:
        return find_backend(self.build.backend).packaging
