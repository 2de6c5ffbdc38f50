"""The attentions, and the rotation of queries and keys. Heads are [batch, heads, rows, width]."""

import math

from glowpy import ops
from glowpy.graph import Dim, Value, dims, require
from glowpy.graph.types import INT64
from glowpy.loader.broadcasting import stretched, stretched_to
from glowpy.loader.shapes import split_by_sizes
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.onnx_runtime.declaring import FLOAT, INT, INTS, contributed
from glowpy.loaders.onnx.converters.onnx_runtime.dynamic import scaled_product
from glowpy.ops.arrays.selection import update_slices
from glowpy.ops.arrays.storage import float_info
from glowpy.ops.arrays.tiling import along
from glowpy.ops.precision import widen

_MASKING = {"num_heads": INT, "scale": 0.0, "mask_filter_value": -10000.0, "unidirectional": 0}
_PROJECTING = _MASKING | {"do_rotary": 0, "past_present_share_buffer": 0}


@contributed(
    "Attention",
    "input weights bias? mask? past? attention_bias? past_sequence_length? -> output present",
    **_PROJECTING,
    qkv_hidden_sizes=INTS,
    rotary_embedding_dim=INT,
)
def attention(node: Call, x: Value, weights: Value, bias: Value | None = None) -> list[Value]:
    """Three products, and not one: each is then read where it lies, as in the unfused model."""
    parts = [x @ part for part in _thirds(node, weights)]
    if bias is not None:
        parts = [part + own for part, own in zip(parts, _thirds(node, bias), strict=True)]
    return _attend_to_self(node, parts)


@contributed(
    "QAttention",
    "input weight bias input_scale weight_scale mask? input_zero? weight_zero? past?"
    "-> output present",
    **_PROJECTING,
)
def quantized_attention(node: Call, x: Value, weights: Value, bias: Value) -> list[Value]:
    scales = node.tensor("input_scale"), node.tensor("weight_scale")
    zeros = node.optional("input_zero"), node.optional("weight_zero")
    return _attend_to_self(
        node, _thirds(node, scaled_product(node, x, weights, *scales, *zeros, bias))
    )


@contributed(
    "MultiHeadAttention",
    "query key? value? bias? mask? attention_bias? past_key? past_value? past_sequence_length? "
    "cache_indirection? -> output present_key present_value qk",
    **_MASKING,
)
def multi_head_attention(
    node: Call, q: Value, k: Value | None = None, v: Value | None = None, bias: Value | None = None
) -> list[Value]:
    """An operand of rank 5 holds several of the three. One of rank 4 has its heads and its bias."""
    node.refuse("past_sequence_length", "cache_indirection")
    given = [x for x in (q, k, v) if x is not None]
    if (last := given[-1]).rank == 5:
        count = dims.fixed(last.shape[3])
        given[-1:] = [last[:, :, :, at].reshape(*last.shape[:2], -1) for at in range(count)]
    require(len(given) == 3, "it needs a query, a key and a value")
    start: Dim = 0
    for at, x in enumerate(given):
        if x.rank != 4:
            own = x if bias is None else x + ops.narrow(bias, 0, start, x.shape[-1])
            given[at], start = _split_heads(own, node["num_heads"]), start + x.shape[-1]
    q, k, v = given
    if "past_key" in node:
        k = ops.concatenate([node.tensor("past_key"), k], 2)
        v = ops.concatenate([node.tensor("past_value"), v], 2)
    scores = _masked_scores(node, q, k, k.shape[2] - given[1].shape[2])
    return [_weighted_sum(ops.Softmax(3)(scores), v), k, v, scores.astype(q.dtype)]


@contributed(
    "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? sin_cache? "
    "position_ids? attention_bias? head_sink? k_scale? v_scale? q_norm_weight? k_norm_weight? "
    "query_seqlens? -> output present_key present_value output_qk",
    causal=1,
    do_rotary=0,
    kv_num_heads=INT,
    local_window_size=-1,
    num_heads=INT,
    qk_output=0,
    rotary_interleaved=0,
    scale=0.0,
    sliding_window_cache=0,
    smooth_softmax=0,
    softcap=0.0,
    k_quant_type="NONE",
    v_quant_type="NONE",
    kv_cache_bit_width=INT,
    **dict.fromkeys(["q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon"], FLOAT),
)
def group_query_attention(
    node: Call, q: Value, k: Value | None, v: Value | None, past: Value | None
) -> list[Value]:
    """A cache may be longer than what it holds, and each sequence has its own length."""
    node.refuse("q_norm_weight", "k_norm_weight", "query_seqlens", sliding_window_cache=0)
    node.refuse(k_quant_type="NONE", v_quant_type="NONE", qk_output=0)
    heads, shared = node["num_heads"], node["kv_num_heads"]
    if k is None or v is None:
        packed = _split_heads(q, heads + 2 * shared)
        q, k, v = packed[:, :heads], packed[:, heads:-shared], packed[:, -shared:]
    else:
        q, k, v = _split_heads(q, heads), _split_heads(k, shared), _split_heads(v, shared)
    (batch, _, rows, _), capacity = q.shape, 0 if past is None else past.shape[2]
    total = node.dim("total_sequence_length", dims.upper_bound(capacity + rows))
    lengths = node.tensor("seqlens_k").reshape(batch, 1, 1, 1).astype(INT64) + 1
    # A first prompt may be padded on the right, and so be longer than its length.
    is_first = ops.equal(total, rows)
    before = ops.where(is_first, 0, lengths - rows)
    known = node.folder.peek(node.tensor("seqlens_k"))
    if is_full := known is not None and {*(known + 1).flat} == {total} == {capacity + rows}:
        before, lengths = (ops.full((1, 1, 1, 1), size) for size in (capacity, total))
    positions = before + along(ops.arange(rows), 2, 4)
    if node["do_rotary"]:
        at = ops.broadcast_to(positions[:, 0, :, 0], (batch, rows))
        if (given := node.optional("position_ids")) is not None:
            # Of a first prompt's positions, only the very first is read.
            at = ops.where(is_first, at + given[:1, :1], stretched_to(given, at.shape))
        q, k = (_rotated(node, x, at, node["rotary_interleaved"]) for x in (q, k))
    k, v = (
        ops.concatenate([cache, new], 2)
        if is_full and cache is not None
        else _appended(cache, new, before, total)
        for cache, new in ((past, k), (node.optional("past_value"), v))
    )

    scores = _scores(node, q, ops.narrow(k, 2, 0, total))
    if cap := node["softcap"]:
        scores = ops.tanh(scores / cap) * cap
    if "attention_bias" in node:
        bias = ops.narrow(node.tensor("attention_bias"), 3, 0, total)
        scores = scores + stretched_to(widen(bias), scores.shape)
    keys = ops.arange(total)
    is_seen = keys <= (ops.minimum(positions, lengths - 1) if node["causal"] else lengths - 1)
    if node["local_window_size"] >= 0:
        is_seen &= keys > positions - node["local_window_size"]
    weights = _softmax_with_sink(node, ops.where(is_seen, scores, -math.inf), is_seen)
    return [_weighted_sum(weights, ops.narrow(v, 2, 0, total)), k, v]


@contributed(
    "RotaryEmbedding",
    "input position_ids cos_cache sin_cache",
    interleaved=0,
    is_packed_batching=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=FLOAT,
)
def rotary_embedding(node: Call, x: Value, positions: Value, cosines: Value) -> Value:
    """One position alone is the first of a run."""
    heads = x
    if x.rank == 3:
        is_partial = node["rotary_embedding_dim"] and node["num_heads"]
        heads = _split_heads(
            x, node["num_heads"] if is_partial else x.shape[2] // (2 * cosines.shape[1])
        )
    if positions.rank < 2:
        positions = positions.reshape(1, 1).astype(INT64) + ops.arange(heads.shape[2])
    y = _rotated(node, heads, positions, node["interleaved"])
    return _joined_heads(y) if x.rank == 3 else y


def _thirds(node: Call, x: Value) -> list[Value]:
    """The parts of the last axis that belong to the queries, the keys and the values."""
    return split_by_sizes(x, x.rank - 1, node.get("qkv_hidden_sizes") or [x.shape[-1] // 3] * 3)


def _attend_to_self(node: Call, projected: list[Value]) -> list[Value]:
    node.refuse("past_sequence_length", do_rotary=0, past_present_share_buffer=0)
    q, k, v = (_split_heads(x, node["num_heads"]) for x in projected)
    present = ops.stack([k, v]) if node.wants(1) or "past" in node else None
    if present is not None and "past" in node:
        present = ops.concatenate([node.tensor("past"), present], 3)
        k, v = present[0], present[1]
    y = _weighted_sum(ops.Softmax(3)(_masked_scores(node, q, k, k.shape[2] - q.shape[2])), v)
    return [y] if present is None else [y, present]


def _split_heads(x: Value, heads: Dim) -> Value:
    require(x.rank == 3 and heads != 0, f"{x.type} cannot be split into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def _joined_heads(x: Value) -> Value:
    batch, heads, rows, width = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, rows, heads * width)


def _grouped_product(x: Value, shared: Value) -> Value:
    """Heads that share a key or a value see it through a broadcast, so that none is repeated."""
    (batch, heads, rows, depth), groups = x.shape, shared.shape[1]
    product = x.reshape(batch, groups, heads // groups, rows, depth) @ widen(shared)[:, :, None]
    return product.reshape(batch, heads, rows, shared.shape[3])


def _scores(node: Call, q: Value, k: Value) -> Value:
    scale = node["scale"] or 1 / math.sqrt(dims.fixed(q.shape[3]))
    return _grouped_product(widen(q), k.transpose(0, 1, 3, 2)) * scale


def _weighted_sum(weights: Value, v: Value) -> Value:
    return _joined_heads(_grouped_product(weights, v)).astype(v.dtype)


def _masked_scores(node: Call, q: Value, k: Value, past: Dim) -> Value:
    """Padding is only outweighed, by `mask_filter_value`. The future is left out."""
    scores = _scores(node, q, k)
    batch, _, rows, total = scores.shape
    penalty = None
    if "mask" in node:
        is_seen = _unpadded(node.tensor("mask").astype(INT64), batch, total)
        penalty = ops.where(is_seen, 0, ops.as_value(node["mask_filter_value"], scores.dtype))
    if node["unidirectional"]:
        is_future = (ops.arange(total) > ops.arange(rows)[:, None] + past) & (
            ops.as_value(rows) > 1
        )
        lowest = ops.as_value(float(float_info(scores.dtype).min), scores.dtype)
        penalty = ops.where(is_future, lowest, 0 if penalty is None else penalty)
    if "attention_bias" in node:
        bias = widen(node.tensor("attention_bias"))
        penalty = bias if penalty is None else ops.add(*stretched(bias, penalty))
    return scores if penalty is None else scores + stretched_to(penalty, scores.shape)


def _unpadded(mask: Value, batch: Dim, total: Dim) -> Value:
    """A mask is ones and zeros; or else the sequences' ends, and then perhaps their starts."""
    if mask.rank > 1:
        require(mask.rank < 4, f"its mask {mask.type} must have at most three axes")
        return ops.expand_dims(mask > 0, range(1, 5 - mask.rank))
    keys = ops.arange(total)
    is_seen = keys < along(ops.narrow(mask, 0, 0, batch), 0, 4)
    if mask.size == 2 * batch:
        return is_seen & (keys >= along(ops.narrow(mask, 0, batch, batch), 0, 4))
    require(
        dims.lower_bound(mask.size - batch) <= 0 or mask.size == 3 * batch + 2,
        "its mask does not suit its batch",
    )
    return is_seen


def _appended(cache: Value | None, new: Value, before: Value, total: Dim) -> Value:
    """What a cache holds `before`, then the new rows, and then zeros."""
    cache = new[:, :, :0] if cache is None else cache
    room = dims.maximum(total - cache.shape[2], 0)
    cache = ops.pad(cache, [(0, 0), (0, 0), (0, room), (0, 0)])
    cache = ops.where(along(ops.arange(cache.shape[2]), 2, 4) < before, cache, 0)
    # A negative position would count from the end, and must fail.
    first = ops.where(before < 0, cache.shape[2], before)[..., 0]
    return update_slices(cache, 2, first + ops.arange(new.shape[2]), new)


def _softmax_with_sink(node: Call, scores: Value, is_seen: Value) -> Value:
    """A sink is one more score, whose weight is dropped."""
    if "head_sink" not in node and node["smooth_softmax"] != 1:
        return (
            ops.where(is_seen, ops.Softmax(3)(scores), 0)
            if node["local_window_size"] >= 0
            else ops.Softmax(3)(scores)
        )
    sink = along(widen(node.tensor("head_sink")), 1, 4) if "head_sink" in node else 0
    peak = ops.maximum(scores.max(3, keepdims=True), sink)
    weights = ops.exp(scores - peak)
    return weights / (weights.sum(3, keepdims=True) + ops.exp(sink - peak))


def _rotated(node: Call, x: Value, positions: Value, is_interleaved: bool) -> Value:
    """The first part of each head, turned in pairs: neighbours, or else those half a part apart."""
    tables = (widen(node.tensor(f"{name}_cache")) for name in ("cos", "sin"))
    half = node.get("rotary_embedding_dim", 0) // 2 or node.tensor("cos_cache").shape[1]
    frame = x.shape[:3]
    positions = stretched_to(positions, (frame[0], frame[2]))[:, None]
    cos, sin = (ops.take(ops.narrow(table, 1, 0, half), positions) for table in tables)
    axis = 4 if is_interleaved else 3
    pairs = widen(ops.narrow(x, 3, 0, 2 * half))
    pairs = pairs.reshape(*frame, *((half, 2) if is_interleaved else (2, half)))
    a, b = (ops.squeeze(ops.narrow(pairs, axis, at, 1), axis) for at in (0, 1))
    turned = ops.stack([a * cos - b * sin, b * cos + a * sin], axis).reshape(*frame, 2 * half)
    return ops.concatenate([turned.astype(x.dtype), x[..., 2 * half :]], 3)
