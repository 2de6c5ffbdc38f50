"""ResNet-50, ViT-B/16 and a decoder with seeded weights, written once for every engine."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from glowpy.graph import Array

Tensor: TypeAlias = Any
"""Whatever the engine computes with."""


def seeded(name: str, shape: Sequence[int]) -> Array:
    """The name is the seed, so every engine gets the same numbers."""
    return np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, "f4")


class Layers(ABC):
    """The operations that the networks are made of."""

    def __init__(self) -> None:
        self._weights: dict[str, Tensor] = {}

    def weight(self, name: str, *shape: int, spread: float = 0.1, mean: float = 0) -> Tensor:
        if name not in self._weights:
            self._weights[name] = self.constant(seeded(name, shape) * spread + mean)
        return self._weights[name]

    @abstractmethod
    def constant(self, array: Array) -> Tensor: ...
    @abstractmethod
    def convolve(self, x: Tensor, w: Tensor, bias: Tensor, stride: int, pad: int) -> Tensor: ...
    @abstractmethod
    def linear(self, x: Tensor, w: Tensor, bias: Tensor) -> Tensor: ...
    @abstractmethod
    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor: ...
    @abstractmethod
    def attend(self, query: Tensor, key: Tensor, value: Tensor, depth: int) -> Tensor: ...
    @abstractmethod
    def max_pool(self, x: Tensor) -> Tensor: ...
    @abstractmethod
    def mean(self, x: Tensor, axes: Sequence[int]) -> Tensor: ...
    @abstractmethod
    def add(self, a: Tensor, b: Tensor) -> Tensor: ...
    @abstractmethod
    def relu(self, x: Tensor) -> Tensor: ...
    @abstractmethod
    def gelu(self, x: Tensor) -> Tensor: ...
    @abstractmethod
    def reshape(self, x: Tensor, *shape: int) -> Tensor: ...
    @abstractmethod
    def permute(self, x: Tensor, *axes: int) -> Tensor: ...
    @abstractmethod
    def prepend(self, token: Tensor, x: Tensor) -> Tensor: ...
    @abstractmethod
    def first_token(self, x: Tensor) -> Tensor: ...
    @abstractmethod
    def cached(self, name: str, shape: Sequence[int], row: Tensor) -> Tensor:
        """A seeded cache that is kept between runs, once `row` is its last along axis 2."""


@dataclass(frozen=True)
class Network:
    name: str
    shape: tuple[int, ...]
    forward: Callable[[Layers, Tensor], Tensor]

    @property
    def input(self) -> Array:
        return seeded("input", self.shape)


def _convolution(
    net: Layers, name: str, x: Tensor, channels: tuple[int, int], size: int = 1, stride: int = 1
) -> Tensor:
    """With its BatchNorm folded in. An odd window is padded, and an even one cuts patches."""
    before, after = channels
    w = net.weight(name, after, before, size, size, spread=1 / math.sqrt(before * size * size))
    return net.convolve(x, w, net.weight(f"{name}.bias", after), stride, size // 2 * (size % 2))


def _linear(net: Layers, name: str, x: Tensor, before: int, after: int) -> Tensor:
    w = net.weight(name, after, before, spread=1 / math.sqrt(before))
    return net.linear(x, w, net.weight(f"{name}.bias", after))


def _resnet(net: Layers, x: Tensor, width: int, depths: Sequence[int]) -> Tensor:
    x = net.max_pool(net.relu(_convolution(net, "stem", x, (3, width), 7, 2)))
    channels = width
    for stage, depth in enumerate(depths):
        inner = width << stage
        for block in range(depth):
            name, stride = f"{stage}.{block}", 2 if stage and not block else 1
            y = net.relu(_convolution(net, f"{name}.narrow", x, (channels, inner)))
            y = net.relu(_convolution(net, f"{name}.window", y, (inner, inner), 3, stride))
            y = _convolution(net, f"{name}.widen", y, (inner, 4 * inner))
            if not block:
                x = _convolution(net, f"{name}.shortcut", x, (channels, 4 * inner), 1, stride)
            x, channels = net.relu(net.add(x, y)), 4 * inner
    return _linear(net, "head", net.mean(x, (2, 3)), channels, 1000)


def _norm(net: Layers, name: str, x: Tensor, width: int) -> Tensor:
    return net.layer_norm(x, net.weight(name, width, mean=1), net.weight(f"{name}.bias", width))


def _transformer(
    net: Layers, x: Tensor, tokens: int, width: int, depth: int, heads: int, cache: int = 0
) -> Tensor:
    def by_head(name: str, x: Tensor) -> Tensor:
        projected = net.reshape(_linear(net, name, x, width, width), 1, tokens, heads, -1)
        projected = net.permute(projected, 0, 2, 1, 3)
        is_cached = cache and not name.endswith("q")
        return (
            net.cached(name + ".cache", (1, heads, cache, width // heads), projected)
            if is_cached
            else projected
        )

    for layer in range(depth):
        y = _norm(net, f"{layer}.norm1", x, width)
        query, key, value = (by_head(f"{layer}.{role}", y) for role in "qkv")
        y = net.permute(net.attend(query, key, value, width // heads), 0, 2, 1, 3)
        y = net.reshape(y, 1, tokens, width)
        x = net.add(x, _linear(net, f"{layer}.mix", y, width, width))
        y = _norm(net, f"{layer}.norm2", x, width)
        y = net.gelu(_linear(net, f"{layer}.up", y, width, 4 * width))
        x = net.add(x, _linear(net, f"{layer}.down", y, 4 * width, width))
    return _norm(net, "norm", net.first_token(x), width)


def _vit(net: Layers, x: Tensor, side: int, width: int, depth: int, heads: int) -> Tensor:
    patches = (side // 16) ** 2
    x = net.reshape(_convolution(net, "patches", x, (3, width), 16, 16), 1, width, patches)
    x = net.prepend(net.weight("class", 1, 1, width), net.permute(x, 0, 2, 1))
    x = net.add(x, net.weight("positions", patches + 1, width))
    return _linear(net, "head", _transformer(net, x, patches + 1, width, depth, heads), width, 1000)


def _decoder(
    net: Layers, x: Tensor, width: int, depth: int, heads: int, cache: int, words: int
) -> Tensor:
    """One token's step, from its embedding, with a cache that the token fills."""
    return _linear(net, "head", _transformer(net, x, 1, width, depth, heads, cache), width, words)


FULL = [
    Network("ResNet-50", (1, 3, 224, 224), partial(_resnet, width=64, depths=(3, 4, 6, 3))),
    Network("ViT-B/16", (1, 3, 224, 224), partial(_vit, side=224, width=768, depth=12, heads=12)),
    Network(
        "GPT-2 step",
        (1, 1, 768),
        partial(_decoder, width=768, depth=12, heads=12, cache=1024, words=50257),
    ),
]
SMALL = [
    Network("small ResNet", (1, 3, 16, 16), partial(_resnet, width=8, depths=(1,))),
    Network("small ViT", (1, 3, 32, 32), partial(_vit, side=32, width=32, depth=1, heads=2)),
    Network(
        "small decoder",
        (1, 1, 32),
        partial(_decoder, width=32, depth=1, heads=2, cache=600, words=50),
    ),
]
