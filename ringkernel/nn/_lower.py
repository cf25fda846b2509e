"""A network's layers as a graph for the compiler."""

import functools
from collections.abc import Callable

from .._core.types import DType, fields_of
from .._lowering import arrays
from .._lowering import graph as g
from .._lowering.graph import FLOAT32, Node
from .._lowering.schedule import Boundary, Buffer, Graph, StateField
from ._model import Layer, Model, Place

_PLAIN: dict[str, Callable[..., Node]] = {
    "+": g.add,
    "-": g.subtract,
    "*": g.multiply,
    "/": g.divide,
    "relu": arrays.relu,
    "gelu": arrays.gelu,
    "gelu_tanh": functools.partial(arrays.gelu, approximate=True),
    "sigmoid": functools.partial(g.apply, "sigmoid"),
    "tanh": functools.partial(g.apply, "tanh"),
    "softmax": arrays.softmax,
}


def lower(model: Model, state: DType, answers_each_row: bool) -> Boundary:
    stored = {p: g.placeholder((p.rows, p.size // p.rows), FLOAT32) for p in model.places}

    def weight(place: Place) -> Node:
        rows = g.slice_along(stored[place], 1, 0, place.columns)
        return rows if place.is_matrix else g.reshape(rows, (-1,))

    source = g.placeholder((model.rows, model.layers[0].width), FLOAT32)
    values, hidden = [source], list[tuple[Node, Node]]()
    for layer in model.layers[1:]:
        inputs, weights = (
            [values[n] for n in layer.inputs],
            {r: weight(p) for r, p in layer.weights},
        )
        if layer.hidden:
            old = [g.placeholder((1, layer.width), FLOAT32) for _ in layer.hidden]
            gates = arrays.Gates(
                weights["weight_ih"],
                weights["weight_hh"],
                weights.get("bias_ih"),
                weights.get("bias_hh"),
            )
            steps = g.expand_dims(inputs[0], 1)
            is_lstm = layer.kind == "lstm"
            value, *new = (
                arrays.lstm(steps, old[0], old[1], gates)
                if is_lstm
                else arrays.gru(steps, old[0], gates)
            )
            hidden += zip(old, new, strict=True)
            values.append(g.select(value, 1, 0))
        else:
            values.append(_layer(layer, inputs, weights))
    output = values[-1] if answers_each_row else g.select(values[-1], 0, -1)
    forward = Graph(
        inputs={source: Buffer("request", FLOAT32, source.size)},
        outputs=[(output, Buffer("reply", FLOAT32, output.size))],
        changes=dict(hidden),
    )
    return Boundary(
        weights={
            node: Buffer("weights", FLOAT32, node.size, 4 * p.at, is_static=True)
            for p, node in stored.items()
        },
        states=[
            StateField(before, Buffer("state", FLOAT32, before.size, at))
            for (before, _), (*_, at) in zip(hidden, fields_of(state)[1:], strict=True)
        ],
        graphs={"forward": forward},
    )


def _layer(layer: Layer, inputs: list[Node], weights: dict[str, Node]) -> Node:
    weight, bias = weights.get("weight"), weights.get("bias")
    match layer.kind:
        case "number":
            return g.constant(layer.number, FLOAT32)
        case "constant":
            return weights[""]
        case "linear":
            return arrays.linear(inputs[0], weights["weight"], bias)
        case "layer_norm":
            return arrays.layer_norm(inputs[0], [1], weight, bias, layer.number)
        case "rms_norm":
            return arrays.rms_norm(inputs[0], [1], weight, layer.number)
        case "batch_norm":
            moments = weights["running_mean"], weights["running_var"]
            return arrays.batch_norm(inputs[0], *moments, weight, bias, layer.number)
    return _PLAIN[layer.kind](*inputs)
