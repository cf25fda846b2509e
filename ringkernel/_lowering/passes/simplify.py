"""A pass that folds constants, finds equal nodes, and cuts long sums so that many threads help."""

import math
from collections.abc import Iterable
from typing import Any

from .. import graph as g
from ..graph import Node

_MAX_FOLDED = 4096  # Elements. Anything larger is worked out on the device.
_FOLDED_KINDS = ("reduce", "contract", "concatenate", "scatter", "gather", "result")
_LONG_SUM, _FEW_SUMS = 2048, 8


def simplify(roots: Iterable[Node]) -> list[Node]:
    roots, new, first = _without_unneeded_parts(list(roots)), dict[Node, Node](), dict[Any, Node]()
    for old in g.in_order(roots):
        with g.located(old.where):
            node = _simpler(old.with_inputs(new[each] for each in old.inputs))
        if node.kind not in ("input", "carried"):
            detail = node.detail.tobytes() if node.kind == "constant" else node.detail
            node = first.setdefault((node.kind, node.inputs, node.shape, node.dtype, detail), node)
        new[old] = node
    return [new[root] for root in roots]


def _without_unneeded_parts(roots: list[Node]) -> list[Node]:
    """Drops each concatenation that is only ever seen one part at a time."""
    order, new = g.in_order(roots), dict[Node, Node]()
    parts = {node: _in_one_part(node) for node in order}
    needed = {*roots, *(each for node in order if not parts[node] for each in node.inputs)}
    for node in order:
        new[node] = node.with_inputs(new[each] for each in node.inputs)
        if parts[node] and node.inputs[0] not in needed:
            while narrower := _in_one_part(new[node]):
                new[node] = narrower
    return [new[root] for root in roots]


def _in_one_part(view: Node) -> Node | None:
    if view.kind != "view" or (joined := view.inputs[0]).kind != "concatenate":
        return None
    whole, (strides, offset) = math.prod(joined.shape[joined.detail :]), view.detail
    columns = [int(math.fmod(stride, whole)) for stride in strides]
    spans = [step * (length - 1) for step, length in zip(columns, view.shape, strict=True)]
    row, column = divmod(offset, whole)
    for part in joined.inputs:
        width = math.prod(part.shape[joined.detail :])
        low, high = (column + sum(pick(span, 0) for span in spans) for pick in (min, max))
        if low >= 0 and high < width:
            steps = ((s - c) // whole * width + c for s, c in zip(strides, columns, strict=True))
            return g.as_strided(part, view.shape, steps, row * width + column)
        column -= width
    return None


def _simpler(node: Node) -> Node:
    if node.is_known and node.kind in _FOLDED_KINDS and node.size <= _MAX_FOLDED:
        return g.constant(g.known(node))
    if node.is_known and node.kind == "map" and all(map(_is_one_number, node.inputs)):
        ones = [g.reshape(each.inputs[0] if each.inputs else each, ()) for each in node.inputs]
        return g.full(
            node.shape, g.known(Node("map", ones, (), node.dtype, node.detail)), node.dtype
        )
    if node.kind in ("reduce", "contract") and node.size < _FEW_SUMS:
        return _in_two_steps(node)
    return node


def _is_one_number(node: Node) -> bool:
    base = node.inputs[0] if node.kind == "view" else node
    return base.kind == "constant" and base.size == 1


def _in_two_steps(node: Node) -> Node:
    """No more than a warp works on one sum."""
    if (length := node.inputs[0].size // node.size) < _LONG_SUM:
        return node
    name, pieces = node.detail or "add", 8 if length < 16 * _LONG_SUM else 128
    rows = [g.reshape(each, (node.size, length)) for each in node.inputs]
    cut = length - length % (4 * pieces)

    def partial(start: int, stop: int, count: int) -> Node:
        parts = [g.reshape(g.slice_along(x, 1, start, stop), (node.size, count, -1)) for x in rows]
        return g.contract(parts[0], parts[1]) if parts[1:] else g.reduce(name, parts[0], [2])

    partials = [partial(0, cut, pieces), *([partial(cut, length, 1)] if cut < length else [])]
    return g.reshape(g.reduce(name, g.concatenate(partials, 1), [1]), node.shape)
