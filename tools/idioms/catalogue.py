"""The idioms. An input is spelled like "b n 8", with a type first if it is not float32."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from tools.idioms import scripted

RANGES = {"b": (0, 3), "n": (0, 9), "m": (0, 9)}
TOKENS, MATRIX, VECTOR, IMAGE, IDS = "b n 8", "n 8", "n", "b 4 n m", "int b n"


@dataclass(frozen=True)
class Idiom:
    function: Callable[..., Any]
    """If there is a layer, it takes that first."""
    inputs: tuple[str, ...]
    layer: Callable[[], nn.Module] | None = None
    is_scripted: bool = False


def _on(*inputs: str, **functions: Callable[..., Any]) -> dict[str, Idiom]:
    return {name: Idiom(function, inputs) for name, function in functions.items()}


def _layer(
    layer: Callable[[], nn.Module], *inputs: str, call: Callable[..., Any] = lambda f, *x: f(*x)
) -> Idiom:
    return Idiom(call, inputs, layer)


def _assigned(x: torch.Tensor, key: Any, value: Any) -> torch.Tensor:
    y = x.clone()
    y[key] = value
    return y


def _causal(x: torch.Tensor) -> torch.Tensor:
    future = torch.full((x.shape[1], x.shape[1]), -torch.inf).triu(1)
    return (x @ x.transpose(1, 2) + future).softmax(-1) @ x


def _half_norm(x: torch.Tensor) -> torch.Tensor:
    """PyTorch itself would round each step, so the values stay small."""
    half = x.half()
    return (half * torch.rsqrt(half.pow(2).mean(-1, keepdim=True) + 1e-3)).float()


def _rotary(x: torch.Tensor) -> torch.Tensor:
    angles = torch.arange(x.shape[1])[:, None] * 0.5 ** torch.arange(4).repeat(2)
    return x * angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles.sin()


def _bags(layer: nn.Module, ids: torch.Tensor) -> torch.Tensor:
    return layer(ids, torch.arange(0, ids.shape[0], 2))


IDIOMS = {
    **_on(
        TOKENS,
        squeeze_all=lambda x: x.squeeze(),
        squeeze_batch=lambda x: x.squeeze(0),
        squeeze_then_sum=lambda x: x.squeeze(1).sum(-1).sum(),
        squeeze_then_softmax=lambda x: x.sum(1, keepdim=True).squeeze().softmax(0),
        view_by_batch=lambda x: x.view(x.size(0), -1),
        view_rows=lambda x: x.reshape(-1, 8) * 2,
        view_heads=lambda x: x.view(x.shape[0], x.shape[1], 2, 4).transpose(1, 2),
        view_swapped=lambda x: x.reshape(x.shape[1], x.shape[0], 8),
        flatten=lambda x: x.flatten(1),
        unflatten=lambda x: x.unflatten(2, (4, 2)).amax(-1),
        permute=lambda x: x.permute(2, 0, 1).contiguous() + 1,
        expand=lambda x: x[:, :, None].expand(-1, -1, 3, -1),
        expand_as=lambda x: x.sum(1, keepdim=True).expand_as(x),
        repeat=lambda x: x.repeat(1, 2, 1),
        repeat_interleave=lambda x: x.repeat_interleave(2, dim=1),
        last_token=lambda x: x[:, -1],
        first_token=lambda x: x[:, 0],
        all_but_last=lambda x: x[:, :-1],
        differences=lambda x: x[:, 1:] - x[:, :-1],
        last_three=lambda x: x[:, -3:],
        every_other=lambda x: x[:, 1::2],
        first_half=lambda x: x[:, : x.shape[1] // 2],
        flip=lambda x: x.flip(1),
        roll=lambda x: x.roll(2, 1),
        chunk=lambda x: torch.mul(*x.chunk(2, -1)),
        split=lambda x: x.split([3, 5], -1)[1],
        unbind=lambda x: sum(x.unbind(-1)[:3]),
        stack=lambda x: torch.stack([x, -x], 1),
        prepend=lambda x: torch.cat([torch.ones(x.shape[0], 1, 8), x], 1),
        pad=lambda x: F.pad(x, (1, 0, 2, 3), value=0.5),
        pad_to_multiple=lambda x: F.pad(x, (0, 0, 0, (4 - x.shape[1] % 4) % 4)),
        pad_or_crop=lambda x: F.pad(x, (0, 0, 0, 5 - x.shape[1])),
        pad_reflect=lambda x: F.pad(x, (2, 2), mode="reflect"),
        pad_circular=lambda x: F.pad(x, (2, 1), mode="circular"),
        unfold=lambda x: x.unfold(2, 3, 2),
        diagonal=lambda x: (x @ x.transpose(1, 2)).diagonal(dim1=1, dim2=2),
        tril=lambda x: x.tril(-1),
        total=lambda x: x.sum(1),
        mean=lambda x: x.mean(1),
        variance=lambda x: x.var(-1),
        deviation=lambda x: x.std(-1, unbiased=False),
        product=lambda x: x.prod(1),
        maximum=lambda x: x.max(1),
        argmax=lambda x: x.argmax(-1),
        logsumexp=lambda x: x.logsumexp(-1),
        norm=lambda x: x.norm(dim=1),
        normalize=lambda x: F.normalize(x, dim=-1),
        cumsum=lambda x: x.cumsum(1),
        any_all=lambda x: (x > 0).any(1) & (x > -1).all(1),
        softmax=lambda x: x.softmax(1),
        log_softmax=lambda x: x.log_softmax(-1),
        sort=lambda x: x.sort(1, descending=True),
        topk=lambda x: x.topk(3),
        divide_by_length=lambda x: x / x.shape[1],
        scale_by_root=lambda x: x * x.shape[1] ** -0.5,
        positions=lambda x: x + torch.arange(x.shape[1])[:, None],
        countdown=lambda x: x + torch.arange(x.shape[1] - 1, -1, -1)[:, None],
        short_range=lambda x: torch.arange(2, x.shape[1] + 2, 3) + x.sum(),
        zeros_like=lambda x: torch.zeros_like(x) + x.new_ones(x.shape[0], 1, 1),
        eye=lambda x: torch.eye(x.shape[1]) @ x,
        where=lambda x: torch.where(x > 0, x, x.exp()),
        masked_fill=lambda x: x.masked_fill(x < 0, -9.0),
        clamp=lambda x: x.clamp(-0.5, 0.7),
        rounding=lambda x: (x * 4).round() + (x * 3).floor() + (x * 5).ceil(),
        remainder=lambda x: x % 0.75 + x.fmod(-0.75),
        to_integers=lambda x: (x * 9).long() // 4 % 3,
        atan2=lambda x: torch.atan2(x, x.flip(-1)),
        nan_to_num=lambda x: x.log().nan_to_num(1.0),
        activations=lambda x: F.gelu(x) + F.silu(x) + F.mish(x) + F.elu(x) + F.hardswish(x),
        glu=lambda x: F.glu(x),
        einsum=lambda x: torch.einsum("bic,bjc->bij", x, x),
        causal_attention=_causal,
        fused_attention=lambda x: F.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True),
        rotary=_rotary,
        half_norm=_half_norm,
        assign_slice=lambda x: _assigned(x, (slice(None), slice(None), slice(2, 5)), 0),
        assign_last=lambda x: _assigned(x, (slice(None), -1), x[:, 0]),
        assign_by_mask=lambda x: _assigned(x, x < 0, 1.0),
        select_by_mask=lambda x: x[x > 0],
        rows_by_mask=lambda x: x[x[..., 0] > 0].sum(0),
        index_by_list=lambda x: x[..., [7, 0, -2]],
        gather_best=lambda x: x.gather(2, x.argmax(2, keepdim=True)),
    ),
    **_on(
        VECTOR,
        nonzero=lambda x: (x > 0).nonzero(),
        nonzero_squeezed=lambda x: x[(x > 0).nonzero().squeeze()].sum(),
        masked_select=lambda x: x.masked_select(x > 0).cumsum(0),
        unique=lambda x: torch.unique((x * 2).long()),
        outer=lambda x: torch.outer(x, x),
        meshgrid=lambda x: torch.stack(torch.meshgrid(x, x[:2], indexing="ij")),
        counted_slice=lambda x: x[: (x > 0).sum()],
    ),
    **_on(
        IDS,
        one_hot=lambda ids: F.one_hot(ids, 10),
        padding_mask=lambda ids: (ids != 0).long().cumsum(1) * (ids != 0),
        sequence_mask=lambda ids: torch.arange(ids.shape[1]) < (ids > 4).sum(1, keepdim=True),
        scatter_add=lambda ids: torch.zeros(ids.shape[0], 10).scatter_add(1, ids, ids.float()),
        bits=lambda ids: torch.div(ids - 5, 2, rounding_mode="trunc") + (ids - 5) % 3,
    ),
    **_on(
        "n 8",
        "m 8",
        late_broadcast=lambda x, y: x + y,
        concatenate=lambda x, y: torch.cat([x, y]),
        pairwise=lambda x, y: (x[:, None] - y).pow(2).sum(-1),
        similarity=lambda x, y: x @ y.T,
        crop_to_other=lambda x, y: x[: y.shape[0]],
        pad_to_other=lambda x, y: F.pad(x, (0, 0, 0, y.shape[0] - x.shape[0])),
    ),
    **_on(
        IMAGE,
        upsample_nearest=lambda x: F.interpolate(x, scale_factor=2),
        upsample_by_half=lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        resize_to_fixed=lambda x: F.interpolate(x, (5, 4), mode="bilinear", align_corners=True),
        resize_to_transposed=lambda x: F.interpolate(x, (x.shape[3], x.shape[2]), mode="bicubic"),
        max_pool=lambda x: F.max_pool2d(x, 2, ceil_mode=True),
        average_pool=lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        global_pool=lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1),
        pixel_shuffle=lambda x: F.pixel_shuffle(x, 2),
        grid_sample=lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False),
        patches=lambda x: F.unfold(x, 2),
    ),
    "linear": _layer(lambda: nn.Linear(8, 5), TOKENS),
    "layer_norm": _layer(lambda: nn.LayerNorm(8), TOKENS),
    "embedding": _layer(lambda: nn.Embedding(10, 4), IDS),
    "embedding_bag": _layer(lambda: nn.EmbeddingBag(10, 4, mode="sum"), "int n", call=_bags),
    "embedding_bag_rows": _layer(lambda: nn.EmbeddingBag(10, 4), IDS),
    "convolution": _layer(lambda: nn.Conv2d(4, 3, 3, 2, 1), IMAGE),
    "convolution_same": _layer(lambda: nn.Conv1d(4, 3, 4, padding="same"), "b 4 n"),
    "transposed_convolution": _layer(lambda: nn.ConvTranspose2d(4, 3, 3, 2, 1, 1), IMAGE),
    "batch_norm": _layer(lambda: nn.BatchNorm2d(4), IMAGE),
    "group_norm": _layer(lambda: nn.GroupNorm(2, 4), IMAGE),
    "instance_norm": _layer(lambda: nn.InstanceNorm2d(4), IMAGE),
    "lstm": _layer(lambda: nn.LSTM(8, 4, batch_first=True), TOKENS, call=lambda f, x: f(x)[0]),
    "gru": _layer(lambda: nn.GRU(8, 4, bidirectional=True), "n b 8", call=lambda f, x: f(x)[1]),
    "multi_head": _layer(
        lambda: nn.MultiheadAttention(8, 2), "n b 8", call=lambda f, x: f(x, x, x)
    ),
    "encoder_layer": _layer(lambda: nn.TransformerEncoderLayer(8, 2, 16), "n b 8"),
    **{f"script_{f.__name__}": Idiom(f, (MATRIX,), is_scripted=True) for f in scripted.FUNCTIONS},
}
