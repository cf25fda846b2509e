"""The same graph again, with some of its nodes changed."""

from collections.abc import Container, Mapping

from ... import graph as g
from ...graph import Node


def replaced(roots: list[Node], others: Mapping[Node, Node]) -> list[Node]:
    new = dict(others)
    for node in g.in_order(roots, others.__contains__):
        new[node] = node.with_inputs(new[each] for each in node.inputs)
    return [new[root] for root in roots]


def excused(roots: list[Node], is_unused: Node, outer: Container[Node] = ()) -> list[Node]:
    """No check among them fails a message for which `is_unused` is true, but those in `outer`."""
    new: dict[Node, Node] = {}
    for node in g.in_order(roots, outer.__contains__):
        inputs = [new.get(each, each) for each in node.inputs]
        if node.kind == "check":
            inputs[1] = g.apply("bitwise_or", inputs[1], is_unused)
        new[node] = node.with_inputs(inputs)
    return [new.get(root, root) for root in roots]
