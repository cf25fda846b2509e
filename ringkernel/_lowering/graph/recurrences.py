"""Finds the loops in which no element needs another. Each is one stage, with no barrier between its
turns, and a thread keeps what it carries in registers."""

from collections.abc import Sequence

from .loops import body_of, parts_of
from .node import Node
from .scalars import FUNCTIONS
from .views import is_reshape

_MAX_DEPTH = 150  # Of a turn's expressions.
_MAX_CYCLES = 2_000_000  # A stage cannot give way.
_ELEMENTS_AT_ONCE = 1024
_OF_A_TURN = ("step", "carried", "map", "view", "gather", "check")


def is_recurrence(loop: Node) -> bool:
    turns, body = loop.detail[1], body_of(loop, loop.inputs)
    depths, carrying = dict[Node, int](), set[Node]()
    for node in body:
        depths[node] = 1 + max((depths.get(each, 0) for each in node.inputs), default=0)
        if node.kind not in _OF_A_TURN or depths[node] > _MAX_DEPTH:
            return False
        sources = [each for each in node.inputs if each in carrying]
        if node.kind == "carried" or sources:
            carrying.add(node)
        if node.kind == "view" and sources and sources[0].size > 1 and not is_reshape(node):
            return False
        if node.kind == "gather" and node.inputs[0] in depths:
            return False
        # Each use of a view would work out all that is under it again.
        if node.kind == "view" and not is_reshape(node) and _is_worked_out(node.inputs[0], depths):
            return False
    cycles = sum(FUNCTIONS[node.detail].cycles for node in body if node.kind == "map") + 30
    passes = max(1, max(node.size for node in body) // _ELEMENTS_AT_ONCE)
    return bool(0 < turns * cycles * passes <= _MAX_CYCLES)


def _is_worked_out(node: Node, body: dict[Node, int]) -> bool:
    while node.kind == "view":
        node = node.inputs[0]
    return node in body and node.size > 1 and node.kind != "gather"


def needed_by(loop: Node, roots: Sequence[Node]) -> dict[Node, Node]:
    """The carried values that those depend on in any turn, each with its next value."""
    carried, following, _ = parts_of(loop)
    nexts, found, pending = dict(zip(carried, following, strict=True)), dict[Node, Node](), [*roots]
    seen: set[Node] = set()
    while pending:
        if (node := pending.pop()) in seen or loop.detail[0] not in node.loops:
            continue
        seen.add(node)
        if node in nexts:
            found[node] = nexts[node]
        pending += (
            [nexts[node]] if node in nexts else node.inputs[: 1 if node.kind == "check" else None]
        )
    return found
