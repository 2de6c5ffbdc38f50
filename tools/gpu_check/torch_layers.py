"""A network in PyTorch's own operations."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from glowpy.graph import Array
from tools.gpu_check.networks import Layers, seeded


class TorchLayers(Layers):
    def __init__(self, device: str, dtype: torch.dtype, channels_last: bool) -> None:
        super().__init__()
        self._device, self._dtype, self._channels_last = device, dtype, channels_last

    def constant(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array).to(self._device, self._dtype)
        is_turned = self._channels_last and tensor.ndim == 4
        return tensor.contiguous(memory_format=torch.channels_last) if is_turned else tensor

    def convolve(self, x: Tensor, w: Tensor, bias: Tensor, stride: int, pad: int) -> Tensor:
        return functional.conv2d(x, w, bias, stride, pad)

    def linear(self, x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return functional.linear(x, w, bias)

    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, scale.shape, scale, bias)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, depth: int) -> Tensor:
        return functional.scaled_dot_product_attention(query, key, value, scale=depth**-0.5)

    def max_pool(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, 3, 2, 1)

    def mean(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.mean(tuple(axes))

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def relu(self, x: Tensor) -> Tensor:
        return functional.relu(x)

    def gelu(self, x: Tensor) -> Tensor:
        return functional.gelu(x)

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return x.reshape(shape)

    def permute(self, x: Tensor, *axes: int) -> Tensor:
        return x.permute(axes)

    def prepend(self, token: Tensor, x: Tensor) -> Tensor:
        return torch.cat([token, x], 1)

    def first_token(self, x: Tensor) -> Tensor:
        return x[:, 0]

    def cached(self, name: str, shape: Sequence[int], row: Tensor) -> Tensor:
        if name not in self._weights:
            self._weights[name] = self.constant(seeded(name, shape)).contiguous()
        self._weights[name][:, :, -1:] = row
        return self._weights[name]
