"""One Program for a module whose first call differs from the rest.

A first call may set things up: a cache, or a hidden state that starts as None. Mostly it computes
what a later call would from zeros, and then that is the program. Otherwise both are computed.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...._core.errors import HandlerError
from ... import graph as g
from ...graph import Node, Program, State, Weight, replaced
from ...graph.views import under_reshapes
from .arguments import NUMBERS
from .bare import bare
from .rebuilding import excused

STARTED = "<started>"


def with_first_call(
    first: Program, left: Mapping[str, Node], later: Program, numbers: Mapping[str, Any]
) -> Program | None:
    """`left` is what the first call leaves in the later one's state and caches, and `numbers` what
    was there before it, if no tensor. None if the two calls return different things."""
    if _kinds(first.outputs) != _kinds(later.outputs) or first.signature != later.signature:
        return None
    if first.halves != later.halves:
        return None
    weights = {name: each for name, each in later.weights.items() if name not in left}
    states = {
        name: each._replace(first=np.full_like(each.first, _number(numbers.get(name))))
        for name, each in later.states.items()
    }
    unread = set(states)
    same = {node: later.inputs[name] for name, node in first.inputs.items()}
    for name, (node, array, _, half) in (*first.weights.items(), *first.states.items()):
        if name in states and (_kind(node), half) == (_kind(states[name].node), states[name].half):
            same[node], states[name] = states[name].node, states[name]._replace(first=array)
            unread.remove(name)
        elif name in weights and _is_equal(array, weights[name].array):
            same[node] = weights[name].node
        elif name in states or name in weights:
            weights[f"<first {name}>"] = Weight(node, array, is_replaceable=False, half=half)
        elif name in first.states:
            states[name] = State(node, array, node, half)
        else:
            weights[name] = first.weights[name]

    def firsts(nodes: Iterable[Node]) -> list[Node]:
        return replaced(list(nodes), same)

    names = [name for name in left if name in later.weights]
    caches = dict(
        zip((later.weights[n].node for n in names), firsts(left[n] for n in names), strict=True)
    )
    ends = {name: each.following for name, each in first.states.items()} | dict(left)
    early = firsts([*first.outputs.values(), *(ends[name] for name in states)])
    late = replaced([*later.outputs.values(), *(s.following for s in states.values())], caches)
    starts = {states[name].node: g.constant(states[name].first) for name in unread}
    flag = {}
    is_alike = _are_alike(early, replaced(late, starts))
    if not is_alike and any(_is_written_by_index(later.states[name]) for name in unread):
        # Choosing between the two would copy all of that state in every call, so look harder. The
        # first call finds all state at its first value, but for what a dict of weights can set.
        saved = {*first.aliases, *first.aliases.values()}
        starts |= {s.node: g.constant(s.first) for name, s in states.items() if name not in saved}
        halves = [first.halves.get(("output", name)) for name in first.outputs]
        halves += [each.half for each in states.values()]
        with contextlib.suppress(HandlerError):  # A later call could not start from there.
            is_alike = _are_alike(*(bare(replaced(side, starts), halves) for side in (early, late)))
    if not is_alike:
        started = g.placeholder((), g.BOOL)
        flag[STARTED] = State(started, np.array(False), g.constant(True))
        sides = excused(late, g.apply("equal", started, False)), excused(early, started)
        late = [g.where(started, *pair) for pair in zip(*sides, strict=True)]

    count, used = len(later.outputs), set(g.in_order(late))
    weights = {name: each for name, each in weights.items() if each.node in used}
    known = (*first.aliases.items(), *later.aliases.items())
    aliases = dict.fromkeys([*first.aliases, *later.aliases, *first.weights, *later.weights])
    aliases |= {name: target for name, target in known if target in weights}
    pairs = zip(states.items(), late[count:], strict=True)
    return dataclasses.replace(
        later,
        outputs=dict(zip(later.outputs, late, strict=False)),
        weights=weights,
        states={name: each._replace(following=node) for (name, each), node in pairs} | flag,
        aliases={name: target for name, target in aliases.items() if name not in weights},
    )


def _is_written_by_index(state: State) -> bool:
    return under_reshapes(state.following).kind == "scatter"


def _number(value: Any) -> Any:
    return value if isinstance(value, NUMBERS) else 0


def _kind(node: Node) -> tuple[Any, ...]:
    return node.shape, node.dtype


def _kinds(nodes: Mapping[str, Node]) -> list[Any]:
    return [(name, _kind(node)) for name, node in nodes.items()]


def _is_equal(a: Any, b: Any) -> bool:
    return bool(a.dtype == b.dtype and np.array_equal(a, b, equal_nan=True))


def _detail(node: Node) -> Any:
    """Without the number of a loop, which no two have in common."""
    if node.kind in ("step", "carried"):
        return None
    return node.detail[1:] if node.kind == "loop" else node.detail


def _are_alike(ours: list[Node], theirs: list[Node]) -> bool:
    """Whether they compute the same by the same steps, and so for all inputs."""
    pending, seen = list(zip(ours, theirs, strict=True)), set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        values = [g.known(x) if x.is_known and x.kind != "loop" else None for x in pair]
        if values[0] is not None and values[1] is not None:
            if not _is_equal(*values):
                return False
        elif (
            a.kind in ("input", "constant")
            or (a.kind, _kind(a), len(a.inputs)) != (b.kind, _kind(b), len(b.inputs))
            or _detail(a) != _detail(b)
        ):
            return False
        else:
            pending += zip(a.inputs, b.inputs, strict=True)
    return True
