"""Random weights that behave like trained ones."""

import torch
from torch import nn


@torch.no_grad()
def seed_batch_norms(network: nn.Module, batch: torch.Tensor) -> None:
    """Take the statistics from one batch, so that activations neither vanish nor explode."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            # The initial ones and zeros would hide a compiler's mistakes in folding them.
            layer.weight.uniform_(0.5, 1.5)
            layer.bias.uniform_(0.0, 1.0)
    network.train()(batch)
