"""A form of a graph that is only for comparing. It is the same whether an index was known as the
graph was built, or came to be known later."""

from collections.abc import Sequence

import numpy as np

from ...._core.halves import Half
from ... import graph as g
from ...graph import Node
from ...graph.halves import is_widening
from ...graph.views import under_reshapes


def bare(roots: list[Node], halves: Sequence[Half | None]) -> list[Node]:
    """Without rounding to halves, too. `halves` says which roots are the bits of one."""
    roots = [g.widen(x, half) if half else x for x, half in zip(roots, halves, strict=True)]
    new: dict[Node, Node] = {}
    for old in g.in_order(roots):
        new[old] = _plainer(old.with_inputs(new[each] for each in old.inputs))
    return [new[root] for root in roots]


def _plainer(node: Node) -> Node:
    match node.kind, node.inputs:
        case "check", (x, holds) if (value := g.known(holds)) is not None and value.all():
            return x
        case "gather", (x, index) if (value := g.known(index)) is not None:
            if (np.diff(value.reshape(-1)) == 1).all():
                return g.as_strided(x, node.shape, g.strides_of(node.shape), int(value.flat[0]))
        case "scatter", (x, index, values):
            shape = [length for length in index.shape if length > 1]
            flat = (g.reshape(under_reshapes(each), shape) for each in (index, values))
            return node.with_inputs([x, *flat])
        case "view", (x,):
            return g.as_strided(under_reshapes(x), node.shape, *node.detail)
        case "map", (bits,) if is_widening(node):
            return _unrounded(bits, node.detail.removeprefix("from_"))
    return node


def _unrounded(bits: Node, half: Half) -> Node:
    def is_moved(node: Node) -> bool:
        moves = node.kind == "view" or (node.kind == "scatter" and not node.detail)
        return moves and node.dtype == bits.dtype

    def wide(node: Node) -> Node:
        if node in new or node.dtype != bits.dtype:  # The other type is an index's.
            return new.get(node, node)
        is_rounding = node.kind == "map" and node.detail == f"to_{half}"
        return node.inputs[0] if is_rounding else g.widen(node, half)

    new: dict[Node, Node] = {}
    for node in g.in_order([bits], lambda each: not is_moved(each)):
        inputs = map(wide, node.inputs)
        new[node] = _plainer(Node(node.kind, inputs, node.shape, g.FLOAT32, node.detail))
    return wide(bits)
