"""Finding the kernels that are worth running as a chain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from glowpy.backends.cpu.kernels.base import CpuKernel
from glowpy.backends.cpu.kernels.chains import Chain, Stage
from glowpy.backends.cpu.kernels.loops import Loops
from glowpy.backends.cpu.kernels.packed import PackedGemm
from glowpy.backends.cpu.kernels.products import Gemm, sliding_window
from glowpy.backends.cpu.kernels.streaming import ColumnDots, RowSums, Streamed
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Function, Node, Shape, dims
from glowpy.passes import Fused
from glowpy.passes.chains import Joined, join_chains, private_source, through_reshapes

_MOST_STAGES = 4
# A piece has at least this many rows of a product, so that reading the weights is worth it.
_FEWEST_ROWS = 24


def form_chains(function: Function, target: Target) -> Function:
    chains: dict[Node, list[Node]] = {}
    for node in function.nodes:
        if _goes_by_rows(node, target):
            earlier = _large_source(node, function, target)
            nodes = [*chains.get(earlier, ()), node] if earlier else [node]
            if 1 < len(nodes) <= _MOST_STAGES and _split(nodes, target):
                del chains[nodes[-2]]
                chains[node] = nodes
            else:
                chains[node] = [node]
    return join_chains(function, chains, lambda joined: _chain(joined, target))


def _goes_by_rows(node: Node, target: Target) -> bool:
    """Whether some rows of the result need just those of the operands, and little else."""
    kernel = node.op
    if isinstance(kernel, Gemm) and not isinstance(kernel, PackedGemm):
        panels = node.operands[1].type
        stays_in_cache = panels.with_shape(panels.shape[-3:]).max_bytes <= target.l2_bytes // 2
        is_attention = bool(kernel.batch_axes) or isinstance(kernel, Streamed)
        return (stays_in_cache or is_attention) and sliding_window(kernel.anchor.op) is None
    return isinstance(kernel, Loops) and node.result.rank > 1 and not kernel.group.lookups


def _large_source(node: Node, function: Function, target: Target) -> Node | None:
    """The kernel whose result only `node` reads, if that result is too large to stay in cache."""
    for position, operand in enumerate(() if isinstance(node.op, ColumnDots) else node.operands):
        source = through_reshapes(operand)
        is_panels = position == 1 and isinstance(node.op, Gemm)
        size = source.type.max_bytes
        # Behind a narrow tensor, a chain would keep two wider ones alive at once.
        is_narrow = all(size < x.type.max_bytes for x in (*source.operands[:1], node.result))
        is_large = size > target.l2_bytes // 2 and not is_narrow
        # However few its scores, attention to a cache skips the keys that a mask hides.
        is_attention = isinstance(source.op, ColumnDots) or (
            isinstance(node.op, RowSums) and isinstance(source.op, Loops)
        )
        if (
            (is_large or is_attention)
            and not is_panels
            and private_source(node, position, function)
        ):
            return source.node
    return None


def _split(nodes: Sequence[Node], target: Target) -> tuple[int, int, int] | None:
    """The outermost axis some rows of which stay in cache, how many, and of how many heads."""
    products = [node.op for node in nodes if isinstance(node.op, Gemm)]
    if not products:
        return None
    tile_rows = math.lcm(*(product.tile.rows for product in products))
    passed = [x for a, b in pairwise(nodes) for x in b.operands if through_reshapes(x) is a.result]
    row_bytes = max(x.type.with_shape(x.shape[-1:]).max_bytes for x in passed)
    if any(x.shape[-1:] != through_reshapes(x).shape[-1:] for x in passed):
        return None
    shapes = [x.shape for x in (*passed, *(node.result for node in nodes))]
    for axis in range(-min(map(len, shapes)), -1):
        agree = len({(dims.product(shape[:axis]), shape[axis:-1]) for shape in shapes}) == 1
        if not agree or not all(_can_split(node, axis) for node in nodes):
            continue
        heads = _sharing_heads(products, shapes) if axis == -2 else 1
        inner = heads * dims.upper_bound(dims.product(shapes[0][axis + 1 : -1]))
        # A piece holds whole tiles, unless it holds so many that a part of one hardly matters.
        step = 1 if inner >= 16 * tile_rows else tile_rows // math.gcd(tile_rows, inner)
        fewest = _FEWEST_ROWS * (1 + any(isinstance(x, ColumnDots) for x in products))
        rows = -(-fewest // (inner * step)) * step
        if inner * rows * row_bytes <= target.l2_bytes // 3 or axis == -2:
            return axis, rows, heads
    return None


def _sharing_heads(products: Sequence[Gemm], shapes: Sequence[Shape]) -> int:
    """How many neighbouring heads read one cache."""
    if min(map(len, shapes)) < 3 or not all(isinstance(x, Streamed) for x in products):
        return 1
    if any(x.anchor.result.rank - 3 in x.batch_axes for x in products):
        return 1
    heads = [shape[-3] for shape in shapes]
    common = math.gcd(*(size if isinstance(size, int) else 1 for size in heads))
    return max(count for count in range(1, _FEWEST_ROWS + 1) if common % count == 0)


def _can_split(node: Node, axis: int) -> bool:
    position = node.result.rank + axis
    if isinstance(node.op, Gemm):
        return axis == -2 or not (node.op.batch_axes or isinstance(node.op, Streamed))
    assert isinstance(node.op, Loops)
    rows = node.op.group.rows
    return rows is None or min(rows[1]) > position


def _chain(joined: Joined, target: Target) -> Chain:
    stages = []
    for node, sources in zip(joined.nodes, joined.sources, strict=True):
        assert isinstance(node.op, CpuKernel)
        stages.append(Stage(node.op, sources))
    split = _split(joined.nodes, target)
    assert split
    # Scratch memory may take the room of a result that is no longer stored.
    room = min(s.kernel.group.most_scratch + s.result.max_bytes for s in stages[:-1])
    return Chain(Fused(joined.group.body, room), tuple(stages), *split)
