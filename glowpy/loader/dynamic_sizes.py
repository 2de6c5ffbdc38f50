"""Sizes that data decides.

The loader looks back through the arithmetic behind such a size to its root, and measures that. So
`n`, `n + 1` and `2 * n` take one name and one bound, and the compiler knows how they relate.
"""

import math
import re
from collections import ChainMap
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from glowpy import ops
from glowpy.errors import UsageError
from glowpy.graph import Array, Dim, Node, Symbol, Value, dims
from glowpy.graph.function import topological_order
from glowpy.graph.tracing import current_scope, measure
from glowpy.graph.types import INT64, INTEGERS
from glowpy.loader.folding import Folder, inputs_behind
from glowpy.loader.symbolic import NoExpressionError, evaluate_symbolically
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.dynamic.flexible_control import ENDLESS
from glowpy.ops.dynamic.intervals import interval
from glowpy.ops.elementwise import Cast, Map, Where
from glowpy.ops.indexing import Gather
from glowpy.ops.joining import Concat
from glowpy.ops.views import ViewOp
from glowpy.support import limits

_MOST_ELEMENTS = 64
_MOST_ASSUMED = 8
# A few such sizes can be added in 32 bits.
_LEAST = -(2**28)

_Result = TypeVar("_Result")


def size_name(name: str) -> str:
    """A node's or a tensor's name, made fit for a command line."""
    return re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "size"


def reserve_size_names(inputs: Iterable[Value]) -> None:
    """Under an input's name and range, a data-dependent size would pass for that dimension."""
    with suppress(UsageError):  # outside `measuring`, no size is measured
        taken = dims.symbols_in(dim for x in inputs for dim in x.shape)
        current_scope().names.update(symbol.name for symbol in taken)


class Measurer:
    """Turns integer tensors into dimensions, measuring each root at most once."""

    def __init__(self, folder: Folder, bindable: Container[str] = ()) -> None:
        """A size that depends only on `bindable` inputs asks for their values instead."""
        self.folder, self._bindable = folder, bindable
        self._memory: ChainMap[Hashable, Any] = ChainMap()

    @contextmanager
    def body(self) -> Iterator[None]:
        """What is measured inside a branch or a loop is forgotten outside it."""
        self._memory = self._memory.new_child()
        try:
            yield
        finally:
            self._memory = self._memory.parents

    def once(self, key: Hashable, build: Callable[[], _Result]) -> _Result:
        """Share a result, and so its data-dependent sizes, among the nodes that would repeat it."""
        if key not in self._memory:
            self._memory[key] = build()
        result: _Result = self._memory[key]
        return result

    def known(self, value: Value, role: str) -> list[Dim | Value]:
        """Each element as a dimension if it needs no new measure, or else as an int64 scalar."""
        value = _of_fixed_length(value)
        sizes, roots = self._express(value, role)
        found = ((symbol, self._memory.get(root, -1)) for symbol, root in roots.items())
        measured = {symbol: size for symbol, size in found if dims.lower_bound(size) >= 0}
        return [
            _element(value, position)
            if (roots.keys() - measured.keys()) & set(dims.symbols_in([size]))
            else dims.substitute(size, measured)
            for position, size in enumerate(sizes)
        ]

    def sizes(
        self, value: Value, role: str, most: int | None = None, is_signed: bool = False
    ) -> list[Dim]:
        """Each element as a dimension. None of them may be above `most`."""
        sizes, roots = self._express(_of_fixed_length(value), role)
        natural = {symbol: replace(symbol, low=0).dim for symbol in roots}
        plain = [dims.substitute(size, natural) for size in sizes]
        measured = {}
        for symbol in filter(roots.__contains__, dims.symbols_in(sizes)):
            # A size that rises as its root falls would have no upper bound.
            may_fall = is_signed and all(_rises_with(symbol, size) for size in sizes)
            high, low = most if natural[symbol] in plain else None, symbol.low * may_fall
            measured[symbol] = self._measure(*roots[symbol], high, low)
        return [dims.substitute(size, measured) for size in sizes]

    def distance(self, start: Value, stop: Value) -> int | None:
        """`stop - start`, if that is sure to be one number."""
        if inputs_behind(start) != inputs_behind(stop):
            return None
        (first, last), _ = self._express(ops.stack([start, stop]), "distance")
        return gap if isinstance(gap := last - first, int) else None

    def prefer_binding(self, value: Value, role: str) -> None:
        """Raise `VariesWithInputError` if binding some inputs would make `value` known."""
        names = inputs_behind(value) if self._bindable else ()
        if names and all(name in self._bindable for name in names):
            self.folder.fold(value, role)

    def _measure(self, root: Value, position: int, most: int | None, least: int) -> Dim:
        name = size_name(root.node.origin if root.node else root.name)
        name += f"_at{position}" * (root.size != 1)
        if (size := self._memory.get((root, position))) is not None:
            if dims.lower_bound(size) < least:  # The same symbol serves, after one more check.
                measure(_element(root, position), name, dims.upper_bound(size), least)
                self._memory[root, position] = size = dims.maximum(size, least)
            return cast(Dim, size)
        low, high = interval(root)
        bounds = [
            math.ceil(bound) for bound in (high, most) if bound is not None and bound < ENDLESS
        ]
        self._memory[root, position] = size = measure(
            _element(root, position),
            name,
            min(bounds, default=None),
            math.floor(low) if least < low < ENDLESS else least,
        )
        return size

    def _express(
        self, value: Value, role: str
    ) -> tuple[list[Dim], dict[Symbol, tuple[Value, int]]]:
        """The elements, with a stand-in symbol for each element of a root."""
        limits.LIST.check(dims.lower_bound(value.size), f"its {role}")
        if (array := self.folder.peek(value)) is not None:
            return array.ravel().tolist(), {}
        self.prefer_binding(value, role)
        if not value.type.is_fixed:
            self.folder.fold(value, role)
        roots: dict[Symbol, tuple[Value, int]] = {}
        arrays: dict[Value, Array] = {}

        def stand_in(root: Value, position: int) -> Dim:
            symbol = Symbol(f"?{len(roots)}", _LEAST * (interval(root)[0] < 0), ENDLESS)
            roots[symbol] = root, position
            return symbol.dim

        def elements(x: Value) -> Array:
            if x not in arrays:
                known = self.folder.peek(x)
                if known is None:
                    sizes = [stand_in(x, position) for position in range(dims.fixed(x.size))]
                    known = np.array(sizes, object).reshape(dims.fixed_shape(x.shape))
                arrays[x] = known
            return arrays[x]

        for node in topological_order([value], known=_Opaque(self.folder)):
            with suppress(NoExpressionError):  # its result is then a root itself
                (arrays[node.result],) = evaluate_symbolically(
                    node, [*map(elements, node.operands)]
                )
        return elements(value).ravel().tolist(), roots


class _Opaque:
    """The values that the search for roots does not look behind."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def __contains__(self, value: object) -> bool:
        assert isinstance(value, Value)
        return not (value.node and self._varies(value) and self._is_plain_arithmetic(value.node))

    def _varies(self, value: Value) -> bool:
        return self._folder.peek(value) is None

    def _is_plain_arithmetic(self, node: Node) -> bool:
        if not all(
            x.type.is_fixed and x.type.max_bytes <= 8 * _MOST_ELEMENTS for x in node.operands
        ):
            return False
        match node.op:
            case ViewOp() | Concat():
                return True
            case Gather() | TakeAlong():
                return not self._varies(node.operands[1])
            case Cast():
                return node.operands[0].dtype in INTEGERS
            case Map("add" | "subtract" | "multiply" | "divide" | "negative" | "equal"):
                # With two unknowns, the user would have two sizes to bound in place of one.
                varying = sum(map(self._varies, node.operands))
                return node.operands[0].dtype in INTEGERS and varying == 1
            case Where():  # exporters replace each -1 in a shape this way
                return node.operands[0].op == ops.equal and node.operands[0] not in self
        return False


def _of_fixed_length(value: Value) -> Value:
    """A slice such as [j:j+1] is short only out of range, where it would be no valid argument."""
    longest = tuple(map(dims.upper_bound, value.shape))
    return expect(value, longest) if value.node and math.prod(longest) <= _MOST_ASSUMED else value


def _rises_with(symbol: Symbol, size: Dim) -> bool:
    return dims.at_most(*(dims.substitute(size, {symbol: at}) for at in (symbol.low, 0)))


def _element(value: Value, position: int) -> Value:
    return value.reshape(-1)[position].astype(INT64)
