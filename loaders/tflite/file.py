"""Parsing a file into subgraphs of tensors and operators."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from glowpy.errors import ModelError, UnsupportedError
from glowpy.graph import Array, DType
from glowpy.loader.checks import check_shape
from glowpy.loader.files import is_tflite, reading, refuse_lookalike
from glowpy.loaders.tflite import schema
from glowpy.loaders.tflite.tables import DamagedError, Fields, Table
from glowpy.loaders.tflite.weights import decoded
from glowpy.support import limits
from glowpy.support.limits import Allowance
from glowpy.support.text import unused_name

# A smaller file is read, so that it may be overwritten while its model is in use.
_LEAST_MAPPED_BYTES = 1 << 28

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Quantization:
    scales: Array
    zeros: Array
    axis: int


class Tensor:
    def __init__(self, table: Table, name: str, stored: Array) -> None:
        self._table, self.name, self._stored = table, name, stored
        self.type_code, self.is_variable = table["type"], bool(table["is_variable"])
        limits.RANK.check(len(table.array("shape")), f"tensor {name!r}")
        self.shape = tuple(table.array("shape").tolist())
        signature = table.array("shape_signature")[: len(self.shape) + 1].tolist()
        sizes = signature if len(signature) == len(self.shape) else self.shape
        self.signature = tuple(None if size < 0 else size for size in sizes)
        is_empty = 0 in self.shape and not self.is_variable
        self.is_constant = bool(len(stored) or is_empty or table["external_buffer"])

    @property
    def dtype(self) -> DType:
        if self.type_code not in schema.ELEMENT_TYPES:
            kind = schema.OTHER_TYPES.get(self.type_code, f"number {self.type_code}")
            raise UnsupportedError(f"tensor {self.name!r} has the unsupported type {kind}")
        return schema.ELEMENT_TYPES[self.type_code]

    @cached_property
    def array(self) -> Array:
        subject = f"tensor {self.name!r}"
        if self._table["external_buffer"]:
            raise UnsupportedError(f"{subject} has its weights in another file")
        if min(self.shape, default=0) < 0:
            raise DamagedError(f"{subject} has the shape {list(self.shape)}")
        check_shape(self.shape, subject)
        sparsity = self._table.table("sparsity", schema.SPARSITY)
        return decoded(self._stored, self.dtype, self.shape, sparsity, subject)

    @cached_property
    def quantization(self) -> Quantization | None:
        table = self._table.table("quantization", schema.QUANTIZATION)
        if table and table["details_type"]:
            raise UnsupportedError(
                f"tensor {self.name!r} is quantised in blocks, or in its own way"
            )
        if not table or self.dtype.kind in "fb" or not len(scales := table.array("scale", "f4")):
            return None
        zeros = table.array("zero_point", "i8")
        # Converters leave a scale of zero on what is no quantised tensor, such as a shape.
        if not scales.any():
            return None
        if len(zeros) not in (0, 1, len(scales)) or not ((scales >= 0) & (scales < np.inf)).all():
            raise DamagedError(f"tensor {self.name!r} has scales that are not valid")
        axis = table["quantized_dimension"] if len(self.shape) > 1 else 0
        return Quantization(scales.copy(), zeros.copy() if len(zeros) else np.zeros(1, int), axis)


@dataclass(frozen=True)
class Operator:
    kind: str
    """A builtin one's name, or else a custom one's own."""
    is_custom: bool
    name: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    table: Table

    def options(self, own: Fields) -> Table | None:
        return self.table.table("options" if "options" in self.table else "later_options", own)


@dataclass(frozen=True)
class Subgraph:
    tensors: Sequence[Tensor]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    operators: Sequence[Operator]


def read_subgraphs(source: Path | bytes) -> list[Subgraph]:
    """The first is the model's own."""
    label = str(source) if isinstance(source, Path) else "the model"
    data = memoryview(_contents(source) if isinstance(source, Path) else source)
    if not is_tflite(start := data[:512].tobytes()):
        refuse_lookalike(start, label)
        problem = "lacks the mark TFL3 of a TensorFlow Lite model" if start else "is empty"
        raise ModelError(f"{label} {problem}; download or export it again")
    with _blaming(label):
        subgraphs = _Reader(Table(data, 0, schema.MODEL)).subgraphs()
        if not subgraphs:
            raise DamagedError("it has no subgraph")
        return subgraphs


def _contents(path: Path) -> bytes | mmap.mmap:
    with reading(path), path.open("rb") as file:
        if path.stat().st_size < _LEAST_MAPPED_BYTES:
            return file.read()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@contextmanager
def _blaming(label: str) -> Iterator[None]:
    try:
        yield
    except DamagedError as error:
        raise ModelError(f"{label} is cut off or damaged: {error}") from None


class _Reader:
    def __init__(self, model: Table) -> None:
        self._model, self._names = model, set[str]()
        # Tables may share a vector, so a small file could list any number of things.
        self._entries = Allowance(limits.OPERATIONS)
        self._buffers = list(map(self._stored, model.tables("buffers", schema.BUFFER)))
        self._codes = model.tables("operator_codes", schema.OPERATOR_CODE)
        self._kind: Callable[[int], tuple[str, bool]] = cache(self._kind_of)

    def subgraphs(self) -> list[Subgraph]:
        tables = self._model.tables("subgraphs", schema.SUBGRAPH)
        limits.SUBGRAPHS.check(len(tables), "the model")
        return list(map(self._subgraph, tables))

    def _subgraph(self, table: Table) -> Subgraph:
        listed = table.tables("tensors", schema.TENSOR), table.tables("operators", schema.OPERATOR)
        self._entries.spend(sum(map(len, listed)))
        limits.NODES.check(len(listed[1]), "the model")
        tensors = [self._tensor(each, number) for number, each in enumerate(listed[0])]

        def present(owner: Table, field: str) -> list[Tensor]:
            self._entries.spend(len(numbers := owner.array(field)))
            return [_item(tensors, number, "tensor") for number in numbers.tolist()]

        def operator(each: Table) -> Operator:
            self._entries.spend(len(numbers := each.array("inputs")))
            inputs = [None if n == -1 else _item(tensors, n, "tensor") for n in numbers.tolist()]
            (kind, is_custom), outputs = self._kind(each["opcode_index"]), present(each, "outputs")
            name = outputs[0].name if outputs else kind
            return Operator(kind, is_custom, name, inputs, outputs, each)

        operators = list(map(operator, listed[1]))
        return Subgraph(tensors, present(table, "inputs"), present(table, "outputs"), operators)

    def _tensor(self, table: Table, number: int) -> Tensor:
        """Names may be missing, and may repeat."""
        self._entries.spend(len(table.array("name", "u1")) // 256)
        name = table.text("name") or f"tensor{number}"
        name = (
            unused_name(f"{name}_{len(self._names)}", self._names) if name in self._names else name
        )
        self._names.add(name)
        stored = _item(self._buffers, table["buffer"], "buffer") if table["buffer"] else None
        return Tensor(table, name, np.empty(0, np.uint8) if stored is None else stored)

    def _stored(self, buffer: Table) -> Array:
        """A model of over 2 GB has its weights after the tables."""
        is_outside = buffer["offset"] > 1
        return (
            buffer.stretch(buffer["offset"], buffer["size"])
            if is_outside
            else buffer.array("data", "u1")
        )

    def _kind_of(self, index: int) -> tuple[str, bool]:
        code = _item(self._codes, index, "operator code")
        number = max(code["builtin_code"], code["deprecated_builtin_code"])
        kind = schema.OPERATORS.get(number, f"operator {number}")
        return (code.text("custom_code"), True) if kind == "CUSTOM" else (kind, False)


def _item(items: Sequence[_Item], number: int, kind: str) -> _Item:
    if not 0 <= number < len(items):
        raise DamagedError(f"it refers to {kind} {number}, and has {len(items)}")
    return items[number]
