"""A pass for state that gets one new row and is then read, as a cache of keys is.

The reads take that row from the write itself, and the others from the state as it was. The write
can then wait until after the reply, and no block has to wait for it.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from .. import graph as g
from ..graph import Node
from ..graph.loops import scatters_between


def forward_rows(roots: Sequence[Node], changes: Mapping[Node, Node]) -> list[Node]:
    """`changes` has the states to do this for, each with the root that is its next value."""
    chains = (scatters_between(state, following) for state, following in changes.items())
    scatters = {chain[0] for chain in chains if len(chain) == 1}
    new, written = dict[Node, Node](), dict[Node, Node]()
    for old in g.in_order(roots):
        new[old] = old.with_inputs(new[each] for each in old.inputs)
        if old in scatters:
            written[old] = new[old]
            with g.located(old.where):
                new[old] = _as_a_choice(written[old]) or written[old]
        elif g.is_reshape(old) and old.inputs[0] in written:
            written[old] = old.with_inputs([written[old.inputs[0]]])
    nexts = set(changes.values())
    return [written.get(root, new[root]) if root in nexts else new[root] for root in roots]


def _as_a_choice(scatter: Node) -> Node | None:
    """If it replaces `x[:, row]`, in some view of `x` with three axes."""
    x, index, values = scatter.inputs
    if scatter.detail or not (number := _only_variable(index)):
        return None
    first, second = (
        g.evaluate([index], {number: np.full(number.shape, n, "i4")})[0].ravel() for n in (0, 1)
    )
    start, step = int(first[0]), int(second[0] - first[0])
    width = 1 + int(np.argmax(np.append(np.diff(first), 0) != 1))
    if start % width or step % width or index.size % width or x.size % index.size:
        return None
    shape = (index.size // width, x.size // index.size, width)
    places = np.arange(shape[0])[:, None] * shape[1] * width + np.arange(width)
    if not np.array_equal([first, second - step], [start + places.ravel()] * 2):
        return None
    row = g.add(g.multiply(g.reshape(number, ()), step // width), start // width)
    is_new = g.apply("equal", g.expand_dims(g.iota(shape[1]), 1), row)
    chosen = g.where(is_new, g.reshape(values, (shape[0], 1, width)), g.reshape(x, shape))
    return g.reshape(chosen, x.shape)


def _only_variable(index: Node) -> Node | None:
    """The single number, if the index is a multiple of one and something known."""

    def is_linear(node: Node) -> bool:
        is_scaled = node.detail == "multiply" and any(each.is_known for each in node.inputs)
        return node.kind == "view" or node.detail == "add" or is_scaled

    def ends(node: Node) -> bool:
        return node.is_known or node.kind not in ("view", "map") or not is_linear(node)

    inner = g.in_order([index], ends)
    found = {x for x in (index, *(x for node in inner for x in node.inputs)) if ends(x)}
    variables = [x for x in found if not x.is_known]
    return variables[0] if len(variables) == 1 and variables[0].size == 1 else None
