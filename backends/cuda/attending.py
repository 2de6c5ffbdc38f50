"""Finding the three kernels that make up attention."""

from glowpy.backends.cuda.kernels.attention import Attention, suits_a_block
from glowpy.backends.cuda.kernels.products import Gemm
from glowpy.backends.cuda.kernels.rows import Rows
from glowpy.graph import Function, Node, TensorType
from glowpy.ops.linalg import MatMul
from glowpy.passes.chains import Joined, join_chains, private_source


def join_attention(function: Function) -> Function:
    chains: dict[Node, list[Node]] = {}
    for node in function.nodes:
        stages = _attention_ending_in(node, function)
        if stages and stages[0] not in chains:
            chains[node] = stages
    return join_chains(function, chains, _kernel_for)


def _attention_ending_in(mixing: Node, function: Function) -> list[Node] | None:
    weighting = _matrices_source(mixing, 0, function) if _is_matrix_product(mixing) else None
    if weighting is None or not isinstance(weighting.op, Rows):
        return None
    weights = weighting.result.type
    if weighting.op.group.rows != (weights.shape, (weights.rank - 1,)):
        return None
    for position, scores in enumerate(weighting.operands):
        scoring = _matrices_source(weighting, position, function)
        if not scoring or not _is_matrix_product(scoring) or scores.shape != weights.shape:
            continue
        assert isinstance(scoring.op, Gemm) and isinstance(mixing.op, Gemm)
        if suits_a_block(scoring.op, mixing.op):
            return [scoring, weighting, mixing]
    return None


def _is_matrix_product(node: Node) -> bool:
    return isinstance(node.op, Gemm) and isinstance(node.op.anchor.op, MatMul)


def _matrices_source(node: Node, position: int, function: Function) -> Node | None:
    """The node whose matrices are this operand's, if nothing else reads them."""
    source, shape = private_source(node, position, function), node.operands[position].shape
    return (
        source if source and len(shape) > 1 and source.results[0].shape[-2:] == shape[-2:] else None
    )


def _kernel_for(joined: Joined) -> Attention:
    scoring, weighting, mixing = (node.op for node in joined.nodes)
    assert isinstance(scoring, Gemm) and isinstance(mixing, Gemm)
    assert isinstance(weighting, Rows)
    position = [isinstance(source, TensorType) for source in joined.sources[1]].index(True)
    return Attention(joined.group, scoring, weighting, mixing, position)
