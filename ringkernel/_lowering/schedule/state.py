"""Where state is worked on, and how a message's changes get there."""

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..._core.types import UNIT
from ..graph import Node, is_reshape
from ..graph.loops import scatters_between
from ..graph.views import under_reshapes
from .boundary import Boundary, Graph
from .stages import Buffer, Stage, buffer_for
from .terms import copying


class Scatters(NamedTuple):
    """Those of one graph that write straight into state, and so save a copy of all of it."""

    # Its state for each that is done in its turn: nothing else needs the old state, and no check
    # can fail afterwards.
    early: dict[Node, Node]
    # For each state, those that are done when all else has been, since nothing needs their result.
    late: dict[Node, list[Node]]

    def states(self) -> set[Node]:
        return {*self.early.values(), *self.late}


class Homes(NamedTuple):
    buffers: dict[Node, list[Buffer]]  # Messages read the first, and write all.
    reload: list[Stage]  # These copy an instance's state to the chip.
    reset: list[Stage]


def find_scatters(graph: Graph, order: Sequence[Node]) -> Scatters:
    users: dict[Node, list[Node | None]] = collections.defaultdict(list)
    for root in graph.roots():
        users[under_reshapes(root)].append(None)
    before_checks: set[Node] = set()
    for node in reversed(order):
        if node.kind == "check" or node in before_checks:
            before_checks.update(node.inputs)
        for each in () if is_reshape(node) else node.inputs:
            users[under_reshapes(each)].append(node)
    has_looping_checks = any(node.kind == "check" and node.loops for node in order)

    found = Scatters({}, {})
    for state, following in graph.changes.items():
        if not (chain := scatters_between(state, following)):
            continue
        is_safe = not has_looping_checks and chain[0] not in before_checks
        if is_safe and users[state] == chain:
            found.early[chain[0]] = state
        elif all(len(users[scatter]) == 1 for scatter in chain):
            found.late[state] = chain
    return found


def place_state(boundary: Boundary, scatters: Mapping[str, Scatters], room: int) -> Homes:
    """The smallest are kept on the chip, while there is `room` for them and their new values.

    Those of one shape and type all go there or none does, so that like layers get like code.
    """
    copied = {
        state
        for name, graph in boundary.graphs.items()
        for state in graph.changes.keys() - scatters[name].states()
    }
    early = {state for each in scatters.values() for state in each.early.values()}
    forwarded = {state for each in scatters.values() for state in each.late} - early
    alike = collections.defaultdict(list)
    for each in sorted(boundary.states, key=lambda each: each.node.nbytes):
        alike[each.node.shape, each.node.dtype].append(each)
    homes = Homes({}, [], [])
    for fields in alike.values():
        needed = sum((1 + (x.node in copied)) * buffer_for(x.node).nbytes for x in fields)
        fits = needed <= room
        room -= needed * fits
        # The state of an instance after the first starts wherever the last one's ends.
        start = UNIT if boundary.instances == 1 else fields[0].node.dtype.itemsize
        alignment = math.gcd(start, *(each.buffer.at for each in fields))
        for node, given, first in fields:
            is_steady = node in forwarded and not fits
            buffer = replace(given, alignment=alignment, is_steady=is_steady)
            if boundary.has_reset:
                homes.reset.append(copying(first, node.shape, [replace(buffer)]))
            homes.buffers[node] = [buffer]
            if fits:
                buffer.home, on_chip = "mirror", replace(buffer_for(node), is_kept=True)
                homes.buffers[node].insert(0, on_chip)
                homes.reload.append(copying(buffer, node.shape, [on_chip]))
    return homes
