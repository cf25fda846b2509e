"""A pass that drops what loops carry for nobody, and joins rows that were one array already."""

from collections.abc import Sequence

from .... import graph as g
from ....graph import Node


def tidy(roots: Sequence[Node]) -> list[Node]:
    live, places = _live(roots)
    new = dict[Node, Node]()
    for old in g.in_order(roots):
        if old in live:
            with g.located(old.where):
                new[old] = _rebuilt(old, new, places)
    return [new[root] for root in roots]


def _live(roots: Sequence[Node]) -> tuple[set[Node], dict[Node, list[int]]]:
    """The nodes that are needed, and for each loop the places of the results that are."""
    loops = [node for node in g.in_order(roots) if node.kind == "loop"]
    place_of = {
        carried: (loop, place)
        for loop in loops
        for place, carried in enumerate(loop.inputs[1 : 1 + loop.detail[2]])
    }
    live, places = set[Node](), {loop: set[int]() for loop in loops}
    pending = list(roots)

    def need(loop: Node, place: int) -> None:
        count = loop.detail[2]
        places[loop].add(place)
        pending.extend([loop, loop.inputs[1 + count + place]])
        if place < count:
            pending.append(loop.inputs[1 + place])

    while pending:
        if (node := pending.pop()) in live:
            continue
        live.add(node)
        if node.kind == "result":
            need(node.inputs[0], node.detail)
        elif node.kind == "loop":
            pending.append(node.inputs[0])
            if not node.detail[1]:
                need(node, 0)
        else:
            pending += node.inputs
            if node in place_of:
                need(*place_of[node])
    return live, {loop: sorted(some) for loop, some in places.items()}


def _rebuilt(old: Node, new: dict[Node, Node], places: dict[Node, list[int]]) -> Node:
    if old.kind == "loop":
        number, turns, count = old.detail
        carried = [old.inputs[1 + place] for place in places[old] if place < count]
        results = [old.inputs[1 + count + place] for place in places[old]]
        inputs = (new[each] for each in (old.inputs[0], *carried, *results))
        return Node("loop", inputs, (), g.BOOL, (number, turns, len(carried)))
    if old.kind == "result":
        (loop,) = old.inputs
        return Node("result", [new[loop]], old.shape, old.dtype, places[loop].index(old.detail))
    node = old.with_inputs(new[each] for each in old.inputs)
    return _joined(node) if node.kind == "concatenate" else node


def _joined(node: Node) -> Node:
    axis, parts = node.detail, [node.inputs[0]]
    for part in node.inputs[1:]:
        both = _as_one_view(parts[-1], part, axis)
        parts[-1:] = [both] if both else [parts[-1], part]
    return g.concatenate(parts, axis) if len(parts) < len(node.inputs) else node


def _as_one_view(a: Node, b: Node, axis: int) -> Node | None:
    if a.kind != "view" or b.kind != "view" or a.inputs != b.inputs:
        return None
    (strides, offset), (other_strides, other_offset) = list(a.detail), b.detail
    step = strides[axis] if a.shape[axis] > 1 else other_offset - offset
    strides = (*strides[:axis], step, *strides[axis + 1 :])
    wanted = tuple(stride * (length > 1) for stride, length in zip(strides, b.shape, strict=True))
    if other_offset != offset + step * a.shape[axis] or other_strides != wanted:
        return None
    shape = (*a.shape[:axis], a.shape[axis] + b.shape[axis], *a.shape[axis + 1 :])
    return g.as_strided(a.inputs[0], shape, strides, offset)
