"""What must hold between dimensions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from glowpy.graph.dims import Dim, Sizes, Symbol, at_most, fixed_shape, substitute, symbols_in


@dataclass(frozen=True)
class Condition:
    """A relation between dimensions that must hold, if need be by a check at run time."""

    left: Dim
    relation: Literal["==", "<="]
    right: Dim

    @property
    def always(self) -> bool:
        ordered = at_most(self.left, self.right)
        return ordered and (self.relation == "<=" or at_most(self.right, self.left))

    @property
    def never(self) -> bool:
        if self.left == self.right:
            return False
        above = at_most(self.right + 1, self.left)
        return above or (self.relation == "==" and at_most(self.left + 1, self.right))

    @property
    def symbols(self) -> list[Symbol]:
        return symbols_in((self.left, self.right))

    def bind(self, sizes: Sizes) -> Condition:
        return Condition(substitute(self.left, sizes), self.relation, substitute(self.right, sizes))

    def holds(self, sizes: Sizes) -> bool:
        left, right = fixed_shape((self.left, self.right), sizes)
        return left == right if self.relation == "==" else left <= right

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"
