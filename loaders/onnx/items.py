"""What a name in an ONNX graph stands for: a tensor, a sequence or an empty optional."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import TypeAlias

from glowpy import ops
from glowpy.errors import UnsupportedError
from glowpy.graph import Dim, TensorType, Value, dims, require
from glowpy.graph.tracing import measure, size_bound
from glowpy.ops.axes import replaced
from glowpy.ops.dynamic.flexible_control import ENDLESS
from glowpy.spelling import spelled
from glowpy.support import limits


class StructureVariesError(UnsupportedError):
    """Items that no one set of tensors can stand for. Unrolling a loop may settle it."""


@dataclass(frozen=True)
class TensorList:
    """A sequence whose length is known while loading, so that it never reaches the graph."""

    tensors: tuple[Value, ...]

    def __post_init__(self) -> None:
        limits.LIST.check(len(self.tensors))

    @property
    def length(self) -> int:
        return len(self.tensors)


@dataclass(frozen=True)
class TensorStack:
    """A sequence of bounded length, as the rows of one tensor."""

    rows: Value
    sizes: Mapping[int, Value] = field(default_factory=dict)
    """For each axis on which the elements differ, and are padded, their true sizes."""

    @property
    def length(self) -> Dim:
        return self.rows.shape[0]

    @property
    def parts(self) -> list[Value]:
        return [self.rows, *self.sizes.values()]

    def map(self, change: Callable[[Value], Value]) -> TensorStack:
        """After a change along the sequence."""
        return TensorStack(change(self.rows), {axis: change(n) for axis, n in self.sizes.items()})

    def element(self, take: Callable[[Value], Value], name: str) -> Value:
        x = take(self.rows)
        for axis, sizes in self.sizes.items():
            size = measure(take(sizes), f"{name}_axis{axis}", dims.upper_bound(x.shape[axis]))
            x = ops.narrow(x, axis, 0, size)
        return x


@dataclass(frozen=True)
class Nothing:
    """An optional that is empty. One that is not is simply its element."""


TensorSequence: TypeAlias = TensorList | TensorStack
Item: TypeAlias = Value | TensorSequence | Nothing


@dataclass(frozen=True)
class Elements:
    """What the tensors of a stack have in common."""

    type: TensorType
    ragged: tuple[int, ...] = ()
    """The axes on which `type` has only a bound."""

    @staticmethod
    def of(sequences: Sequence[TensorSequence | Elements], name: str) -> Elements:
        """`name` is for a bound that the user must give."""
        kinds: list[Elements] = []
        for each in sequences:
            if isinstance(each, TensorList):
                kinds += (Elements(x.type) for x in each.tensors)
            elif isinstance(each, TensorStack):
                row = each.rows.type.with_shape(each.rows.shape[1:])
                kinds.append(Elements(row, tuple(each.sizes)))
            else:
                kinds.append(each)
        require(bool(kinds), "its sequence is empty")
        return functools.reduce(lambda a, b: a._including(b, name), kinds)

    def _including(self, other: Elements, name: str) -> Elements:
        a, b = self.type, other.type
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            raise StructureVariesError(f"a sequence that data changes cannot hold {a} and {b}")
        differing = (axis for axis in range(a.rank) if a.shape[axis] != b.shape[axis])
        ragged, shape = sorted({*self.ragged, *other.ragged, *differing}), a.shape
        for axis in ragged:
            most = max(dims.upper_bound(x.shape[axis]) for x in (a, b))
            bound = size_bound(f"{name}_axis{axis}", most if most < ENDLESS // 2 else None)
            shape = replaced(shape, axis, bound)
        return Elements(a.with_shape(shape), tuple(ragged))

    def stack(self, sequences: Sequence[TensorSequence], name: str) -> TensorStack:
        """The sequences, one after another."""
        empty = TensorStack(ops.full((0, *self.type.shape), 0, self.type.dtype))
        stacks = [empty]
        for each in sequences:
            stacks += (
                [TensorStack(x[None]) for x in each.tensors]
                if isinstance(each, TensorList)
                else [each]
            )
        columns = zip(*(self._padded(stack, name) for stack in stacks), strict=True)
        return self.of_parts(list(map(ops.concatenate, columns)))

    def of_parts(self, parts: Sequence[Value]) -> TensorStack:
        rows, *others = parts
        sizes = (x.reshape(rows.shape[0]) for x in others)
        return TensorStack(rows, dict(zip(self.ragged, sizes, strict=True)))

    def _padded(self, stack: TensorStack, name: str) -> list[Value]:
        shape = stack.rows.shape[1:]
        for axis in self.ragged:
            if not dims.at_most(shape[axis], self.type.shape[axis]):  # The user's bound is lower.
                measure(ops.as_value(shape[axis]), f"{name}_axis{axis}")
        pads = [(0, new - old) for old, new in zip(shape, self.type.shape, strict=True)]
        sizes = (stack.sizes.get(axis, shape[axis]) for axis in self.ragged)
        return [ops.pad(stack.rows, [(0, 0), *pads]), *(ops.full([stack.length], n) for n in sizes)]


def as_stack(*sequences: TensorSequence, name: str) -> TensorStack:
    return Elements.of(sequences, name).stack(sequences, name)


def as_list(sequence: TensorSequence, name: str, subject: str = "its sequence") -> TensorList:
    if isinstance(sequence, TensorList):
        return sequence
    if not isinstance(count := sequence.length, int):
        raise UnsupportedError(
            f"{subject} must have a fixed length, not {count}; fix that with {spelled('dims')}, "
            f"or choose other tensors with {spelled('outputs')}"
        )
    limits.LIST.check(count)
    return TensorList(tuple(sequence.element(itemgetter(at), name) for at in range(count)))
