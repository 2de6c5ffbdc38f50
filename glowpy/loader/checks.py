"""Errors that say where in a model the fault lies."""

import difflib
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager

from glowpy.errors import ModelError, UnsupportedError, UsageError
from glowpy.graph import Dim, dims
from glowpy.graph.node import counting_nodes
from glowpy.support import limits
from glowpy.support.limits import Allowance

# What Python and NumPy raise when a node breaks a rule that no converter spells out.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)

NODE_ERRORS = (ModelError, UnsupportedError, *_MALFORMED)


def blamed(error: Exception, node: str, operator: str) -> Exception:
    """One of `NODE_ERRORS`, as a `GlowError` that names the node."""
    where = f"node {node!r} ({operator})"
    if isinstance(error, ModelError | UnsupportedError):
        error.args = (f"{where}: {error}",)
        return error
    invalid = ModelError(f"{where} is not valid: {error}")
    invalid.__cause__ = error
    return invalid


def refuse_unsupported(problems: Iterable[tuple[str, str, str]]) -> None:
    """List them all at once, if there are any. Each is an operator, a node and a reason."""
    nodes = defaultdict(list)
    for operator, node, reason in problems:
        nodes[operator, reason].append(node)
    lines = [
        f"  {operator} ({len(names)} node{'s, the first' if names[1:] else ','} {names[0]!r}): "
        f"{reason}"
        for (operator, reason), names in sorted(nodes.items())
    ]
    if lines:
        raise UnsupportedError("\n".join(["the model has unsupported operators:", *lines]))


def check_tensor_names(
    wanted: Iterable[str], names: Collection[str], outputs: Sequence[str]
) -> None:
    for name in wanted:
        if name not in names:
            similar = difflib.get_close_matches(name, names, 3) or outputs
            raise UsageError(f"the model has no tensor {name!r}; try one of {similar}")


def check_shape(shape: Iterable[Dim], subject: str) -> None:
    """An empty axis excuses no other, and a size with no bound yet counts as its least."""
    sizes = list(shape)
    limits.RANK.check(len(sizes), subject)
    limits.ELEMENTS.check(math.prod(max(1, dims.lower_bound(size)) for size in sizes), subject)


class Expansion:
    """Counts the operations that a model's nodes become."""

    def __init__(self) -> None:
        self._whole = Allowance(limits.OPERATIONS)

    def of_node(self, has_body: bool = False) -> AbstractContextManager[None]:
        """A branch or a loop may hold the whole model."""
        own = Allowance(limits.OPERATIONS_OF_A_NODE, "it", self._whole)
        return counting_nodes(self._whole if has_body else own)
