"""Layers, losses and optimisers, and a trainer that compiles them into one step."""

from glowpy.train.layer import Layer
from glowpy.train.layers import (
    AveragePool,
    BatchNorm,
    Conv,
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    MaxPool,
    Sequential,
    flatten,
    seed,
)
from glowpy.train.loaded import Loaded
from glowpy.train.losses import binary_cross_entropy, cross_entropy, margin_ranking, squared_error
from glowpy.train.optimizers import SGD, Adam, Optimizer
from glowpy.train.recurrent import GRU, LSTM, RNN
from glowpy.train.tensor_files import load_tensors, save_tensors
from glowpy.train.trainer import Trainer
from glowpy.train.variables import Variable, is_training

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "SGD",
    "Adam",
    "AveragePool",
    "BatchNorm",
    "Conv",
    "Dropout",
    "Embedding",
    "Layer",
    "LayerNorm",
    "Linear",
    "Loaded",
    "MaxPool",
    "Optimizer",
    "Sequential",
    "Trainer",
    "Variable",
    "binary_cross_entropy",
    "cross_entropy",
    "flatten",
    "is_training",
    "load_tensors",
    "margin_ranking",
    "save_tensors",
    "seed",
    "squared_error",
]
