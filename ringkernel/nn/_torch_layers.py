"""The PyTorch layers and functions that a network can have, and how each becomes Values.

Each takes its input's Value and real shape first. A function's parameters are then PyTorch's.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .._core.code import require
from . import _graph
from ._graph import Value, Weight

Shape = tuple[int, ...]
Weights = Callable[[str], Weight | None]

ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "multiply": "*", "div": "/", "truediv": "/"}
POINTWISE = frozenset({"relu", "sigmoid", "tanh", "silu", "gelu", "neg"})
# These depend on a tensor's shape and type alone.
QUERIES = frozenset({"size", "dim", "numel", "getattr", "new_zeros", "zeros_like"})
VIEWS = frozenset(
    {
        *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute"),
        *("transpose", "contiguous", "clone", "detach", "float", "to", "getitem", "select"),
        *("Identity", "Dropout", "Flatten", "Unflatten", "dropout"),
    }
)


def _plain(function: Callable[[Value], Value]) -> Callable[..., Value]:
    return lambda x, shape, inplace=False: function(x)


def _silu(x: Value) -> Value:
    return x * _graph.sigmoid(x)


def _softmax(
    x: Value, shape: Shape, dim: Any = None, _stacklevel: int = 3, dtype: Any = None
) -> Value:
    is_last = len(shape) <= 2 if dim is None else dim in (-1, len(shape) - 1)
    require(is_last and dtype in (None, torch.float32), "only in float32 along the last axis")
    return _graph.softmax(x)


def _check_one_axis(normalized_shape: Any) -> None:
    require(len(normalized_shape) == 1, "only along the last axis")


def _layer_norm(
    x: Value,
    shape: Shape,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Value:
    _check_one_axis(normalized_shape)
    return _graph.layer_norm(x, weight, bias, eps=eps)


def _rms_norm(
    x: Value, shape: Shape, normalized_shape: Any, weight: Any = None, eps: float | None = None
) -> Value:
    _check_one_axis(normalized_shape)
    return _graph.rms_norm(x, weight, eps=torch.finfo(torch.float32).eps if eps is None else eps)


def _batch_norm(x: Value, shape: Shape, module: Any, weights: Weights) -> Value:
    require(not module.training, "in training mode; call eval() on the module")
    require(module.running_mean is not None, "it keeps no running statistics")
    require(len(shape) == 2, "only on inputs of shape (rows, channels)")
    roles = ("running_mean", "running_var", "weight", "bias")
    return _graph.batch_norm(x, *map(weights, roles), eps=module.eps)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "relu": _plain(_graph.relu),
    "sigmoid": _plain(_graph.sigmoid),
    "tanh": _plain(_graph.tanh),
    "silu": _plain(_silu),
    "neg": _plain(operator.neg),
    "gelu": lambda x, shape, approximate="none": _graph.gelu(x, approximate=approximate),
    "linear": lambda x, shape, weight, bias=None: _graph.linear(x, weight, bias),
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
}

MODULES: dict[type, Callable[[Value, Shape, Any, Weights], Value]] = {
    nn.Linear: lambda x, _, m, w: _graph.linear(x, w("weight"), w("bias")),
    nn.ReLU: lambda x, *_: _graph.relu(x),
    nn.Sigmoid: lambda x, *_: _graph.sigmoid(x),
    nn.Tanh: lambda x, *_: _graph.tanh(x),
    nn.SiLU: lambda x, *_: _silu(x),
    nn.GELU: lambda x, _, m, w: _graph.gelu(x, approximate=m.approximate),
    nn.Softmax: lambda x, shape, m, w: _softmax(x, shape, m.dim),
    nn.LayerNorm: lambda x, s, m, w: _layer_norm(
        x, s, m.normalized_shape, w("weight"), w("bias"), m.eps
    ),
    nn.RMSNorm: lambda x, s, m, w: _rms_norm(x, s, m.normalized_shape, w("weight"), m.eps),
    nn.BatchNorm1d: _batch_norm,
}


def _recurrent(layer: Callable[..., Value]) -> Callable[[Value, Shape, Any, Weights], list[Value]]:
    def stack(x: Value, shape: Shape, module: Any, weights: Weights) -> list[Value]:
        suffixes, batch = [""], math.prod(shape[:-1])
        if isinstance(module, nn.RNNBase):
            require(not module.bidirectional, "a bidirectional layer needs the future")
            require(not module.proj_size, "with proj_size")
            require(not (module.dropout and module.training), "call eval() on the module")
            suffixes = [f"_l{number}" for number in range(module.num_layers)]
            batch = 1 if len(shape) == 2 else shape[0 if module.batch_first else 1]
        require(batch == 1, f"with a batch of {batch}; give each stream an instance")
        layers, roles = [x], ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        for suffix in suffixes:
            layers.append(layer(layers[-1], *(weights(role + suffix) for role in roles)))
        return layers[1:]

    return stack


RECURRENT = {
    nn.LSTM: _recurrent(_graph.lstm),
    nn.LSTMCell: _recurrent(_graph.lstm),
    nn.GRU: _recurrent(_graph.gru),
    nn.GRUCell: _recurrent(_graph.gru),
}
