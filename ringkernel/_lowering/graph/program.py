"""Program: what a front end makes of a model. It says what each input of the graph is."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

from ..._core.convert import Array
from ..._core.halves import Half
from ..._core.signature import Signature
from ..._core.types import DType
from .evaluate import evaluate
from .node import Node, replaced


class State(NamedTuple):
    node: Node  # An input.
    first: Array
    following: Node  # What a call leaves, of the same shape and type.
    half: Half | None = None  # What all three are the bits of.


class Weight(NamedTuple):
    node: Node  # An input.
    array: Array
    is_replaceable: bool = True  # By `update`, under its name.
    half: Half | None = None  # What the node and the array are the bits of.


class Effect(NamedTuple):
    """Values that are emitted or sent, in order, once the call has succeeded.

    Each node has a first axis with an entry for each value.
    """

    name: str  # Of the emit or the outlet.
    when: Node  # Bool: whether that value goes.
    fields: tuple[Node, ...]  # The arrays of its type, in their order.
    instance: Node | None = None  # Int64: which of the receiver's gets it, if the program says.

    def nodes(self) -> list[Node]:
        return [self.when, *self.fields, *filter(None, [self.instance])]


# Whether it is an "input", an "output" or "state", and its name.
Role: TypeAlias = tuple[Literal["input", "output", "state"], str]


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
    effects: Sequence[Effect] = ()
    checks: Sequence[Node] = ()  # Needed though no result depends on them.
    # Users see these as complex numbers. The graph has their two parts along a last axis.
    complexes: frozenset[Role] = frozenset()
    # The inputs and outputs that are the bits of these types. `examples` has their values.
    halves: Mapping[Role, Half] = field(default_factory=dict)

    def roots(self) -> list[Node]:
        following = (state.following for state in self.states.values())
        effects = (node for effect in self.effects for node in effect.nodes())
        return [*self.outputs.values(), *following, *effects, *self.checks]

    def with_nodes(self, others: Mapping[Node, Node]) -> "Program":
        """What used one of these uses the other."""
        new = dict(zip(self.roots(), replaced(self.roots(), others), strict=True))
        return replace(
            self,
            outputs={name: new[node] for name, node in self.outputs.items()},
            states={n: s._replace(following=new[s.following]) for n, s in self.states.items()},
            effects=[
                Effect(name, new[when], tuple(new[x] for x in fields), instance and new[instance])
                for name, when, fields, instance in self.effects
            ],
            checks=[new[node] for node in self.checks],
        )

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


@dataclass(frozen=True, eq=False)
class Methods:
    """What a front end makes of an object.

    Every program has all of the weights and states, with the same nodes. A state's `following` is
    its own node in a method that leaves it alone.
    """

    programs: Mapping[str, Program]
    emits: Mapping[str, DType] = field(default_factory=dict)
    sends: Mapping[str, DType] = field(default_factory=dict)
    # States whose first values shaped the graphs, so that nothing may replace them. Each has the
    # user's line that needed it.
    fixed: Mapping[str, str] = field(default_factory=dict)
    # States that stand for a string or an Enum's member, with the number for each `choice_name`.
    choices: Mapping[str, Mapping[str, int]] = field(default_factory=dict)


def choice_name(choice: str | enum.Enum) -> str:
    return str(choice.name if isinstance(choice, enum.Enum) else choice)
