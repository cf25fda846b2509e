"""Asks for weights that stream from device memory before their input has arrived.

The levels from one exchange to the next are a *leg*. While a block waits for an exchange, the next
leg's weights come to its registers, and some more of the next two legs' to the GPU's L2 cache.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .plan import Assignment, Plan
from .stages import Buffer, Levels, Loop, Stage
from .tiling import Choice, Tiling
from .work import Site

_AT_ONCE = 3 << 20  # Bytes of a leg, for the L2 cache. More would delay the exchange.
_BETWEEN = 12 << 20  # So many more bytes leave those in the cache, even on an RTX 4060.
_OWN_CACHE = 256 << 10  # A multiprocessor's, at the most.
_MIN_STREAMED = 1 << 20  # In a message. For less, the registers are better left to the compiler.


class Part(NamedTuple):
    """So many bytes of an array, which are spread evenly over the blocks' shares of it."""

    buffer: Buffer
    first: int
    end: int


class Ahead(NamedTuple):
    """What to ask for at the end of a level."""

    # Levels, with a new assignment for each stage of theirs that gets registers.
    fetched: Sequence[tuple[list[Stage], dict[Stage, Assignment]]] = ()
    cached: Sequence[Part] = ()

    @property
    def registers(self) -> int:
        return sum(x.registers("ahead") for _, some in self.fetched for x in some.values())


def look_ahead(levels: Levels, plan: Plan, *, has_registers: bool) -> dict[int, Ahead]:
    """By the id of the level."""
    found = dict[int, Ahead]()
    if plan.blocks * _far_bytes(plan) < _MIN_STREAMED:
        return found
    for legs in filter(None, _runs_of_legs(levels, plan)):
        arrays, asked = [[*dict.fromkeys(_read_whole(leg, plan))] for leg in legs] + [[]], 0
        for n, leg in enumerate(legs):
            if n == 0 and len(leg) == 1:
                continue  # No level comes before its exchange.
            cached = _parts(arrays[n], asked, asked + _AT_ONCE)
            # This does not depend on earlier legs, so that like layers get like code.
            asked = _AT_ONCE * (sum(buffer.nbytes for buffer in arrays[n]) <= _BETWEEN)
            cached += _parts(arrays[n + 1], 0, asked)
            fetched = _fetched(leg, plan, plan.spare_registers * has_registers) if n else []
            found[id(legs[n - 1][-1] if n else leg[0])] = Ahead(fetched, cached)
    return found


def outruns_the_cache(plan: Plan) -> bool:
    return _far_bytes(plan) > _OWN_CACHE


def reads_once(site: Site, tiling: Tiling, choice: Choice) -> bool:
    """Whether a message reads each sector of the sum's weights by a single instruction."""
    return (
        choice.hold in ("nowhere", "ahead")
        and tiling.lanes >= 4
        and all(load.strides[-1] == 1 for load in site.streamed)
        and all(on[a] or n == 1 for on in site.held for a, n in enumerate(tiling.counts))
    )


def _far_bytes(plan: Plan) -> int:
    """That one block reads in a message."""
    return sum(choice.far_bytes for each in plan.assignments.values() for choice in each.choices)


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


def _parts(arrays: list[Buffer], first: int, end: int) -> list[Part]:
    """Those bytes of a leg, in which each array has its share."""
    whole = sum(buffer.nbytes for buffer in arrays)
    parts = (Part(x, *(x.nbytes * min(n, whole) // whole for n in (first, end))) for x in arrays)
    return [part for part in parts if part.first < part.end]


def _read_whole(leg: list[list[Stage]], plan: Plan) -> Iterator[Buffer]:
    """The arrays that it reads all of, and that no message changes before its reply."""
    for stage in (stage for level in leg for stage in level):
        is_streaming = any(choice.far_bytes for choice in plan.assignments[stage].choices)
        for load in stage.unconditional_loads():
            buffer, (low, high) = load.detail, load.index.bounds()
            is_far = buffer.home == "state" or (buffer.home == "weights" and is_streaming)
            is_picked = any(atom.kind == "value" for atom in load.index.leaves())
            if is_far and not is_picked and 4 * (high + 1 - low) >= buffer.size:
                yield buffer
