"""Sizes that data decides.

The loader looks back through the arithmetic behind such a size to its root, and measures that. So
`n`, `n + 1` and `2 * n` take one name and one bound, and the compiler knows how they relate.
"""

import math
import re
from collections import ChainMap
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from glowpy import ops
from glowpy.errors import UsageError
from glowpy.graph import Array, Dim, Node, Symbol, Value, dims
from glowpy.graph.function import topological_order
from glowpy.graph.tracing import current_scope, measure
from glowpy.graph.types import INT64, INTEGERS
from glowpy.loader.folding import Folder, inputs_behind
from glowpy.loader.symbolic import NoExpressionError, evaluate_symbolically
from glowpy.ops.dynamic.flexible_control import ENDLESS
from glowpy.ops.dynamic.intervals import interval
from glowpy.ops.elementwise import Cast, Map, Where
from glowpy.ops.indexing import Gather
from glowpy.ops.joining import Concat
from glowpy.ops.views import ViewOp
from glowpy.support import limits

_MOST_ELEMENTS = 64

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
        self._folder, self._bindable = folder, bindable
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
        sizes, roots = self._express(value, role)
        return [
            _element(value, position) if roots.keys() & dims.symbols_in([size]) else size
            for position, size in enumerate(sizes)
        ]

    def sizes(self, value: Value, role: str, most: int | None = None) -> list[Dim]:
        """Each element as a dimension. None of them may be above `most`."""
        sizes, roots = self._express(value, role)
        measured = {
            symbol: self._measure(*roots[symbol], most if symbol.dim in sizes else None)
            for symbol in dims.symbols_in(sizes)
            if symbol in roots
        }
        return [dims.substitute(size, measured) for size in sizes]

    def prefer_binding(self, value: Value, role: str) -> None:
        """Raise `VariesWithInputError` if binding some inputs would make `value` known."""
        names = inputs_behind(value) if self._bindable else ()
        if names and all(name in self._bindable for name in names):
            self._folder.fold(value, role)

    def _measure(self, root: Value, position: int, most: int | None) -> Dim:
        name = size_name(root.node.origin if root.node else root.name)
        low, high = interval(root)
        bounds = [
            math.ceil(bound) for bound in (high, most) if bound is not None and bound < ENDLESS
        ]
        self._memory[root, position] = size = measure(
            _element(root, position),
            name if root.size == 1 else f"{name}_at{position}",
            min(bounds, default=None),
            math.floor(low) if 0 < low < ENDLESS else 0,
        )
        return size

    def _express(
        self, value: Value, role: str
    ) -> tuple[list[Dim], dict[Symbol, tuple[Value, int]]]:
        """The elements, with a stand-in symbol for whatever is yet to be measured."""
        limits.LIST.check(dims.lower_bound(value.size), f"its {role}")
        if (array := self._folder.peek(value)) is not None:
            return array.ravel().tolist(), {}
        self.prefer_binding(value, role)
        if not value.type.is_fixed:
            self._folder.fold(value, role)
        roots: dict[Symbol, tuple[Value, int]] = {}
        arrays: dict[Value, Array] = {}

        def stand_in(root: Value, position: int) -> Dim:
            symbol = Symbol(f"?{len(roots)}", 0, ENDLESS)
            roots[symbol] = root, position
            size: Dim = self._memory.get((root, position), symbol.dim)
            return size

        def elements(x: Value) -> Array:
            if x not in arrays:
                known = self._folder.peek(x)
                if known is None:
                    sizes = [stand_in(x, position) for position in range(dims.fixed(x.size))]
                    known = np.array(sizes, object).reshape(dims.fixed_shape(x.shape))
                arrays[x] = known
            return arrays[x]

        for node in topological_order([value], known=_Opaque(self._folder)):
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
            case Gather():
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


def _element(value: Value, position: int) -> Value:
    return value.reshape(-1)[position].astype(INT64)
