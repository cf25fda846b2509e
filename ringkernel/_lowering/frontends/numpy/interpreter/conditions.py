"""Single bools, and choices between nodes by them."""

import functools
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

from .... import graph as g
from ....graph import Node
from ..traced.integers import form_of

Facts: TypeAlias = frozenset[tuple[Hashable, bool]]

TRUE, FALSE = g.constant(True), g.constant(False)
_DEPTH = 6


def _name(node: Node) -> str | None:
    return node.detail if node.kind == "map" else None


def negation(condition: Node) -> Node:
    if condition.kind == "constant":
        return FALSE if condition.detail else TRUE
    return condition.inputs[0] if _name(condition) == "invert" else g.apply("invert", condition)


def _combined(name: str, conditions: Iterable[Node], neutral: Node) -> Node:
    rest = []
    for each in dict.fromkeys(conditions):
        if each.kind != "constant":
            rest.append(each)
        elif each.detail != neutral.detail:
            return each
    return functools.reduce(functools.partial(g.apply, name), rest) if rest else neutral


def all_of(*conditions: Node) -> Node:
    return _combined("bitwise_and", conditions, TRUE)


def any_of(*conditions: Node) -> Node:
    return _combined("bitwise_or", conditions, FALSE)


def facts_from(condition: Node, holds: bool = True, depth: int = _DEPTH) -> Facts:
    if _name(condition) == "invert":
        return facts_from(condition.inputs[0], not holds, depth)
    facts = frozenset([(form_of(condition), holds)])
    if depth and _name(condition) == ("bitwise_and" if holds else "bitwise_or"):
        return facts.union(*(facts_from(each, holds, depth - 1) for each in condition.inputs))
    return facts


def follows(condition: Node, facts: Facts, depth: int = _DEPTH) -> bool | None:
    """Its value, if the facts tell."""
    if condition.kind == "constant":
        return bool(condition.detail)
    if not facts:
        return None
    if (name := _name(condition)) == "invert":
        opposite = follows(condition.inputs[0], facts, depth)
        return None if opposite is None else not opposite
    form = form_of(condition)
    for value in (True, False):
        if (form, value) in facts:
            return value
    if depth and name in ("bitwise_and", "bitwise_or"):
        sides = {follows(each, facts, depth - 1) for each in condition.inputs}
        if (deciding := name == "bitwise_or") in sides:
            return deciding
        return None if None in sides else not deciding
    return None


def contradict(conditions: frozenset[Node]) -> bool:
    """Whether it is plain that they cannot all hold."""
    values: dict[Node, Any] = {}
    for each in conditions:
        if _name(each) == "invert" and negation(each) in conditions:
            return True
        if _name(each) == "equal" and (value := g.known(each.inputs[1])) is not None:
            first = values.setdefault(each.inputs[0], value)
            if first != value:
                return True
    return False


def terms_of(condition: Node) -> list[Node]:
    """The condition and those that it is made of, the largest first."""
    found = g.in_order([condition], lambda node: node.dtype != g.BOOL or bool(node.shape))
    return found[::-1]


def select(condition: Node, yes: Node, no: Node) -> Node:
    if yes is no:
        return yes
    if _name(condition) == "invert":
        return g.where(condition.inputs[0], no, yes)
    return g.where(condition, yes, no)


def select_memory(condition: Node, yes: Node, no: Node) -> Node:
    """As `select`, but where the two differ by a few elements, only those are chosen."""
    ours, theirs = _versions(yes), _versions(no)
    base = next((each for each in ours if each in theirs), None)
    if yes is no or base is None:
        return select(condition, yes, no)
    for taken, versions in ((condition, ours), (negation(condition), theirs)):
        shared = next(n for n, each in enumerate(versions) if each in ours and each in theirs)
        for step in reversed(versions[:shared]):
            _, index, values = step.inputs
            kept = g.identity_of(step.detail, step.dtype) if step.detail else g.gather(base, index)
            with g.located(step.where):
                base = g.scatter(base, index, g.where(taken, values, kept), step.detail)
    return g.reshape(base, yes.shape)


def _versions(memory: Node) -> list[Node]:
    """It, and what it was before each of the small scatters that made it."""
    found = []
    while True:
        found.append(memory := memory.inputs[0] if g.is_reshape(memory) else memory)
        if memory.kind != "scatter" or 4 * memory.inputs[1].size > memory.size:
            return found
        memory = memory.inputs[0]
