"""How much a model may ask of the compiler. Each limit is far above what real models need.

A file of a few hundred bytes can describe more work than any machine could finish, so these are
checked before the work is done. docs/testing.md lists them.
"""

from __future__ import annotations

from dataclasses import dataclass

from glowpy.errors import UnsupportedError


class LimitError(UnsupportedError):
    """A model that passes one of these limits."""


@dataclass(frozen=True)
class Limit:
    most: int
    things: str

    def check(self, count: int, subject: str = "it") -> None:
        if count > self.most:
            raise LimitError(f"{subject} has more than {self.most:,} {self.things}, glowpy's limit")


@dataclass
class Allowance:
    """A limit on a running total, which may be part of a larger one."""

    limit: Limit
    subject: str = "the model"
    whole: Allowance | None = None
    spent: int = 0

    def spend(self, count: int = 1) -> None:
        self.spent += count
        self.limit.check(self.spent, self.subject)
        if self.whole:
            self.whole.spend(count)


NODES = Limit(200_000, "nodes, with functions inlined and loops unrolled")
NESTING = Limit(32, "levels of functions, branches and loops")
LOOP_NESTING = Limit(8, "levels of loops")
"""A body is traced at least twice each time that its loop is, so each level doubles the work."""
SUBGRAPHS = Limit(10_000, "subgraphs, counting each unrolled iteration and each trace of a loop")
UNROLLED_TRIPS = Limit(4096, "trips that must be unrolled")
OPERATIONS = Limit(2_000_000, "operations")
OPERATIONS_OF_A_NODE = Limit(50_000, "operations")

RANK = Limit(16, "axes")
ELEMENTS = Limit(2**40, "elements")
SPARSE_ELEMENTS = Limit(2**28, "elements")
CHANNELS = Limit(2**24, "channels")
LIST = Limit(8192, "entries")
SIZE_FACTORS = Limit(10_000, "factors")
SIZE_NESTING = Limit(64, "levels of division, minimum and maximum")
UNBOUND_SIZES = Limit(256, "sizes that data decides and that need a bound")

FOLDED = Limit(2**26, "elements to work out while compiling")
"""Beyond those that the file stores. The passes leave a larger constant for run time."""

BRACKETS = Limit(200, "levels of brackets")
