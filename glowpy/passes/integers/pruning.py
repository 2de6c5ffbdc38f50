"""Leaving out the channels that only zeros multiply. Floats could be NaN, so it is for integers."""

from collections.abc import Callable

import numpy as np

from glowpy import ops
from glowpy.graph import Array, Constant, Function, Node, Value
from glowpy.graph.types import INTEGERS
from glowpy.ops.axes import replaced
from glowpy.ops.elementwise import Elementwise
from glowpy.ops.joining import Concat
from glowpy.ops.linalg import MatMul, has_wide_sums
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import Broadcast, Reshape
from glowpy.ops.windows import Convolution, WindowReduce
from glowpy.passes.constants import compact, compact_array
from glowpy.passes.rewrite import rebuild, replace_nodes

# Kernels are fastest on whole vectors, so a few idle channels may stay.
_MULTIPLE = 8
# What it costs to put a sum in its place, in multiply-adds.
_PLACING = 24


def prune_channels(function: Function) -> Function:
    if not any(_weights(node) is not None for node in function.nodes):
        return function
    kept = _kept_channels(function)

    def prune(node: Node, new: Callable[[Value], Value]) -> Value | None:
        channels, op = kept.get(node.results[0]), node.op
        if _weights(node) is not None:
            (x, weights), read = node.operands, kept.get(node.operands[0])
            if read is None and channels is None:
                return None
            return op(new(x), _taken(_taken(weights, read, -2), channels, -1))
        if channels is None:
            return None
        if isinstance(op, Reshape):
            op = Reshape((*op.shape[:-1], len(channels)))
        elif isinstance(op, Convolution):
            op = Convolution(op.window, len(channels), op.fill)
        return op(*(new(x) if x in kept else _taken(x, channels, -1) for x in node.operands))

    return rebuild(replace_nodes(function, prune), _without_empty_filters)


def _kept_channels(function: Function) -> dict[Value, Array]:
    """For the values that can do with fewer. Those that have channels in common go together."""
    import networkx as nx  # Most models need not wait for it.

    links = nx.Graph()
    for node in function.nodes:
        if _keeps_channels(node):
            links.add_edges_from((node.result, x) for x in node.operands if not _is_known(x))
        elif _weights(node) is not None:
            links.add_node(node.result)
    order = {node: at for at, node in enumerate(function.nodes)}
    kept: dict[Value, Array] = {}
    families = [x for x in nx.connected_components(links) if all(value.node for value in x)]
    for family in sorted(families, key=lambda x: -max(order[value.node] for value in x)):
        readers = {user for value in family for user in function.users[value]}
        ends = readers | {value.node for value in family}
        products = {node for node in ends if node and not _keeps_channels(node)}
        if None in readers or any(_weights(node) is None for node in products):
            continue
        live = np.logical_or.reduce([_rows_read(node, kept) for node in products & readers])
        count = -(-max(1, live.sum()) // _MULTIPLE) * _MULTIPLE
        if count < live.size:
            kept |= dict.fromkeys(family, np.sort(np.argsort(~live, kind="stable")[:count]))
    return kept


def _weights(node: Node) -> Array | None:
    """Those of a product of bytes in which each result reads every channel."""
    op = node.op
    if not isinstance(op, MatMul) and not (isinstance(op, Convolution) and op.groups == 1):
        return None
    x, weights = node.operands
    array = compact_array(weights)
    is_whole = array is not None and array.shape[-2:] == weights.shape[-2:] and array.size
    return array if is_whole and has_wide_sums(x.dtype, weights.dtype) else None


def _rows_read(product: Node, kept: dict[Value, Array]) -> Array:
    weights = np.asarray(_weights(product))[..., kept.get(product.result, slice(None))]
    return np.asarray(np.moveaxis(weights, -2, 0).reshape(weights.shape[-2], -1).any(1))


def _keeps_channels(node: Node) -> bool:
    op, y = node.op, node.results[0]
    if not y.rank or any(x.shape[-1:] != y.shape[-1:] for x in node.operands):
        return False
    match op:
        case Elementwise():
            return op not in (ops.divide, ops.fmod) or y.dtype not in INTEGERS  # Those can fail.
        case Convolution():
            return op.groups == y.shape[-1] != 1 and _is_known(node.operands[1])
        case Concat(axis):
            return axis != y.rank - 1
    return isinstance(op, Reshape | Reduce | WindowReduce)


def _is_known(x: Value) -> bool:
    return compact_array(x) is not None


def _taken(x: Value, channels: Array | None, axis: int) -> Value:
    if channels is None:
        return x
    source, shape = compact(x), replaced(x.shape, x.rank + axis, len(channels))
    if source.shape[axis] != 1:
        source = Constant(np.take(np.asarray(source), channels, axis), source.name)
    return source if source.shape == shape else Broadcast(shape)(source)


def _without_empty_filters(node: Node) -> Value | None:
    """Their sums are zeros, which something still reads."""
    if (weights := _weights(node)) is None:
        return None
    is_live = np.asarray(weights.reshape(-1, weights.shape[-1]).any(0))
    depth = weights.size // len(is_live) if isinstance(node.op, Convolution) else weights.shape[-2]
    if (~is_live).mean() * depth < _PLACING or is_live.mean() > 0.5 or not is_live.any():
        return None
    x, filters = node.operands
    sums = node.op(x, _taken(filters, np.flatnonzero(is_live), -1))
    padded = ops.pad(sums, [*[(0, 0)] * (sums.rank - 1), (1, 0)])
    return ops.take(padded, np.cumsum(is_live) * is_live, -1)
