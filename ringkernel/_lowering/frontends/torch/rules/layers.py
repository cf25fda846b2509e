"""Products, attention, norms and recurrent layers."""

from typing import Any

import numpy as np

from ....._core.code import require
from .... import arrays as a
from .... import graph as g
from ....graph import Node
from .table import Op, rule

_NO_DROPOUT = "dropout is on, and draws random numbers. Call `model.eval()`"


@rule("matmul mm bmm mv dot vdot")
def _matmul(
    op: Op, x: Node, other: Any = None, mat2: Any = None, vec: Any = None, tensor: Any = None
) -> Node:
    return a.matmul(x, other or mat2 or vec or tensor)


@rule("linear")
def _linear(op: Op, x: Node, weight: Node, bias: Node | None) -> Node:
    return a.linear(x, weight, bias)


@rule("einsum")
def _einsum(op: Op, equation: str, tensors: list[Node]) -> Node:
    dtype = g.INT32 if op.dtype == g.BOOL else op.dtype
    return op.cast(a.einsum(equation, *(op.cast(each, dtype) for each in tensors)))


@rule("bilinear")
def _bilinear(op: Op, x: Node, input2: Node, weight: Node, bias: Node | None) -> Node:
    return a.affine(a.einsum("...i,oij,...j->...o", x, weight, input2), None, bias)


@rule("scaled_dot_product_attention")
def _attention(
    op: Op,
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> Node:
    require(not dropout_p, _NO_DROPOUT)
    mask = attn_mask if attn_mask is None or attn_mask.dtype == g.BOOL else op.cast(attn_mask)
    return a.scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal, scale=scale)


def _last_axes(x: Node, shape: list[int]) -> range:
    return range(x.ndim - len(shape), x.ndim)


@rule("layer_norm native_layer_norm")
def _layer_norm(
    op: Op, x: Node, normalized_shape: list[int], weight: Any, bias: Any, eps: float
) -> list[Node]:
    axes = _last_axes(x, normalized_shape)
    return [a.layer_norm(x, axes, weight, bias, eps), *a.standardize(x, axes, eps)[1:]]


@rule("rms_norm")
def _rms_norm(op: Op, x: Node, normalized_shape: list[int], weight: Any, eps: float | None) -> Node:
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    return a.rms_norm(x, _last_axes(x, normalized_shape), weight and op.cast(weight), eps)


@rule("group_norm")
def _group_norm(op: Op, x: Node, num_groups: int, weight: Any, bias: Any, eps: float) -> Node:
    return a.group_norm(x, num_groups, weight, bias, eps)


@rule("native_group_norm")
def _native_group_norm(op: Op, x: Node, group: int, weight: Any, bias: Any, eps: float) -> Any:
    statistics = a.standardize(g.reshape(x, (x.shape[0], group, -1)), [2], eps)[1:]
    return [a.group_norm(x, group, weight, bias, eps), *(g.select(s, 2, 0) for s in statistics)]


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    op: Op, x: Node, weight: Any, bias: Any, running_mean: Node, running_var: Node, eps: float
) -> Node:
    return a.batch_norm(x, running_mean, running_var, weight, bias, eps)


def _direction(
    name: str, x: Node, states: list[Node], gates: a.Gates, projection: Any, reverse: bool
) -> tuple[Node, ...]:
    if name.startswith("lstm"):
        return a.lstm(x, states[0], states[1], gates, projection=projection, reverse=reverse)
    if name.startswith("gru"):
        return a.gru(x, states[0], gates, reverse=reverse)
    activation = a.relu if "relu" in name else lambda total: g.apply("tanh", total)
    return a.rnn(x, states[0], gates, activation=activation, reverse=reverse)


@rule("lstm gru rnn_tanh rnn_relu")
def _recurrent(
    op: Op,
    x: Node,
    hx: Any,
    params: list[Node],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool | None = None,
) -> list[Node]:
    require(batch_first is not None, "packed sequences are not supported. Pass them padded")
    require(not (train and dropout and num_layers > 1), _NO_DROPOUT)
    directions, first = 1 + bidirectional, hx if isinstance(hx, list) else [hx]
    count = len(params) // (num_layers * directions)
    x, last = g.moveaxis(x, 0, 1) if batch_first else x, []
    for layer in range(num_layers):
        outputs = []
        for n in range(layer * directions, (layer + 1) * directions):
            own = params[n * count : (n + 1) * count]
            gates, projection = a.Gates(*own[: 2 + 2 * has_biases]), own[-1] if count % 2 else None
            states = [g.select(each, 0, n) for each in first]
            output, *states = _direction(op.name, x, states, gates, projection, n % directions > 0)
            outputs.append(output)
            last.append(states)
        x = g.concatenate(outputs, -1)
    return [g.moveaxis(x, 0, 1) if batch_first else x, *map(a.stack, zip(*last, strict=True))]


@rule("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def _cell(op: Op, x: Node, hx: Any, w_ih: Node, w_hh: Node, b_ih: Any, b_hh: Any) -> list[Node]:
    states, gates = hx if isinstance(hx, list) else [hx], a.Gates(w_ih, w_hh, b_ih, b_hh)
    return list(_direction(op.name, g.expand_dims(x, 0), states, gates, None, False)[1:])
