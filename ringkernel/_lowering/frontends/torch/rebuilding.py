"""The same graph again, with some of its nodes changed."""

from collections.abc import Container

from ... import graph as g
from ...graph import Node


def excused(roots: list[Node], is_unused: Node, outer: Container[Node] = ()) -> list[Node]:
    """No check among them fails a message for which `is_unused` is true, but those in `outer`."""
    new: dict[Node, Node] = {}
    for node in g.in_order(roots, outer.__contains__):
        inputs = [new.get(each, each) for each in node.inputs]
        if node.kind == "check":
            inputs[1] = g.apply("bitwise_or", inputs[1], is_unused)
        new[node] = node.with_inputs(inputs)
    return [new.get(root, root) for root in roots]
