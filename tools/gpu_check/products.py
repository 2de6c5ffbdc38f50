"""The products that the sweep times: the networks' own, and others that they lack."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from glowpy import ops
from glowpy.graph import Function, Module, Value
from glowpy.ops.linalg import MatMul
from glowpy.ops.windows import Convolution, Window
from tools.gpu_check.networks import FULL, SMALL, Network
from tools.gpu_check.networks_stage import load_network

# Rows, columns and depth: encoders, prompts, batches of tokens, and large batches.
_MATRICES = [
    *((128, 384, 384), (128, 1536, 384), (128, 384, 1536), (16, 2048, 2048), (512, 1024, 4096)),
    *((1576, 2304, 768), (1576, 768, 3072), (4096, 4096, 1024), (12544, 96, 16), (3136, 24, 144)),
    *((1, 4096, 4096), (1, 576, 1536), (4, 2048, 2048)),
]
# Images, side, channels and filters of a 3x3 convolution.
_CONVOLUTIONS = [
    (1, 56, 128, 32),
    (1, 14, 256, 256),
    (8, 28, 128, 128),
    (32, 14, 256, 256),
    (8, 7, 512, 512),
]


def sources(is_small: bool) -> Iterator[Callable[[], Function]]:
    if is_small:
        yield partial(_network, SMALL[2], "float32")
        return
    for dtype in ("float32", "float16"):
        yield from (partial(_network, network, dtype) for network in FULL)
    yield from (partial(_others, dtype) for dtype in ("float32", "float16", "int8"))


def _network(network: Network, dtype: str) -> Function:
    return load_network(network, dtype)[0].main


def _others(dtype: str) -> Function:
    module, results = Module(), []

    def layer(op: MatMul | Convolution, shape: tuple[int, ...], weights: tuple[int, ...]) -> Value:
        y = op(
            module.input(f"x{len(results)}", shape, dtype), ops.as_value(np.ones(weights, dtype))
        )
        return ops.maximum(y + np.arange(weights[-1]).astype(y.dtype), 0).astype(dtype)

    for rows, columns, depth in _MATRICES:
        results.append(layer(MatMul(), (rows, depth), (depth, columns)))
    convolve = Convolution(Window.of((3, 3), pads=[(1, 1)] * 2))
    for images, side, channels, filters in _CONVOLUTIONS:
        results.append(layer(convolve, (images, side, side, channels), (3, 3, channels, filters)))
    return module.define({f"y{at}": y for at, y in enumerate(results)})
