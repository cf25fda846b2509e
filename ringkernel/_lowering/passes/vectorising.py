"""A pass that does all of a loop's turns at once, if it carries nothing."""

from collections.abc import Sequence

from .. import graph as g
from ..graph import Node
from ..graph.loops import body_of, parts_of

_MAX_ELEMENTS = 1 << 22  # Of an array that may have to be stored.
_MAX_TERMS = 1 << 26  # A stage cannot give way.


def vectorise(loop: Node) -> list[Node] | None:
    carried, _, stacked = parts_of(loop)
    return None if carried else at_every_turn(loop, stacked)


def at_every_turn(loop: Node, roots: Sequence[Node]) -> list[Node] | None:
    """Each with a first axis for the turns, if none depends on an earlier turn."""
    (number, turns, _), new = loop.detail, dict[Node, Node]()

    def stacked(node: Node) -> Node:
        return new.get(node) or g.broadcast_to(node, (turns, *node.shape))

    def made(node: Node) -> Node | None:
        shape = (turns, *node.shape)
        match node.kind, node.inputs:
            case "step", _ if node.detail == number:
                return g.iota(turns)
            case "map" | "reduce" | "contract", inputs:
                return Node(node.kind, map(stacked, inputs), shape, node.dtype, node.detail)
            case "view", (base,):
                strides, offset = node.detail
                return g.as_strided(new[base], shape, (base.size, *strides), offset)
            case "concatenate", parts:
                return g.concatenate([*map(stacked, parts)], node.detail + 1)
            case "gather", (source, index) if source not in new:
                return g.gather(source, new[index])
            case "gather", (source, index) if turns * source.size <= _MAX_TERMS:
                starts = g.multiply(g.iota(turns), source.size)
                starts = g.reshape(starts, (turns, *[1] * node.ndim))
                return g.gather(new[source], g.add(stacked(index), starts))
        return None

    for node in body_of(loop, roots):
        if turns * node.size > (_MAX_TERMS if node.kind == "view" else _MAX_ELEMENTS):
            return None
        with g.located(node.where):
            if not (whole := made(node)):
                return None
        new[node] = whole
    return [*map(stacked, roots)]
