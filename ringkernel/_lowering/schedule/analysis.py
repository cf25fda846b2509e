"""What fusing needs to know of a node before it has seen who uses it."""

import collections
from collections.abc import Collection, Sequence

from ..graph import Node, in_order, is_reshape
from .stages import PICKING, buffer_for

SUMS = ("reduce", "contract")
MAX_DEPTH = 64  # Of an expression.
_VIEW_DEPTH = 8  # A static expression is never cut short, and each view can double its code.
_ALWAYS_STORED = (*SUMS, "concatenate", "scatter")
_NEVER_STATIC = ("input", "step", "carried", "loop")


def find_static(
    order: Sequence[Node], weights: Collection[Node], room: int
) -> tuple[set[Node], int]:
    """The nodes that need be worked out only once for a lease, and the room that they leave.

    One whose result would have to be kept, and does not fit, is worked out for each message.
    """
    depths = dict.fromkeys(weights, 0)
    for node in order:
        inputs = node.inputs[:1] if node.kind == "check" else node.inputs
        if node.kind in _NEVER_STATIC or node.loops or not all(each in depths for each in inputs):
            continue
        if node.kind in _ALWAYS_STORED:
            if 2 * (size := buffer_for(node).nbytes) <= room:
                depths[node], room = 0, room - size
            continue
        step = _VIEW_DEPTH if node.kind in ("view", "gather") and not is_reshape(node) else 1
        if (depth := step + max((depths[each] for each in inputs), default=0)) < MAX_DEPTH:
            depths[node] = depth
    return set(depths), room


def find_never_stored(order: Sequence[Node], far_states: Collection[Node]) -> set[Node]:
    """The maps that cost less to do again than to load. Those are comparisons of a position with
    one number, and choices among large state, which would take as much room as the state."""
    picks, positions = set(far_states), set[Node]()
    for node in order:
        is_passed_on = node.kind == "view" or (node.kind == "map" and node.detail in PICKING)
        if is_passed_on and not picks.isdisjoint(node.inputs):
            picks.add(node)
        is_simple = node.kind == "view" or (node.kind == "map" and node.detail == "equal")
        if node.kind == "iota" or node.size == 1 or (is_simple and positions >= {*node.inputs}):
            positions.add(node)
    forwarding = {node.inputs[0] for node in picks if node.kind == "map"} & positions
    conditions = in_order(forwarding, lambda node: node.size == 1)
    return {node for node in (*picks, *conditions) if node.kind == "map"}


def find_sum_ends(order: Sequence[Node], static: Collection[Node]) -> set[Node]:
    """The maps that finish a sum: all that lies between can be done by whoever has the sum."""
    is_reread: set[Node] = set()
    users = collections.Counter(each for node in order for each in set(node.inputs))
    for node in reversed(order):
        repeats = node.kind == "view" and node.size > node.inputs[0].size
        if node.kind in SUMS or repeats or (node.kind in ("view", "check") and node in is_reread):
            is_reread.update(node.inputs)
    ends: set[Node] = set()
    for node in order:
        follows = node.kind in ("map", "view", "check") and any(
            each in ends and each not in is_reread for each in node.inputs
        )
        # What others need is stored in any case, and its square would be exchanged for nothing.
        is_square = node.kind == "map" and node.detail == "multiply" and len({*node.inputs}) == 1
        if is_square and node in is_reread and users[node.inputs[0]] > 1:
            continue
        if node not in static and (node.kind in SUMS or follows):
            ends.add(node)
    return ends
