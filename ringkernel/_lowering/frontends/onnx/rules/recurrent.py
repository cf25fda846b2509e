"""RNN, GRU and LSTM."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from ....._core.code import RefusalError, require
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..op import Op, padded, rule

Activation: TypeAlias = Callable[[Node], Node]

# Each with the defaults of its alpha and beta, if it has them. None is no default.
_ACTIVATIONS: dict[str, tuple[Callable[..., Node], tuple[float | None, ...]]] = {
    "relu": (arrays.relu, ()),
    "tanh": (lambda x: g.apply("tanh", x), ()),
    "sigmoid": (lambda x: g.apply("sigmoid", x), ()),
    "affine": (lambda x, a, b: g.add(g.multiply(x, a), b), (None, None)),
    "leakyrelu": (arrays.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, a: g.where(g.apply("less", a, x), x, 0), (1.0,)),
    "scaledtanh": (lambda x, a, b: g.multiply(g.apply("tanh", g.multiply(x, b)), a), (None, None)),
    "hardsigmoid": (arrays.hardsigmoid, (0.2, 0.5)),
    "elu": (arrays.elu, (1.0,)),
    "softsign": (lambda x: g.divide(x, g.add(g.apply("absolute", x), 1)), ()),
    "softplus": (arrays.softplus, ()),
}
# The count of gates, and the default activations.
_LAYERS = {
    "RNN": (1, ["Tanh"]),
    "GRU": (3, ["Sigmoid", "Tanh"]),
    "LSTM": (4, ["Sigmoid", "Tanh", "Tanh"]),
}


def _activate(function: Callable[..., Node], numbers: list[float], limit: Any, x: Node) -> Node:
    return function(x if limit is None else arrays.clip(x, -limit, limit), *numbers)


def _activations(op: Op, directions: int) -> Iterator[Activation]:
    usual = _LAYERS[op.name][1]
    names = op.get("activations") or usual * directions
    require(len(names) >= len(usual) * directions, f"it has only {len(names)} activations")
    given = [iter(op.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    for n, name in enumerate(names):
        if name.lower() not in _ACTIVATIONS:
            raise RefusalError(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        numbers: list[Any] = list(map(next, given, defaults))
        require(None not in numbers, f"the activation {name!r} needs an alpha and a beta")
        is_of_memory = n % len(usual) == 2
        yield functools.partial(
            _activate, function, numbers, None if is_of_memory else op.get("clip")
        )


@rule(*_LAYERS)
def _recurrent(
    op: Op, x: Node, weights: Node, hidden_weights: Node, *more: Any
) -> tuple[Node, ...]:
    biases, lengths, hidden, memory, peepholes = padded(more, 5)
    ways = op.choice("direction", {"forward": [0], "reverse": [1], "bidirectional": [0, 1]})
    is_batch_first = op.get("layout")
    x = g.moveaxis(x, 0, 1) if is_batch_first else x
    (steps, batch, features), size = x.shape, hidden_weights.shape[-1]
    rows = _LAYERS[op.name][0] * size
    states = [
        g.moveaxis(each, 0, 1)
        if each and is_batch_first
        else each or g.full((len(ways), batch, size), 0, x.dtype)
        for each in ([hidden, memory] if op.name == "LSTM" else [hidden])
    ]
    for name, each, shape in (
        ("W", weights, (rows, features)),
        ("R", hidden_weights, (rows, size)),
        ("B", biases, (2 * rows,)),
        *(("first state", each, (batch, size)) for each in states),
    ):
        wanted = [len(ways), *shape]
        if each and list(each.shape) != wanted:
            raise RefusalError(f"its {name} must have shape {wanted}, not {list(each.shape)}")
    if lengths and lengths.is_known and (op.fixed(lengths, "sequence_lens") == steps).all():
        lengths = None
    lengths = lengths and g.checked_index(lengths, steps + 1, wraps=False)
    activations, results = _activations(op, len(ways)), []
    for n, way in enumerate(ways):
        bias = arrays.split(g.select(biases, 0, n), [rows, rows]) if biases else []
        results.append(
            _one_way(
                op,
                [x, *(g.select(each, 0, n) for each in states)],
                arrays.Gates(g.select(weights, 0, n), g.select(hidden_weights, 0, n), *bias),
                [next(activations) for _ in _LAYERS[op.name][1]],
                peepholes and arrays.split(g.select(peepholes, 0, n), [size] * 3),
                reverse=bool(way),
                lengths=lengths,
            )
        )
    outputs, *last = (arrays.stack(each) for each in zip(*results, strict=True))
    if lengths:  # The standard does not say what an empty row leaves. ONNX Runtime gives zeros.
        last = [g.where(g.expand_dims(g.cast(lengths, g.BOOL), 1), each, 0) for each in last]
    if is_batch_first:
        return g.transpose(outputs, (2, 1, 0, 3)), *(g.moveaxis(each, 0, 1) for each in last)
    return g.moveaxis(outputs, 0, 1), *last


def _one_way(
    op: Op,
    inputs: Sequence[Node],
    gates: arrays.Gates,
    activations: Sequence[Activation],
    peepholes: Sequence[Node] | None,
    **how: Any,
) -> tuple[Node, ...]:
    x, hidden, *memory = inputs
    if op.name == "RNN":
        return arrays.rnn(x, hidden, gates, activation=activations[0], **how)
    how["activations"] = activations
    if op.name == "GRU":
        how["linear_before_reset"] = bool(op["linear_before_reset"])
        return arrays.gru(x, hidden, gates, order="zrn", **how)
    how["couples_forget"] = bool(op["input_forget"])
    return arrays.lstm(x, hidden, memory[0], gates, order="iofg", peepholes=peepholes, **how)
