"""One direction of one recurrent layer, over [steps, batch, features].

States are [batch, size]. Each gives all steps' outputs, in the input's order, and its last states.
With `lengths`, a row's state stands still from that step on, and its outputs there are zero.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ..._core.code import require
from ..graph import Node, add, apply, at_step, cast, expand_dims, loop, multiply, subtract, where
from .elementwise import affine
from .products import linear
from .shapes import flip, split

Activation: TypeAlias = Callable[[Node], Node]


class Gates(NamedTuple):
    """A layer's weights, with all gates' rows one after another."""

    input_weight: Node  # [gates * size, features]
    hidden_weight: Node  # [gates * size, size of the output]
    input_bias: Node | None = None
    hidden_bias: Node | None = None


def sigmoid(x: Node) -> Node:
    return apply("sigmoid", x)


def tanh(x: Node) -> Node:
    return apply("tanh", x)


def _by_gate(x: Node, order: str, axis: int = -1) -> dict[str, Node]:
    parts = split(x, [x.shape[axis] // len(order)] * len(order), axis)
    return dict(zip(order, parts, strict=True))


def _from_inputs(x: Node, gates: Gates) -> Node:
    """With both biases."""
    biases = [bias for bias in (gates.input_bias, gates.hidden_bias) if bias is not None]
    return linear(x, gates.input_weight, add(*biases) if biases[1:] else next(iter(biases), None))


def _run(
    inputs: Node,
    first: Sequence[Node],
    cell: Callable[..., Sequence[Node]],
    reverse: bool,
    lengths: Node | None,
) -> tuple[Node, list[Node]]:
    """`cell(input, *states)` gives the next states, the first of which is the output."""
    steps = inputs.shape[0]
    require(steps, "a recurrent layer needs at least one step")

    def body(turn: Node, states: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
        step = subtract(steps - 1, turn) if reverse else turn
        following = cell(at_step(inputs, step), *states)
        if lengths is None:
            return following, following[:1]
        is_live = expand_dims(apply("less", cast(step, lengths.dtype), lengths), -1)
        kept = [where(is_live, new, old) for new, old in zip(following, states, strict=True)]
        return kept, [where(is_live, following[0], 0)]

    last, (outputs,) = loop(steps, first, body)
    return flip(outputs, [0] if reverse else []), last


def rnn(
    x: Node,
    hidden: Node,
    gates: Gates,
    *,
    activation: Activation = tanh,
    reverse: bool = False,
    lengths: Node | None = None,
) -> tuple[Node, Node]:
    def cell(given: Node, hidden: Node) -> list[Node]:
        return [activation(add(given, linear(hidden, gates.hidden_weight)))]

    outputs, (last,) = _run(_from_inputs(x, gates), [hidden], cell, reverse, lengths)
    return outputs, last


def lstm(
    x: Node,
    hidden: Node,
    memory: Node,
    gates: Gates,
    *,
    order: str = "ifgo",
    projection: Node | None = None,
    peepholes: Sequence[Node] | None = None,
    activations: Sequence[Activation] = (sigmoid, tanh, tanh),
    couples_forget: bool = False,
    reverse: bool = False,
    lengths: Node | None = None,
) -> tuple[Node, Node, Node]:
    """ONNX's order is "iofg". The peepholes are of gates i, o and f. The activations are of the
    gates, of g, and of the memory. With `couples_forget`, f is 1 - i."""
    of_gate, of_new, of_memory = activations
    peeps = dict(zip("iof", peepholes, strict=True)) if peepholes else {}

    def cell(given: Node, hidden: Node, memory: Node) -> list[Node]:
        sums = _by_gate(add(given, linear(hidden, gates.hidden_weight)), order)

        def gate(name: str, seen: Node) -> Node:
            return of_gate(add(sums[name], multiply(peeps[name], seen)) if peeps else sums[name])

        admit = gate("i", memory)
        keep = subtract(1, admit) if couples_forget else gate("f", memory)
        memory = add(multiply(keep, memory), multiply(admit, of_new(sums["g"])))
        hidden = multiply(gate("o", memory), of_memory(memory))
        return [hidden if projection is None else linear(hidden, projection), memory]

    outputs, last = _run(_from_inputs(x, gates), [hidden, memory], cell, reverse, lengths)
    return outputs, last[0], last[1]


def gru(
    x: Node,
    hidden: Node,
    gates: Gates,
    *,
    order: str = "rzn",
    linear_before_reset: bool = True,
    activations: Sequence[Activation] = (sigmoid, tanh),
    reverse: bool = False,
    lengths: Node | None = None,
) -> tuple[Node, Node]:
    """The defaults are PyTorch's, and ONNX's order is "zrn". The activations are of the gates, and
    of n."""
    of_gate, of_new = activations
    weights = _by_gate(gates.hidden_weight, order, 0)

    def cell(given: Node, hidden: Node) -> list[Node]:
        new = _by_gate(given, order)
        if linear_before_reset:
            old = _by_gate(linear(hidden, gates.hidden_weight, gates.hidden_bias), order)
        else:
            old = {name: linear(hidden, weights[name]) for name in "rz"}
        reset, keep = (of_gate(add(new[name], old[name])) for name in "rz")
        if linear_before_reset:
            fresh = of_new(affine(old["n"], reset, new["n"]))
        else:
            fresh = of_new(linear(multiply(reset, hidden), weights["n"], new["n"]))
        return [add(fresh, multiply(keep, subtract(hidden, fresh)))]

    inputs = _from_inputs(x, gates._replace(hidden_bias=None) if linear_before_reset else gates)
    outputs, (last,) = _run(inputs, [hidden], cell, reverse, lengths)
    return outputs, last
