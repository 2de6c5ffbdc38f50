"""A function seen as layers: the products and tables that narrower numbers can serve."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property

from glowpy import ops
from glowpy.errors import UsageError
from glowpy.graph import Array, Composite, ControlFlow, Function, Node, Value, dims
from glowpy.graph.composite import bodies_within
from glowpy.graph.function import topological_order
from glowpy.graph.types import FLOATS, INTEGERS
from glowpy.ops.elementwise import Cast
from glowpy.ops.indexing import Gather
from glowpy.ops.linalg import MatMul
from glowpy.ops.windows import Convolution
from glowpy.passes.constants import compact
from glowpy.passes.rewrite import Replacement, rebuild
from glowpy.quantize.naming import tensor_names, viewed
from glowpy.spelling import spelled

QUANTISED = "the model has quantised it already"

_PRODUCTS = (ops.Conv, Convolution, MatMul)
_HOLDING_PRODUCTS = (ops.ConvTranspose, ops.Einsum)

# Shorter rows are coordinates or the like, and not embeddings.
_SHORTEST_TABLE_ROW = 32

# What model formats call the operators that have other names here.
_OPERATOR_NAMES = {
    "gemm": ("matmul",),
    "fc": ("matmul",),
    "fullyconnected": ("matmul",),
    "convolution": ("conv", "convolution"),
    "batchnormalization": ("batchnorm",),
    "globalaveragepool": ("reduce",),
    "reducemean": ("reduce",),
    "clip": ("maximum", "minimum"),
    "sum": ("add",),
    "sub": ("subtract",),
    "mul": ("multiply",),
    "div": ("divide",),
}


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution, a matrix product or a look-up in a table of embeddings."""

    node: Node
    label: str
    """The node's name or, if it has none, its result's."""
    weights_at: int | None
    """Which operand is constant, if one is."""

    @property
    def is_table(self) -> bool:
        return isinstance(self.node.op, Gather)

    @property
    def data(self) -> list[Value]:
        """The factors that are not weights."""
        factors = () if self.is_table else self.node.operands[:2]
        return [x for at, x in enumerate(factors) if at != self.weights_at]

    @cached_property
    def weights(self) -> Array:
        """Before any broadcast over a batch."""
        assert self.weights_at is not None
        return Function([], {"": compact(self.node.operands[self.weights_at])}).evaluate([])[0]

    @property
    def weights_name(self) -> str:
        assert self.weights_at is not None
        return viewed(self.node.operands[self.weights_at]).name

    @property
    def shared_axes(self) -> tuple[int, ...]:
        """The axes along which the weights of one output channel, or of one row, lie."""
        rank = self.weights.ndim
        if isinstance(self.node.op, MatMul):
            return (rank - 2 if self.weights_at else rank - 1,)
        return tuple(range(rank - 1) if isinstance(self.node.op, Convolution) else range(1, rank))


class Network:
    def __init__(self, function: Function) -> None:
        self._operators: dict[Node, str] = {}
        self.function = rebuild(function, self._expose_products)
        self.names = tensor_names(self.function)
        self.constants: set[Value] = set(self.function.constants)
        for node in self.function.nodes:
            is_fixed = all(y.type.is_fixed for y in node.results) and not node.op.symbols
            is_plain = is_fixed and not isinstance(node.op, ControlFlow)
            if is_plain and self.constants.issuperset(node.operands):
                self.constants.update(node.results)
        self.layers = list(filter(None, map(self._layer_of, self.function.nodes)))

    def operator_of(self, node: Node) -> str:
        return self._operators.get(node, node.op.name)

    def label_of(self, node: Node) -> str:
        return node.origin or self.names[node.results[0]]

    def select(self, patterns: Iterable[str]) -> set[Node]:
        """The nodes that these operators, names or wildcards stand for."""
        return {node for text in patterns for node in self.function.nodes if self._is(node, text)}

    def obstacles(self) -> dict[Layer, str]:
        """The layers that no narrower type suits, each with the reason."""
        counts, positions, quantised = self._counts(), self._positions(), self._dequantised()
        reasons = {}
        for layer in self.layers:
            if quantised.intersection(layer.node.operands[:2]):
                reasons[layer] = QUANTISED
            elif layer.node.result in positions or counts.intersection(layer.data):
                reasons[layer] = "it computes with positions or sizes"
        return reasons

    def _expose_products(self, node: Node) -> Replacement:
        if not isinstance(node.op, _HOLDING_PRODUCTS):
            return None
        assert isinstance(node.op, Composite)
        result = node.op.lower(*node.operands)
        assert isinstance(result, Value)
        parts = topological_order([result], node.operands)
        self._operators.update(dict.fromkeys(parts, node.op.name))
        if parts:
            result.name = node.result.name
        return result

    def _layer_of(self, node: Node) -> Layer | None:
        if not isinstance(node.op, (*_PRODUCTS, Gather)) or node.result.dtype not in FLOATS:
            return None
        left, right = (compact(x) in self.constants for x in node.operands[:2])
        if (left and right) or any(0 in x.shape for x in node.operands):
            return None
        if isinstance(node.op, Gather):
            table = node.operands[0]
            is_matrix = table in self.constants and table.rank == 2 and node.op.axis == 0
            is_table = is_matrix and dims.fixed(table.shape[1]) >= _SHORTEST_TABLE_ROW
            return Layer(node, self.label_of(node), 0) if is_table else None
        at = 1 if right else 0 if left and isinstance(node.op, MatMul) else None
        return Layer(node, self.label_of(node), at)

    def _is(self, node: Node, pattern: str) -> bool:
        if self.operator_of(node).lower() in _OPERATOR_NAMES.get(
            pattern.lower(), [pattern.lower()]
        ):
            return True
        names = filter(None, [self.label_of(node), *(y.name for y in node.results)])
        return any(name == pattern or fnmatchcase(name, pattern) for name in names)

    def _counts(self) -> set[Value]:
        """The floats that are functions of wide integers alone, as rotary angles are."""
        counts: set[Value] = set()
        for node in self.function.nodes:
            varying = [x for x in node.operands if compact(x) not in self.constants]
            is_cast = isinstance(node.op, Cast) and any(map(_is_wide_integer, varying))
            if is_cast or (varying and counts.issuperset(varying) and not _is_product(node)):
                counts.update(y for y in node.results if y.dtype in FLOATS)
        return counts

    def _positions(self) -> set[Value]:
        """The floats that become wide integers with no further layer on the way."""
        positions: set[Value] = set()
        for node in reversed(self.function.nodes):
            is_cast = isinstance(node.op, Cast) and _is_wide_integer(node.result)
            if is_cast or (positions.intersection(node.results) and not _is_product(node)):
                positions.update(x for x in node.operands if x.dtype in FLOATS)
        return positions

    def _dequantised(self) -> set[Value]:
        """The results of Dequantize, and constants that are computed from those."""
        found: set[Value] = set()
        for node in self.function.nodes:
            is_derived = compact(node.results[0]) in self.constants and found & {*node.operands}
            if is_derived or isinstance(node.op, ops.Dequantize):
                found.update(node.results)
        return found


def check_patterns(patterns: Collection[str], function: Function) -> None:
    """Each must select a node."""
    networks = [Network(part) for part in (function, *bodies_within(function)) if patterns]
    for pattern in patterns:
        if not any(network.select([pattern]) for network in networks):
            layers = [(network, layer) for network in networks for layer in network.layers]
            known = sorted({network.operator_of(layer.node) for network, layer in layers})
            known += [layer.label for _, layer in layers]
            choices = ", ".join(map(repr, get_close_matches(pattern, known, 3) or known[:4]))
            given = f"{spelled('keep_float')} {pattern!r}"
            problem = f"{given} matches no operator, node or tensor of the model"
            raise UsageError(f"{problem}; try {choices}" if choices else problem)


def _is_wide_integer(value: Value) -> bool:
    """Narrower ones are pixels or sound."""
    return value.dtype in INTEGERS and value.dtype.itemsize >= 4


def _is_product(node: Node) -> bool:
    return isinstance(node.op, _PRODUCTS)
