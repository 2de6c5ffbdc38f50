"""Caches in 16 bits. Attention still computes in float32, and widens what it reads."""

from collections.abc import Callable
from dataclasses import replace

from glowpy import ops
from glowpy.graph import DType, Function, Node, Placeholder, Value
from glowpy.graph.types import FLOAT32, HALVES
from glowpy.ops.dynamic.growth import cache_updates, growth_of
from glowpy.ops.elementwise import Cast
from glowpy.ops.joining import Concat
from glowpy.ops.views import Slice, ViewOp
from glowpy.passes.rewrite import replace_nodes


def with_narrow_caches(function: Function, dtype: DType) -> Function:
    caches = growth_of(function).caches
    wide = [
        x for x in cache_updates(function) if x.cache.name in caches and x.cache.dtype == FLOAT32
    ]
    inputs = {x.cache: Placeholder(replace(x.cache.type, dtype=dtype), x.cache.name) for x in wide}
    joins = {function.updates[x.cache] for x in wide} | {x.rows for x in wide if x.held}
    narrow: dict[Value, Value] = {**inputs}  # type: ignore[dict-item]

    def narrowed(node: Node, new: Callable[[Value], Value]) -> Value | None:
        is_part = isinstance(node.op, Slice) and node.operands[0] in inputs
        if not is_part and node.results[0] not in joins:
            return None
        parts = (narrow[x] if x in narrow else new(x).astype(dtype) for x in node.operands)
        narrow[node.result] = node.op(*parts)
        return narrow[node.result].astype(FLOAT32)

    rebuilt = replace_nodes(function, narrowed)
    return rebuilt.replace(
        inputs=[inputs.get(x, x) for x in function.inputs],
        updates={
            inputs.get(x, x): narrow[y] if x in inputs else rebuilt.updates[x]
            for x, y in function.updates.items()
        },
    )


def is_narrow_cache(x: Value) -> bool:
    """Whether `x` is no more than a state of 16 bits, widened and perhaps scaled."""
    while isinstance(x.op, ViewOp) or x.op == ops.multiply:
        x = x.operands[0]
    if not isinstance(x.op, Cast) or x.operands[0].dtype not in HALVES:
        return False
    (x,) = x.operands
    first = x.operands[0] if isinstance(x.op, Concat) else x
    return isinstance(first.op, Slice) and isinstance(first.operands[0], Placeholder)
