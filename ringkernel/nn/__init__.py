"""Networks that stay on the GPU, from PyTorch or from NumPy arrays."""

from ._graph import (
    Input,
    Value,
    batch_norm,
    gelu,
    gru,
    layer_norm,
    linear,
    lstm,
    relu,
    rms_norm,
    sigmoid,
    softmax,
    tanh,
)
from ._network import Network
from ._torch import from_torch

__all__ = [
    "Input",
    "Network",
    "Value",
    "batch_norm",
    "from_torch",
    "gelu",
    "gru",
    "layer_norm",
    "linear",
    "lstm",
    "relu",
    "rms_norm",
    "sigmoid",
    "softmax",
    "tanh",
]
