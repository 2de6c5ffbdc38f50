"""Working out, while loading, the tensors that decide shapes, axes and branches."""

import numpy as np

from glowpy import ops
from glowpy.errors import RunError, UnsupportedError, VariesWithInputError
from glowpy.graph import Array, Constant, ControlFlow, Node, Placeholder, Value, dims
from glowpy.graph.function import topological_order
from glowpy.graph.types import INT32, INT64
from glowpy.loader.symbolic import NoExpressionError, evaluate_symbolically
from glowpy.ops.elementwise import Cast
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import Broadcast
from glowpy.passes.constants import folding_cost
from glowpy.support import limits


def inputs_behind(value: Value) -> tuple[str, ...]:
    """The names of the placeholders that `value` depends on. A loop's own have the empty name."""
    read = [value, *(x for node in topological_order([value]) for x in node.operands)]
    return tuple(dict.fromkeys(x.name for x in read if isinstance(x, Placeholder)))


class Folder:
    """Evaluates values on demand, each node at most once.

    Where a result depends on bounded sizes, it is an array of objects: see `symbolic`.
    """

    def __init__(self) -> None:
        self._arrays: dict[Value, Array] = {}
        self._varies: dict[Value, bool] = {}
        self._failures: dict[Value, str] = {}
        self._spent = 0

    def __contains__(self, value: object) -> bool:
        return value in self._arrays or value in self._failures

    def peek(self, value: Value) -> Array | None:
        """The value's elements, or None if they are not known until the model runs."""
        if isinstance(value, Constant):
            return value.array
        if self._varies_with_input(value):
            return None
        for node in topological_order([value], known=self):
            self._evaluate(node)
        return self._arrays.get(value)

    def fold(self, value: Value, role: str) -> Array:
        """The elements of a value that must be known. `role` says what it is for."""
        array = self.peek(value)
        if array is not None:
            return array
        if value in self._failures:
            cause = self._failures[value]
            raise UnsupportedError(f"its {role} cannot be worked out while compiling: {cause}")
        names = inputs_behind(value)
        if "" in names:
            raise UnsupportedError(
                f"its {role} must be known while compiling, but a loop changes it"
            )
        raise VariesWithInputError(
            f"its {role} must be known while compiling, but depends on the values of the "
            f"model's input {', '.join(map(repr, names))}; store that in the model, or run it "
            "through glowpy.onnx_backend, which compiles for each value",
            names,
        )

    def _varies_with_input(self, value: Value) -> bool:
        def varies(x: Value) -> bool:
            return self._varies.get(x, isinstance(x, Placeholder))

        for node in topological_order([value], known=self._varies):
            self._varies.update(dict.fromkeys(node.results, any(map(varies, node.operands))))
        return varies(value)

    def _evaluate(self, node: Node) -> None:
        if (count := self._count_of_ones(node)) is not None:
            self._arrays[node.result] = count
            return
        failure = next((self._failures[x] for x in node.operands if x in self._failures), None)
        if isinstance(node.op, ControlFlow):
            failure = f"node {node.origin!r} branches or loops at run time"
        if failure is None and not self._pay_for(node):
            failure = f"node {node.origin!r} passes the limit of {limits.FOLDED.most:,} elements"
        if failure is None:
            arrays = [
                x.array if isinstance(x, Constant) else self._arrays[x] for x in node.operands
            ]
            try:
                results = evaluate_symbolically(node, arrays)
            except NoExpressionError:
                failure = f"node {node.origin!r} needs the model's inputs to have fixed sizes"
            except RunError as error:
                failure = f"in node {node.origin!r}, {error}"
            else:
                self._arrays.update(zip(node.results, results, strict=True))
                return
        self._failures.update(dict.fromkeys(node.results, failure))

    def _count_of_ones(self, node: Node) -> Array | None:
        """The sum of a mask of ones is its length, even where that is chosen at run time."""
        is_sum = isinstance(node.op, Reduce) and node.op.combine == ops.add
        if not is_sum or node.result.dtype not in (INT32, INT64) or not node.result.type.is_fixed:
            return None
        (mask,) = node.operands
        count = mask.size // node.result.size
        while isinstance(mask.op, Cast | Broadcast):
            (mask,) = mask.operands
        known = mask.array if isinstance(mask, Constant) else self._arrays.get(mask)
        if isinstance(count, int) or known is None or not (known == 1).all():
            return None
        return np.full(dims.fixed_shape(node.result.shape), count, object)

    def _pay_for(self, node: Node) -> bool:
        if not all(x.type.is_fixed for x in node.results):
            return True  # It will not be evaluated.
        stored = max((x.array.size for x in node.operands if isinstance(x, Constant)), default=0)
        total = self._spent + folding_cost(node)
        if is_affordable := total - stored <= limits.FOLDED.most:
            self._spent = total - stored
        return is_affordable
