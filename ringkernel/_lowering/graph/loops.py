"""The parts of a loop, and the arrays that it writes into."""

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .node import BOOL, Node, in_order
from .views import is_reshape, under_reshapes

USUAL_TURNS = 16  # Of a loop on a condition.

_loop_numbers = itertools.count(1)


def new_loop_number() -> int:
    """That of a loop is greater than those of the loops around it."""
    return next(_loop_numbers)


def renumbered(kind: str, detail: Any, numbers: Mapping[int, int]) -> Any:
    """A node's detail, in a copy whose loops have new numbers."""
    if kind == "loop":
        return (numbers[detail[0]], *detail[1:])
    return numbers[detail] if kind in ("step", "carried") else detail


def closed(
    step: Node, turns: int, nexts: Mapping[Node, Node], stacked: Sequence[Node]
) -> list[Node]:
    """The results of a loop in which each carried value has that next value."""
    inputs = (step, *nexts, *nexts.values(), *stacked)
    whole = Node("loop", inputs, (), BOOL, (step.detail, turns, len(nexts)))
    types = [(x.shape, x.dtype) for x in nexts] + [((turns, *x.shape), x.dtype) for x in stacked]
    return [Node("result", (whole,), *each, place) for place, each in enumerate(types)]


def parts_of(loop: Node) -> tuple[Sequence[Node], Sequence[Node], Sequence[Node]]:
    """What it carries, their next values, and what it stacks."""
    count, rest = loop.detail[2], loop.inputs[1:]
    return rest[:count], rest[count : 2 * count], rest[2 * count :]


def body_of(loop: Node, roots: Iterable[Node]) -> list[Node]:
    """What those need that can change from turn to turn, each after its inputs."""
    return in_order(roots, lambda node: loop.detail[0] not in node.loops)


def is_branch(loop: Node) -> bool:
    """Whether it takes one turn if its condition holds, and never another."""
    if loop.detail[1]:
        return False
    goes_on = parts_of(loop)[1][0]
    return goes_on.kind == "constant" and not goes_on.detail


def turns_of(loop: Node) -> int:
    """How many to reckon with."""
    return int(loop.detail[1]) or (1 if is_branch(loop) else USUAL_TURNS)


def scatters_between(array: Node, last: Node) -> list[Node]:
    """Those that make `last` of the array, in their order. There are none if anything else does."""
    scatters, source = list[Node](), under_reshapes(last)
    while source.kind == "scatter":
        scatters, source = [source, *scatters], under_reshapes(source.inputs[0])
    return scatters if source is array else []


class Writes(NamedTuple):
    scatters: list[Node]  # In their order.
    readers: list[tuple[Node, int]]  # The array's other users, and how many scatters they see.


def writes_in(loop: Node) -> dict[Node, Writes]:
    """For each carried array that a turn changes by scatters alone."""
    users, found = collections.defaultdict[Node, list[Node]](list), {}
    carried, following, _ = parts_of(loop)
    for user in body_of(loop, loop.inputs):
        for each in () if is_reshape(user) else user.inputs:
            users[under_reshapes(each)].append(user)
    for each in loop.inputs[1 + len(carried) :]:
        users[under_reshapes(each)].append(loop)
    for array, last in zip(carried, following, strict=True):
        if scatters := scatters_between(array, last):
            found[array] = Writes(scatters, [])
            for done, (version, own) in enumerate(itertools.pairwise([array, *scatters, loop])):
                (others := [*users[version]]).remove(own)
                found[array].readers.extend((each, done) for each in others)
    return found
