"""Program: what a front end makes of a model. It says what each input of the graph is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._core.convert import Array
from ..._core.signature import Signature
from .evaluate import evaluate
from .node import Node


class State(NamedTuple):
    node: Node  # An input.
    first: Array
    following: Node  # What a call leaves, of the same shape and type.


class Weight(NamedTuple):
    node: Node  # An input.
    array: Array
    is_replaceable: bool = True  # By `update`, under its name.


@dataclass(frozen=True, eq=False)
class Program:
    """Names are the model's own, and may be any text."""

    inputs: Mapping[str, Node]  # Flat, in the model's order.
    outputs: Mapping[str, Node]
    signature: Signature  # Its leaves are the names of those two.
    weights: Mapping[str, Weight] = field(default_factory=dict)
    states: Mapping[str, State] = field(default_factory=dict)
    # Other names that a dict of weights may have: for the weight that one is tied to, or for None.
    aliases: Mapping[str, str | None] = field(default_factory=dict)
    # Of those inputs that were given one. `carry` starts from them, and they are not stored.
    examples: Mapping[str, Array] = field(default_factory=dict)

    def roots(self) -> list[Node]:
        return [*self.outputs.values(), *(state.following for state in self.states.values())]

    def first_state(self) -> dict[str, Array]:
        return {name: state.first for name, state in self.states.items()}

    def run(
        self, inputs: Mapping[str, Array], state: Mapping[str, Array]
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """One call in NumPy: its outputs, and the state that it leaves."""
        given = {weight.node: weight.array for weight in self.weights.values()}
        given |= {node: inputs[name] for name, node in self.inputs.items()}
        given |= {each.node: state[name] for name, each in self.states.items()}
        values = iter(evaluate(self.roots(), given))
        outputs = {name: next(values) for name in self.outputs}
        return outputs, {name: next(values) for name in self.states}
