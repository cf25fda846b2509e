"""Boundary: where the inputs and results of an actor's graphs lie."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from ..graph import Node, in_order
from .stages import Buffer


class StateField(NamedTuple):
    node: Node
    buffer: Buffer
    first: Buffer | None = None  # What a reset puts there, unless that is zeroes.


class Dispatch(NamedTuple):
    """An Effect whose nodes are among the outputs, in these buffers."""

    kind: Literal["emit", "send"]
    name: str  # As C++ has it.
    when: Buffer
    fields: Sequence[tuple[int, Buffer]]  # Each with its offset in the value.
    instance: Buffer | None


class Graph(NamedTuple):
    """That of one handler."""

    inputs: Mapping[Node, Buffer]
    outputs: Sequence[tuple[Node, Buffer]]
    changes: Mapping[Node, Node]  # What a message leaves in each state that it changes.
    checks: Sequence[Node] = ()
    dispatches: Sequence[Dispatch] = ()

    def roots(self) -> list[Node]:
        return [*(node for node, _ in self.outputs), *self.changes.values(), *self.checks]

    def rewritten(self, rewrite: Callable[[list[Node]], list[Node]]) -> "Graph":
        new = iter(rewrite(self.roots()))
        return self._replace(
            outputs=[(next(new), buffer) for _, buffer in self.outputs],
            changes={state: next(new) for state in self.changes},
            checks=list(new),
        )

    def order(self) -> list[Node]:
        """Checks come first, so that state can be changed as soon as they have passed."""
        everything = in_order([*self.checks, *self.roots()])
        checks = [node for node in everything if node.kind == "check" and not node.loops]
        return in_order([*checks, *self.roots()])


class Boundary(NamedTuple):
    weights: Mapping[Node, Buffer]  # All that no message changes, and that every instance shares.
    states: Sequence[StateField]
    graphs: Mapping[str, Graph]  # By handler.
    has_reset: bool = True
    instances: int = 1
