"""Asks for weights that stream from device memory before their input has arrived.

The levels from one exchange to the next are a *leg*. While a block waits for an exchange, the next
leg's weights come to its registers, and those of the leg after that to the GPU's L2 cache.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .plan import Assignment, Plan
from .stages import Buffer, Levels, Loop, Stage

_MAX_CACHED = 12 << 20  # Bytes for a leg. An RTX 4060's cache has room for two such.
_MIN_STREAMED = 1 << 20  # In a message. For less, the registers are better left to the compiler.


class Ahead(NamedTuple):
    """What to ask for at the end of a level."""

    # Levels, with a new assignment for each stage of theirs that gets registers.
    fetched: Sequence[tuple[list[Stage], dict[Stage, Assignment]]] = ()
    cached: Sequence[Buffer] = ()

    @property
    def registers(self) -> int:
        return sum(x.registers("ahead") for _, some in self.fetched for x in some.values())


def look_ahead(levels: Levels, plan: Plan, *, has_registers: bool) -> dict[int, Ahead]:
    """By the id of the level."""
    found = dict[int, Ahead]()
    streamed = plan.blocks * sum(c.far_bytes for x in plan.assignments.values() for c in x.choices)
    for legs in _runs_of_legs(levels, plan) if streamed >= _MIN_STREAMED else ():
        for n, (leg, following) in enumerate(itertools.pairwise(legs)):
            fetched = _fetched(following, plan, plan.spare_registers * has_registers)
            cached = _cached(legs[n + 2], plan) if n + 2 < len(legs) else []
            found[id(leg[-1])] = Ahead(fetched, cached)
    return found


def _runs_of_legs(levels: Levels, plan: Plan) -> Iterator[list[list[list[Stage]]]]:
    """A loop ends a run."""
    legs: list[list[list[Stage]]] = [[]]
    for level in levels:
        if isinstance(level, Loop):
            yield [*filter(None, legs)]
            legs = [[]]
            continue
        legs[-1].append(level)
        if plan.cells_of(level) or plan.is_fenced(level):
            legs.append([])
    yield [*filter(None, legs)]


def _fetched(
    leg: list[list[Stage]], plan: Plan, registers: int
) -> list[tuple[list[Stage], dict[Stage, Assignment]]]:
    found = []
    for level in leg:
        found.append((level, assignments := dict[Stage, Assignment]()))
        for stage in level:
            old, choices = plan.assignments[stage], []
            for choice, others in zip(old.choices, old.tiling.choices, strict=True):
                held = [other for other in others if other.hold == "registers"]
                least = min(held, key=lambda other: other.registers, default=None)
                if choice.hold == "nowhere" and least and least.registers <= registers:
                    choice, registers = least._replace(hold="ahead"), registers - least.registers
                choices.append(choice)
            if tuple(choices) != old.choices:
                assignments[stage] = old._replace(choices=tuple(choices))
    return found


def _cached(leg: list[list[Stage]], plan: Plan) -> list[Buffer]:
    """The arrays that it reads all of, and that no message changes before its reply."""
    found, room = dict[Buffer, None](), _MAX_CACHED
    for stage in (stage for level in leg for stage in level):
        is_streaming = any(choice.far_bytes for choice in plan.assignments[stage].choices)
        for load in stage.unconditional_loads():
            buffer, (low, high) = load.detail, load.index.bounds()
            is_far = buffer.home == "state" or (buffer.home == "weights" and is_streaming)
            is_picked = any(atom.kind == "value" for atom in load.index.leaves())
            is_read = is_far and not is_picked and 4 * (high + 1 - low) >= buffer.size
            if is_read and buffer not in found and buffer.nbytes <= room:
                found[buffer], room = None, room - buffer.nbytes
    return list(found)
