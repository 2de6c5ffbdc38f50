"""Einstein summation, as transposes, sums and matrix products."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from glowpy.graph import Composite, Dim, Value, dims, require
from glowpy.graph.types import arithmetic_type
from glowpy.ops.arrays.shaping import broadcast_shapes, broadcast_to, expect
from glowpy.ops.indexing import take
from glowpy.ops.sources import arange

_TERM = r"[A-Za-z]*(\.\.\.)?[A-Za-z]*"


@dataclass(frozen=True)
class Einsum(Composite):
    """NumPy's `einsum`. Operands are contracted from left to right."""

    equation: str

    def lower(self, *operands: Value) -> Value:
        inputs, output = _parse(self.equation, operands)
        wide = arithmetic_type(operands[0].dtype)
        result, *rest = (
            _Term(x.astype(wide), labels).diagonal()
            for x, labels in zip(operands, inputs, strict=True)
        )
        while rest:
            term, *rest = rest
            result = result.times(term, {*output, *(a for later in rest for a in later.labels)})
        return result.summed_to(output).arranged(output).astype(operands[0].dtype)


@dataclass(frozen=True)
class _Term:
    """A tensor with a label on each axis."""

    value: Value
    labels: Sequence[str]

    def sizes(self, labels: Iterable[str]) -> tuple[Dim, ...]:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def arranged(self, labels: Sequence[str]) -> Value:
        return self.value.transpose([self.labels.index(label) for label in labels])

    def summed_to(self, kept: Container[str]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(self.value.sum(axes), [label for label in self.labels if label in kept])

    def diagonal(self) -> "_Term":
        """This term with each label on one axis."""
        label = next((a for a, count in Counter(self.labels).items() if count > 1), None)
        if label is None:
            return self
        pair = [axis for axis, other in enumerate(self.labels) if other == label][:2]
        others = [axis for axis in range(self.value.rank) if axis not in pair]
        moved = self.value.transpose(*others, *pair)
        *outer, size, _ = moved.shape
        flat = expect(moved, (*outer, size, size)).reshape(*outer, size * size)
        labels = [*(self.labels[axis] for axis in others), label]
        return _Term(take(flat, arange(size) * (size + 1), -1), labels).diagonal()

    def times(self, other: "_Term", kept: set[str]) -> "_Term":
        """The product, summed over the labels that are not `kept`."""
        a, b = self.summed_to(kept | {*other.labels}), other.summed_to(kept | {*self.labels})
        batch = [label for label in a.labels if label in b.labels and label in kept]
        inner = [label for label in a.labels if label not in kept]
        rows = [label for label in a.labels if label not in b.labels]
        columns = [label for label in b.labels if label not in a.labels]
        outer = broadcast_shapes(a.sizes(batch), b.sizes(batch))
        depth = broadcast_shapes(a.sizes(inner), b.sizes(inner))
        left = broadcast_to(a.arranged(batch + rows + inner), outer + a.sizes(rows) + depth)
        right = broadcast_to(b.arranged(batch + inner + columns), outer + depth + b.sizes(columns))
        left = left.reshape(*outer, dims.product(a.sizes(rows)), dims.product(depth))
        right = right.reshape(*outer, dims.product(depth), dims.product(b.sizes(columns)))
        product = left @ right if inner else left * right
        return _Term(
            product.reshape(outer + a.sizes(rows) + b.sizes(columns)), batch + rows + columns
        )


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. An ellipsis's axes count from its end."""
    text = equation.replace(" ", "")
    is_valid = re.fullmatch(rf"{_TERM}(,{_TERM})*(->{_TERM})?", text) is not None
    left, arrow, right = text.partition("->")
    terms = left.split(",")
    require(is_valid and len(terms) == len(operands), f"{equation!r} does not suit the operands")
    spare = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    inputs = [_labels(term, count) for term, count in zip(terms, spare, strict=True)]
    for labels, term, x in zip(inputs, terms, operands, strict=True):
        require(len(labels) == x.rank, f"the term {term!r} does not suit {x.type}")
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(
            sorted(a for a, count in counts.items() if count == 1 and a.isalpha())
        )
    output = _labels(right, max(spare))
    is_valid = len(set(output)) == len(output) and set(output) <= counts.keys()
    require(is_valid, f"the result of {equation!r} repeats or invents a label")
    return inputs, output


def _labels(term: str, spare: int) -> list[str]:
    before, ellipsis, after = term.partition("...")
    return [*before, *(str(n) for n in range(spare if ellipsis else 0, 0, -1)), *after]
