"""Puts other nodes in the place of some, in a graph or in the body of a loop."""

from collections.abc import Callable, Mapping, Sequence

from .. import graph as g
from ..graph import Node
from ..graph.loops import body_of, closed, parts_of


def with_each_loop(
    roots: Sequence[Node], rewrite: Callable[[Node], Sequence[Node] | None]
) -> list[Node]:
    """`rewrite` gives what stands for each of a loop's results, or None. Inner loops come first."""
    new, results = dict[Node, Node](), dict[Node, Sequence[Node] | None]()
    for old in g.in_order(roots):
        if old.kind == "result" and (some := results[old.inputs[0]]):
            new[old] = some[old.detail]
        else:
            new[old] = old.with_inputs(new[each] for each in old.inputs)
        if old.kind == "loop":
            with g.located(old.where):
                results[old] = rewrite(new[old])
    return [new[root] for root in roots]


def rebuilt_body(
    loop: Node, replace: Callable[[Node, Callable[[Node], Node]], Node | None]
) -> Callable[[Node], Node]:
    """Returns what each node has become. `replace` gets an old node and that same function, and
    gives None to keep it."""
    new = dict[Node, Node]()

    def now(node: Node) -> Node:
        return new.get(node, node)

    for old in body_of(loop, loop.inputs):
        with g.located(old.where):
            new[old] = replace(old, now) or old.with_inputs(map(now, old.inputs))
    return now


def results_after(loop: Node, now: Callable[[Node], Node]) -> list[Node]:
    carried, following, stacked = parts_of(loop)
    nexts: Mapping[Node, Node] = dict(zip(carried, map(now, following), strict=True))
    return closed(loop.inputs[0], loop.detail[1], nexts, [*map(now, stacked)])
