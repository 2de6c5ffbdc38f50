"""Norms that take a residual or embeddings, and those that came before ONNX's own."""

from glowpy import ops
from glowpy.graph import Value, require
from glowpy.graph.types import INT32
from glowpy.loader.broadcasting import stretched_to
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.normalization import rms_norm
from glowpy.loaders.onnx.converters.onnx_runtime.declaring import INT, contributed, declare
from glowpy.ops.axes import normalize_axis
from glowpy.ops.layers.normalization import moments
from glowpy.ops.precision import widen

_LAYER_NORM = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
_SKIP_OUTPUTS = "-> output mean inv_std_var input_skip_bias_sum"

declare("LayerNormalization", "X Scale B? -> Y Mean InvStdDev", "", **_LAYER_NORM)


@contributed("SimplifiedLayerNormalization", "X scale -> Y inv_std_var", "", **_LAYER_NORM)
def simplified_norm(node: Call, x: Value, scale: Value) -> list[Value]:
    power = _mean_square(widen(x), normalize_axis(node["axis"], x.rank))
    return [rms_norm(node, x, scale), _inverse_root(node, power)]


@contributed("SkipLayerNormalization", f"x skip gamma beta? bias? {_SKIP_OUTPUTS}", epsilon=1e-12)
def skip_norm(
    node: Call,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
) -> list[Value]:
    total = _residual(x, skip, bias)
    mean, variance = moments(total, [-1])
    y = _layer_norm(node, total, gamma, beta)
    return [y.astype(x.dtype), mean, _inverse_root(node, variance), total.astype(x.dtype)]


@contributed(
    "SkipSimplifiedLayerNormalization", f"x skip gamma bias? {_SKIP_OUTPUTS}", epsilon=1e-12
)
def skip_simplified_norm(
    node: Call, x: Value, skip: Value, gamma: Value, bias: Value | None = None
) -> list[Value]:
    total = _residual(x, skip, bias)
    y, power = ops.RMSNorm(x.rank - 1, node["epsilon"])(total, gamma), _mean_square(total, -1)
    mean = ops.full(power.shape, 0, power.dtype)
    return [y.astype(x.dtype), mean, _inverse_root(node, power), total.astype(x.dtype)]


@contributed("GatedRMSNorm", "X scale gate", activation="silu", epsilon=1e-5)
def gated_norm(node: Call, x: Value, scale: Value, gate: Value) -> Value:
    groups = widen(x).reshape(*x.shape[:-1], -1, scale.size)
    y = ops.RMSNorm(x.rank, node["epsilon"])(groups, scale).reshape(x.shape)
    is_plain = node.choice("activation", "silu", "swish", "sigmoid") == "sigmoid"
    return (y * (ops.Sigmoid() if is_plain else ops.Swish())(widen(gate))).astype(x.dtype)


@contributed(
    "EmbedLayerNormalization",
    "input_ids segment_ids? word position segment? gamma beta mask? position_ids?"
    "-> output mask_index embedding_sum",
    epsilon=1e-12,
    mask_index_type=INT,
)
@contributed(
    "QEmbedLayerNormalization",
    "input_ids segment_ids? word position segment? gamma beta mask? "
    "word_scale position_scale segment_scale? gamma_scale beta_scale "
    "word_zero position_zero segment_zero? gamma_zero beta_zero -> output mask_index",
    epsilon=1e-12,
)
def embed_norm(node: Call, ids: Value, segments: Value | None) -> list[Value]:
    require(ids.rank == 2, f"{ids.type} is not a batch of tokens")

    def real(name: str, x: Value) -> Value:
        if f"{name}_scale" not in node:
            return x
        parameters = (node.tensor(f"{name}_{part}").reshape(()) for part in ("scale", "zero"))
        return ops.Dequantize()(x, *parameters)

    def rows(name: str, indices: Value) -> Value:
        return real(name, ops.take(node.tensor(name), indices))

    words = rows("word", ids)
    if "position_ids" in node:
        places = rows("position", node.tensor("position_ids"))
    else:
        places = real("position", ops.narrow(node.tensor("position"), 0, 0, ids.shape[1]))
    total = widen(words) + stretched_to(widen(places), words.shape)
    if segments is not None and "segment" in node:
        total = total + widen(rows("segment", segments))
    y = _layer_norm(node, total, *(real(name, node.tensor(name)) for name in ("gamma", "beta")))
    seen = ops.equal(node.tensor("mask"), 1) if "mask" in node else ops.full(ids.shape, False)
    return [y.astype(words.dtype), seen.astype(INT32).sum(1), total.astype(words.dtype)]


def _residual(x: Value, skip: Value, bias: Value | None) -> Value:
    """The bias comes first, as it does in the product that made `x`."""
    biased = widen(x) if bias is None else widen(x) + widen(bias)
    return biased + stretched_to(widen(skip), x.shape)


def _layer_norm(node: Call, x: Value, gamma: Value, beta: Value | None) -> Value:
    layer = ops.LayerNorm(x.rank - 1, node["epsilon"])
    return layer(x, gamma) if beta is None else layer(x, gamma, beta)


def _mean_square(x: Value, axis: int) -> Value:
    return (x * x).mean(range(axis % x.rank, x.rank), keepdims=True)


def _inverse_root(node: Call, power: Value) -> Value:
    return 1 / ops.sqrt(power + node["epsilon"])
